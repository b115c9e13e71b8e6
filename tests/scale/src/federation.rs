//! The clock, the network and the batch systems around the nodes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use gridmoot_discovery::{
    card::{Card, Contact, Fact},
    note::{Note, Question},
    overlay::{Credentials, Found, Input, Order, Overlay},
    roster::Roster,
};
use gridmoot_protocol::{
    codec,
    ids::{AttemptId, JobId, SiteId},
    membership::{Founding, Member},
    message::Message,
    outcome::{ElementResult, Ending, Report},
    peering::Peering,
    signed::SiteKey,
    site::TICK,
    spec::Needs,
    step::{BatchState, Effect, Event, HostEvent},
    time::{Moment, Now, Timestamp},
};

use crate::{node::Node, population::Cluster};

/// One way. Whatever reaches a node within it shares a step, as it would share a flush.
const DELAY: Duration = Duration::from_millis(20);
/// QUIC's, which is slower to notice than TCP.
const DIAL_FAILS_AFTER: Duration = Duration::from_secs(5);
const SILENCE_NOTICED_AFTER: Duration = Duration::from_secs(10);
const JOB_RUNS_FOR: Duration = Duration::from_secs(2);
/// Allowances for what lies below the notes: headers and acknowledgements, a handshake, and pings both ways.
const BYTES_AROUND_A_MESSAGE: u64 = 150;
const BYTES_FOR_A_DIAL: u64 = 8000;
const BYTES_A_SECOND_FOR_A_LINK: u64 = 200;

pub struct Federation {
    pub(crate) nodes: Vec<Node>,
    numbers: HashMap<SiteId, usize>,
    pub rng: Rng,
    time: Duration,
    agenda: BTreeMap<Duration, Vec<(usize, Happening)>>,
    to_commit: BTreeSet<usize>,
    links: BTreeSet<(usize, usize)>,
    cuts: BTreeSet<(usize, usize)>,
    dead: BTreeSet<usize>,
    /// The part of all notes that is lost.
    pub loss: f64,
    pub traffic: Traffic,
    found: HashMap<(usize, u64), Found>,
    /// Where and when.
    pub starts: HashMap<JobId, (usize, Duration)>,
}

#[derive(Clone, Default)]
pub struct Traffic {
    /// In and out, for each site.
    pub bytes: Vec<u64>,
    /// Those of jobs and searches, and all that an origin exchanges with a site that is not its super-peer.
    pub job_messages: u64,
    pub queries: u64,
}

enum Happening {
    Tick,
    Input(Input),
    Connect(usize),
    Lose(usize),
    Note(usize, Note),
    Message(usize, Box<Message>),
    Host(AttemptId, HostEvent),
}

fn pair(one: usize, other: usize) -> (usize, usize) {
    (one.min(other), one.max(other))
}

impl Federation {
    /// A site with no cluster only submits. The first site is the founder. All know the roster, and none has a link.
    pub fn found(clusters: Vec<Option<Cluster>>, peering: Peering, mut rng: Rng) -> Self {
        let keys =
            Vec::from_iter(clusters.iter().map(|_| SiteKey::from_seed(std::array::from_fn(|_| rng.u8(..)))));
        let founding = Founding {
            founder: "site0".parse().expect("a name"),
            admins: [keys[0].id()].into(),
            founded: Timestamp(0),
        };
        let contact =
            Contact { number: 1, addresses: vec!["login.example.org:7410".to_owned()], ..Contact::default() };
        let mut cards = Vec::new();
        let credentials = Vec::from_iter(keys.iter().enumerate().map(|(number, key)| {
            let me = Member { id: key.id(), name: format!("site{number}").parse().expect("a name") };
            let certificate = founding.certify(&keys[0], &me);
            let card =
                Card { certificate: certificate.clone(), contact: key.sign(founding.id(), &contact).ok() };
            cards.push(Fact::Card(card));
            Credentials { me, key: key.clone(), certificate }
        }));
        let roster = Arc::new(Roster::restore(founding.clone(), cards).expect("they are well formed"));
        let start = |(credentials, cluster)| {
            Node::start(credentials, roster.clone(), contact.clone(), peering, cluster, rng.u64(..))
        };
        let nodes = Vec::from_iter(credentials.into_iter().zip(clusters).map(start));
        let (time, agenda, to_commit, links, cuts, dead, loss, found, starts) = Default::default();
        let mut federation = Self {
            numbers: keys.iter().enumerate().map(|(number, key)| (key.id(), number)).collect(),
            traffic: Traffic { bytes: vec![0; nodes.len()], ..Traffic::default() },
            nodes,
            rng,
            time,
            agenda,
            to_commit,
            links,
            cuts,
            dead,
            loss,
            found,
            starts,
        };
        for site in federation.sites() {
            federation.set_busy(site, false);
            let phase = DELAY * federation.rng.u32(..TICK.div_duration_f64(DELAY) as u32);
            federation.plan(phase, site, Happening::Tick);
        }
        federation
    }

    pub fn sites(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    pub fn id(&self, site: usize) -> SiteId {
        self.nodes[site].member.id
    }

    pub fn now(&self) -> Now {
        Now { moment: Moment(self.time), wall: Timestamp(0) + self.time }
    }

    pub fn overlay(&self, site: usize) -> &Overlay {
        &self.nodes[site].overlay
    }

    /// For a change to a site's overlay.
    pub fn stir(&mut self, site: usize) -> &mut Overlay {
        self.to_commit.insert(site);
        &mut self.nodes[site].overlay
    }

    pub fn living(&self) -> impl Iterator<Item = usize> {
        self.sites().filter(|site| !self.dead.contains(site))
    }

    pub fn super_peers(&self) -> Vec<usize> {
        self.living().filter(|site| self.overlay(*site).is_serving(self.id(*site))).collect()
    }

    pub fn links_of(&self, site: usize) -> Vec<usize> {
        self.links
            .iter()
            .filter(|(one, other)| [one, other].contains(&&site))
            .map(|(one, other)| one + other - site)
            .collect()
    }

    pub fn set_busy(&mut self, site: usize, is_busy: bool) {
        let now = self.now();
        self.nodes[site].set_busy(is_busy, now);
    }

    pub fn submit(&mut self, site: usize, needs: Needs) -> JobId {
        let now = self.now();
        self.to_commit.insert(site);
        self.nodes[site].submit(needs, now)
    }

    /// Runs until every search has ended.
    pub fn search(&mut self, questions: Vec<(usize, Question)>) -> Vec<Found> {
        let now = self.now().moment;
        let searches = Vec::from_iter(
            questions.into_iter().map(|(site, question)| (site, self.stir(site).search(question, now))),
        );
        self.run_until(|federation| federation.found.len() == searches.len());
        searches.iter().map(|search| self.found.remove(search).expect("it has ended")).collect()
    }

    pub fn kill(&mut self, site: usize) {
        self.dead.insert(site);
        for other in self.links_of(site) {
            self.plan(SILENCE_NOTICED_AFTER, other, Happening::Lose(site));
        }
    }

    /// These two can no longer reach each other.
    pub fn cut(&mut self, one: usize, other: usize) {
        self.cuts.insert(pair(one, other));
        self.plan(SILENCE_NOTICED_AFTER, one, Happening::Lose(other));
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Duration {
        let began = self.time;
        while !is_done(self) {
            assert!(self.time - began < Duration::from_secs(300), "it did not happen in five minutes");
            self.step();
        }
        self.time - began
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.time + time;
        while self.time < end {
            self.step();
        }
    }

    fn plan(&mut self, after: Duration, site: usize, happening: Happening) {
        self.agenda.entry(self.time + after.max(DELAY)).or_default().push((site, happening));
    }

    fn step(&mut self) {
        self.time += DELAY;
        if self.time.subsec_nanos() == 0 {
            let ends = self.links.iter().flat_map(|(one, other)| [one, other]);
            ends.for_each(|site| self.traffic.bytes[*site] += BYTES_A_SECOND_FOR_A_LINK);
        }
        for (site, happening) in self.agenda.remove(&self.time).unwrap_or_default() {
            if !self.dead.contains(&site) {
                self.happen(site, happening);
            }
        }
        for site in &std::mem::take(&mut self.to_commit) - &self.dead {
            let now = self.now();
            let (effects, orders) = self.nodes[site].commit(now);
            orders.into_iter().for_each(|order| self.obey(site, order));
            effects.into_iter().for_each(|effect| self.perform(site, effect));
            self.to_commit.extend(self.overlay(site).more_to_do().then_some(site));
        }
    }

    fn carries(&self, one: usize, other: usize) -> bool {
        !self.cuts.contains(&pair(one, other)) && !self.dead.contains(&one) && !self.dead.contains(&other)
    }

    fn hear(&mut self, site: usize, input: Input) {
        let (now, Node { site: machine, overlay, .. }) = (self.now(), &mut self.nodes[site]);
        overlay.handle(input, now.moment);
        overlay.brief(machine, now);
        self.to_commit.insert(site);
    }

    pub fn tell(&mut self, site: usize, event: Event) {
        let now = self.now();
        self.nodes[site].site.handle(event, now);
        self.to_commit.insert(site);
    }

    fn happen(&mut self, site: usize, happening: Happening) {
        match happening {
            Happening::Tick => {
                self.hear(site, Input::Tick);
                self.tell(site, Event::Tick);
                self.plan(TICK, site, Happening::Tick);
            }
            Happening::Input(input) => self.hear(site, input),
            Happening::Connect(other) if !self.carries(site, other) => {
                let failure = Input::DialFailed(self.id(other), "it does not answer".to_owned());
                self.plan(DIAL_FAILS_AFTER, site, Happening::Input(failure));
            }
            Happening::Connect(other) if self.links.insert(pair(site, other)) => {
                self.tell_both(site, other, Input::Linked)
            }
            Happening::Lose(other) if self.links.remove(&pair(site, other)) => {
                self.tell_both(site, other, Input::Unlinked)
            }
            Happening::Note(from, note) if self.links.contains(&pair(site, from)) => {
                self.hear(site, Input::Received(self.id(from), note))
            }
            Happening::Message(from, message) if self.links.contains(&pair(site, from)) => {
                self.tell(site, Event::Received { from: self.nodes[from].member.clone(), message: *message })
            }
            Happening::Host(attempt, event) => self.tell(site, Event::Host(attempt, event)),
            Happening::Connect(_) | Happening::Lose(_) | Happening::Note(..) | Happening::Message(..) => {}
        }
    }

    fn tell_both(&mut self, one: usize, other: usize, input: fn(SiteId) -> Input) {
        self.hear(one, input(self.id(other)));
        self.hear(other, input(self.id(one)));
    }

    fn count(&mut self, from: usize, to: usize, bytes: u64, is_of_a_job: bool) {
        let deals_with = |origin: usize, other| {
            self.nodes[origin].cluster.is_none()
                && !self.overlay(origin).is_serving(self.id(origin))
                && !self.overlay(origin).super_peers().contains(&self.id(other))
        };
        self.traffic.job_messages += u64::from(is_of_a_job || deals_with(from, to) || deals_with(to, from));
        self.traffic.bytes[from] += bytes;
        self.traffic.bytes[to] += bytes;
    }

    fn send(&mut self, (from, to): (usize, usize), bytes: usize, is_of_a_job: bool, happening: Happening) {
        if self.links.contains(&pair(from, to)) {
            self.count(from, to, bytes as u64 + BYTES_AROUND_A_MESSAGE, is_of_a_job);
            if self.carries(from, to) {
                self.plan(DELAY, to, happening);
            }
        }
    }

    fn obey(&mut self, site: usize, order: Order) {
        match order {
            Order::Dial(route) => {
                self.count(site, self.numbers[&route.site], BYTES_FOR_A_DIAL, false);
                self.plan(3 * DELAY, site, Happening::Connect(self.numbers[&route.site]));
            }
            Order::HangUp(other) | Order::CutOff(other) => {
                self.plan(DELAY, site, Happening::Lose(self.numbers[&other]))
            }
            Order::Send(..) if self.rng.f64() < self.loss => {}
            Order::Send(to, note) => {
                self.traffic.queries += u64::from(matches!(note, Note::Query { .. }));
                let is_of_a_search = matches!(
                    note,
                    Note::Ask { .. } | Note::Reply { .. } | Note::Query { .. } | Note::Answer { .. }
                );
                let bytes = codec::try_encode(&note).expect("every note fits").len();
                self.send((site, self.numbers[&to]), bytes, is_of_a_search, Happening::Note(site, note));
            }
            Order::Found(search, found) => drop(self.found.insert((site, search), found)),
            Order::Warn(_, words) => panic!("site{site} warns that {words}"),
            _ => {}
        }
    }

    fn perform(&mut self, site: usize, effect: Effect) {
        let (after, attempt, event) = match effect {
            Effect::Send { to, message } => {
                let bytes = codec::encode(&message).len();
                return self.send(
                    (site, self.numbers[&to]),
                    bytes,
                    true,
                    Happening::Message(site, message.into()),
                );
            }
            Effect::Stage(it) => (DELAY, it.attempt, HostEvent::Staged(Ok(Default::default()))),
            Effect::Submit(it) => {
                assert!(self.starts.insert(it.attempt.job, (site, self.time)).is_none(), "a second start");
                self.plan(DELAY, site, Happening::Host(it.attempt, HostEvent::Observed(BatchState::Running)));
                (JOB_RUNS_FOR, it.attempt, HostEvent::Observed(BatchState::Gone))
            }
            Effect::Seal(it) => {
                let results = vec![ElementResult::bare(0, Ending::Exited(0))];
                (DELAY, it.attempt, HostEvent::Sealed(Report { results, ..Report::default() }))
            }
            Effect::Clean(it) => (DELAY, it.attempt, HostEvent::Cleaned),
            _ => return,
        };
        self.plan(after, site, Happening::Host(attempt, event));
    }
}
