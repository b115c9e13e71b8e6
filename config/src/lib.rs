//! Readers for what people write: the site file, job files, and the sizes and times in them.

pub mod filter;
pub mod job;
mod resources;
pub mod site;
pub mod source;
pub mod units;

use std::path::Path;

use self::{
    job::{Dialect, JobFile},
    site::SiteFile,
    source::{FileError, Source},
};

/// A file of either kind.
#[derive(Debug)]
pub enum Document {
    Job(Box<JobFile>),
    Site(Box<SiteFile>),
}

/// Reads a file, telling its kind from its name and keys.
pub fn read(path: &Path) -> Result<Document, FileError> {
    let source = Source::read(path)?;
    let named_as_site = path.file_name().is_some_and(|name| name == site::FILE_NAME);
    let is_toml = Dialect::of(&source) == Dialect::Native;
    if named_as_site || (is_toml && source.has_any_key(&["listen", "manager"])?) {
        SiteFile::parse(&source).map(|site| Document::Site(Box::new(site)))
    } else {
        JobFile::parse(&source).map(|job| Document::Job(Box::new(job)))
    }
}
