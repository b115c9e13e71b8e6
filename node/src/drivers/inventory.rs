//! A batch system's queues and machines as its driver reads them, and the capacity that they make.

use std::collections::{BTreeMap, BTreeSet};

use gridmoot_config::site;
use gridmoot_protocol::{
    host::{Capacity, Outlook, QueueCapacity},
    ids::Label,
    resources::{CPUS, GPUS, MEMORY, Quantities, Resources},
    share::{Environment, Health},
};

use super::environments;

/// A manager's part of an advert, which has a size limit. Its queues divide it.
const ENVIRONMENTS_MAX: usize = 96;
const ENVIRONMENTS_IN_A_QUEUE: (usize, usize) = (2, 8);

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub queues: Vec<Queue>,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub name: Label,
    pub is_default: bool,
    pub health: Health,
    pub max_seconds: Option<u64>,
    /// Whether a job can have several of a machine's CPUs.
    pub joins_cpus: bool,
    pub machines: Vec<Machine>,
    /// Of all its GPUs. `None` stands for those whose model the batch system does not give.
    pub gpu_models: BTreeSet<Option<String>>,
    /// Where the driver can list everybody's jobs.
    pub outlook: Option<Outlook>,
}

/// As one queue has it. Another queue may have it too, under the same name.
#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub has: Resources,
    /// `None` where gridmoot is the only user.
    pub idle: Option<Quantities>,
    /// Not drained and not down.
    pub in_service: bool,
}

pub fn amounts(cpus: u64, memory: u64, gpus: u64) -> Quantities {
    Quantities::from_iter([(CPUS, cpus), (MEMORY, memory), (GPUS, gpus)])
}

/// The shares of a system that has no queues: those in the site file, or else one.
pub fn own_queue_names(manager: &site::Manager) -> Vec<Label> {
    match manager.shares.len() {
        0 => vec!["default".parse().expect("a plain word")],
        _ => manager.shares.keys().cloned().collect(),
    }
}

impl Machine {
    /// One that others use too.
    pub fn shared(name: impl Into<String>, has: Quantities, idle: Quantities, in_service: bool) -> Self {
        let idle =
            has.iter().filter(|_| in_service).map(|(name, all)| (name, all.min(idle.get(name)))).collect();
        let has = Resources { quantities: has, ..Resources::default() };
        Self { name: name.into(), has, idle: Some(idle), in_service }
    }
}

impl Queue {
    pub fn open(name: Label, machines: Vec<Machine>) -> Self {
        Self {
            name,
            is_default: true,
            health: Health::Open,
            max_seconds: None,
            joins_cpus: true,
            machines,
            gpu_models: BTreeSet::new(),
            outlook: None,
        }
    }

    fn capacity(&self, environments_max: usize) -> QueueCapacity {
        let mut health = self.health.clone();
        if health == Health::Open && !self.machines.iter().any(|machine| machine.in_service) {
            health = Health::Paused("all its machines are drained or down".to_owned());
        }
        let kinds = self.machines.iter().map(|machine| match self.joins_cpus {
            true => Environment { machines: 1, each: machine.has.clone() },
            false => single_cpus(&machine.has),
        });
        QueueCapacity {
            name: self.name.clone(),
            is_default: self.is_default,
            health,
            environments: environments::group(kinds, environments_max),
            gpu_model: self.gpu_models.first().filter(|_| self.gpu_models.len() == 1).cloned().flatten(),
            max_seconds: self.max_seconds,
            idle: idle(self.machines.iter()),
            outlook: self.outlook.clone(),
        }
    }
}

impl Inventory {
    pub fn capacity(&self, manager: Label) -> Capacity {
        let mut machines: BTreeMap<&str, &Machine> = BTreeMap::new();
        for machine in self.queues.iter().flat_map(|queue| &queue.machines) {
            let known = machines.entry(&machine.name).or_insert(machine);
            if (machine.in_service, &machine.has, &machine.idle) > (known.in_service, &known.has, &known.idle)
            {
                *known = machine;
            }
        }
        let mut total = Quantities::default();
        machines.values().for_each(|machine| total.add(&machine.has.quantities, 1));
        let mut served: BTreeMap<&str, BTreeSet<Label>> = BTreeMap::new();
        for queue in &self.queues {
            queue
                .machines
                .iter()
                .for_each(|machine| _ = served.entry(&machine.name).or_default().insert(queue.name.clone()));
        }
        let mut groups: BTreeMap<_, Quantities> = BTreeMap::new();
        served.into_iter().for_each(|(name, queues)| {
            groups.entry(queues).or_default().add(&machines[name].has.quantities, 1)
        });
        let (fewest, most) = ENVIRONMENTS_IN_A_QUEUE;
        let environments_max = (ENVIRONMENTS_MAX / self.queues.len().max(1)).clamp(fewest, most);
        let queues = self.queues.iter().map(|queue| queue.capacity(environments_max)).collect();
        Capacity {
            manager,
            health: Health::Open,
            queues,
            total,
            machines: groups,
            idle: idle(machines.into_values()),
        }
    }
}

/// A machine as so many of one CPU, so that no job is sent that needs more.
fn single_cpus(has: &Resources) -> Environment {
    let cpus = has.quantities.get(CPUS).max(1);
    let quantities = has.quantities.iter().map(|(name, amount)| (name, amount / cpus)).collect();
    Environment { machines: cpus as u32, each: Resources { quantities, attributes: has.attributes.clone() } }
}

fn idle<'a>(mut machines: impl Iterator<Item = &'a Machine>) -> Option<Quantities> {
    machines.try_fold(Quantities::default(), |mut sum, machine| {
        sum.add(machine.idle.as_ref()?, 1);
        Some(sum)
    })
}
