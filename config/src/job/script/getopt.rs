//! Options among words, as `getopt_long` finds them.

use super::words::Word;
use crate::{job::reading::Reading, source::FileError};

/// Options apart by spaces, each `NAME[,ALIAS][/LETTER]`, then `:` if it takes a value or `::` if it may.
/// An abbreviation is looked up in each table in turn.
pub struct Options(pub &'static [&'static str]);

/// An option as it was used.
#[derive(Debug)]
pub struct Found {
    pub line: usize,
    pub text: String,
    /// Its first name in the table. `None` if it is not there.
    pub name: Option<&'static str>,
    pub value: String,
    /// Words after it that belong to no option.
    pub strays: Vec<String>,
}

#[derive(Clone, Copy)]
struct Entry {
    names: &'static str,
    letter: Option<char>,
    colons: usize,
}

impl Options {
    pub fn find(&self, reading: &Reading, words: Vec<Word>) -> Result<Vec<Found>, FileError> {
        let mut found: Vec<Found> = Vec::new();
        let mut words = words.into_iter();
        while let Some(Word { line, text }) = words.next() {
            let fail = |fault| reading.error(line, &text, fault);
            let uses = match (text.strip_prefix("--"), text.strip_prefix('-')) {
                (Some(""), _) => continue,
                (Some(long), _) => vec![self.long(long).map_err(fail)?],
                (_, Some(letters)) if !letters.is_empty() => self.short(letters),
                _ => {
                    let Some(last) = found.last_mut().filter(|last| last.line == line) else {
                        return Err(fail(format!("{text:?} is not an option")));
                    };
                    last.text.extend([" ", &text]);
                    last.strays.push(text);
                    continue;
                }
            };
            let alone = uses.len() == 1;
            for (entry, attached) in uses {
                let letter = entry.and_then(|entry| entry.letter).filter(|_| !alone);
                let mut text = letter.map_or_else(|| text.clone(), |letter| format!("-{letter}"));
                let value = match (entry.map(|entry| entry.colons), attached) {
                    (Some(0), Some(_)) => return Err(fail(format!("{text} takes no value"))),
                    (Some(1), None) => {
                        let next = words.next().ok_or_else(|| fail(format!("{text} needs a value")))?;
                        text.extend([" ", &next.text]);
                        next.text
                    }
                    (_, attached) => attached.unwrap_or_default().to_owned(),
                };
                found.push(Found { line, text, name: entry.map(Entry::name), value, strays: Vec::new() });
            }
        }
        Ok(found)
    }

    fn long<'w>(&self, word: &'w str) -> Result<(Option<Entry>, Option<&'w str>), String> {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        if let Some(exact) = self.named(name) {
            return Ok((Some(exact), value));
        }
        for table in self.0 {
            let fits = |entry: &Entry| entry.names.split(',').any(|full| full.starts_with(name));
            match entries(table).filter(fits).collect::<Vec<_>>().as_slice() {
                [] => {}
                [only] => return Ok((Some(*only), value)),
                [a, b, ..] => return Err(format!("--{name} could be --{} or --{}", a.name(), b.name())),
            }
        }
        match self.named(&name.to_lowercase().replace('_', "-")) {
            Some(meant) => Err(format!("options are in lower case, with dashes: write --{}", meant.name())),
            None if name.is_ascii() => Ok((None, value)),
            None => Err(format!("--{name} is not an option")),
        }
    }

    /// Letters may be run together, up to the first that takes a value.
    fn short<'w>(&self, letters: &'w str) -> Vec<(Option<Entry>, Option<&'w str>)> {
        let mut uses = Vec::new();
        for (at, letter) in letters.char_indices() {
            let entry = self.entries().find(|entry| entry.letter == Some(letter));
            if entry.is_some_and(|entry| entry.colons == 0) {
                uses.push((entry, None));
                continue;
            }
            uses.push((entry, Some(&letters[at + letter.len_utf8()..]).filter(|rest| !rest.is_empty())));
            break;
        }
        uses
    }

    fn named(&self, name: &str) -> Option<Entry> {
        self.entries().find(|entry| entry.names.split(',').any(|full| full == name))
    }

    fn entries(&self) -> impl Iterator<Item = Entry> {
        self.0.iter().flat_map(|table| entries(table))
    }
}

fn entries(table: &'static str) -> impl Iterator<Item = Entry> {
    table.split_ascii_whitespace().map(|written| {
        let bare = written.trim_end_matches(':');
        let (names, letter) = bare.split_once('/').unwrap_or((bare, ""));
        Entry { names, letter: letter.chars().next(), colons: written.len() - bare.len() }
    })
}

impl Entry {
    fn name(self) -> &'static str {
        self.names.split(',').next().unwrap_or_default()
    }
}
