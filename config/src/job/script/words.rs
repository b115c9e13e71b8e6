//! The words of directive lines, by sbatch's rules, which are not quite a shell's.

use super::Marked;
use crate::{job::reading::Reading, source::FileError};

#[derive(Clone, Debug)]
pub struct Word {
    pub line: usize,
    pub text: String,
}

pub fn of(reading: &Reading, lines: &[Marked]) -> Result<Vec<Word>, FileError> {
    let mut words = Vec::new();
    for marked in lines {
        let texts = split(marked.rest).map_err(|fault| reading.error(marked.line, marked.text, fault))?;
        words.extend(texts.into_iter().map(|text| Word { line: marked.line, text }));
    }
    Ok(words)
}

/// Quotes group, `#` starts a comment even within a word, and a backslash protects all but a space.
pub fn split(text: &str) -> Result<Vec<String>, String> {
    let mut words = vec![String::new()];
    let (mut quote, mut escaped) = (None, false);
    for c in text.chars() {
        let word = words.last_mut().expect("it starts with one");
        match c {
            _ if quote.is_none() && c.is_ascii_whitespace() => {
                escaped = false;
                words.push(String::new());
            }
            _ if std::mem::take(&mut escaped) => word.push(c),
            '\\' => escaped = true,
            _ if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(c),
            '#' if quote.is_none() => break,
            _ => word.push(c),
        }
    }
    if let Some(quote) = quote {
        return Err(format!("a {quote} is not closed"));
    }
    words.retain(|word| !word.is_empty());
    Ok(words)
}
