//! The statements of a submit file.

use crate::source::{FileError, Source};

pub struct Statement {
    pub line: usize,
    pub text: String,
    pub kind: Kind,
}

pub enum Kind {
    /// The name is in lower case.
    Assignment { name: String, value: String },
    /// With all that follows the word.
    Queue(String),
    /// `if`, `include` and their like.
    Control,
}

pub fn of(source: &Source) -> Result<Vec<Statement>, FileError> {
    let mut statements = Vec::new();
    let lines = source.lines().map(|(line, text)| (line, text.trim()));
    let mut lines = lines.filter(|(_, text)| !text.starts_with('#'));
    while let Some((line, first)) = lines.next() {
        let mut text = first.to_owned();
        while text.ends_with('\\') {
            text.pop();
            text += lines.next().unwrap_or_default().1;
        }
        let mut gather_until = |is_end: &dyn Fn(&str) -> bool| {
            lines
                .by_ref()
                .map(|(_, text)| text)
                .take_while(|text| !is_end(text))
                .collect::<Vec<_>>()
                .join("\n")
        };
        let kind = match (keyword(&text), text.split_once('=')) {
            _ if text.is_empty() => continue,
            (Some(("queue", rest)), _) if rest.ends_with('(') => {
                Kind::Queue(format!("{rest}\n{}", gather_until(&|text| text.starts_with(')'))))
            }
            (Some(("queue", rest)), _) => Kind::Queue(rest.to_owned()),
            (Some(_), _) => Kind::Control,
            (None, Some((name, tag))) if name.ends_with('@') => Kind::Assignment {
                name: name.trim_end_matches('@').trim().to_lowercase(),
                value: gather_until(&|text| text.strip_prefix('@') == Some(tag.trim())),
            },
            (None, Some((name, value)))
                if !name.trim().is_empty() && !name.trim().contains(char::is_whitespace) =>
            {
                Kind::Assignment { name: name.trim().to_lowercase(), value: value.trim().to_owned() }
            }
            _ => return Err(source.error_at_line(line, "expected NAME = VALUE, or queue")),
        };
        statements.push(Statement { line, text, kind });
    }
    Ok(statements)
}

/// The keyword that starts a line, and the rest of the line.
pub fn keyword(line: &str) -> Option<(&'static str, &str)> {
    let (word, rest) = line.split_at(line.find([' ', '\t', ':']).unwrap_or(line.len()));
    let mut keywords = ["queue", "if", "elif", "else", "endif", "include", "use", "warning"].into_iter();
    let keyword = keywords.find(|keyword| keyword.eq_ignore_ascii_case(word))?;
    Some((keyword, rest.trim())).filter(|(_, rest)| !rest.starts_with('='))
}
