//! A job in the course of being read: what the readers of all dialects do alike.

use std::collections::BTreeMap;

use gridmoot_protocol::ids::Label;

use super::{
    Dialect, Directive, Fate, JobFile,
    ledger::{Judged, Verdict, kept, translated},
    shape::Shape,
};
use crate::source::{FileError, Source};

const TEXT_CHARS_MAX: usize = 200;

pub(super) struct Reading<'a> {
    pub source: &'a Source,
    pub job: JobFile,
    pub shape: Shape,
    /// Where in the ledger each setting was last made.
    settings: BTreeMap<String, usize>,
}

impl<'a> Reading<'a> {
    pub fn new(source: &'a Source, dialect: Dialect) -> Self {
        let job = JobFile { dialect, ..JobFile::default() };
        Self { source, job, shape: Shape::default(), settings: BTreeMap::new() }
    }

    pub fn note(&mut self, line: usize, text: &str, Verdict(fate, reason): Verdict) {
        let words: Vec<&str> = text.split_whitespace().take(TEXT_CHARS_MAX).collect();
        let text = words.join(" ").chars().take(TEXT_CHARS_MAX).collect();
        self.job.directives.push(Directive { line, text, fate, reason, setting: None });
    }

    /// Enters a directive in the ledger, or fails at its line.
    pub fn record(&mut self, line: usize, text: &str, judged: Judged) -> Result<(), FileError> {
        let verdict = judged.map_err(|fault| self.error(line, text, fault))?;
        self.note(line, text, verdict);
        Ok(())
    }

    /// Says that the latest directive makes `setting`, in place of any that made it before.
    pub fn supersede(&mut self, setting: &str) {
        let latest = self.job.directives.len() - 1;
        self.job.directives[latest].setting = Some(setting.to_owned());
        if let Some(earlier) = self.settings.insert(setting.to_owned(), latest) {
            let reason = format!("line {} sets it again", self.job.directives[latest].line);
            let earlier = &mut self.job.directives[earlier];
            (earlier.fate, earlier.reason) = (Fate::Dropped, reason);
        }
    }

    /// Names any character in `text` that only looks like the one that was meant.
    pub fn error(&self, line: usize, text: &str, fault: String) -> FileError {
        let lookalike =
            |c: &char| !c.is_ascii() && (c.is_whitespace() || ('\u{2010}'..='\u{201f}').contains(c));
        let hint = text.chars().find(lookalike).map(|c| {
            format!(" (it has a special space, dash or quote, U+{:04X}: type a plain one)", c as u32)
        });
        self.source.error_at_line(line, fault + &hint.unwrap_or_default())
    }

    pub fn name(&mut self, name: &str) -> Verdict {
        self.job.name = Some(name.to_owned()).filter(|name| !name.is_empty());
        kept("the job's name")
    }

    /// Zero is no limit.
    pub fn time_limit(&mut self, seconds: u64) -> Verdict {
        self.job.time_seconds = Some(seconds).filter(|seconds| *seconds > 0);
        if seconds > 0 {
            kept("the time limit")
        } else {
            translated("asks for no limit, so the host's applies")
        }
    }

    pub fn scratch(&mut self, bytes: u64) -> Verdict {
        self.job.scratch_bytes = Some(bytes).filter(|bytes| *bytes > 0);
        translated("scratch space on each node")
    }

    pub fn gpu_model(&mut self, model: &str) -> Verdict {
        self.job.gpu_model = Some(model.to_lowercase());
        translated("GPUs of this model")
    }

    pub fn gpu_memory(&mut self, bytes: u64) -> Verdict {
        self.job.gpu_memory_bytes = Some(bytes).filter(|bytes| *bytes > 0);
        translated("the memory of each GPU")
    }

    pub fn architecture(&mut self, name: &str) -> Verdict {
        let name = gridmoot_protocol::hardware::architecture(name);
        self.job.resources.attributes.insert("arch".parse::<Label>().expect("it is a label"), name);
        translated("the architecture, as the resource arch")
    }

    pub fn rerunnable(&mut self, allowed: bool) -> Verdict {
        self.job.rerunnable = allowed;
        translated(if allowed { "the job may start a second time" } else { "the job starts at most once" })
    }

    /// `NAME=VALUE`, or `NAME` for the submitter's own.
    pub fn variable(&mut self, variable: &str) {
        match variable.split_once('=') {
            Some((name, value)) => drop(self.job.env.insert(name.to_owned(), value.to_owned())),
            None => self.job.exported.push(variable.to_owned()),
        }
    }

    /// Turns the shape into totals.
    pub fn total_up(&mut self) {
        self.shape.fill(&mut self.job);
    }

    pub fn finish(mut self) -> JobFile {
        self.job.directives.sort_by_key(|directive| directive.line);
        let streams = &mut self.job.streams;
        streams.joined |= streams.error.is_some() && streams.error == streams.output;
        streams.error.take_if(|_| streams.joined);
        self.job
    }
}
