//! One site's node: its state machines, and the model's terms for its jobs and its batch system.

use std::{collections::BTreeMap, time::Duration};

use gridmoot_protocol::{
    host::{Capacity, ManagerPolicy, QueueCapacity, SharePolicy},
    ids::{FederationId, JobId, Label, User},
    membership::Member,
    origin::{Peer, Submission, Submitted},
    record::Key,
    resources::{CPUS, Quantities, Resources},
    share::{Environment, Health},
    signed::SiteKey,
    site::Site,
    spec::{Part, RANDOM_KEY_MARK, Spec, Step as JobStep},
    step::Step,
    time::{Moment, Now, Timestamp},
};

use crate::{Job, cluster::Cluster};

const FEDERATION: FederationId = FederationId([0; 32]);
/// No node restarts, so nothing is ever read back.
static NO_RECORDS: BTreeMap<Key, Vec<u8>> = BTreeMap::new();

pub struct Node {
    pub site: Site,
    pub member: Member,
    key: SiteKey,
    cpus: u64,
}

pub fn clock(time: Duration) -> Now {
    Now { moment: Moment(time), wall: Timestamp(0) + time }
}

fn label() -> Label {
    "batch".parse().expect("a plain word")
}

fn cpus(count: u64) -> Quantities {
    Quantities::from_iter([(CPUS, count)])
}

impl Node {
    pub fn new(number: usize, cpus: u64) -> Self {
        let mut seed = [0; 32];
        seed[..8].copy_from_slice(&(number as u64).to_le_bytes());
        let key = SiteKey::from_seed(seed);
        let member = Member { id: key.id(), name: format!("site{number}").parse().expect("a plain word") };
        let policy = ManagerPolicy {
            name: label(),
            kind: "easy".to_owned(),
            // No job is an array, and none copies files within its allocation.
            pack_for: Duration::ZERO,
            margin: Duration::ZERO,
            spans_machines: false,
            shares: BTreeMap::new(),
            defaults: SharePolicy { lend_percent: 100, ..SharePolicy::default() },
        };
        let site = Site::restore(
            member.clone(),
            FEDERATION,
            vec![policy],
            None,
            number as u64,
            &NO_RECORDS,
            Now::default(),
        );
        Self { site: site.expect("there is nothing to read"), member, key, cpus }
    }

    pub fn commit(&mut self, now: Duration) -> Step {
        self.site.commit(&NO_RECORDS, clock(now)).expect("there is nothing to read")
    }

    pub fn submit(&mut self, number: usize, job: &Job, input_bytes: u64) -> JobId {
        let name = format!("u{}", job.user).parse().expect("a plain word");
        let spec = Spec {
            owner: User { name, site: self.member.name.clone() },
            key: format!("{RANDOM_KEY_MARK}{number}"),
            name: String::new(),
            project: None,
            submitted: clock(job.submit).wall,
            array: None,
            parts: vec![Part {
                resources: Resources { quantities: cpus(job.cpus), ..Resources::default() },
                layout: Default::default(),
                share: Default::default(),
                requirements: Default::default(),
                steps: vec![JobStep { command: vec!["job".to_owned()], ..JobStep::default() }],
            }],
            time_seconds: Some(job.limit.as_secs()),
            inputs: None,
            outputs: Vec::new(),
            permitted: Default::default(),
            lease_seconds: None,
            hops: 0,
            mandate: None,
        };
        let record = Submitted {
            spec: self.key.sign(FEDERATION, &spec).expect("it is small"),
            destination: None,
            workflow: Default::default(),
            own_inputs: None,
            input_bytes,
            sources: None,
            batch: None,
        };
        self.site.submit(Submission { spec, record }, clock(job.submit))
    }

    /// What its driver would find. The logs count processors alone, so they are one machine.
    pub fn look_at(&self, cluster: &Cluster, now: Duration) -> Capacity {
        let queue = QueueCapacity {
            name: label(),
            is_default: true,
            health: Health::Open,
            environments: vec![Environment {
                machines: 1,
                each: Resources { quantities: cpus(self.cpus), ..Resources::default() },
            }],
            gpu_model: None,
            max_seconds: None,
            idle: Some(cpus(cluster.free)),
            outlook: Some(cluster.outlook(now)),
        };
        Capacity {
            manager: label(),
            health: Health::Open,
            queues: vec![queue],
            total: cpus(self.cpus),
            machines: [([label()].into(), cpus(self.cpus))].into(),
            idle: Some(cpus(cluster.free)),
        }
    }

    pub fn advert(&self) -> Peer {
        Peer { member: self.member.clone(), shares: Some(self.site.shares()), reachable: true }
    }
}
