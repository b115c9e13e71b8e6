//! Scripts: directives in comments, above commands for an interpreter.

mod body;
mod getopt;
mod grid_engine;
mod moot;
mod pbs;
mod settings;
mod slurm;
mod words;

use super::{
    Dialect, JobFile, Script,
    ledger::{dropped, home_only},
    reading::Reading,
};
use crate::source::{FileError, Source};

/// In the order in which they claim a script: sbatch also reads `#PBS` lines.
const SCHEDULERS: [(&str, Dialect); 4] = [
    ("#SBATCH", Dialect::Slurm),
    ("#SLURM", Dialect::Slurm),
    ("#PBS", Dialect::Pbs),
    ("#$", Dialect::GridEngine),
];
/// Of schedulers that have no reader here, and of Slurm's burst buffers.
const UNREAD_MARKS: [&str; 9] =
    ["#BSUB", "#MSUB", "#COBALT", "#PJM", "#OAR", "#FLUX", "#DW", "#BB", "#BB_LUA"];
pub(super) const MOOT: &str = "#MOOT";

/// A comment that is meant as a directive, whether or not its scheduler would take it for one.
#[derive(Clone, Copy)]
struct Marked<'a> {
    line: usize,
    text: &'a str,
    mark: &'static str,
    /// What follows the mark.
    rest: &'a str,
    /// The line of the first command, if that is not below it.
    first_command: Option<usize>,
}

pub fn dialect(source: &Source) -> Option<Dialect> {
    let lines = marked_lines(source);
    let claim = |counts: fn(&Marked) -> bool| {
        SCHEDULERS.iter().find(|(mark, _)| lines.iter().any(|line| line.mark == *mark && counts(line)))
    };
    let scheduler =
        claim(|line| line.unseen_because().is_none()).or_else(|| claim(|line| line.first_command.is_none()));
    scheduler.map(|(_, dialect)| *dialect).or((!lines.is_empty()).then_some(Dialect::Script))
}

pub fn read(source: &Source, dialect: Dialect) -> Result<JobFile, FileError> {
    if source.text().trim().is_empty() {
        return Err(source.error(None, "the script is empty"));
    }
    let mut reading = Reading::new(source, dialect);
    reading.job.script = Some(Script {
        text: source.unix_bytes(),
        interpreter: interpreter(source, dialect),
        ..Script::default()
    });
    let (mut own, mut foreign, mut moot) = (Vec::new(), Vec::new(), Vec::new());
    for marked in marked_lines(source) {
        if marked.mark == MOOT {
            moot.push(marked);
        } else if dialect == Dialect::Slurm
            && slurm::WRAPPED_MARKS.contains(&marked.mark)
            && marked.is_exact()
        {
            foreign.push(marked);
        } else if let Some(reason) = marked.unseen_because() {
            reading.note(marked.line, marked.text, dropped(reason));
        } else if SCHEDULERS.contains(&(marked.mark, dialect)) {
            own.push(marked);
        } else if dialect == Dialect::Script || ["#DW", "#BB", "#BB_LUA"].contains(&marked.mark) {
            reading.note(marked.line, marked.text, home_only("gridmoot does not read these directives"));
        } else {
            reading.note(marked.line, marked.text, dropped(format!("a {dialect} has no such directives")));
        }
    }
    match dialect {
        Dialect::Slurm => slurm::read(&mut reading, &own, &foreign)?,
        Dialect::Pbs => pbs::read(&mut reading, &own)?,
        Dialect::GridEngine => grid_engine::read(&mut reading, &own)?,
        _ => {}
    }
    reading.total_up();
    moot::read(&mut reading, &moot)?;
    body::read(&mut reading);
    Ok(reading.finish())
}

/// As Linux reads the first line: all that follows the program is one argument.
fn interpreter(source: &Source, dialect: Dialect) -> Vec<String> {
    let first_line = source.text().trim_start().lines().next().unwrap_or_default();
    let named = first_line.strip_prefix("#!").map(str::trim).filter(|named| !named.is_empty());
    // With no such line, qsub uses the owner's login shell.
    let default = if dialect == Dialect::Script { "/bin/sh" } else { "/bin/bash" };
    named.unwrap_or(default).splitn(2, [' ', '\t']).map(|word| word.trim().to_owned()).collect()
}

fn marked_lines(source: &Source) -> Vec<Marked<'_>> {
    let mut first_command = None;
    let marks = || SCHEDULERS.iter().map(|(mark, _)| *mark).chain(UNREAD_MARKS).chain([MOOT]);
    let marked = source.lines().filter_map(|(line, text)| {
        let trimmed = text.trim_start();
        // To a scheduler, as to a shell, a no-break space is a command.
        let is_command = text.trim_ascii_start().starts_with(|c| c != '#');
        first_command = first_command.or(is_command.then_some(line));
        marks().find_map(|mark| {
            let (start, rest) = trimmed.split_at_checked(mark.len())?;
            // Otherwise `#$HOME/run` and `#slurm settings` would pass for directives.
            let has_option = rest.trim_start().starts_with(['-', '\u{2013}', '\u{2014}']);
            let is_plain = text.starts_with(mark) && mark != "#$" && rest.starts_with(char::is_whitespace);
            (start.eq_ignore_ascii_case(mark) && (has_option || is_plain)).then_some(Marked {
                line,
                text,
                mark,
                rest,
                first_command,
            })
        })
    });
    marked.collect()
}

impl Marked<'_> {
    fn is_exact(&self) -> bool {
        self.text.starts_with(self.mark)
    }

    /// Why its own scheduler takes it for a comment.
    fn unseen_because(&self) -> Option<String> {
        if !self.text.trim_start().starts_with(self.mark) {
            Some(format!("its scheduler reads only {}, in capitals", self.mark))
        } else if !self.is_exact() && self.mark != "#PBS" {
            Some("its scheduler reads no directive that is indented".to_owned())
        } else {
            let line = self.first_command.filter(|_| self.mark != "#$")?;
            Some(format!("its scheduler reads no directive after the first command, which is on line {line}"))
        }
    }
}
