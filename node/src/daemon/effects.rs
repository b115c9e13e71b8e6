//! Hands each effect to the part of the node that performs it. Nothing here blocks the engine.

use std::sync::Arc;

use gridmoot_protocol::step::{Assignment, Effect};

use super::{Node, homecoming, hosting, inheriting};
use crate::drivers::Manager;

pub fn perform(node: &Arc<Node>, effect: Effect) {
    match effect {
        Effect::Send { to, message } => node.net.send(to, message),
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

fn manager_of(node: &Node, assignment: &Assignment) -> Arc<Manager> {
    node.manager_of(assignment).expect("a manager stays until its attempts have ended")
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(task);
}
