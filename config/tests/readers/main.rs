//! The readers of what people write.

mod any_input;
mod dialects;
mod filter;
mod job;
mod saved_forms;
mod site;
mod template;
mod units;

use gridmoot_config::{
    job::JobFile,
    site::SiteFile,
    source::{FileError, Source},
};

const JOB: &str = include_str!("samples/job.toml");
const SITE: &str = include_str!("samples/site.toml");

fn job(bytes: impl AsRef<[u8]>) -> Result<JobFile, FileError> {
    JobFile::parse(&Source::from_bytes("my.toml".to_owned(), bytes.as_ref())?)
}

fn site(bytes: impl AsRef<[u8]>) -> Result<SiteFile, FileError> {
    SiteFile::parse(&Source::from_bytes("my.toml".to_owned(), bytes.as_ref())?)
}

/// Checks that the error names the file, the line and the cause.
#[track_caller]
fn assert_refused(result: Result<impl std::fmt::Debug, FileError>, line: usize, cause: &str) {
    let error = result.expect_err(cause).to_string();
    let headline = error.lines().next().unwrap();
    assert!(headline.starts_with(&format!("my.toml:{line}: ")), "not at line {line}: {error}");
    assert!(headline.contains(cause), "{cause:?} is not in: {error}");
}
