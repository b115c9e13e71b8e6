//! What a host remembers of attempts that have left it: tombstones for ever, and audit records for a while.

use std::{collections::BTreeMap, time::Duration};

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

use super::{Hosted, HostedPhase, send};
use crate::{
    codec::{self, KIB, MIB},
    enveloped,
    ids::{AttemptId, ShareName, SiteId, SiteName, User, UserName},
    index_set::IndexSet,
    message::{Award, Fate, RECALLED_MAX, Recalled, Recollection, ToOrigin},
    outcome::Report,
    record::{Counter, Key, Records, Table},
    resources::Quantities,
    step::{Step, Tally},
    time::Timestamp,
};

/// Past this, the oldest award that never arrived counts as answered.
const GAPS_MAX: usize = 1024;
const PAGE_BYTES: usize = MIB;

/// Who ran what here, as whom, and with which files.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditRecord {
    pub origin: SiteId,
    pub origin_name: SiteName,
    pub sequence: u64,
    pub attempt: AttemptId,
    pub owner: User,
    pub share: ShareName,
    pub account: Option<UserName>,
    pub batch_id: Option<String>,
    pub accepted: Timestamp,
    pub grant: Quantities,
    pub ran: IndexSet,
    pub succeeded: IndexSet,
    pub wall: Duration,
    pub cpu: Duration,
    pub inputs: Tally,
    /// The logs and outputs that went to the origin.
    pub result_bytes: u64,
}

enveloped!(AuditRecord, AuditRecord, version 1, max 128 * KIB);

impl AuditRecord {
    pub fn of(hosted: &Hosted, report: &Report) -> Self {
        let (assignment, results) = (&hosted.assignment, || report.results.iter());
        Self {
            origin: assignment.origin,
            origin_name: hosted.origin_name.clone(),
            sequence: hosted.sequence,
            attempt: assignment.attempt,
            owner: hosted.owner.clone(),
            share: assignment.share.clone(),
            account: assignment.account.clone(),
            batch_id: hosted.batch_id.clone(),
            accepted: hosted.accepted,
            grant: assignment.grant.clone(),
            ran: report.started(),
            succeeded: results()
                .filter(|result| result.ending.is_success())
                .map(|result| result.index)
                .collect(),
            wall: results().fold(Duration::ZERO, |sum, result| sum.saturating_add(result.usage.wall)),
            cpu: results().fold(Duration::ZERO, |sum, result| sum.saturating_add(result.usage.cpu)),
            inputs: hosted.inputs,
            result_bytes: report.bundle.map_or(0, |bundle| bundle.size),
        }
    }

    pub fn key(origin: SiteId, sequence: u64) -> Key {
        Table::Audit.key().site(origin).number(sequence)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SeenAwards {
    origin: SiteId,
    ranges: Vec<(u64, u64)>,
    whole_from: u64,
}

enveloped!(SeenAwards, SeenAwards, version 1, max 64 * KIB);

struct Seen {
    /// Every award ever answered. These are the tombstones: a late copy of one starts nothing.
    awards: RangeInclusiveSet<u64>,
    /// From this award on, no audit record has been dropped.
    whole_from: u64,
}

pub(super) struct Memory {
    seen: BTreeMap<SiteId, Seen>,
    /// The generation that the last restore leapt to, or 0.
    restored_at: u64,
    recalls: BTreeMap<SiteId, u64>,
}

fn restored_at_key() -> Key {
    Table::Counters.key().bytes(b"host restored at")
}

impl Memory {
    pub fn restore<R: Records>(records: &R) -> Result<Self, R::Error> {
        let seen = records.all(&Table::AwardsSeen.key())?.into_iter().map(
            |SeenAwards { origin, ranges, whole_from }| {
                (
                    origin,
                    Seen {
                        awards: ranges.into_iter().map(|(first, last)| first..=last).collect(),
                        whole_from,
                    },
                )
            },
        );
        let restored_at = records.get::<Counter>(&restored_at_key())?.unwrap_or_default().0;
        Ok(Self { seen: seen.collect(), restored_at, recalls: BTreeMap::new() })
    }

    pub fn has_seen(&self, origin: SiteId, sequence: u64) -> bool {
        self.seen.get(&origin).is_some_and(|seen| seen.awards.contains(&sequence))
    }

    /// Whether this award may have been taken in the writes that a restore lost.
    pub fn may_have_lost(&self, award: &Award) -> bool {
        award.host_generation < self.restored_at
    }

    pub fn see(&mut self, origin: SiteId, sequence: u64, step: &mut Step) {
        let seen = self.of(origin);
        seen.awards.insert(sequence..=sequence);
        if seen.awards.len() > GAPS_MAX {
            let second = seen.awards.iter().nth(1).expect("there are many").clone();
            seen.awards.insert(0..=*second.start());
        }
        self.save(origin, step);
    }

    pub fn doubt(&mut self, generation: u64, step: &mut Step) {
        self.restored_at = generation;
        step.batch.put(restored_at_key(), &Counter(generation));
    }

    pub fn drop_audit_records(&mut self, origin: SiteId, sequences: &[u64], step: &mut Step) {
        for &sequence in sequences {
            step.batch.remove(AuditRecord::key(origin, sequence));
            let seen = self.of(origin);
            seen.whole_from = seen.whole_from.max(sequence + 1);
        }
        self.save(origin, step);
    }

    fn of(&mut self, origin: SiteId) -> &mut Seen {
        self.seen.entry(origin).or_insert_with(|| Seen { awards: RangeInclusiveSet::new(), whole_from: 0 })
    }

    fn save(&mut self, origin: SiteId, step: &mut Step) {
        let Seen { awards, whole_from } = self.of(origin);
        let ranges = awards.iter().map(|range| (*range.start(), *range.end())).collect();
        step.batch.put(
            Table::AwardsSeen.key().site(origin),
            &SeenAwards { origin, ranges, whole_from: *whole_from },
        );
    }

    pub fn note_recall(&mut self, origin: SiteId, from: u64) {
        self.recalls.insert(origin, from);
    }

    pub fn answer_recalls<'a, R: Records>(
        &mut self,
        hosted: impl Iterator<Item = &'a Hosted> + Clone,
        records: &R,
        step: &mut Step,
    ) -> Result<(), R::Error> {
        for (origin, from) in std::mem::take(&mut self.recalls) {
            let keys = AuditRecord::key(origin, from)..=AuditRecord::key(origin, u64::MAX);
            let unflushed = step.batch.0.range(keys.clone()).filter_map(|(_, value)| value.clone()).map(Ok);
            let mut known = BTreeMap::new();
            for value in records.values(keys).take(RECALLED_MAX + 1).chain(unflushed) {
                let AuditRecord { sequence, attempt, share, ran, succeeded, .. } = codec::decode(&value?)?;
                known.insert(
                    sequence,
                    Recollection { sequence, attempt, share, fate: Fate::Released { ran, succeeded } },
                );
            }
            for Hosted { assignment, sequence, phase, .. } in hosted.clone() {
                if assignment.origin == origin && *sequence >= from && *phase != HostedPhase::Released {
                    let fate =
                        Fate::Held { indices: assignment.indices.clone(), spec: assignment.spec.clone() };
                    let (sequence, attempt, share) =
                        (*sequence, assignment.attempt, assignment.share.clone());
                    known.insert(sequence, Recollection { sequence, attempt, share, fate });
                }
            }
            let (restored_at, seen) = (self.restored_at, self.of(origin));
            let highest = seen.awards.last().map_or(0, |range| *range.end());
            let mut page = Recalled {
                from,
                attempts: Vec::new(),
                next: None,
                highest,
                whole: seen.whole_from <= from,
                restored_at,
            };
            let mut bytes = 0;
            for (sequence, recollection) in known {
                if page.attempts.len() == RECALLED_MAX || bytes >= PAGE_BYTES {
                    page.next = Some(sequence);
                    break;
                }
                bytes += codec::fingerprint(&recollection).len();
                page.attempts.push(recollection);
            }
            send(step, origin, ToOrigin::Recalled(page));
        }
        Ok(())
    }
}
