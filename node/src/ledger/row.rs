//! The columns, and what goes in them.

use data_encoding::BASE64;
use gridmoot_protocol::{
    codec::{self, KIB, MIB},
    enveloped,
    ids::User,
    ledger::{CREDITS_PER_SECOND, Dispute, Period, Receipt, Statement},
    membership::Member,
    resources::{CPUS, GPUS, MEMORY},
    signed::Signed,
};
use serde::{Deserialize, Serialize};

use crate::api::{json_time, members::Members};

pub const COLUMNS: [&str; 21] = [
    "kind",
    "period",
    "late",
    "issued",
    "host",
    "origin",
    "user",
    "project",
    "attempt",
    "name",
    "outcome",
    "elements",
    "seconds",
    "cpu_seconds",
    "gpu_seconds",
    "memory_mib_seconds",
    "other_seconds",
    "amount",
    "disputed_amount",
    "unit",
    "note",
];
/// The last column.
pub const PROOF: &str = "proof";

pub type Row = [String; COLUMNS.len()];

/// The proof of the first row.
#[derive(Serialize, Deserialize)]
pub struct Heading {
    pub site: Member,
    pub period: Period,
    pub user: Option<User>,
    pub members: Members,
}

enveloped!(Heading, LedgerHeading, version 1, max 256 * MIB);

/// The proof of the last row.
#[derive(Serialize, Deserialize)]
pub struct Seal(pub Signed<Statement>);

enveloped!(Seal, LedgerSeal, version 1, max 2 * KIB);

pub fn of_entry(period: Period, receipt: Receipt, dispute: Option<Dispute>) -> Row {
    let is_other =
        |name: &str| name != MEMORY && CREDITS_PER_SECOND.iter().all(|(priced, _)| *priced != name);
    let others = receipt.grant.iter().filter(|(name, _)| is_other(name));
    let others = Vec::from_iter(others.map(|(name, _)| format!("{name}={}", receipt.used(name))));
    let memory = u128::from(receipt.grant.get(MEMORY)) * u128::from(receipt.seconds) / MIB as u128;
    let (amount, disputed) = if dispute.is_some() { (0, receipt.amount) } else { (receipt.amount, 0) };
    let reason = receipt.correction.as_ref().map(|correction| correction.reason.clone());
    let notes = Vec::from_iter(dispute.map(|why| format!("disputed: {why}")).into_iter().chain(reason));
    [
        if receipt.correction.is_some() { "correction" } else { "receipt" }.to_owned(),
        period.to_string(),
        (Period::of(receipt.issued) != period).to_string(),
        json_time(receipt.issued).to_string(),
        receipt.host.name.to_string(),
        receipt.origin.name.to_string(),
        receipt.job.owner.to_string(),
        receipt.job.project.as_ref().map(ToString::to_string).unwrap_or_default(),
        receipt.attempt.to_string(),
        text(&receipt.job.name),
        receipt.outcome.to_string(),
        receipt.elements.to_string(),
        receipt.seconds.to_string(),
        receipt.used(CPUS).to_string(),
        receipt.used(GPUS).to_string(),
        memory.to_string(),
        text(&others.join(" ")),
        amount.to_string(),
        disputed.to_string(),
        receipt.unit.to_string(),
        text(&notes.join("; ")),
    ]
}

pub fn of_heading(heading: &Heading) -> Row {
    let whose = heading.user.as_ref().map(|user| format!(" for {user}")).unwrap_or_default();
    remark("keys", heading.period, format!("the ledger of {}{whose}", heading.site.name))
}

pub fn of_statement(Statement { period, entries, hash, closed, .. }: &Statement) -> Row {
    let state = closed.map_or("open".to_owned(), |time| format!("closed {}", json_time(time)));
    remark("statement", *period, format!("{state}; {entries} entries; hash {hash}"))
}

/// It has no figures, so that a column can be summed whole.
fn remark(kind: &str, period: Period, note: String) -> Row {
    let mut row = Row::default();
    (row[0], row[1], row[COLUMNS.len() - 1]) = (kind.to_owned(), period.to_string(), note);
    row
}

pub fn encode_proof(envelope: &[u8]) -> String {
    BASE64.encode(envelope)
}

pub fn decode_proof<T: codec::Enveloped>(proof: &[u8]) -> Option<(T, Vec<u8>)> {
    let envelope = BASE64.decode(proof).ok()?;
    Some((codec::decode(&envelope).ok()?, envelope))
}

/// Keeps a user's words from being a formula in a spreadsheet, or a command to a terminal. Where the
/// list separator is a semicolon, a spreadsheet may begin a cell after one.
fn text(words: &str) -> String {
    let (mut text, mut begins_cell) = (String::with_capacity(words.len()), true);
    for letter in words.chars() {
        if begins_cell && "=+-@＝＋－＠".contains(letter) {
            text.push('\'');
        }
        if letter.is_control() {
            text.extend(letter.escape_default());
        } else {
            text.push(letter);
        }
        begins_cell = letter == ';' || begins_cell && (letter.is_whitespace() || letter == '"');
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_is_a_formula() {
        let names = ["=1+1", " @SUM(A1)", "-2", "a;+1", "\u{1b}[2J", "a-b=c"];
        assert_eq!(names.map(super::text), ["'=1+1", " '@SUM(A1)", "'-2", "a;'+1", "\\u{1b}[2J", "a-b=c"]);
    }
}
