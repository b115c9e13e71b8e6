//! The state that the engine's thread owns: the site and its overlay.

use std::io;

use gridmoot_config::site::SiteFile;
use gridmoot_discovery::{
    card::{Card, Contact, Fact},
    overlay::{self, Credentials, Input, Order, Overlay},
    roster::Roster,
};
use gridmoot_protocol::{
    charter::Charter,
    codec::Enveloped,
    host::ManagerPolicy,
    ledger::Ledger,
    membership::{Application, Invitation, JoinRefusal, Member, Redemption},
    record::{Batch, Counter, Key, Records, Table},
    site::Site,
    step::{Effect, Event, Step},
    time::Now,
};

use crate::{
    net::{addresses, standing},
    site_dir::{Identity, Membership},
    store::Store,
};

pub struct Core {
    pub site: Site,
    pub overlay: Overlay,
    /// Of the last step.
    pub now: Now,
    pub identity: Identity,
    /// From a rotation until the restart that follows it.
    pub is_changing_key: bool,
    store: Store,
    batch: Batch,
}

fn restored_at_key() -> Key {
    Table::Counters.key().bytes(b"restored at")
}

impl Core {
    pub fn restore(
        identity: &Identity,
        store: &Store,
        policies: Vec<ManagerPolicy>,
        settings: &SiteFile,
        now: Now,
    ) -> io::Result<Self> {
        let boot = u64::from_le_bytes(crate::random_bytes());
        let Identity { key, rotations, me, membership, federation } = identity.clone();
        let roster = overlay::stored_roster(membership.founding, membership.roster, store)?;
        let contact = Contact {
            addresses: addresses::own_addresses(settings),
            is_secluded: addresses::is_secluded(settings),
            reach: standing::at_start(settings, roster.get(me.id).and_then(|entry| entry.contact.as_ref())),
            api: crate::api::public_addresses(settings),
            version: crate::VERSION.to_owned(),
            ..Contact::default()
        };
        let ledger = Ledger::restore(me.clone(), key.clone(), roster.charter().clone(), store)?;
        let credentials = Credentials { me: me.clone(), key, certificate: membership.certificate };
        let mut overlay = Overlay::new(credentials, roster.into(), contact, settings.discovery, boot);
        overlay.restore(store)?;
        // The store lacks them after a crash in the midst of a rotation, or if it is from an older backup.
        for rotation in rotations {
            overlay.publish(Fact::Decree(rotation), now.moment).map_err(io::Error::other)?;
        }
        let mut site = Site::restore(me, federation, policies, Some(ledger), boot, store, now)?;
        overlay.brief(&mut site, now);
        Ok(Self {
            site,
            overlay,
            now,
            identity: identity.clone(),
            is_changing_key: false,
            store: store.clone(),
            batch: Batch::default(),
        })
    }

    pub fn roster(&self) -> &Roster {
        self.overlay.roster()
    }

    pub fn charter(&self) -> &Charter {
        self.roster().charter()
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        match event {
            Event::Tick => self.hear(Input::Tick, now),
            Event::Received { .. } | Event::Origin(_) | Event::Host(..) => {}
            _ => self.overlay.review_advert(),
        }
        self.site.handle(event, now);
    }

    pub fn hear(&mut self, input: Input, now: Now) {
        self.overlay.handle(input, now.moment);
        self.overlay.brief(&mut self.site, now);
    }

    pub fn commit(&mut self, now: Now) -> io::Result<(Step, Vec<Order>)> {
        self.now = now;
        let (mut step, orders) = self.overlay.commit(&mut self.site, &self.store, now)?;
        if step.effects.iter().any(|effect| matches!(effect, Effect::Restored)) {
            self.batch.put(restored_at_key(), &Counter(now.wall.0));
        }
        step.batch.0.append(&mut self.batch.0);
        Ok((step, orders))
    }

    /// Writes a record that no state machine holds.
    pub fn keep(&mut self, key: Key, record: &impl Enveloped) {
        self.batch.put(key, record);
    }

    /// Removes records that no state machine holds.
    pub fn discard(&mut self, keys: impl IntoIterator<Item = Key>) {
        keys.into_iter().for_each(|key| self.batch.remove(key));
    }

    /// Admits a site. The use of the invitation and the new member go into one write.
    pub fn redeem(
        &mut self,
        applicant: &Member,
        invitation: &Invitation,
        now: Now,
    ) -> io::Result<Result<Membership, JoinRefusal>> {
        let Ok(terms) = invitation.terms() else { return Ok(Err(JoinRefusal::NotIssuedHere)) };
        // Whether it has been used may be among the records that were lost.
        if self.store.get::<Counter>(&restored_at_key())?.is_some_and(|restored| terms.issued.0 < restored.0)
        {
            return Ok(Err(JoinRefusal::BeforeRestore));
        }
        let key = Table::Redemptions.key().bytes(&terms.secret);
        // Two sites can present one invitation within a single step.
        let redeemed = match self.batch.0.get(&key) {
            Some(Some(unflushed)) => Some(gridmoot_protocol::codec::decode(unflushed)?),
            _ => self.store.get(&key)?,
        };
        let members: Vec<Member> = self.roster().entries().map(|entry| entry.member.clone()).collect();
        let founding = self.identity.membership.founding.clone();
        let application = Application { applicant, invitation, redeemed, members: &members };
        let certificate =
            match application.decide(self.charter(), (self.identity.me.id, &self.identity.key), now.wall) {
                Ok(certificate) => certificate,
                Err(refusal) => return Ok(Err(refusal)),
            };
        tracing::info!(site = %applicant.name, "admitted to the federation");
        self.batch.put(key, &Redemption(applicant.clone()));
        let card = Card { certificate: certificate.clone(), contact: None };
        self.overlay.publish(Fact::Card(card), now.moment).map_err(io::Error::other)?;
        Ok(Ok(Membership { founding, certificate, roster: self.roster().facts(|_| true) }))
    }
}
