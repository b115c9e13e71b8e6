//! A site: an origin and a host, which reach each other as they reach any other site.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    broker::Broker,
    continuity::{Continuity, Stamp, restored_key},
    controls::Controls,
    host::{Host, ManagerPolicy},
    ids::{AttemptId, FederationId, JobId, SiteId},
    ledger::{BadCorrection, Correction, Ledger, Period, Statement, Unclosable},
    membership::Member,
    message::{Body, Message, ToOrigin},
    origin::{Origin, Peer, Submission},
    record::{Counter, Records, Table},
    share::Share,
    step::{Effect, Event, Step},
    time::{Moment, Now},
};

/// How often the node sends [`Event::Tick`].
pub const TICK: Duration = Duration::from_millis(500);
/// While none of gridmoot's jobs changes, a driver asks for capacity once in so many polls.
pub const QUIET_POLLS: u32 = 10;
/// How long a start waits for silent members, any of which might show that the store is an old copy.
const SETTLE_WITHIN: Duration = Duration::from_secs(3);
const HAS_LEDGER: &str = "a site that is asked for its ledger was given one";

pub struct Site {
    me: Member,
    origin: Origin,
    host: Host,
    broker: Broker,
    /// `None` where only placement is simulated.
    ledger: Option<Ledger>,
    continuity: Continuity,
    controls: Controls,
    /// Until when work from before this start is held back, and the members heard from meanwhile.
    settling: Option<(Moment, BTreeSet<SiteId>)>,
    step: Step,
    ticked: bool,
}

impl Site {
    /// Rebuilds a site from its records. `boot` is random. Tell it of its peers before the first commit.
    pub fn restore<R: Records>(
        me: Member,
        federation: FederationId,
        policies: Vec<ManagerPolicy>,
        ledger: Option<Ledger>,
        boot: u64,
        records: &R,
        now: Now,
    ) -> Result<Self, R::Error> {
        let mut step = Step::default();
        let mut site = Self {
            origin: Origin::restore(me.id, federation, records, now)?,
            host: Host::restore(me.clone(), federation, records)?,
            broker: Broker::default(),
            ledger,
            continuity: Continuity::restore(boot, records, &mut step.batch)?,
            controls: records.get(&Table::Controls.key())?.unwrap_or_default(),
            settling: Some((now.moment + SETTLE_WITHIN, BTreeSet::from([me.id]))),
            me,
            step,
            ticked: false,
        };
        if records.get::<Counter>(&restored_key())?.is_some() {
            site.recover(0, now);
        }
        site.apply_controls(now);
        site.handle(Event::Policies(policies), now);
        site.handle(Event::Tick, now);
        Ok(site)
    }

    /// Takes on a job. It is acknowledged once the next commit is on disk.
    pub fn submit(&mut self, submission: Submission, now: Now) -> JobId {
        self.origin.submit(submission, now, &mut self.step)
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        let step = &mut self.step;
        match event {
            Event::Tick => {
                self.ticked = true;
                if let Some(charter) = &self.host.charter {
                    self.origin.review_mandates(charter, now, step);
                }
                self.origin.tick(now, step);
                self.host.tick(now, step);
            }
            Event::Review => self.origin.review(now),
            Event::Placement(placement) => self.origin.update_placement(placement, now),
            Event::Received { from, message } => self.receive(&from, message, now),
            Event::Echoed(stamp) if self.continuity.is_behind(&stamp) => self.recover(stamp.generation, now),
            Event::Echoed(_) => {}
            Event::Linked(site) => {
                step.outbox.push((site, Body::Hello));
                self.origin.linked(site, now, step);
                self.host.linked(site, now, step);
            }
            Event::Peer(peer) => {
                self.host.readmit(peer.member.id);
                self.origin.update_peer(peer);
            }
            Event::SeesAll(sees_all) => self.origin.update_horizon(sees_all),
            Event::Charter(charter) => {
                self.origin.update_charter(&charter);
                self.ledger.iter_mut().for_each(|ledger| ledger.charter = charter.clone());
                self.host.charter = Some(charter);
            }
            Event::Gone(member) => {
                self.host.expel(&member, now, step);
                self.origin.expel(member);
            }
            Event::Capacity(capacity) => {
                if self.host.update_capacity(capacity, now) {
                    self.describe_home();
                }
            }
            Event::Policies(policies) => {
                self.host.update_policies(policies);
                self.describe_home();
            }
            Event::Shortage(reason) => {
                self.host.update_shortage(reason);
                self.describe_home();
            }
            Event::Control(control) => {
                self.controls.apply(control);
                step.batch.put(Table::Controls.key(), &self.controls);
                self.apply_controls(now);
            }
            Event::Origin(event) => self.origin.handle(event, now, step),
            Event::Host(attempt, event) => self.host.handle(attempt, event, now, step),
        }
    }

    fn receive(&mut self, from: &Member, message: Message, now: Now) {
        self.handle(Event::Echoed(message.echo), now);
        if let Some((_, heard)) = &mut self.settling {
            heard.insert(from.id);
        }
        if self.continuity.hear(from.id, message.stamp) {
            self.ledger.iter_mut().for_each(|ledger| ledger.hear(from, &message.body));
            self.deliver(from, message.body, message.stamp.generation, now);
        } else if message.body != Body::Hello {
            self.step.outbox.push((from.id, Body::Hello));
        }
    }

    fn deliver(&mut self, from: &Member, body: Body, generation: u64, now: Now) {
        match body {
            Body::Hello | Body::ToLedger(_) => {}
            Body::ToHost(message) => self.host.receive(from, message, now, &mut self.step),
            Body::ToOrigin(message) => self.origin.receive(from.id, generation, message, now, &mut self.step),
            Body::ToBroker(question) => {
                let strategy = self.origin.placement().strategy;
                let verdict = self.broker.decide(strategy, question, |site| self.origin.knows(site));
                self.step.outbox.push((from.id, Body::ToOrigin(ToOrigin::Verdict(verdict))));
            }
        }
    }

    /// From here on, having no record of something does not mean that it did not happen.
    fn recover(&mut self, known_generation: u64, now: Now) {
        self.continuity.leap(known_generation);
        self.step.batch.remove(restored_key());
        self.step.effects.push(Effect::Restored);
        self.origin.recover(self.continuity.heard_at_start.clone(), now, &mut self.step);
        self.host.recover(self.continuity.stamp.began, &mut self.step);
        if let Some(ledger) = &mut self.ledger {
            ledger.recover(self.continuity.stamp.began, &mut self.step.batch);
        }
    }

    /// Finishes a step that covers every event since the last one, whose write `records` must hold.
    pub fn commit<R: Records>(&mut self, records: &R, now: Now) -> Result<Step, R::Error> {
        self.settle(now);
        self.origin.conclude_recalls(records, now, &mut self.step)?;
        self.origin.judge_gates(records, now, &mut self.step)?;
        self.host.answer_recalls(records, &mut self.step)?;
        let mut outward = self.deal(now);
        if let Some(ledger) = &mut self.ledger {
            ledger.commit(&self.origin, &mut outward, records, now, &mut self.step)?;
        }
        self.origin.record_changes(records, now, &mut self.step)?;

        let mut step = std::mem::take(&mut self.step);
        let writes = !step.batch.0.is_empty();
        if writes {
            self.continuity.count_write(&mut step.batch);
        }
        if std::mem::take(&mut self.ticked) || writes {
            self.continuity.save_heard(&mut step.batch);
            for (key, value) in std::mem::take(&mut step.unhurried.0) {
                step.batch.0.entry(key).or_insert(value);
            }
        }
        self.step.unhurried = std::mem::take(&mut step.unhurried);
        step.effects.extend(outward.into_iter().map(|(to, body)| Effect::Send {
            to,
            message: Message { stamp: self.continuity.stamp, echo: self.continuity.echo(to), body },
        }));
        Ok(step)
    }

    fn settle(&mut self, now: Now) {
        let over = |(until, heard): &mut (Moment, BTreeSet<SiteId>)| {
            *until <= now.moment || self.origin.members().all(|site| heard.contains(&site))
        };
        if self.settling.take_if(over).is_some() {
            self.origin.resume(now, &mut self.step);
            self.host.resume(&mut self.step);
        }
    }

    /// Home's messages need not wait for the flush, because both ends are in the same atomic write.
    /// Returns the others.
    fn deal(&mut self, now: Now) -> Vec<(SiteId, Body)> {
        let (me, mut outward) = (self.me.clone(), Vec::new());
        loop {
            self.origin.ask_home(now.moment, &mut self.step);
            if self.step.outbox.is_empty() {
                let ledger = self.ledger.as_ref().filter(|_| self.origin.placement().reciprocity);
                self.host.make_offers(ledger, now.moment, &mut self.step);
            }
            if self.step.outbox.is_empty() {
                if !self.origin.has_shapes_to_review() {
                    return outward;
                }
                self.origin.place(now, &mut self.step);
            }
            for (to, body) in std::mem::take(&mut self.step.outbox) {
                if to == me.id {
                    self.deliver(&me, body, self.continuity.stamp.generation, now);
                } else {
                    outward.push((to, body));
                }
            }
        }
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn ledger(&self) -> &Ledger {
        self.ledger.as_ref().expect(HAS_LEDGER)
    }

    pub fn close_period(&mut self, period: Period, force: bool, now: Now) -> Result<Statement, Unclosable> {
        self.ledger.as_mut().expect(HAS_LEDGER).close(period, force, now, &mut self.step)
    }

    /// Adds an amount to what is owed for an attempt that this site has hosted.
    pub fn correct<R: Records>(
        &mut self,
        attempt: AttemptId,
        change: (i64, Correction),
        records: &R,
        now: Now,
    ) -> Result<Result<(), BadCorrection>, R::Error> {
        let origins = self.origin.peers().map(|peer| peer.member.id);
        self.ledger.as_mut().expect(HAS_LEDGER).correct(
            (origins, attempt),
            change,
            records,
            now,
            &mut self.step,
        )
    }

    pub fn controls(&self) -> &Controls {
        &self.controls
    }

    /// As of the last commit.
    pub fn stamp(&self) -> Stamp {
        self.continuity.stamp
    }

    pub fn shares(&self) -> Vec<Share> {
        self.host.shares()
    }

    /// Drops the audit records for these awards of an origin.
    pub fn drop_audit_records(&mut self, origin: SiteId, sequences: &[u64]) {
        self.host.drop_audit_records(origin, sequences, &mut self.step);
    }

    fn apply_controls(&mut self, now: Now) {
        self.host.update_controls(self.controls.clone(), now, &mut self.step);
        self.origin.update_controls(self.controls.clone(), now, &mut self.step);
        self.describe_home();
    }

    fn describe_home(&mut self) {
        let shares = Some(self.shares());
        self.origin.update_peer(Peer { member: self.me.clone(), shares, reachable: true });
    }
}
