//! Whom the host offers capacity to, and which awards it takes on.

use std::time::Duration;

use super::{Host, Hosted, HostedPhase, accounts::NoAccount, attempt::Attempt, room::Rooms, send};
use crate::{
    ids::User,
    login::Mandate,
    membership::Member,
    message::{Award, Request, ToOrigin},
    outcome::{PACK_MAX, Report},
    share::{self, Isolation, Misfit, Share},
    spec::{Needs, Spec},
    step::{Assignment, Step},
    time::Now,
};

/// An origin that leaves this many attempts here, ended or not, is offered no more.
pub(super) const ATTEMPTS_PER_ORIGIN_MAX: usize = 100_000;
const NOT_PERMITTED: &str = "the job's owner does not let it run here";
const UNPROVEN: &str = "_unproven";

impl Host {
    pub(super) fn take_request(&mut self, from: &Member, request: Request, now: Now, step: &mut Step) {
        if request.needs.validate().is_err() {
            return;
        }
        match (request.lanes > 0).then(|| self.objection(&request.needs, from)).flatten() {
            Some(reason) => send(step, from.id, ToOrigin::Refusal { shape: request.shape, reason }),
            None => self.market.take_request(from.id, request, now.moment),
        }
    }

    /// A reason to turn a user away that the site's advert does not show.
    pub fn objection(&self, needs: &Needs, origin: &Member) -> Option<String> {
        if self.controls.bans(&needs.owner) {
            return Some(format!("its admin has banned {}", needs.owner));
        }
        if self.controls.bans_site(&origin.name) {
            return Some(format!("its admin has banned {}, where the job was submitted", origin.name));
        }
        let guest = needs.is_guest_at(&self.me, origin.id);
        let all = || self.managers.values().flat_map(|manager| &manager.shares);
        // A long catalogue is advertised as a filter, which may claim too much.
        if all().all(|share| share.may_fit(needs, guest).is_err()) {
            let mut misfits = all().filter_map(|share| share.may_fit(needs, guest).err());
            let lack = misfits.find(|misfit| matches!(misfit, Misfit::Software(_) | Misfit::Data(_)));
            return lack.map(|misfit| format!("it {misfit}"));
        }
        let shares = share::fitting(all(), needs, guest);
        let has_none = |share: &Share| {
            let policy = self.managers[&share.name.manager].policy_of(&share.name.queue);
            self.accounts.choose(policy, &needs.owner, guest, &self.held) == Err(NoAccount::Never)
        };
        (!shares.is_empty() && shares.iter().all(|(share, _)| has_none(share)))
            .then(|| format!("it has no account for {}", needs.owner))
    }

    pub(super) fn take_award(&mut self, from: &Member, award: Award, now: Now, step: &mut Step) {
        let known = self.attempts.get_mut(&award.attempt);
        if let Some(attempt) = known.filter(|attempt| attempt.hosted.phase != HostedPhase::Released) {
            if attempt.hosted.assignment.origin == from.id {
                attempt.tell_origin(now, step);
            }
            return;
        }
        if self.memory.has_seen(from.id, award.sequence) {
            return send(step, from.id, ToOrigin::Forgotten { attempt: award.attempt });
        }
        // Unanswered, it is sent again. A forgery must not take another origin's attempt id.
        let Some(spec) = self.authenticate(from, &award) else { return };
        if self.attempts.contains_key(&award.attempt)
            || self.held.attempts_of(from.id) >= 2 * ATTEMPTS_PER_ORIGIN_MAX
        {
            return;
        }
        let doubted = self.memory.may_have_lost(&award);
        self.memory.see(from.id, award.sequence, step);
        self.market.use_lane(from.id, award.shape);
        let mut assignment = Assignment {
            attempt: award.attempt,
            origin: from.id,
            guest: spec.needs().is_guest_at(&self.me, from.id),
            spec: award.spec,
            indices: award.indices,
            share: award.share,
            grant: Default::default(),
            tasks: spec.part().layout.tasks,
            machines: 1,
            account: None,
            tenancy: None,
            time_seconds: None,
            allocation_seconds: None,
            pack_for: Duration::ZERO,
            confined: true,
        };
        let mandated = self.check_mandate(from, &spec, now);
        // The audit must not name a user on another site's word.
        let owner = match mandated {
            Ok(()) => spec.owner.clone(),
            Err(_) => User { name: UNPROVEN.parse().expect("a plain word"), site: from.name.clone() },
        };
        // A refusal is journalled like an acceptance, because the origin will place the job elsewhere.
        let phase = match mandated.and_then(|()| self.admit(from, &spec, &mut assignment, now, step)) {
            // It is looked for, and never started.
            _ if doubted && self.managers.contains_key(&assignment.share.manager) => HostedPhase::Handed,
            _ if doubted => HostedPhase::Ended(Report::default().with_rest_lost(&assignment.indices)),
            Ok(()) => HostedPhase::Staging,
            Err(reason) => HostedPhase::Ended(Report::unstarted(Some(reason))),
        };
        let hosted = Hosted {
            assignment: assignment.into(),
            sequence: award.sequence,
            origin_name: from.name.clone(),
            owner,
            lease_seconds: spec.lease_seconds,
            accepted: now.wall,
            phase,
            stop: None,
            doubted,
            inputs: Default::default(),
            batch_id: None,
        };
        self.insert(Attempt::begin(hosted, now, step));
    }

    fn authenticate(&self, from: &Member, award: &Award) -> Option<Spec> {
        // Home's own awards have not left this process.
        let spec = if from.id == self.me.id {
            award.spec.peek().ok()
        } else {
            award.spec.verify(self.federation).ok()
        }?;
        // A job may be older than its origin's key. The link that brought it has proved the present one.
        let signer = award.spec.signer();
        let is_origins_key =
            signer == from.id || self.charter.as_ref().is_some_and(|it| it.has_had(from.id, signer));
        let genuine = spec.validate().is_ok()
            && is_origins_key
            && spec.id(from.id) == award.attempt.job
            && award.sequence < u64::MAX
            && (1..=PACK_MAX as u64).contains(&award.indices.len())
            && award.indices.is_within(&spec.indices());
        genuine.then_some(spec)
    }

    /// An origin speaks only for its own users. This site has checked the visitors whose jobs it accepted.
    fn check_mandate(&self, from: &Member, spec: &Spec, now: Now) -> Result<(), String> {
        if spec.owner.site == from.name {
            return Ok(());
        }
        let charter = self.charter.as_ref().ok_or("it cannot yet tell who another site's users are")?;
        let instruction = match &spec.mandate {
            // Its inputs may since have come to include those from its parents.
            Some(mandate) if from.id == self.me.id => {
                return mandate.pass.backs_jobs(charter, now.wall).map_err(|refusal| refusal.to_string());
            }
            _ => {
                Mandate::check(spec, &from.name, charter, now.wall).map_err(|refusal| refusal.to_string())?
            }
        };
        instruction.allows(&self.me.name).then_some(()).ok_or_else(|| NOT_PERMITTED.to_owned())
    }

    /// Checks the share's limits afresh, since the hold may have lapsed, and sets the terms.
    fn admit(
        &mut self,
        from: &Member,
        spec: &Spec,
        assignment: &mut Assignment,
        now: Now,
        step: &mut Step,
    ) -> Result<(), String> {
        let (needs, guest) = (spec.needs(), assignment.guest);
        if !spec.permitted.allows(self.me.id) {
            return Err(NOT_PERMITTED.to_owned());
        }
        self.objection(&needs, from).map_or(Ok(()), Err)?;
        let rooms = Rooms::new(&self.managers, &self.held, self.market.holds(&self.me));
        let share =
            rooms.share(&assignment.share).ok_or_else(|| format!("it has no share {}", assignment.share))?;
        let fit = share.place(&needs, guest).map_err(|misfit| format!("it {misfit}"))?;
        let full = || share.health.problem().unwrap_or("it filled up before the award arrived").to_owned();
        if rooms.lanes_within_limits(share, &fit.grant, guest) == 0 {
            return Err(full());
        }
        let manager = &self.managers[&share.name.manager];
        let account =
            self.accounts.choose(manager.policy_of(&share.name.queue), &spec.owner, guest, &self.held);
        if let Some(account) = account.map_err(|_| full())? {
            assignment.tenancy =
                account.pooled.then(|| self.accounts.let_to(&account.name, &spec.owner, now, step));
            assignment.account = Some(account.name);
        }
        (assignment.grant, assignment.machines) = (fit.grant, fit.machines);
        assignment.pack_for = manager.pack_for(share, spec.time_seconds);
        assignment.time_seconds = spec.time_seconds.or(share.max_seconds);
        let allocation = manager.allocation(share, spec.time_seconds, assignment.indices.len() > 1);
        assignment.allocation_seconds = allocation.map(|time| time.as_secs());
        assignment.confined = share.isolation == Isolation::Sandbox;
        Ok(())
    }
}
