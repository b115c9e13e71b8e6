//! A site: an origin and a host, which reach each other as they reach any other site.

use std::time::Duration;

use crate::{
    host::{Host, ManagerPolicy},
    ids::{FederationId, JobId},
    membership::Member,
    message::Message,
    origin::{Origin, Peer, Submission},
    record::Records,
    share::Share,
    step::{Effect, Event, Step},
    time::Now,
};

/// How often the node sends [`Event::Tick`].
pub const TICK: Duration = Duration::from_millis(500);

pub struct Site {
    me: Member,
    origin: Origin,
    host: Host,
    step: Step,
}

impl Site {
    /// Rebuilds a site from its records. The first commit repeats every effect still owed.
    pub fn restore<R: Records>(
        me: Member,
        federation: FederationId,
        policies: Vec<ManagerPolicy>,
        records: &R,
        now: Now,
    ) -> Result<Self, R::Error> {
        let mut step = Step::default();
        let origin = Origin::restore(me.id, records, now)?;
        let host = Host::restore(me.clone(), federation, policies, records, &mut step)?;
        let mut site = Self { me, origin, host, step };
        site.describe_home();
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
                self.origin.tick(now, step);
                self.host.tick(now, step);
            }
            Event::Received { from, message: Message::ToHost(message) } => {
                self.host.receive(&from, message, now, step);
            }
            Event::Received { from, message: Message::ToOrigin(message) } => {
                self.origin.receive(from.id, message, now, step);
            }
            Event::Linked(site) => {
                self.origin.linked(site, now, step);
                self.host.linked(site, now, step);
            }
            Event::Peer(peer) => self.origin.update_peer(peer),
            Event::Capacity(capacity) => {
                self.host.update_capacity(capacity);
                self.describe_home();
            }
            Event::Origin(event) => self.origin.handle(event, now, step),
            Event::Host(attempt, event) => self.host.handle(attempt, event, now, step),
        }
    }

    /// Finishes a step that covers every event since the last one.
    pub fn commit(&mut self, now: Now) -> Step {
        let mut outward = Vec::new();
        // Home is asked first, so other sites hear only of what does not fit here. Its messages
        // need not wait for the flush, because both ends are in the same atomic write.
        loop {
            self.origin.ask_home(now, &mut self.step);
            self.host.make_offers(now, &mut self.step);
            if self.step.effects.is_empty() {
                break;
            }
            for effect in std::mem::take(&mut self.step.effects) {
                match effect {
                    Effect::Send { to, message } if to == self.me.id => {
                        self.handle(Event::Received { from: self.me.clone(), message }, now);
                    }
                    effect => outward.push(effect),
                }
            }
        }
        self.step.effects = outward;
        self.origin.ask_others(now, &mut self.step);
        self.origin.record_changes(now, &mut self.step);
        std::mem::take(&mut self.step)
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn shares(&self) -> Vec<Share> {
        self.host.shares()
    }

    fn describe_home(&mut self) {
        self.origin.update_peer(Peer {
            member: self.me.clone(),
            shares: Some(self.shares()),
            reachable: true,
        });
    }
}
