//! Why each site is not running a job, and when it might.

use std::time::Duration;

use super::{Origin, Peer, Phase, demand::Shape, job::Job};
use crate::{
    ids::{JobId, SiteId, SiteName},
    message::Progress,
    placement::{Obstacle, Prospect},
    resources::{CPUS, describe},
    share::{Health, Share},
    spec::{Needs, Permitted, Spec},
    time::{Moment, describe_roughly},
};

/// The prospect of a site that is open to a new job.
pub const CAN_RUN_IT: &str = "can run it";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteReason {
    pub site: SiteName,
    pub reason: String,
    /// Whether waiting can help.
    pub hopeful: bool,
    /// If every job ahead of it there ran to its time limit.
    pub start_within: Option<Duration>,
}

type Verdict = (String, Option<Duration>);

impl Origin {
    /// Each permitted site's reason for not running a job's waiting elements.
    pub fn why_waiting(&self, id: JobId, now: Moment) -> Vec<SiteReason> {
        let waiting = self.jobs.get(&id).filter(|job| job.placeable() > 0 && job.record.hold.is_none());
        waiting.map_or_else(Vec::new, |job| self.reasons(job, now, |_| false))
    }

    /// What each member in view has to do with an unfinished job.
    pub fn why(&self, id: JobId, now: Moment) -> Vec<SiteReason> {
        let is_member = |site| !self.expelled.contains(&site);
        self.jobs.get(&id).map_or_else(Vec::new, |job| self.reasons(job, now, is_member))
    }

    /// Of the permitted sites, and of the others that are `wanted`.
    fn reasons(&self, job: &Job, now: Moment, wanted: impl Fn(SiteId) -> bool) -> Vec<SiteReason> {
        let shape = self.demand.get(job.shape).expect("a shape outlives its jobs");
        let hosts = job.attempts.values().map(|attempt| attempt.placed.host);
        let members = self.in_view(hosts.chain(shape.permitted.only.iter().copied())).into_iter();
        let members = members.filter(|peer| shape.permitted.allows(peer.member.id) || wanted(peer.member.id));
        let mut reasons = Vec::from_iter(members.map(|peer| {
            let host = peer.member.id;
            let mut reason = self.reason(peer, &shape.needs, &shape.permitted, now, || {
                self.dealings_with(job, shape, host, now)
            });
            if let Some((holding, start_within)) = held_at(job, host, now) {
                let wants_more = job.placeable() > 0;
                reason.reason = if wants_more {
                    format!("{holding}; for the rest it {}", reason.reason)
                } else {
                    holding
                };
                (reason.hopeful, reason.start_within) =
                    (true, start_within.or(reason.start_within.filter(|_| wants_more)));
            }
            reason
        }));
        reasons.sort_by(|a, b| a.site.cmp(&b.site));
        reasons
    }

    /// Each site's prospects for a new job: an error if none could run it even when up and idle.
    pub fn check_feasible(&self, spec: &Spec, now: Moment) -> Result<Vec<SiteReason>, Vec<SiteReason>> {
        let (needs, in_view) = (spec.needs(), self.in_view(spec.permitted.only.iter().copied()));
        let permitted = in_view.into_iter().filter(|peer| spec.permitted.allows(peer.member.id));
        let able = || (CAN_RUN_IT.to_owned(), None);
        let mut reasons =
            Vec::from_iter(permitted.map(|peer| self.reason(peer, &needs, &spec.permitted, now, able)));
        reasons.sort_by(|a, b| a.site.cmp(&b.site));
        if reasons.iter().any(|reason| reason.hopeful) { Ok(reasons) } else { Err(reasons) }
    }

    fn reason(
        &self,
        peer: &Peer,
        needs: &Needs,
        permitted: &Permitted,
        now: Moment,
        if_able: impl FnOnce() -> Verdict,
    ) -> SiteReason {
        let site = peer.member.id;
        let (hopeful, (reason, start_within)) = match self.obstacle(peer, needs) {
            _ if !permitted.allows(site) => {
                (false, ("is not among the sites that the job may go to".to_owned(), None))
            }
            Err(misfit) => (false, (misfit, None)),
            _ if site != self.me && self.reach(permitted, now) == 0 => {
                let strategy = self.strategy(now);
                (false, (format!("is not asked under the strategy {strategy}, unless --site names it"), None))
            }
            Ok(obstacle) => (true, obstacle.map_or_else(if_able, |obstacle| (obstacle, None))),
        };
        SiteReason { site: peer.member.name.clone(), reason, hopeful, start_within }
    }

    /// Of a site that could run the job.
    fn dealings_with(&self, job: &Job, shape: &Shape, host: SiteId, now: Moment) -> Verdict {
        let dealings = shape.hosts.get(&host);
        let (is_asked, fault) =
            (dealings.is_some_and(|with| with.is_asked()), dealings.and_then(|with| with.fault()));
        let is_wanting =
            job.placeable() > 0 || job.attempts.keys().any(|number| job.parked(*number, true, now).is_some());
        let pause = self.experience.pause(&shape.needs.owner, host, now).filter(|_| !is_asked);
        let words = match (fault, pause, dealings.and_then(|with| with.prospect)) {
            _ if !is_wanting => "could run it".to_owned(),
            (Some(fault), ..) => fault.to_owned(),
            (_, Some((left, failures)), _) => format!(
                "is left alone for {}, because your last {failures} jobs there failed within seconds",
                describe_roughly(left)
            ),
            (.., Some((prospect, heard))) => return describe_prospect(&prospect, &shape.needs, now.since(heard)),
            _ if is_asked => "has not offered room yet".to_owned(),
            _ if host != self.me && self.is_too_far(shape, host, now) => {
                "is not asked, because this site should start the job before its files could get there and back".to_owned()
            }
            _ if job.placeable() == 0 => "could run it, but the job stays in the queue that it has joined".to_owned(),
            _ => "is not asked, because other sites have more room".to_owned(),
        };
        (words, None)
    }

    /// What keeps a job from a site for now, or as an error, for good.
    fn obstacle(&self, peer: &Peer, needs: &Needs) -> Result<Option<String>, String> {
        if let Some(bar) = self.bar_on(peer.member.id) {
            return Err(bar.to_owned());
        }
        let Some(shares) = &peer.shares else {
            return Ok(Some(
                if self.sees_all {
                    "has joined, but its node has not been heard from"
                } else {
                    "is out of reach"
                }
                .to_owned(),
            ));
        };
        let chosen: Vec<&Share> = shares.iter().filter(|share| needs.share.allows(&share.name)).collect();
        let (mut misfits, mut obstacle) = (Vec::new(), None);
        for share in &chosen {
            match (share.may_fit(needs, needs.is_guest_at(&peer.member, self.me)), &share.health) {
                (Err(misfit), _) => misfits.push((&share.name, misfit.to_string())),
                (Ok(()), _) if !peer.reachable => return Ok(Some("is out of reach".to_owned())),
                (Ok(()), Health::Stale(reason)) => {
                    obstacle = Some(format!("cannot reach its batch system: {reason}"))
                }
                (Ok(()), Health::Paused(reason)) => {
                    obstacle = Some(format!("takes no jobs just now: {reason}"))
                }
                (Ok(()), _) => return Ok(None),
            }
        }
        let list = |items: Vec<String>| items.join("; ");
        match misfits.as_slice() {
            _ if obstacle.is_some() => Ok(obstacle),
            [] if shares.is_empty() => Err("only submits, and runs no jobs".to_owned()),
            [] => Err(format!(
                "has no queue {} (it has {})",
                needs.share,
                list(shares.iter().map(|share| share.name.to_string()).collect())
            )),
            [(_, first), rest @ ..] if rest.iter().all(|(_, misfit)| misfit == first) => Err(first.clone()),
            _ => Err(list(misfits.iter().map(|(share, misfit)| format!("in {share} {misfit}")).collect())),
        }
    }
}

/// What a host has of a job, if anything.
fn held_at(job: &Job, host: SiteId, now: Moment) -> Option<Verdict> {
    let there = job.attempts.values().filter(|attempt| attempt.is_at_host() && attempt.placed.host == host);
    let progress = |phase: &Phase| match phase {
        Phase::Awarded => Some(Progress::Staging),
        Phase::Accepted(progress) => Some(*progress),
        Phase::Returning | Phase::Landing(_) => None,
    };
    let attempt = there.max_by_key(|attempt| progress(&attempt.placed.phase))?;
    let it = job.name_elements(&attempt.placed.indices);
    let start =
        attempt.queued_on.and_then(|prospect| prospect.start_within?.checked_sub(now.since(attempt.awarded)));
    Some(match progress(&attempt.placed.phase) {
        Some(Progress::Staging) => (format!("is fetching the inputs for {it}"), start),
        Some(Progress::Queued) => {
            (format!("has {it} in its batch system's queue{}", should_start(start)), start)
        }
        Some(Progress::Running) => (format!("is running {it}"), None),
        None => (format!("has run {it}, and is sending the results"), None),
    })
}

fn describe_prospect(prospect: &Prospect, needs: &Needs, age: Duration) -> Verdict {
    let Prospect { free_cpus, total_cpus, .. } = *prospect;
    let needed = needs.resources.quantities.get(CPUS);
    let free = format!("{free_cpus} of its {} free", describe(CPUS, total_cpus));
    let cause = match prospect.obstacle {
        None => return ("has offered room".to_owned(), Some(Duration::ZERO)),
        Some(Obstacle::Busy) if free_cpus < needed => format!("it has {free}, and the job needs {needed}"),
        Some(Obstacle::Busy) => format!("it has {free}, but not the memory, GPUs or other resources"),
        Some(Obstacle::Reserved) => {
            format!(
                "it has {free}, but keeps them for the first job in its queue (a shorter --time might fit in)"
            )
        }
        Some(Obstacle::HeldBack) => {
            format!("it has {free}, but keeps them for a wider job that is ahead of this one")
        }
        Some(Obstacle::Lent) => "its guests hold, or wait for, all that it lends".to_owned(),
        Some(Obstacle::Unavailable) => "it has no open share or free account for the job just now".to_owned(),
    };
    let start = prospect.start_within.map(|start| start.saturating_sub(age));
    (format!("has not offered room: {cause}{}", should_start(start)), start)
}

fn should_start(within: Option<Duration>) -> String {
    within.map(|within| format!("; it should start within {}", describe_roughly(within))).unwrap_or_default()
}
