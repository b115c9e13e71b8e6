//! The attempts that have not been handed over yet: how they gather into arrays, and how they wait
//! at a submit limit.

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use gridmoot_protocol::ids::{AttemptId, JobId, Label, UserName};

use super::submission::{Tag, Terms};

/// An array's attempt waits this long for the next, whose award may be just behind.
const GATHER_QUIET: Duration = Duration::from_millis(10);
/// The longest that it waits for others that are known to be coming.
const GATHER_MAX: Duration = Duration::from_secs(1);
/// The longest pause at a limit, in polls. Jobs that are not ours may be what fills it.
const LIMIT_PAUSE_MAX: u32 = 32;
/// A limit is forgotten once this many would go at once.
const LIMIT_FORGOTTEN_AT: u32 = 4096;

pub struct Line {
    groups: VecDeque<Group>,
    /// Those whose directories are being made, and since when.
    coming: BTreeMap<AttemptId, Instant>,
    limits: BTreeMap<Submitter, Limit>,
    max_array: u32,
    poll: Duration,
}

/// Attempts that could share an array.
struct Group {
    job: JobId,
    terms: Terms,
    /// Each one's number, and whether its origin has heard that it waits at a limit.
    numbers: BTreeMap<u32, bool>,
    /// When the first and the last came, if others are worth waiting for.
    gathering: Option<(Instant, Instant)>,
}

/// Limits are counted by queue and account.
type Submitter = (Label, Option<UserName>);

/// The limit itself is unknown. It is felt for with one submission at a time, each twice the last.
struct Limit {
    reason: String,
    size: u32,
    is_trying: bool,
    opens: Instant,
    pause_polls: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Submit(Tag, Terms),
    /// Until then, or until the line changes.
    Wait(Option<Instant>),
}

fn submitter(terms: &Terms) -> Submitter {
    (terms.queue.clone(), terms.account.clone())
}

impl Line {
    pub fn new(max_array: u32, poll: Duration) -> Self {
        Self { groups: VecDeque::new(), coming: BTreeMap::new(), limits: BTreeMap::new(), max_array, poll }
    }

    pub fn configure(&mut self, max_array: u32, poll: Duration) {
        (self.max_array, self.poll) = (max_array, poll);
    }

    pub fn expect(&mut self, attempt: AttemptId, now: Instant) {
        if self.max_array > 1 {
            self.coming.insert(attempt, now);
        }
    }

    pub fn join(&mut self, attempt: AttemptId, terms: Terms, of_array: bool, now: Instant) {
        self.coming.remove(&attempt);
        let gathers = of_array && self.max_array > 1;
        let group = self.enter(attempt, terms, VecDeque::push_back);
        group.gathering = gathers.then(|| (group.gathering.map_or(now, |(first, _)| first), now));
    }

    /// Takes back an attempt that was refused at a limit.
    pub fn rejoin(&mut self, attempt: AttemptId, terms: Terms) {
        self.enter(attempt, terms, VecDeque::push_front);
    }

    fn enter(
        &mut self,
        attempt: AttemptId,
        terms: Terms,
        add: fn(&mut VecDeque<Group>, Group),
    ) -> &mut Group {
        let is_its = |group: &Group| group.job == attempt.job && group.terms == terms;
        if !self.groups.iter().rev().any(is_its) {
            let group =
                Group { job: attempt.job, terms: terms.clone(), numbers: BTreeMap::new(), gathering: None };
            add(&mut self.groups, group);
        }
        let group = self.groups.iter_mut().rfind(|group| is_its(group)).expect("it has just been added");
        group.numbers.insert(attempt.number, false);
        group
    }

    /// Returns whether it was here.
    pub fn leave(&mut self, attempt: AttemptId) -> bool {
        let mut of_its_job = self.groups.iter_mut().filter(|group| group.job == attempt.job);
        let was_here = of_its_job.any(|group| group.numbers.remove(&attempt.number).is_some());
        self.groups.retain(|group| !group.numbers.is_empty());
        was_here
    }

    /// The site's own users go first. A submission must be answered with [`Self::answered`].
    pub fn next(&mut self, now: Instant) -> Next {
        // An attempt that is cancelled while it is staged never comes.
        self.coming.retain(|_, since| now < *since + GATHER_MAX);
        let is_due = |group: &Group| self.due(group, now).is_some_and(|due| due <= now);
        let own = self.groups.iter().position(|group| !group.terms.guest && is_due(group));
        match own.or_else(|| self.groups.iter().position(is_due)) {
            Some(place) => self.take(place),
            None => Next::Wait(self.groups.iter().filter_map(|group| self.due(group, now)).min()),
        }
    }

    fn due(&self, group: &Group, now: Instant) -> Option<Instant> {
        let of_its_job =
            AttemptId { job: group.job, number: 0 }..=AttemptId { job: group.job, number: u32::MAX };
        let gathered = match group.gathering {
            None => now,
            Some((first, _)) if self.coming.range(of_its_job).next().is_some() => first + GATHER_MAX,
            Some((first, last)) => (last + GATHER_QUIET).min(first + GATHER_MAX),
        };
        match self.limits.get(&submitter(&group.terms)) {
            Some(limit) => (!limit.is_trying).then(|| limit.opens.max(gathered)),
            None => Some(gathered),
        }
    }

    fn take(&mut self, place: usize) -> Next {
        let group = &mut self.groups[place];
        let mut most = self.max_array;
        if let Some(limit) = self.limits.get_mut(&submitter(&group.terms)) {
            (most, limit.is_trying) = (most.min(limit.size), true);
        }
        let (first, _) = group.numbers.pop_first().expect("no group is empty");
        let mut count = 1;
        while count < most && first.checked_add(count).and_then(|next| group.numbers.remove(&next)).is_some()
        {
            count += 1;
        }
        let next = Next::Submit(
            Tag { first: AttemptId { job: group.job, number: first }, count },
            group.terms.clone(),
        );
        if group.numbers.is_empty() {
            self.groups.remove(place);
        }
        next
    }

    /// `refusal` is what the batch system said, if it was at a limit.
    pub fn answered(&mut self, tag: Tag, terms: &Terms, refusal: Option<String>, now: Instant) {
        let known = self.limits.remove(&submitter(terms));
        let limit = match (refusal, known) {
            (Some(reason), known) => {
                // Fewer than an array may fit at once. If one job does not, the queue is full.
                let doubled = known.filter(|_| !tag.is_array()).map(|known| known.pause_polls * 2);
                let pause_polls = doubled.unwrap_or(1).clamp(1, LIMIT_PAUSE_MAX);
                Limit { reason, size: 1, is_trying: false, opens: now + self.poll * pause_polls, pause_polls }
            }
            (None, Some(known)) if known.size < LIMIT_FORGOTTEN_AT => {
                Limit { size: known.size * 2, is_trying: false, pause_polls: 0, ..known }
            }
            (None, _) => return,
        };
        self.limits.insert(submitter(terms), limit);
    }

    /// So many of our jobs have left the batch system, and as many may fit at once.
    pub fn make_room(&mut self, ended: u32, now: Instant) {
        for limit in self.limits.values_mut().filter(|_| ended > 0) {
            (limit.size, limit.opens, limit.pause_polls) = (limit.size.max(ended), now, 0);
        }
    }

    /// The attempts that have come to wait at a limit since the last call, each with the reason.
    pub fn newly_held(&mut self, now: Instant) -> Vec<(AttemptId, String)> {
        let mut held = Vec::new();
        for group in &mut self.groups {
            let Some(limit) = self.limits.get(&submitter(&group.terms)).filter(|limit| now < limit.opens)
            else {
                continue;
            };
            for (&number, told) in group.numbers.iter_mut().filter(|(_, told)| !**told) {
                *told = true;
                let reason = format!("waiting at the batch system's submit limit: {}", limit.reason);
                held.push((AttemptId { job: group.job, number }, reason));
            }
        }
        held
    }
}

#[cfg(test)]
mod tests {
    use super::{super::submission::samples::*, *};

    const POLL: Duration = Duration::from_secs(1);

    fn line_of(numbers: impl IntoIterator<Item = u32>, now: Instant) -> Line {
        let mut line = Line::new(1000, POLL);
        numbers.into_iter().for_each(|number| line.join(attempt(number), terms(), true, now));
        line
    }

    /// Submits all that is due to a batch system with this much room. Returns each first and count.
    fn submit_due(line: &mut Line, mut room: u32, now: Instant) -> Vec<(u32, u32)> {
        let mut tried = Vec::new();
        while let Next::Submit(tag, terms) = line.next(now) {
            tried.push((tag.first.number, tag.count));
            let left = room.checked_sub(tag.count);
            line.answered(tag, &terms, left.is_none().then(|| "full".to_owned()), now);
            match left {
                Some(left) => room = left,
                None => tag.attempts().for_each(|attempt| line.rejoin(attempt, terms.clone())),
            }
        }
        tried
    }

    #[test]
    fn a_lone_job_goes_at_once() {
        let (mut line, now) = (Line::new(1000, POLL), Instant::now());
        line.expect(attempt(1), now);
        line.join(attempt(1), terms(), false, now);
        assert_eq!(submit_due(&mut line, 1, now), [(1, 1)]);
    }

    #[test]
    fn an_array_waits_for_those_being_staged_but_not_for_ever() {
        let now = Instant::now();
        let mut line = line_of([3, 1], now);
        line.expect(attempt(2), now);
        line.expect(attempt(4), now);
        assert_eq!(line.next(now + GATHER_QUIET), Next::Wait(Some(now + GATHER_MAX)));
        line.join(attempt(2), terms(), true, now);
        assert_eq!(submit_due(&mut line, 9, now + GATHER_MAX), [(1, 3)]);
    }

    #[test]
    fn gaps_other_accounts_and_the_size_limit_split_an_array() {
        let now = Instant::now();
        let mut line = line_of([1, 2].into_iter().chain(5..=1005), now);
        line.join(attempt(3), Terms { account: "pool1".parse().ok(), ..terms() }, true, now);
        assert_eq!(submit_due(&mut line, 9999, now + GATHER_QUIET), [(1, 2), (5, 1000), (1005, 1), (3, 1)]);
    }

    #[test]
    fn a_limit_is_filled_then_left_alone_then_refilled_at_once() {
        let start = Instant::now();
        let mut line = line_of(1..=14, start);
        assert_eq!(submit_due(&mut line, 10, start + POLL), [(1, 14)]);
        assert_eq!(submit_due(&mut line, 10, start + 2 * POLL), [(1, 1), (2, 2), (4, 4), (8, 7)]);
        assert_eq!(submit_due(&mut line, 3, start + 3 * POLL), [(8, 1), (9, 2), (11, 4)]);
        assert_eq!(line.newly_held(start + 3 * POLL).len(), 4);
        assert_eq!(line.newly_held(start + 3 * POLL), []);

        let tries: usize = (4..100).map(|polls| submit_due(&mut line, 0, start + polls * POLL).len()).sum();
        assert_eq!(tries, 7);

        line.make_room(4, start + 100 * POLL);
        assert_eq!(submit_due(&mut line, 4, start + 100 * POLL), [(11, 4)]);
    }

    #[test]
    fn the_sites_own_users_pass_guests() {
        let now = Instant::now();
        let mut line = line_of([1], now);
        line.join(attempt(2), Terms { guest: false, ..terms() }, false, now);
        assert_eq!(submit_due(&mut line, 2, now + POLL), [(2, 1), (1, 1)]);
    }
}
