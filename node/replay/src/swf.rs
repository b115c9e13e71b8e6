//! Reads the Standard Workload Format of the Parallel Workloads Archive.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;
use gridmoot_protocol::spec::TIME_SECONDS_MAX;
use serde::Serialize;

pub const SITES_MAX: usize = 1000;
pub const JOBS_MAX: usize = 20_000_000;
const LINE_BYTES_MAX: u64 = 64 << 10;
const CPUS_MAX: u64 = 100_000_000;
/// Some logs count from 1970.
const SUBMIT_SECONDS_MAX: i64 = 1 << 33;
/// The format has 18, and the user is the last that is needed.
const FIELDS_NEEDED: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    /// The file's, without `.swf` or `.swf.gz`.
    pub name: String,
    pub cpus: u64,
    pub entries: Vec<Entry>,
    /// How many jobs cannot be replayed, for each reason.
    pub skipped: BTreeMap<Flaw, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    #[error("no submit time")]
    NoSubmitTime,
    #[error("no run time")]
    NoRunTime,
    #[error("no time limit")]
    NoTimeLimit,
    #[error("no size")]
    NoSize,
    #[error("more CPUs than their site")]
    LargerThanSite,
}

/// Times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub number: i64,
    pub submit: u64,
    /// At most the limit, at which a scheduler would have ended it.
    pub run: u64,
    pub limit: u64,
    pub cpus: u64,
    pub user: i64,
}

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("cannot read {}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}, line {line}: {cause}", path.display())]
    Line { path: PathBuf, line: usize, cause: String },
    #[error("{}: {cause}", path.display())]
    Unusable { path: PathBuf, cause: String },
}

/// Every `.swf` and `.swf.gz` file in a directory, in the order of their names.
pub fn read_directory(directory: &Path) -> Result<Vec<Log>, LogError> {
    let unusable = |cause: String| Err(LogError::Unusable { path: directory.to_owned(), cause });
    let paths = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> =
        paths.map_err(|source| LogError::Unreadable { path: directory.to_owned(), source })?;
    paths.sort();
    let files = Vec::from_iter(paths.iter().filter_map(|path| Some((path, name_and_packing(path)?))));
    if !(1..=SITES_MAX).contains(&files.len()) {
        return unusable(format!(
            "it must hold from 1 to {SITES_MAX} logs, each named SITE.swf or SITE.swf.gz"
        ));
    }
    let (mut logs, mut room): (Vec<Log>, _) = (Vec::new(), JOBS_MAX);
    for (path, (name, is_packed)) in files {
        if logs.iter().any(|log| log.name == name) {
            return unusable(format!("it holds two logs of the site {name}: remove one"));
        }
        let file = File::open(path).map_err(|source| LogError::Unreadable { path: path.clone(), source })?;
        let bytes: Box<dyn Read> =
            if is_packed { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let log = read(path, name, BufReader::new(bytes), room)?;
        room -= log.entries.len();
        logs.push(log);
    }
    Ok(logs)
}

fn name_and_packing(path: &Path) -> Option<(String, bool)> {
    let file = path.file_name()?.to_string_lossy();
    let before =
        |ending: &str| Some(file[..file.to_ascii_lowercase().strip_suffix(ending)?.len()].to_owned());
    let found = before(".swf").map(|name| (name, false)).or_else(|| Some((before(".swf.gz")?, true)));
    found.filter(|_| !file.starts_with('.'))
}

/// `path` is for messages.
pub fn read(path: &Path, name: String, mut input: impl BufRead, jobs_max: usize) -> Result<Log, LogError> {
    let (mut cpus, mut nodes, mut entries, mut bytes) = (None, None, Vec::new(), Vec::new());
    let mut skipped = BTreeMap::new();
    for line in 1.. {
        let at_line = |cause: String| LogError::Line { path: path.to_owned(), line, cause };
        bytes.clear();
        match (&mut input).take(LINE_BYTES_MAX).read_until(b'\n', &mut bytes) {
            Err(source) => return Err(LogError::Unreadable { path: path.to_owned(), source }),
            Ok(0) => break,
            Ok(length) if length as u64 == LINE_BYTES_MAX => {
                return Err(at_line(
                    "it is over 64 KiB long: is this a log, with one job to a line?".to_owned(),
                ));
            }
            Ok(_) => {}
        }
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains(['\0', '\r']) {
            let advice = "it is not plain text with LF or CRLF line ends. Save it as UTF-8, or name a gzip file .swf.gz";
            return Err(at_line(advice.to_owned()));
        } else if text.starts_with(';') {
            cpus = cpus.or(size(text, "MaxProcs").transpose().map_err(at_line)?);
            nodes = nodes.or(size(text, "MaxNodes").and_then(Result::ok));
        } else if !text.is_empty() {
            match entry(text).map_err(at_line)? {
                Ok(_) if entries.len() == jobs_max => {
                    return Err(at_line(format!("the logs hold over {JOBS_MAX} jobs")));
                }
                Ok(entry) => entries.push(entry),
                Err(flaw) => *skipped.entry(flaw).or_default() += 1,
            }
        }
    }
    let unusable = |cause: &str| LogError::Unusable { path: path.to_owned(), cause: cause.to_owned() };
    let cpus = cpus.or(nodes).ok_or_else(|| {
        unusable("it does not say how large the site is: add a line such as `; MaxProcs: 128`")
    })?;
    for _ in entries.extract_if(.., |entry| entry.cpus > cpus) {
        *skipped.entry(Flaw::LargerThanSite).or_default() += 1;
    }
    if entries.is_empty() && !skipped.is_empty() {
        return Err(unusable(
            "no job in it has a run time (field 4), a time limit (field 9) and a size that fits the site",
        ));
    }
    Ok(Log { name, cpus, entries, skipped })
}

/// The number in a header such as `; MaxProcs: 128`.
fn size(comment: &str, wanted: &str) -> Option<Result<u64, String>> {
    let (name, value) = comment.trim_start_matches(';').split_once(':')?;
    name.trim().eq_ignore_ascii_case(wanted).then(|| {
        let number = value.split_whitespace().next().and_then(|word| word.parse().ok());
        number
            .filter(|cpus| (1..=CPUS_MAX).contains(cpus))
            .ok_or_else(|| format!("{wanted} must be a whole number from 1 to {CPUS_MAX}"))
    })
}

/// A job with a flaw is no fault of the log: the format writes -1 for what is unknown.
fn entry(line: &str) -> Result<Result<Entry, Flaw>, String> {
    let (mut fields, mut words) = ([0_i64; FIELDS_NEEDED], line.split_whitespace());
    for (position, field) in (1..).zip(&mut fields) {
        let word = words.next().ok_or_else(|| {
            format!("a job has 18 fields, with spaces between, and this line has {}", position - 1)
        })?;
        let number = word.parse::<f64>().ok().filter(|number| number.is_finite());
        *field = number.ok_or_else(|| format!("field {position}, {word:.40}, is not a number"))? as i64;
    }
    let [number, submit, _, run, allotted, _, _, requested, limit, _, _, user] = fields;
    if submit > SUBMIT_SECONDS_MAX {
        return Err(format!("the submit time, {submit}, is not in seconds"));
    }
    let cpus = if requested > 0 { requested } else { allotted };
    let limit = limit.min(TIME_SECONDS_MAX as i64);
    let flaws = [
        (submit < 0, Flaw::NoSubmitTime),
        (run <= 0, Flaw::NoRunTime),
        (limit <= 0, Flaw::NoTimeLimit),
        (cpus <= 0, Flaw::NoSize),
    ];
    if let Some((_, flaw)) = flaws.into_iter().find(|(applies, _)| *applies) {
        return Ok(Err(flaw));
    }
    Ok(Ok(Entry {
        number,
        submit: submit as u64,
        run: run.min(limit) as u64,
        limit: limit as u64,
        cpus: cpus as u64,
        user,
    }))
}
