//! Hands each effect to the part of the node that performs it. Nothing here blocks the engine.

use std::sync::Arc;

use gridmoot_discovery::overlay::Order;
use gridmoot_protocol::step::{Assignment, Effect};

use super::{Core, Node, homecoming, hosting, inheriting, status, tenancies};
use crate::{
    drivers::Manager,
    net::{Command, Parcel},
};

pub fn perform(node: &Arc<Node>, effect: Effect) {
    match effect {
        Effect::Send { to, message } => node.net.send(to, Parcel::Message(message)),
        // The overlay has taken it up.
        Effect::Seek(..) => {}
        Effect::Changed(job) => node.watchers.wake(job),
        Effect::Collect { attempt, host, bundle } => {
            spawn(homecoming::collect(node.clone(), attempt, host, bundle))
        }
        Effect::Land(landing) => spawn(homecoming::land(node.clone(), landing)),
        Effect::Inherit { job, submitted } => spawn(inheriting::inherit(node.clone(), job, *submitted)),
        Effect::Track(manager) => node.manager(&manager).iter().for_each(|manager| manager.track()),
        Effect::Stage(assignment) => hosting::stage(node, assignment),
        Effect::Submit(assignment) => manager_of(node, &assignment).submit(&assignment),
        Effect::Watch(assignment) => manager_of(node, &assignment).adopt(&assignment),
        Effect::Stop { assignment, cancel } => spawn(hosting::stop(node.clone(), assignment, cancel)),
        Effect::Seal(assignment) => spawn(hosting::seal(node.clone(), assignment)),
        Effect::Clean(assignment) => hosting::clean(node, assignment),
        Effect::Restored => tracing::warn!(
            "this site's store is an old copy. Its unfinished jobs are held until their hosts have said what they ran"
        ),
    }
}

pub fn obey(node: &Arc<Node>, core: &Core, order: Order) {
    let name = |site| core.roster().get(site).map(|entry| tracing::field::display(&entry.member.name));
    match order {
        Order::Send(to, note) => node.net.send(to, Parcel::Note(note)),
        Order::Admit(member) => {
            let key = core.charter().key_of(member.id);
            node.net.command(Command::Admit(member, key))
        }
        Order::CutOff(site) => {
            match core.roster().get(site).and_then(|entry| status::trouble(core.roster(), entry)) {
                Some(trouble) => tracing::warn!(site = name(site), "it {trouble}"),
                None => {
                    tracing::info!(site = name(site), key = %core.charter().key_of(site), "it is a member")
                }
            }
            node.net.command(Command::CutOff(site));
            spawn(tenancies::evict_unwelcome(node.clone()));
        }
        Order::OwnStatus => {
            core.report_isolation();
            spawn(tenancies::evict_unwelcome(node.clone()));
        }
        Order::Dial(route) => node.net.command(Command::Dial(route)),
        Order::HangUp(site) => node.net.command(Command::HangUp(site)),
        Order::SuperPeers(sites) => {
            let names = sites.iter().filter_map(|site| Some(core.roster().get(*site)?.member.name.as_str()));
            tracing::debug!("attached to: {}", Vec::from_iter(names).join(", "));
            node.net.attach(sites);
        }
        Order::Found(search, found) => node.lookups.finish(search, found),
        Order::Warn(site, words) => tracing::warn!(site = name(site), "{words}"),
    }
}

fn manager_of(node: &Node, assignment: &Assignment) -> Arc<Manager> {
    node.manager_of(assignment).expect("a manager stays until its attempts have ended")
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(task);
}
