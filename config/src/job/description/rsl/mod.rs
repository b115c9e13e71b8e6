//! Globus RSL, and ARC's extension of it.

mod attributes;
mod syntax;

use std::collections::BTreeMap;

pub use self::syntax::{Part, Relation, Value};
use self::{attributes::Attributes, syntax::Clause};
use crate::{
    job::{
        Dialect,
        ledger::{common, home_only, kept},
        reading::Reading,
    },
    source::{FileError, Source},
};

/// Substitutions can double a text with each definition.
const SUBSTITUTED_BYTES_MAX: usize = 16 << 20;
const ONLY_IN_XRSL: [&str; 9] = [
    "jobname",
    "inputfiles",
    "outputfiles",
    "walltime",
    "cputime",
    "memory",
    "runtimeenvironment",
    "gmlog",
    "countpernode",
];

/// Attributes that a repetition replaces. Others add up.
const SINGLE: [&str; 7] = ["jobname", "queue", "stdin", "stdout", "stderr", "walltime", "maxwalltime"];

/// A relation's values, each as a list of words. A single word is a list of one.
type Lists = Vec<Vec<String>>;

pub fn dialect(source: &Source) -> Dialect {
    let extends = |relation: &Relation| ONLY_IN_XRSL.contains(&relation.name.as_str());
    let uses_extensions =
        || syntax::parse(source).is_ok_and(|root| flatten(root, &mut Vec::new()).iter().any(extends));
    if source.extension() == "xrsl" || uses_extensions() { Dialect::Xrsl } else { Dialect::Rsl }
}

pub fn read(reading: &mut Reading) -> Result<(), FileError> {
    let (mut untranslated, line_at) = (Vec::new(), reading.source.line_finder());
    let relations = flatten(syntax::parse(reading.source)?, &mut untranslated);
    for (offset, joint) in untranslated {
        let what = if joint == '+' { "several jobs" } else { "alternatives" };
        reading.note(
            line_at(offset),
            &format!("{joint}(...)(...)"),
            home_only(format!("holds {what}; only the first is shown")),
        );
    }
    interpret(reading, relations)
}

/// Of several jobs or alternatives it takes the first, and notes where they start.
fn flatten(clause: Clause, untranslated: &mut Vec<(usize, char)>) -> Vec<Relation> {
    match clause {
        Clause::Relation(relation) => vec![relation],
        Clause::Group { offset, joint, mut clauses } => {
            if joint != '&' && clauses.len() > 1 {
                untranslated.push((offset, joint));
                clauses.truncate(1);
            }
            clauses.into_iter().flat_map(|clause| flatten(clause, untranslated)).collect()
        }
    }
}

pub fn interpret(reading: &mut Reading, mut relations: Vec<Relation>) -> Result<(), FileError> {
    let Some(program) = relations.iter().rposition(|relation| relation.name == "executable") else {
        return Err(reading.source.error(None, "the job names no executable"));
    };
    // Definitions come first, and the program when its arguments and the staged files are known.
    let program = relations.remove(program);
    relations.sort_by_key(|relation| relation.name != "rslsubstitution");
    let (attributes, line_at) = (Attributes::among(&relations), reading.source.line_finder());
    let mut variables = Variables { defined: BTreeMap::new(), bytes_left: SUBSTITUTED_BYTES_MAX };
    for relation in relations.iter().filter(|relation| relation.name != "executable").chain([&program]) {
        let judged = match variables.resolve(relation) {
            Err(fault) => Ok(home_only(fault)),
            Ok(_) if relation.name == "rslsubstitution" => Ok(kept("defines variables for this file")),
            Ok(_) if !relation.is_equality => Ok(common::unknown()),
            Ok(lists) => attributes.apply(reading, &relation.name, &lists),
        };
        reading.record(line_at(relation.offset), &relation.text, judged)?;
        if relation.is_equality && SINGLE.contains(&relation.name.as_str()) {
            reading.supersede(&relation.name);
        }
    }
    for earlier in relations.iter().filter(|relation| relation.name == "executable") {
        reading.record(
            line_at(earlier.offset),
            &earlier.text,
            Err("the job names two executables".to_owned()),
        )?;
    }
    attributes.finish(reading, &relations);
    Ok(())
}

struct Variables {
    defined: BTreeMap<String, String>,
    bytes_left: usize,
}

impl Variables {
    fn resolve(&mut self, relation: &Relation) -> Result<Lists, String> {
        let mut lists = Vec::new();
        for value in &relation.values {
            let words = self.words(value)?;
            if let ("rslsubstitution", [name, text]) = (relation.name.as_str(), words.as_slice()) {
                self.defined.insert(name.clone(), text.clone());
            }
            lists.push(words);
        }
        Ok(lists)
    }

    fn words(&mut self, value: &Value) -> Result<Vec<String>, String> {
        let parts = match value {
            Value::Word(parts) => parts,
            Value::List(values) => {
                return Ok(values
                    .iter()
                    .map(|value| self.words(value))
                    .collect::<Result<Lists, _>>()?
                    .concat());
            }
        };
        let mut word = String::new();
        for part in parts {
            let text = match part {
                Part::Text(text) => text,
                Part::Variable(name) => self
                    .defined
                    .get(name)
                    .ok_or_else(|| format!("only a grid site defines the variable {name}"))?,
            };
            self.bytes_left =
                self.bytes_left.checked_sub(text.len()).ok_or("its variables expand to too much text")?;
            word += text;
        }
        Ok(vec![word])
    }
}
