//! Descriptions: files that name a program, its files and its needs, and are not run themselves.

mod gt4;
mod htcondor;
mod jsdl;
mod rsl;
mod staging;
mod xml;

use super::{Dialect, JobFile, reading::Reading};
use crate::source::{FileError, Source};

pub fn dialect(source: &Source) -> Option<Dialect> {
    match source.text().trim_start().chars().next()? {
        '<' => Some(if xml::has_root(source, &["job", "multiJob"]) { Dialect::Gt4 } else { Dialect::Jsdl }),
        '&' | '(' | '|' => Some(rsl::dialect(source)),
        '+' if source.text().trim_start()[1..].trim_start().starts_with('(') => Some(rsl::dialect(source)),
        _ => htcondor::claims(source).then_some(Dialect::HtCondor),
    }
}

pub fn read(source: &Source, dialect: Dialect) -> Result<JobFile, FileError> {
    source.require_utf8()?;
    if let Some(at) = source.text().find('\0') {
        return Err(source.error(Some(at..at), "this line holds a NUL byte"));
    }
    let mut reading = Reading::new(source, dialect);
    match dialect {
        Dialect::HtCondor => htcondor::read(&mut reading)?,
        Dialect::Jsdl => jsdl::read(&mut reading)?,
        Dialect::Gt4 => gt4::read(&mut reading)?,
        _ => rsl::read(&mut reading)?,
    }
    reading.total_up();
    let mut job = reading.finish();
    job.inputs.sort();
    job.inputs.dedup();
    Ok(job)
}
