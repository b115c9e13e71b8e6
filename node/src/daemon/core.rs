//! The state that the engine's thread owns: the site, the directory, and what passes between them.

use std::{collections::BTreeSet, io, time::Duration};

use gridmoot_discovery::{
    advert::{Advertiser, Card, LIFETIME},
    directory::{Directory, Forgery, Listing, News},
};
use gridmoot_protocol::{
    host::ManagerPolicy,
    ids::SiteId,
    membership::{Application, Invitation, JoinRefusal, Member, Redemption, Revocation},
    record::{Batch, Counter, Key, Records, Table},
    site::Site,
    step::{Effect, Event, Step},
    time::Now,
};

use crate::{
    net::Order,
    site_dir::{Identity, Membership},
    store::Store,
};

pub struct Core {
    pub site: Site,
    pub directory: Directory,
    /// Of the last step.
    pub now: Now,
    identity: Identity,
    store: Store,
    advertiser: Advertiser,
    /// The members that the origin has been told it can reach.
    reachable: BTreeSet<SiteId>,
    advert_may_be_due: bool,
    batch: Batch,
    orders: Vec<Order>,
}

fn restored_at_key() -> Key {
    Table::Counters.key().bytes(b"restored at")
}

impl Core {
    pub fn restore(
        identity: &Identity,
        store: &Store,
        policies: Vec<ManagerPolicy>,
        addresses: Vec<String>,
        now: Now,
    ) -> io::Result<Self> {
        let boot = u64::from_le_bytes(crate::random_bytes());
        let mut core = Self {
            site: Site::restore(identity.me.clone(), identity.federation, policies, boot, store, now)?,
            directory: Directory::new(identity.membership.founding.clone()),
            now,
            identity: identity.clone(),
            store: store.clone(),
            advertiser: Advertiser::new(addresses, crate::VERSION.to_owned()),
            reachable: BTreeSet::new(),
            advert_may_be_due: true,
            batch: Batch::default(),
            orders: Vec::new(),
        };
        for card in
            store.all::<Card>(&Table::Sites.key())?.into_iter().chain(identity.membership.contacts.clone())
        {
            let news = core.directory.remember(card).map_err(io::Error::other)?;
            core.spread(news, now);
        }
        Ok(core)
    }

    pub fn handle(&mut self, event: Event, now: Now) {
        let ticked = matches!(event, Event::Tick);
        self.advert_may_be_due |=
            !matches!(event, Event::Received { .. } | Event::Origin(_) | Event::Host(..));
        self.site.handle(event, now);
        if ticked {
            let listings = self.directory.listings().filter(|listing| !listing.is_reachable(now.moment));
            let lapsed: Vec<SiteId> = listings
                .map(|listing| listing.member.id)
                .filter(|site| self.reachable.contains(site))
                .collect();
            lapsed.into_iter().for_each(|site| self.tell_origin(site, now));
        }
    }

    pub fn commit(&mut self, now: Now) -> io::Result<(Step, Vec<Order>)> {
        self.now = now;
        let mut step = self.site.commit(&self.store, now)?;
        if std::mem::take(&mut self.advert_may_be_due) {
            self.advertise(now);
        }
        if step.effects.iter().any(|effect| matches!(effect, Effect::Restored)) {
            self.batch.put(restored_at_key(), &Counter(now.wall.0));
        }
        step.batch.0.append(&mut self.batch.0);
        Ok((step, std::mem::take(&mut self.orders)))
    }

    /// Removes records that no state machine holds.
    pub fn discard(&mut self, keys: impl IntoIterator<Item = Key>) {
        keys.into_iter().for_each(|key| self.batch.remove(key));
    }

    /// The caller has checked that this site is an admin.
    pub fn revoke(&mut self, site: SiteId, now: Now) {
        let Some(certificate) = self.directory.get(site).map(|listing| listing.card.certificate.clone())
        else {
            return;
        };
        let revocation =
            self.identity.key.sign(self.identity.federation, &Revocation(site)).expect("an id is small");
        let card = Card { certificate, advert: None, revocation: Some(revocation) };
        self.orders.push(Order::Publish(card.clone()));
        self.learn(card, Duration::ZERO, now).expect("this site's own word is genuine");
    }

    pub fn learn(&mut self, card: Card, life_left: Duration, now: Now) -> Result<News, Forgery> {
        let own = card.advert.as_ref().filter(|advert| advert.signer() == self.identity.me.id);
        if let Some(Ok(advert)) = own.map(|advert| advert.verify(self.identity.federation)) {
            self.handle(Event::Echoed(advert.stamp), now);
        }
        let news = self.directory.learn(card, life_left, now.moment)?;
        if let News::Lasting(site) = news {
            self.batch
                .put(Table::Sites.key().site(site), &self.directory.get(site).expect("just learned").card);
        }
        self.spread(news, now);
        Ok(news)
    }

    pub fn set_linked(&mut self, site: SiteId, linked: bool, now: Now) {
        self.directory.set_linked(site, linked);
        self.tell_origin(site, now);
        if linked {
            self.site.handle(Event::Linked(site), now);
        }
    }

    /// Admits a site. The use of the invitation and the new member go into one write.
    pub fn redeem(
        &mut self,
        applicant: &Member,
        invitation: &Invitation,
        now: Now,
    ) -> io::Result<Result<Membership, JoinRefusal>> {
        let Ok(terms) = invitation.terms() else { return Ok(Err(JoinRefusal::NotIssuedHere)) };
        if self.directory.get(applicant.id).is_some_and(Listing::is_revoked) {
            return Ok(Err(JoinRefusal::Revoked));
        }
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
        let members: Vec<Member> = self.directory.listings().map(|listing| listing.member.clone()).collect();
        let founding = self.identity.membership.founding.clone();
        let application = Application { applicant, invitation, redeemed, members: &members };
        let certificate = match application.decide(&founding, &self.identity.key, now.wall) {
            Ok(certificate) => certificate,
            Err(refusal) => return Ok(Err(refusal)),
        };
        tracing::info!(site = %applicant.name, "admitted to the federation");
        self.batch.put(key, &Redemption(applicant.clone()));
        let card = Card { certificate: certificate.clone(), advert: None, revocation: None };
        self.learn(card.clone(), Duration::ZERO, now).map_err(io::Error::other)?;
        self.orders.push(Order::Publish(card));
        let contacts = self.directory.listings().map(|listing| listing.card.clone()).collect();
        Ok(Ok(Membership { founding, certificate, contacts }))
    }

    fn advertise(&mut self, now: Now) {
        let Some(advert) = self.advertiser.next(self.site.shares(), self.site.stamp(), now.moment) else {
            return;
        };
        match self.identity.key.sign(self.identity.federation, advert) {
            Ok(advert) => {
                let card = Card {
                    certificate: self.identity.membership.certificate.clone(),
                    advert: Some(advert),
                    revocation: None,
                };
                self.directory
                    .learn(card.clone(), LIFETIME, now.moment)
                    .expect("this site's own card is genuine");
                self.orders.push(Order::Publish(card));
            }
            Err(error) => tracing::error!("this site cannot advertise: {error}"),
        }
    }

    fn spread(&mut self, news: News, now: Now) {
        let (News::Load(site) | News::Lasting(site)) = news else { return };
        if site == self.identity.me.id {
            return;
        }
        if let Some(Listing { member, .. }) = self.directory.get(site).filter(|listing| listing.is_revoked())
        {
            tracing::warn!(site = %member.name, "it is revoked, and no longer a member");
            self.orders.push(Order::Expel(site));
            return self.site.handle(Event::Revoked(member.clone()), now);
        }
        self.tell_origin(site, now);
        if let (News::Lasting(_), Some(listing)) = (news, self.directory.get(site)) {
            let addresses = listing.advert.iter().flat_map(|advert| advert.addresses.clone()).collect();
            self.orders.push(Order::Member { member: listing.member.clone(), addresses });
        }
    }

    fn tell_origin(&mut self, site: SiteId, now: Now) {
        let Some(peer) = self.directory.get(site).map(|listing| listing.peer(now.moment)) else { return };
        if peer.reachable {
            self.reachable.insert(site);
        } else {
            self.reachable.remove(&site);
        }
        self.site.handle(Event::Peer(peer), now);
    }
}
