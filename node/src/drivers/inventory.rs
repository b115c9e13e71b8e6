//! A batch system's queues and machines as its driver reads them, and the capacity that they make.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    host::{Capacity, QueueCapacity},
    ids::Label,
    resources::{Quantities, Resources},
    share::{Environment, Health},
};

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub queues: Vec<Queue>,
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub name: Label,
    pub is_default: bool,
    pub health: Health,
    pub max_seconds: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub queues: Vec<Label>,
    pub has: Resources,
    /// `None` where gridmoot is the only user.
    pub idle: Option<Quantities>,
}

impl Inventory {
    pub fn capacity(&self, manager: Label) -> Capacity {
        let mut total = Quantities::default();
        self.machines.iter().for_each(|machine| total.add(&machine.has.quantities, 1));
        let queues = self.queues.iter().map(|queue| self.queue_capacity(queue)).collect();
        Capacity { manager, health: Health::Open, queues, total, idle: idle(self.machines.iter()) }
    }

    fn queue_capacity(&self, queue: &Queue) -> QueueCapacity {
        let machines = || self.machines.iter().filter(|machine| machine.queues.contains(&queue.name));
        let mut kinds: BTreeMap<&Resources, u32> = BTreeMap::new();
        machines().for_each(|machine| *kinds.entry(&machine.has).or_default() += 1);
        let Queue { name, is_default, health, max_seconds } = queue.clone();
        let environments =
            kinds.into_iter().map(|(each, machines)| Environment { machines, each: each.clone() }).collect();
        QueueCapacity { name, is_default, health, environments, max_seconds, idle: idle(machines()) }
    }
}

fn idle<'a>(mut machines: impl Iterator<Item = &'a Machine>) -> Option<Quantities> {
    machines.try_fold(Quantities::default(), |mut sum, machine| {
        sum.add(machine.idle.as_ref()?, 1);
        Some(sum)
    })
}
