//! Reads queues and their machines from `qstat -B -f`, `qstat -Q -f` and `pbsnodes -a -v`.

use std::collections::BTreeMap;

use gridmoot_protocol::{resources::Quantities, share::Health};

use super::text::{Record, records};
use crate::drivers::inventory::{Machine, Queue, amounts};

const OUT_OF_SERVICE: [&str; 6] =
    ["down", "offline", "state-unknown", "stale", "unresolvable", "maintenance"];

pub struct Account<'a> {
    pub user: &'a str,
    pub groups: &'a [String],
}

pub fn read(server: &str, queues: &str, vnodes: &str, account: &Account) -> Vec<Queue> {
    let (server, queues, vnodes) =
        (records(server, "Server:").pop(), records(queues, "Queue:"), records(vnodes, ""));
    let usable: Vec<&Record> = queues.iter().filter(|queue| account.may_use(queue)).collect();
    let limit = |record: &Record| record.seconds("resources_max.walltime");
    let default = server.as_ref().and_then(|server| server.get("default_queue"));
    let describe = |queue: &&Record| {
        let runs_in = execution_queues(queue, &usable);
        let limits = runs_in.iter().map(|queue| limit(queue).or(server.as_ref().and_then(limit)));
        let longest = limits.collect::<Option<Vec<u64>>>().and_then(|limits| limits.into_iter().max());
        let served = vnodes.iter().filter(|vnode| runs_in.iter().any(|queue| serves(vnode, queue, &vnodes)));
        let found = Queue {
            is_default: default.is_none_or(|default| default == queue.name),
            health: match (queue.is_true("enabled"), queue.is_true("started")) {
                (true, true) => Health::Open,
                (false, _) => Health::Paused("the queue is disabled".to_owned()),
                (_, false) => Health::Paused("the queue is stopped".to_owned()),
            },
            max_seconds: longest.into_iter().chain(limit(queue)).min(),
            ..Queue::open(queue.name.parse().ok()?, machines(served))
        };
        (!queue.is_true("from_route_only") && !found.machines.is_empty()).then_some(found)
    };
    usable.iter().filter_map(describe).collect()
}

/// A routing queue stands for those that it routes to on this server.
fn execution_queues<'a>(queue: &'a Record, all: &[&'a Record]) -> Vec<&'a Record> {
    let executes = |queue: &Record| queue.get("queue_type").is_some_and(|kind| kind.starts_with(['E', 'e']));
    if executes(queue) {
        return vec![queue];
    }
    let is_destination = |other: &&Record| queue.list("route_destinations").any(|name| name == other.name);
    all.iter().copied().filter(is_destination).filter(|other| executes(other)).collect()
}

/// A vnode is tied to queues by its `queue`, or by the `Qlist` resource that the manual suggests.
fn serves(vnode: &Record, queue: &Record, all: &[Record]) -> bool {
    if let Some(wanted) = queue.get("default_chunk.qlist") {
        return vnode.list("resources_available.qlist").any(|name| name == wanted);
    }
    match vnode.get("queue") {
        Some(name) => name == queue.name,
        None => !all.iter().any(|other| other.get("queue") == Some(&queue.name)),
    }
}

/// A chunk may take several vnodes of one host.
fn machines<'a>(vnodes: impl Iterator<Item = &'a Record>) -> Vec<Machine> {
    let mut hosts: BTreeMap<&str, (Quantities, Quantities, bool)> = BTreeMap::new();
    for vnode in vnodes {
        let read = |kind: &str| {
            let amount = |name: &str| vnode.amount(&format!("resources_{kind}.{name}")).unwrap_or(0);
            amounts(amount("ncpus"), amount("mem"), amount("ngpus"))
        };
        let (has, idle, in_service) =
            hosts.entry(vnode.get("resources_available.host").unwrap_or(&vnode.name)).or_default();
        has.add(&read("available"), 1);
        *in_service |= !vnode.list("state").any(|state| OUT_OF_SERVICE.contains(&state));
        if vnode.get("state") == Some("free") {
            let mut left = read("available");
            left.subtract(&read("assigned"), 1);
            idle.add(&left, 1);
        }
    }
    let machines = hosts.into_iter().filter(|(_, (has, ..))| *has != Quantities::default());
    machines.map(|(host, (has, idle, in_service))| Machine::shared(host, has, idle, in_service)).collect()
}

impl Account<'_> {
    fn may_use(&self, queue: &Record) -> bool {
        (!queue.is_true("acl_user_enable") || admits(queue, "acl_users", self.user))
            && (!queue.is_true("acl_group_enable")
                || self.groups.iter().any(|group| admits(queue, "acl_groups", group)))
    }
}

/// The first entry that matches decides. An entry is `[+|-]name[@host]`.
fn admits(queue: &Record, list: &str, name: &str) -> bool {
    let matches = |entry: &&str| {
        let named = entry.trim_start_matches(['+', '-']).split('@').next();
        named.is_some_and(|named| ["*", "", name].contains(&named))
    };
    queue.list(list).find(matches).is_some_and(|entry| !entry.starts_with('-'))
}
