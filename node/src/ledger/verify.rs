//! Checks a file with nothing but what it holds.

use std::{collections::BTreeSet, io::Read};

use anyhow::{Context, bail, ensure};
use csv::ByteRecord;
use gridmoot_discovery::roster::Roster;
use gridmoot_protocol::{
    codec::Enveloped,
    ids::{FederationId, SiteId},
    ledger::{Entry, ReceiptId, Statement},
    membership::Member,
};

use super::row::{self, COLUMNS, Heading, PROOF, Row, Seal};

pub struct Verified {
    /// Anybody can found one, so the reader must know this to be theirs.
    pub federation: FederationId,
    pub statement: Statement,
}

/// Stops at the first row that is wrong, and names it.
pub fn verify(file: impl Read) -> anyhow::Result<Verified> {
    let mut reader = csv::Reader::from_reader(file);
    ensure!(
        reader.byte_headers()?.iter().eq(COLUMNS.iter().chain([&PROOF]).map(|name| name.as_bytes())),
        "its columns are not those that `gridmoot ledger export` writes"
    );
    let mut rows = reader.into_byte_records().zip(2u64..);
    let (first, _) = rows.next().context("it has no rows")?;
    let (roster, mut so_far) = open(&first?).context("row 2")?;
    let mut seen = BTreeSet::new();
    for (cells, number) in rows.by_ref() {
        let (cells, place) = (cells?, || format!("row {number}"));
        if &cells[0] != b"statement" {
            let id = check_entry(&cells, &roster, &mut so_far).with_context(place)?;
            ensure!(seen.insert(id), "row {number}: its receipt is in the file twice");
            continue;
        }
        let statement = check_statement(&cells, &roster, so_far).with_context(place)?;
        ensure!(rows.next().is_none(), "row {} follows the statement, which is the last row", number + 1);
        return Ok(Verified { federation: roster.charter().federation(), statement });
    }
    bail!("it is cut short: its last row is not a statement")
}

fn open(cells: &ByteRecord) -> anyhow::Result<(Roster, Statement)> {
    let (heading, _): (Heading, _) = proof(cells)?;
    compare(cells, row::of_heading(&heading))?;
    let Heading { site, period, user, members } = heading;
    Ok((members.roster(), Statement::empty(site, period, user)))
}

fn check_entry(
    cells: &ByteRecord,
    roster: &Roster,
    so_far: &mut Statement,
) -> anyhow::Result<(SiteId, ReceiptId)> {
    let (entry, bytes): (Entry, _) = proof(cells)?;
    let (receipt, dispute) =
        entry.verify(roster.charter()).context("it is not what its host and its origin have signed")?;
    require_member(roster, &receipt.host)?;
    require_member(roster, &receipt.origin)?;
    so_far.append(&bytes, &receipt, dispute);
    let id = (receipt.host.id, receipt.id());
    compare(cells, row::of_entry(so_far.period, receipt, dispute)).map(|()| id)
}

fn check_statement(cells: &ByteRecord, roster: &Roster, so_far: Statement) -> anyhow::Result<Statement> {
    let (Seal(signed), _) = proof(cells)?;
    require_member(roster, &so_far.site)?;
    ensure!(roster.charter().has_signed(so_far.site.id, &signed), "{} has not signed it", so_far.site.name);
    let statement = signed.peek()?;
    compare(cells, row::of_statement(&statement))?;
    ensure!(
        statement == Statement { closed: statement.closed, ..so_far },
        "the statement is of other entries than those above it: one was removed, added, moved or replaced"
    );
    Ok(statement)
}

/// A former one will do.
fn require_member(roster: &Roster, site: &Member) -> anyhow::Result<()> {
    let is_known = roster.get(site.id).is_some_and(|entry| entry.member == *site);
    ensure!(is_known, "no admin of the federation has admitted {} with the id {}", site.name, site.id);
    Ok(())
}

fn proof<T: Enveloped>(cells: &ByteRecord) -> anyhow::Result<(T, Vec<u8>)> {
    row::decode_proof(&cells[COLUMNS.len()]).context("its proof cannot be read")
}

fn compare(cells: &ByteRecord, signed: Row) -> anyhow::Result<()> {
    for ((column, cell), signed) in COLUMNS.iter().zip(cells).zip(signed) {
        ensure!(
            cell == signed.as_bytes(),
            "`{column}` has been edited: it is {:?}, and what was signed is {signed:?}",
            String::from_utf8_lossy(cell)
        );
    }
    Ok(())
}
