//! One manager's tracked jobs, as a part of its poll.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use gridmoot_protocol::{
    ids::{Label, UserName},
    origin::Tracked,
    step::{Event, OriginEvent},
};
use tokio::sync::oneshot;

use super::Native;
use crate::{
    daemon::{Core, Node},
    lock,
};

/// Whether the batch system lists a job as its owner's, or why it cannot be asked.
type Proof = Result<bool, String>;

#[derive(Default)]
pub struct Tracker {
    has_jobs: AtomicBool,
    /// Jobs that are not on record yet, and wait for the next poll to show that the node can see them.
    inquiries: Mutex<Vec<(Tracked, oneshot::Sender<Proof>)>>,
    /// The users whose jobs it has seen in each cluster. Their next ones need not wait.
    visible: Mutex<BTreeSet<(UserName, Option<Label>)>>,
}

impl Tracker {
    pub fn has_work(&self) -> bool {
        self.has_jobs.load(Ordering::SeqCst) || !lock(&self.inquiries).is_empty()
    }

    pub fn expect_jobs(&self) {
        self.has_jobs.store(true, Ordering::SeqCst);
    }

    pub fn inquire(&self, job: Tracked) -> oneshot::Receiver<Proof> {
        let (reply, proof) = oneshot::channel();
        if lock(&self.visible).contains(&(job.owner.clone(), job.batch.cluster.clone())) {
            let _ = reply.send(Ok(true));
        } else {
            lock(&self.inquiries).push((job, reply));
        }
        proof
    }

    pub(in crate::drivers) async fn look(&self, node: &Node, manager: &Label, native: &Native) {
        // Cleared first, so that a job that comes during the read is not forgotten.
        self.has_jobs.store(false, Ordering::SeqCst);
        let manager = manager.clone();
        let ours = move |core: &Core| {
            Vec::from_iter(core.site.origin().tracked().filter(|job| job.batch.manager == manager))
        };
        let jobs = node.engine.read(ours).await;
        self.has_jobs.fetch_or(!jobs.is_empty(), Ordering::SeqCst);
        let inquiries = std::mem::take(&mut *lock(&self.inquiries));
        let inquiries = inquiries.into_iter().map(|(job, reply)| (job, Some(reply)));
        let mut by_cluster: BTreeMap<_, (Vec<_>, Vec<_>)> = BTreeMap::new();
        for (job, reply) in jobs.into_iter().map(|job| (job, None)).chain(inquiries) {
            by_cluster.entry(job.batch.cluster.clone()).or_default().extend([(job, reply)]);
        }
        for (jobs, replies) in by_cluster.into_values() {
            let looks = match native.look(&jobs).await {
                Ok(looks) => looks.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(format!("{error:#}")); jobs.len()],
            };
            for ((job, reply), look) in jobs.into_iter().zip(replies).zip(looks) {
                let Some(reply) = reply else {
                    node.engine.send(Event::Origin(OriginEvent::Sighted { job: job.job, look })).await;
                    continue;
                };
                let proof = look.map(|look| job.unsighted(&look.sightings) != job.undecided);
                lock(&self.visible).extend((proof == Ok(true)).then_some((job.owner, job.batch.cluster)));
                let _ = reply.send(proof);
            }
        }
    }
}
