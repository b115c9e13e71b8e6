//! One site's node.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use gridmoot_discovery::{
    card::Contact,
    overlay::{Credentials, Order, Overlay},
    roster::Roster,
};
use gridmoot_protocol::{
    host::{Capacity, ManagerPolicy, QueueCapacity, SharePolicy},
    ids::{FederationId, JobId, Label, User},
    membership::Member,
    origin::{Submission, Submitted},
    peering::Peering,
    record::Key,
    resources::Quantities,
    share::Health,
    signed::SiteKey,
    site::Site,
    spec::{Needs, Part, RANDOM_KEY_MARK, Spec, Step as JobStep},
    step::{Effect, Event},
    time::Now,
};

use crate::population::Cluster;

/// No node restarts, so nothing is ever read back.
static NO_RECORDS: BTreeMap<Key, Vec<u8>> = BTreeMap::new();

pub struct Node {
    pub site: Site,
    pub overlay: Overlay,
    pub member: Member,
    key: SiteKey,
    federation: FederationId,
    pub cluster: Option<Cluster>,
    pub is_busy: bool,
}

fn label() -> Label {
    "batch".parse().expect("a plain word")
}

impl Node {
    /// Only a site that submits is told of every member: for all, that would take the square of their number in memory.
    pub fn start(
        credentials: Credentials,
        roster: Arc<Roster>,
        contact: Contact,
        peering: Peering,
        cluster: Option<Cluster>,
        boot: u64,
    ) -> Self {
        let (member, key, federation) =
            (credentials.me.clone(), credentials.key.clone(), roster.charter().federation());
        let policy = |cluster: &Cluster| ManagerPolicy {
            name: label(),
            kind: "slurm".to_owned(),
            pack_for: Duration::ZERO,
            margin: Duration::ZERO,
            spans_machines: false,
            shares: BTreeMap::new(),
            defaults: SharePolicy {
                lend_percent: 100,
                provides: cluster.provides.clone(),
                ..SharePolicy::default()
            },
        };
        let site = Site::restore(
            member.clone(),
            federation,
            cluster.iter().map(policy).collect(),
            None,
            boot,
            &NO_RECORDS,
            Now::default(),
        );
        let mut overlay = Overlay::new(credentials, roster, contact, peering, boot);
        if cluster.is_none() {
            overlay.restore(&NO_RECORDS).expect("there is nothing to read");
        }
        Self {
            site: site.expect("there is nothing to read"),
            overlay,
            member,
            key,
            federation,
            cluster,
            is_busy: false,
        }
    }

    pub fn commit(&mut self, now: Now) -> (Vec<Effect>, Vec<Order>) {
        let (step, orders) =
            self.overlay.commit(&mut self.site, &NO_RECORDS, now).expect("there is nothing to read");
        (step.effects, orders)
    }

    /// A cluster that is not busy has two machines free.
    pub fn set_busy(&mut self, is_busy: bool, now: Now) {
        let Some(Cluster { machines, .. }) = &self.cluster else { return };
        let (mut total, mut idle) = (Quantities::default(), Quantities::default());
        total.add(&machines.each.quantities, machines.machines.into());
        idle.add(&machines.each.quantities, if is_busy { 0 } else { 2 });
        let queue = QueueCapacity {
            name: label(),
            is_default: true,
            health: Health::Open,
            environments: vec![machines.clone()],
            gpu_model: None,
            max_seconds: None,
            idle: Some(idle.clone()),
            outlook: None,
        };
        let machines = [([label()].into(), total.clone())].into();
        let capacity = Capacity {
            manager: label(),
            health: Health::Open,
            queues: vec![queue],
            total,
            machines,
            idle: Some(idle),
        };
        self.is_busy = is_busy;
        self.site.handle(Event::Capacity(capacity), now);
    }

    pub fn submit(&mut self, needs: Needs, now: Now) -> JobId {
        let Needs { owner, resources, layout, share, requirements, time_seconds } = needs;
        let steps = vec![JobStep { command: vec!["job".to_owned()], ..JobStep::default() }];
        let spec = Spec {
            owner: User { site: self.member.name.clone(), ..owner },
            key: format!("{RANDOM_KEY_MARK}{}", now.wall.0),
            name: String::new(),
            project: None,
            submitted: now.wall,
            array: None,
            parts: vec![Part { resources, layout, share, requirements, steps }],
            time_seconds,
            inputs: None,
            outputs: Vec::new(),
            permitted: Default::default(),
            lease_seconds: None,
            hops: 0,
            mandate: None,
        };
        let record = Submitted {
            spec: self.key.sign(self.federation, &spec).expect("it is small"),
            destination: None,
            workflow: Default::default(),
            own_inputs: None,
            input_bytes: 0,
            sources: None,
            batch: None,
        };
        self.site.submit(Submission { spec, record }, now)
    }
}
