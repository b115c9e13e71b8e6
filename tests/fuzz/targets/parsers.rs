//! Any bytes, as each thing that a person can write.

#![no_main]

use std::{
    fmt::{Debug, Display},
    path::Component,
    str::FromStr,
};

use gridmoot_config::{
    job::JobFile,
    site::{Address, SiteFile},
    source::Source,
    units::{Size, Span},
};
use gridmoot_protocol::{files::RelativePath, ids::User, index_set::IndexSet, membership::Invitation};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    file(bytes);
    // Each line too, so that the sample files seed the small parsers.
    for line in String::from_utf8_lossy(bytes).lines() {
        value(line.split('"').nth(1).unwrap_or(line));
    }
});

fn file(bytes: &[u8]) {
    let errors = match Source::from_bytes("fuzzed".to_owned(), bytes) {
        // The contents choose among the readers of every dialect.
        Ok(source) => [JobFile::parse(&source).map(check_ledger).err(), SiteFile::parse(&source).err()],
        Err(error) => [Some(error), None],
    };
    for error in errors.iter().flatten() {
        assert!(error.to_string().starts_with("fuzzed:"), "{error}");
    }
}

fn check_ledger(job: JobFile) {
    assert!(job.directives.iter().all(|directive| directive.line > 0 && !directive.reason.is_empty()));
}

fn value(text: &str) {
    round_trip::<IndexSet>(text);
    round_trip::<Address>(text);
    round_trip::<User>(text);
    round_trip::<Invitation>(text);
    if let Some(path) = round_trip::<RelativePath>(text) {
        assert!(path.as_ref().components().all(|part| matches!(part, Component::Normal(_))));
    }
    if let Ok(Size(bytes)) = text.parse() {
        assert!(bytes > 0);
    }
    if let Ok(span) = text.parse::<Span>() {
        assert!(span.seconds() > 0);
    }
}

fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}
