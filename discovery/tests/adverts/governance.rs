//! Admins, keys and names, among rosters that hear of each other late or out of order.

use gridmoot_discovery::{
    card::{Card, Contact, Fact},
    roster::Roster,
};
use gridmoot_protocol::{
    charter::{Charter, Decree, Objection, Office, Status, Upheld},
    ids::SiteId,
    membership::{Certificate, Member},
    signed::SiteKey,
};

use crate::{ADMIN, founding, key};

const FOUNDER: usize = 0;

#[derive(Clone)]
struct Site {
    id: SiteId,
    key: SiteKey,
    certificate: Certificate,
    roster: Roster,
    bears_witness: bool,
}

impl Site {
    fn charter(&self) -> &Charter {
        self.roster.charter()
    }

    fn decree(&mut self, decree: &Decree) {
        self.hear(vec![Fact::Decree(self.key.sign(founding().id(), decree).unwrap())]);
    }

    fn publish_card(&mut self) {
        let contact = self.key.sign(founding().id(), &Contact::default()).ok();
        self.hear(vec![Fact::Card(Card { certificate: self.certificate.clone(), contact })]);
    }

    /// Returns whether any was news.
    fn hear(&mut self, facts: Vec<Fact>) -> bool {
        let news = facts.iter().filter(|fact| matches!(self.roster.learn(fact), Ok(Some(_)))).count();
        if news > 0 && self.bears_witness && self.is_active() {
            self.charter().testimony(&self.certificate, self.id).iter().for_each(|it| self.decree(it));
        }
        news > 0
    }

    fn is_active(&self) -> bool {
        !self.charter().status(self.id).is_gone() && self.charter().key_of(self.id) == self.key.id()
    }
}

struct World {
    sites: Vec<Site>,
    keys_made: u8,
    newcomers_witness: bool,
}

impl World {
    /// The founder and so many more, of which the first `admins` are appointed. All have heard all.
    fn new(others: usize, admins: usize) -> Self {
        let (key, name) = (key(ADMIN), founding().founder);
        let certificate = founding().certify(&key, &Member { id: key.id(), name });
        let founder =
            Site { id: key.id(), key, certificate, roster: Roster::new(founding()), bears_witness: true };
        let mut world = Self { sites: vec![founder], keys_made: ADMIN, newcomers_witness: true };
        world.sites[FOUNDER].publish_card();
        (1..=others).for_each(|number| _ = world.admit(FOUNDER, &format!("site{number}")));
        (1..=admins).for_each(|site| world.appoint(FOUNDER, site).unwrap());
        world.settle();
        world
    }

    fn fresh_key(&mut self) -> SiteKey {
        self.keys_made += 1;
        key(self.keys_made)
    }

    fn admit(&mut self, by: usize, name: &str) -> usize {
        let key = self.fresh_key();
        let member = Member { id: key.id(), name: name.parse().unwrap() };
        let certificate = founding().certify(&self.sites[by].key, &member);
        self.sites[by].hear(vec![Fact::Card(Card { certificate: certificate.clone(), contact: None })]);
        let mut site = Site {
            id: key.id(),
            key,
            certificate,
            roster: self.sites[by].roster.clone(),
            bears_witness: self.newcomers_witness,
        };
        site.publish_card();
        self.sites.push(site);
        self.sites.len() - 1
    }

    /// A copy of a site, which has heard no more than the site has now.
    fn steal(&mut self, site: usize) -> usize {
        self.sites.push(self.sites[site].clone());
        self.sites.len() - 1
    }

    fn order<D: IntoIterator<Item = Decree>>(
        &mut self,
        (by, of): (usize, usize),
        make: impl Fn(&Charter, SiteId, SiteId) -> Result<D, Objection>,
    ) -> Result<(), Objection> {
        let decrees = make(self.sites[by].charter(), self.sites[by].id, self.sites[of].id)?;
        decrees.into_iter().for_each(|decree| self.sites[by].decree(&decree));
        Ok(())
    }

    fn appoint(&mut self, by: usize, of: usize) -> Result<(), Objection> {
        self.order((by, of), Charter::appointment)
    }

    fn dismiss(&mut self, by: usize, of: usize) -> Result<(), Objection> {
        self.order((by, of), Charter::dismissal)
    }

    fn expel(&mut self, by: usize, of: usize) -> Result<(), Objection> {
        self.order((by, of), |charter, me, site| charter.expulsion(me, site).map(Some))
    }

    fn leave(&mut self, site: usize) -> Result<(), Objection> {
        let certificate = self.sites[site].certificate.clone();
        self.order((site, site), |charter, me, _| charter.departure(&certificate, me).map(Some))
    }

    fn rotate(&mut self, site: usize) {
        let (next, site) = (self.fresh_key(), &mut self.sites[site]);
        site.decree(&site.charter().rotation(&site.certificate, site.id, &next).unwrap());
        site.key = next;
        site.publish_card();
    }

    fn tell(&mut self, from: usize, to: usize) -> bool {
        let facts = self.sites[from].roster.facts(|_| true);
        self.sites[to].hear(facts)
    }

    fn settle_among(&mut self, sites: &[usize]) {
        let pairs = Vec::from_iter(sites.iter().flat_map(|from| sites.iter().map(move |to| (*from, *to))));
        while pairs.iter().filter(|(from, to)| self.tell(*from, *to)).count() > 0 {}
    }

    fn settle(&mut self) {
        self.settle_among(&Vec::from_iter(0..self.sites.len()));
    }

    fn view(&self, charter: &Charter) -> Vec<(Status, bool, SiteId)> {
        let see = |site: &Site| (charter.status(site.id), charter.is_admin(site.id), charter.key_of(site.id));
        self.sites.iter().map(see).collect()
    }

    fn state(&self, roster: &Roster) -> (Vec<(Status, bool, SiteId)>, usize, u64) {
        (self.view(roster.charter()), roster.members(), roster.sum())
    }

    /// What everyone makes of a site once all have heard all: its status, and whether it is an admin.
    #[track_caller]
    fn outcome(&mut self, site: usize) -> (Status, bool) {
        self.settle();
        let views = Vec::from_iter(self.sites.iter().map(|at| self.view(at.charter())[site]));
        assert!(views.iter().all(|view| *view == views[0]), "{views:?}");
        (views[0].0, views[0].1)
    }
}

const MEMBER: (Status, bool) = (Status::Member, false);
const IN_OFFICE: (Status, bool) = (Status::Member, true);

#[test]
fn a_removed_admins_earlier_acts_stand_and_it_can_add_none_even_if_senior() {
    for remove in [World::dismiss, World::expel] {
        let mut world = World::new(4, 2);
        world.expel(FOUNDER, 4).unwrap();
        world.settle();
        let thief = world.steal(FOUNDER);
        remove(&mut world, 1, FOUNDER).unwrap();
        world.settle_among(&[0, 1, 2, 3]);

        let puppet = world.admit(thief, "puppet");
        world.appoint(thief, puppet).unwrap();
        world.tell(thief, puppet);
        world.dismiss(puppet, 2).unwrap();
        [3, 2, 1].into_iter().for_each(|victim| world.expel(thief, victim).unwrap());
        let certificate = world.sites[thief].certificate.clone();
        world.sites[thief].decree(&Decree::Retire { certificate, successor: None, upheld: Upheld::new() });
        (0..4).for_each(|site| _ = [world.tell(thief, site), world.tell(puppet, site)]);

        world.settle_among(&[1, 2, 3]);
        for at in 1..4 {
            let view = world.view(world.sites[at].charter());
            let seen = [1, 2, 3, 4, puppet].map(|site| (view[site].0, view[site].1));
            assert_eq!(
                seen,
                [IN_OFFICE, IN_OFFICE, MEMBER, (Status::Expelled, false), (Status::Unvouched, false)]
            );
            assert!(!view[FOUNDER].1);
        }
    }
}

#[test]
fn of_two_admins_that_dismiss_each_other_the_better_witnessed_stays_or_else_the_senior() {
    for (heard_junior_first, stays) in [(&[][..], FOUNDER), (&[2], FOUNDER), (&[2, 3], 1)] {
        let mut world = World::new(if heard_junior_first.is_empty() { 1 } else { 3 }, 1);
        world.dismiss(FOUNDER, 1).unwrap();
        world.dismiss(1, FOUNDER).unwrap();
        for site in 2..world.sites.len() {
            world.tell(usize::from(heard_junior_first.contains(&site)), site);
        }
        assert_eq!([world.outcome(stays), world.outcome(1 - stays)], [IN_OFFICE, MEMBER]);
    }
}

#[test]
fn an_admin_cannot_remove_itself_and_returns_only_with_a_new_key() {
    let mut world = World::new(2, 1);
    for refusal in [world.dismiss(1, 1), world.expel(1, 1), world.leave(1)] {
        assert_eq!(refusal, Err(Objection::OwnOffice));
    }
    let office = Office { site: world.sites[1].id, key: world.sites[1].id };
    world.sites[1].decree(&Decree::Dismiss { office, key: office.key, upheld: Upheld::new() });
    assert_eq!(world.outcome(1), IN_OFFICE);

    let thief = world.steal(1);
    world.dismiss(FOUNDER, 1).unwrap();
    assert_eq!(world.appoint(FOUNDER, 1), Err(Objection::KeyDismissed));
    world.rotate(1);
    world.settle_among(&[0, 1, 2]);
    world.appoint(FOUNDER, 1).unwrap();
    world.expel(thief, 2).unwrap();
    assert_eq!([world.outcome(1), world.outcome(2)], [IN_OFFICE, MEMBER]);
}

#[test]
fn a_key_that_was_replaced_in_office_does_not_count_as_new() {
    let mut world = World::new(2, 1);
    world.rotate(1);
    world.settle();
    world.dismiss(FOUNDER, 1).unwrap();
    assert_eq!(world.appoint(FOUNDER, 1), Err(Objection::KeyDismissed));
    world.rotate(1);
    world.settle();
    world.appoint(FOUNDER, 1).unwrap();
    assert_eq!(world.outcome(1), IN_OFFICE);
}

#[test]
fn a_site_bears_witness_only_to_an_ending_and_only_once() {
    let mut world = World::new(2, 1);
    world.rotate(1);
    world.settle();
    world.rotate(2);
    let site = &mut world.sites[2];
    let before = site.roster.facts(|_| true);
    for fact in &before {
        if let Fact::Decree(signed) = fact
            && signed.signer() != site.id
        {
            site.decree(&Decree::Witness { certificate: site.certificate.clone(), decree: signed.digest() });
        }
    }
    assert_eq!(site.roster.facts(|_| true).len(), before.len());
}

#[test]
fn papers_hold_five_witnesses_of_a_decree() {
    let mut world = World::new(8, 0);
    world.rotate(1);
    (2..=8).for_each(|site| _ = world.tell(1, site));
    world.settle();
    let is_witness =
        |fact: &&Fact| matches!(fact, Fact::Decree(it) if matches!(it.peek(), Ok(Decree::Witness { .. })));
    let roster = &world.sites[FOUNDER].roster;
    let lists = [roster.facts(|_| true), roster.papers(world.sites[1].id)];
    assert_eq!(lists.map(|facts| facts.iter().filter(is_witness).count()), [8, 5]);
}

#[test]
fn a_replaced_key_can_neither_govern_nor_be_replaced_again() {
    let mut world = World::new(2, 0);
    let thief = world.steal(FOUNDER);
    world.rotate(FOUNDER);
    world.settle_among(&[0, 1, 2]);
    let (puppet, late) = (world.admit(thief, "puppet"), world.admit(FOUNDER, "late"));
    world.expel(thief, 1).unwrap();
    world.rotate(thief);
    let outcomes = [FOUNDER, 1, late, puppet].map(|site| world.outcome(site));
    assert_eq!(outcomes, [IN_OFFICE, MEMBER, MEMBER, (Status::Unvouched, false)]);
    assert_eq!(world.sites[2].charter().key_of(world.sites[FOUNDER].id), world.sites[FOUNDER].key.id());
}

#[test]
fn a_name_given_twice_serves_neither_site_until_an_admin_chooses() {
    for first_has_left in [false, true] {
        let mut world = World::new(2, 1);
        let (first, second) = (world.admit(FOUNDER, "twin"), world.admit(1, "twin"));
        if first_has_left {
            world.leave(first).unwrap();
        }
        world.tell(first, 2);
        assert_eq!(world.sites[2].charter().check(&world.sites[second].certificate), None);
        assert_eq!(world.outcome(second).0, Status::Disputed);
        assert_eq!(world.outcome(first).0, if first_has_left { Status::Left } else { Status::Disputed });
        world.expel(1, second).unwrap();
        assert_eq!(world.outcome(first).0, if first_has_left { Status::Left } else { Status::Member });
    }
}

#[test]
fn a_former_admin_cannot_fill_the_roster() {
    let mut world = World::new(1, 1);
    world.dismiss(FOUNDER, 1).unwrap();
    world.settle();
    for number in 0..100 {
        let site = SiteId([number; 32]);
        world.sites[1].decree(&Decree::Appoint(Office { site, key: site }));
    }
    assert!(world.sites[1].roster.facts(|_| true).len() < 40);
}

/// Every site does what it believes that it may, and hears from others only now and then.
fn history(random: &mut fastrand::Rng, newcomers_witness: bool) -> World {
    let mut world = World { newcomers_witness, ..World::new(3, 2) };
    for _ in 0..40 {
        let (by, of) = (random.usize(..world.sites.len()), random.usize(..world.sites.len()));
        let site = &world.sites[by];
        match random.u8(..16) {
            _ if !site.is_active() => {}
            0 | 1 if site.charter().is_admin(site.id) => {
                _ = world.admit(by, &format!("new{}", random.u8(..4)))
            }
            2 | 3 => _ = world.appoint(by, of),
            4 | 5 => _ = world.dismiss(by, of),
            6 => _ = world.expel(by, of),
            7 => world.rotate(by),
            8 if random.bool() => _ = world.leave(by),
            _ => _ = world.tell(of, by),
        }
    }
    world
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("GOVERNANCE_SEEDS").map_or(60, |seeds| seeds.parse().unwrap())
}

#[test]
fn the_same_facts_give_the_same_state_in_any_order() {
    for seed in seeds() {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut world = history(random, true);
        (0..world.sites.len()).for_each(|site| _ = world.tell(site, FOUNDER));
        let mut facts = world.sites[FOUNDER].roster.facts(|_| true);
        let states = [(); 3].map(|()| {
            random.shuffle(&mut facts);
            world.state(&Roster::restore(founding(), facts.clone()).unwrap())
        });
        assert!(states.iter().all(|state| *state == states[0]), "seed {seed}");
    }
}

/// A witness that one side of a contest has admitted is refused by the other, so that case is left out.
#[test]
fn members_come_to_hold_the_same_facts_and_keep_an_admin() {
    for seed in seeds() {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut world = history(random, false);
        world.settle();
        let agreed = world.state(&world.sites[FOUNDER].roster);
        assert!(agreed.0.iter().any(|(_, is_admin, _)| *is_admin), "seed {seed}: no admin is left");
        for site in &world.sites {
            assert_eq!(world.state(&site.roster), agreed, "seed {seed}");
        }
        let mut facts = world.sites[FOUNDER].roster.facts(|_| true);
        random.shuffle(&mut facts);
        // What is refused comes again.
        let mut newcomer = Roster::new(founding());
        while facts.iter().filter(|fact| matches!(newcomer.learn(fact), Ok(Some(_)))).count() > 0 {}
        assert_eq!(world.state(&newcomer), agreed, "seed {seed}");
    }
}
