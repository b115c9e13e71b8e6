//! `$(NAME)` and `$(NAME:DEFAULT)`.

use std::collections::{BTreeMap, BTreeSet};

use crate::job::{Pattern, Piece};

const DEPTH_MAX: usize = 32;
/// For the whole file, since each definition can double a text.
const EXPANDED_BYTES_MAX: usize = 16 << 20;
/// They stand in the expanded text for what is known only at run time. A file holds no NUL.
const JOB_MARK: &str = "\0j";
const INDEX_MARK: &str = "\0i";

#[derive(Default)]
pub struct Macros {
    defined: BTreeMap<String, String>,
    pub used: BTreeSet<String>,
    bytes: usize,
}

impl Macros {
    /// A definition that mentions its own name extends the one before.
    pub fn define(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (own, earlier) = (format!("$({name})"), self.defined.remove(name).unwrap_or_default());
        let (mut extended, mut from) = (String::new(), 0);
        for (at, _) in value.to_ascii_lowercase().match_indices(&own) {
            self.spend(earlier.len())?;
            extended.extend([&value[from..at], &earlier]);
            from = at + own.len();
        }
        self.defined.insert(name.to_owned(), extended + &value[from..]);
        Ok(())
    }

    /// The error says why only HTCondor can know the value.
    pub fn value_of(&mut self, name: &str) -> Result<String, String> {
        self.expand(&self.defined.get(name).cloned().unwrap_or_default())
    }

    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        self.expand_within(text, 0)
    }

    fn expand_within(&mut self, text: &str, depth: usize) -> Result<String, String> {
        if depth == DEPTH_MAX {
            return Err("its macros refer to one another without end".to_owned());
        }
        self.spend(text.len() + 1)?;
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let from_bracket =
                after.trim_start_matches(|c: char| c.is_ascii_alphabetic() || "$_".contains(c));
            let Some((inner, after_call)) =
                from_bracket.strip_prefix('(').and_then(|call| call.split_once(')'))
            else {
                expanded.extend(["$", &after[..after.len() - from_bracket.len()]]);
                rest = from_bracket;
                continue;
            };
            if from_bracket.len() < after.len() || inner.contains('(') {
                return Err("only HTCondor can evaluate its macro function".to_owned());
            }
            let (name, default) =
                inner.split_once(':').map_or((inner, None), |(name, default)| (name, Some(default)));
            let name = name.trim().to_lowercase();
            expanded += &match (name.as_str(), self.defined.get(&name).map(String::as_str).or(default)) {
                ("cluster" | "clusterid", _) => JOB_MARK.to_owned(),
                ("process" | "procid" | "step", _) => INDEX_MARK.to_owned(),
                ("dollar", _) => "$".to_owned(),
                (_, Some(value)) => self.expand_within(&String::from(value), depth + 1)?,
                (_, None) => return Err(format!("$({inner}) has no single value in this file")),
            };
            self.used.insert(name);
            rest = after_call;
        }
        Ok(expanded + rest)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        if self.bytes > EXPANDED_BYTES_MAX {
            Err("its macros expand to too much text".to_owned())
        } else {
            Ok(())
        }
    }
}

/// Of expanded text.
pub fn pattern(text: &str) -> Pattern {
    Pattern::with_marks(text, &[(JOB_MARK, Piece::JobId), (INDEX_MARK, Piece::Index(0))])
}
