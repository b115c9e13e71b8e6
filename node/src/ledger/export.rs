//! Writes the file a piece at a time, so that its size does not matter.

use std::io;

use gridmoot_protocol::{
    codec,
    ids::User,
    ledger::{Book, Entry, Statement},
    record::Records,
};

use super::row::{self, COLUMNS, Heading, PROOF, Row, Seal};
use crate::{api::members::Members, site_dir::Identity, store::Store};

const ENTRIES_AT_ONCE: u64 = 1024;

pub struct Export {
    store: Store,
    identity: Identity,
    /// As it stood when the export began. Later entries are left out.
    book: Book,
    /// For one user's export, the statement so far.
    users: Option<Statement>,
    /// Until it is written.
    members: Option<Members>,
    /// `None` once the last row is written.
    next: Option<u64>,
}

impl Export {
    pub fn new(store: Store, identity: Identity, book: Book, user: Option<User>, members: Members) -> Self {
        let users = user.map(|user| Statement::empty(identity.me.clone(), book.statement.period, Some(user)));
        Self { store, identity, book, users, members: Some(members), next: Some(1) }
    }

    /// `None` after the last.
    pub fn next_piece(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (Some(first), Statement { period, entries, closed, .. }) =
            (self.next, self.book.statement.clone())
        else {
            return Ok(None);
        };
        let mut out = csv::Writer::from_writer(Vec::new());
        if let Some(members) = self.members.take() {
            let user = self.users.as_ref().and_then(|statement| statement.user.clone());
            let heading = Heading { site: self.identity.me.clone(), period, user, members };
            out.write_record(COLUMNS.iter().chain([&PROOF]))?;
            write(&mut out, row::of_heading(&heading), &codec::encode(&heading))?;
        }
        let last = entries.min(first + ENTRIES_AT_ONCE - 1);
        let keys = (first <= last).then(|| Book::entry_key(period, first)..=Book::entry_key(period, last));
        for bytes in keys.into_iter().flat_map(|keys| self.store.values(keys)) {
            let bytes = bytes?;
            let (receipt, dispute) = codec::decode::<Entry>(&bytes)?.peek()?;
            match &mut self.users {
                Some(statement) if statement.user.as_ref() != Some(&receipt.job.owner) => continue,
                Some(statement) => statement.append(&bytes, &receipt, dispute),
                None => {}
            }
            write(&mut out, row::of_entry(period, receipt, dispute), &bytes)?;
        }
        self.next = (last < entries).then_some(last + 1);
        if self.next.is_none() {
            // The site's own is what was summed as the entries came, so one that was edited since shows.
            let sign = |statement: &Statement| self.identity.key.sign(self.identity.federation, statement);
            let seal = match (self.users.take(), self.book.seal.take()) {
                (Some(users), _) => sign(&Statement { closed, ..users })?,
                (None, Some(seal)) => seal,
                (None, None) => sign(&self.book.statement)?,
            };
            write(&mut out, row::of_statement(&seal.peek()?), &codec::encode(&Seal(seal)))?;
        }
        out.into_inner().map(Some).map_err(|error| error.into_error())
    }
}

fn write(out: &mut csv::Writer<Vec<u8>>, row: Row, proof: &[u8]) -> io::Result<()> {
    Ok(out.write_record(row.iter().chain([&row::encode_proof(proof)]))?)
}
