//! Receipts that both sides hold, and exports that prove themselves.

use std::{collections::BTreeMap, fs, time::Instant};

use gridmoot::store::Store;
use gridmoot_protocol::{
    ledger::{Balance, Book},
    record::{Batch, Records, Table},
};
use gridmoot_testbed::{Bed, Ran, Site, await_that, stories::assert_statements_agree};
use serde_json::json;

use crate::{
    any_site::{logged_in, three_sites},
    backups::lose_and_restore,
};

type Row = BTreeMap<String, String>;

fn first_period(site: &Site) -> String {
    site.cli("ledger periods --json").json()[0]["period"].as_str().unwrap().to_owned()
}

fn export(site: &Site, period: &str) -> String {
    site.cli(&format!("ledger export {period}")).ok()
}

/// Without the keys and the statement.
fn entries(export: &str) -> Vec<Row> {
    let rows = csv::Reader::from_reader(export.as_bytes()).into_deserialize::<Row>().map(Result::unwrap);
    rows.filter(|row| !row["attempt"].is_empty()).collect()
}

/// On a machine with no site.
fn verify(reader: &Site, export: &str) -> Ran {
    reader.write("export.csv", export);
    reader.cli("ledger verify export.csv")
}

fn change_store(site: &Site, change: impl FnOnce(&Store)) {
    site.kill();
    change(&Store::open(&site.dir.join("store")).unwrap());
    site.start();
}

#[test]
fn both_sites_hold_the_same_receipts_and_any_edit_shows() {
    let bed = Bed::default();
    let ((home, away), auditor) = (bed.pair(2), bed.laptop("auditor"));
    let job = home.submit("--name =1+1 --project genome --cpus 2 --memory 64M", "sleep 1");
    home.wait(&job).ok();
    home.cli(&format!("remove {job}")).ok();
    home.run("", "exit 3").exits(3);
    away.run("", "true").ok();
    assert_eq!(assert_statements_agree(&[&home, &away]), 2);

    let period = first_period(&home);
    let (file, number) =
        (export(&away, &period), |row: &Row, column: &str| row[column].parse::<u64>().unwrap());
    let rows = entries(&file);
    assert_eq!(rows, entries(&export(&home, &period)));
    let cells =
        ["name", "project", "outcome", "host", "origin", "unit"].map(|column| rows[0][column].as_str());
    assert_eq!(cells, ["'=1+1", "genome", "succeeded", "away", "home", "credits"]);
    let seconds = number(&rows[0], "seconds");
    assert!(seconds >= 2 && rows[0]["attempt"].starts_with(&job) && rows[1]["outcome"] == "failed");
    assert_eq!(["cpu_seconds", "amount"].map(|column| number(&rows[0], column)), [2 * seconds; 2]);
    let genome = &home.cli("ledger --by project,user --json").json()[1];
    assert_eq!((&genome["project"], &genome["balance"]), (&json!("genome"), &json!(-2 * seconds as i64)));
    assert!(away.cli("ledger").ok().contains("home"));

    assert!(verify(&auditor, &file).ok().contains("The ledger of away verifies"));
    verify(&auditor, &file.replacen("genome", "physics", 1))
        .complains(&["row 3", "`project` has been edited"]);
    let proof = &rows[0]["proof"];
    let mut forged = data_encoding::BASE64.decode(proof.as_bytes()).unwrap();
    let place = forged.windows(6).position(|bytes| bytes == b"genome").unwrap();
    forged[place] = b'j';
    let forged = file.replace(proof, &data_encoding::BASE64.encode(&forged)).replacen("genome", "jenome", 1);
    verify(&auditor, &forged).complains(&["row 3", "not what its host and its origin have signed"]);
    let with_rows = |rows: &[usize]| {
        rows.iter().map(|row| file.lines().nth(*row).unwrap()).collect::<Vec<_>>().join("\n")
    };
    verify(&auditor, &with_rows(&[0, 1, 3, 4])).complains(&["one was removed"]);
    verify(&auditor, &with_rows(&[0, 1, 2, 2, 3, 4])).complains(&["row 4", "twice"]);
    verify(&auditor, &with_rows(&[0, 1, 2, 3])).complains(&["cut short"]);

    [&home, &away].into_iter().for_each(|site| _ = site.cli("ledger verify").ok());
    change_store(&home, |store| {
        let key = store.keys(&Table::Balances.key()).next().unwrap().unwrap();
        let (mut balance, mut batch): (Balance, _) = (store.get(&key).unwrap().unwrap(), Batch::default());
        balance.totals.amount -= 1;
        batch.put(key, &balance);
        store.commit(batch).unwrap();
    });
    home.cli("ledger verify").complains(&["balances are not the sums"]);
    change_store(&away, |store| {
        let key = Book::entry_key(period.parse().unwrap(), 1);
        let mut entry = store.values(key.clone()..=key.clone()).next().unwrap().unwrap();
        entry[place] = b'j';
        store.commit(Batch([(key, Some(entry))].into())).unwrap();
    });
    away.cli("ledger verify").complains(&[&period, "row 3", "have signed"]);
}

#[test]
fn a_closed_period_stays_as_it_is_and_corrections_go_into_the_next() {
    let bed = Bed::default();
    let (home, away) = bed.pair(1);
    home.run("", "sleep 1").ok();
    assert_statements_agree(&[&home, &away]);
    let period = first_period(&away);
    away.cli(&format!("ledger close {period}")).complains(&["has not ended", "--force"]);
    away.cli("ledger close 9000-01 --force").complains(&["has not begun"]);
    away.cli("ledger export 2027-13").complains(&["is not a period"]);
    let closed = away.cli(&format!("ledger close {period} --force --json")).json();
    let file = export(&away, &period);

    let correct =
        |amount| format!("ledger correct {} --amount {amount} --reason slow", entries(&file)[0]["attempt"]);
    home.cli(&correct(-1)).complains(&["Only the host"]);
    away.cli(&correct(1)).complains(&["must stay between 0 and"]);
    home.kill();
    away.cli(&correct(-1)).ok();
    away.restart();
    assert_eq!(away.cli("ledger --json").json()[0]["unanswered"]["amount"], -1);
    home.start();
    assert_eq!(assert_statements_agree(&[&home, &away]), 2);

    let periods = away.cli("ledger verify --json").json();
    assert_eq!((&periods[0]["hash"], entries(&export(&away, &period))), (&closed[0]["hash"], entries(&file)));
    let late = entries(&export(&away, periods[1]["period"].as_str().unwrap()));
    let cells = ["kind", "late", "amount", "note"].map(|column| late[0][column].as_str());
    assert_eq!(cells, ["correction", "true", "-1", "slow"]);
    assert_eq!(entries(&export(&home, &period))[1]["late"], "false");
}

#[test]
fn receipts_outlast_a_restore_new_keys_and_an_expulsion() {
    let bed = Bed::default();
    let ((home, away), auditor) = (bed.pair(1), bed.laptop("auditor"));
    away.cli("backup site.tar").ok();
    home.run("", "true").ok();
    assert_statements_agree(&[&home, &away]);
    lose_and_restore(&away);
    assert_eq!(assert_statements_agree(&[&home, &away]), 1);

    for site in [&home, &away] {
        site.cli("rotate-key --force").ok();
        await_that("it to be back", || site.cli("sites").code == Some(0));
        bed.await_mesh(&[&home, &away]);
    }
    home.run("", "true").ok();
    assert_eq!(assert_statements_agree(&[&home, &away]), 2);
    home.cli("expel away").ok();
    home.cli("ledger verify").ok();
    let file = export(&home, &first_period(&home));
    verify(&auditor, &file).ok();
    assert!(entries(&file).iter().all(|row| row["note"].is_empty() && row["amount"] != "0"), "{file}");
}

#[test]
fn a_user_sees_their_own_lines_and_a_visitors_job_is_booked_to_its_origin() {
    let bed = Bed::default();
    let (north, south, west) = three_sites(&bed);
    let [ada, bo] = ["ada", "bo"].map(|name| logged_in(&bed, name, &north.site, &format!("--user {name}")));
    ada.run("", "true").ok();
    bo.run("", "true").ok();
    bo.run("--at south", "true").ok();
    bo.run("--at west", "true").ok();
    assert_eq!(assert_statements_agree(&[&north.site, &south.site, &west]), 3);
    let accounts = |site: &Site| {
        let lines = site.cli("ledger --by site,user --json").json();
        Vec::from_iter(lines.as_array().unwrap().iter().map(|line| json!([line["site"], line["user"]])))
    };
    assert_eq!(
        json!(accounts(&west)),
        json!([["north", "ada@north"], ["north", "bo@north"], ["south", "bo@north"], ["west", "bo@north"]])
    );
    assert_eq!(accounts(&ada), [json!(["west", "ada@north"])]);
    let period = first_period(&ada);
    assert!(ada.cli("ledger periods --json").json()[0]["lent"].is_null());
    assert_eq!(Vec::from_iter(entries(&export(&ada, &period)).iter().map(|row| &row["user"])), ["ada@north"]);
    assert!(ada.cli("ledger verify").ok().contains("north for ada@north verifies"));
    west.cli("ledger verify").ok();
    ada.cli(&format!("ledger close {period} --force")).complains(&["only root"]);
}

/// `GRIDMOOT_TEST_RECEIPTS` sets its size, for a measurement.
#[test]
fn a_long_export_takes_no_more_memory_than_a_short_one() {
    let count = std::env::var("GRIDMOOT_TEST_RECEIPTS").map_or(60_000, |count| count.parse::<u64>().unwrap());
    let bed = Bed::default();
    let (home, _away) = bed.pair(1);
    home.run("", "true").ok();
    let period = first_period(&home);
    // An export checks nothing, so copies of one entry cost what different ones would.
    change_store(&home, |store| {
        let book_key = store.keys(&Table::Books.key()).next().unwrap().unwrap();
        let mut book: Book = store.get(&book_key).unwrap().unwrap();
        let entry = store.values(Table::Entries.key().and_below()).next().unwrap().unwrap();
        for numbers in Vec::from_iter(1..=count).chunks(4096) {
            let copy = |number: &u64| (Book::entry_key(book.statement.period, *number), Some(entry.clone()));
            let mut batch = Batch(numbers.iter().map(copy).collect());
            book.statement.entries = count;
            batch.put(book_key.clone(), &book);
            store.commit(batch).unwrap();
        }
    });
    let peak_mib = || {
        let status = fs::read_to_string(format!("/proc/{}/status", home.pid())).unwrap();
        let kib = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        kib.parse::<u64>().unwrap() >> 10
    };
    let (before, began, path) = (peak_mib(), Instant::now(), home.work.join("long.csv"));
    let mut command = home.command(&format!("ledger export {period}"));
    assert!(command.stdout(fs::File::create(&path).unwrap()).status().unwrap().success());
    let (took, grown) = (began.elapsed(), peak_mib() - before);
    println!(
        "{count} receipts, {} MiB, in {took:?}; the node grew by {grown} MiB",
        path.metadata().unwrap().len() >> 20
    );
    assert_eq!(csv::Reader::from_path(&path).unwrap().byte_records().count() as u64, count + 2);
    assert!(grown < 64, "the store's cache is all that may grow");
}
