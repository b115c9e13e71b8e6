//! Hands each effect to the part of the node that performs it. Nothing here blocks the engine.

use std::sync::Arc;

use gridmoot_protocol::step::Effect;

use super::{Node, homecoming, hosting};

pub fn perform(node: &Arc<Node>, effect: Effect) {
    match effect {
        Effect::Send { to, message } => node.net.send(to, message),
        Effect::Changed(job) => node.watchers.wake(job),
        Effect::Collect { attempt, host, bundle } => {
            spawn(homecoming::collect(node.clone(), attempt, host, bundle))
        }
        Effect::Land(landing) => spawn(homecoming::land(node.clone(), landing)),
        Effect::Stage(assignment) => hosting::stage(node, *assignment),
        Effect::Submit(assignment) => node.managers[&assignment.share.manager].submit(node, *assignment),
        Effect::Watch { attempt, manager } => node.managers[&manager].adopt(attempt),
        Effect::Stop { attempt, manager, cancel, all } => {
            spawn(hosting::stop(node.clone(), attempt, manager, cancel, all))
        }
        Effect::Seal { attempt, manager, indices } => {
            spawn(hosting::seal(node.clone(), attempt, manager, indices))
        }
        Effect::Clean(attempt) => hosting::clean(node, attempt),
    }
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(task);
}
