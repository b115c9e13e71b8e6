//! A file name or an argument with parts that are known only when the job runs.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Slurm pads no further than this.
pub const WIDTH_MAX: u8 = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    /// The same for every element of an array.
    JobId,
    /// Differs between the elements of an array, and is otherwise the job's id.
    ElementId,
    /// Padded with zeros to this width.
    Index(u8),
    JobName,
    User,
    Host,
}

/// What a pattern's pieces stand for in one element.
pub struct Facts<'a> {
    pub job: String,
    pub element: String,
    pub index: u32,
    pub name: &'a str,
    pub user: &'a str,
    pub host: &'a str,
}

impl Pattern {
    pub fn fill(&self, facts: &Facts) -> String {
        let word = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::JobId => facts.job.clone(),
            Piece::ElementId => facts.element.clone(),
            Piece::Index(width) => format!("{:01$}", facts.index, usize::from(*width)),
            Piece::JobName => facts.name.replace('/', "_"),
            Piece::User => facts.user.to_owned(),
            Piece::Host => facts.host.to_owned(),
        };
        self.0.iter().map(word).collect()
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn is_literal(&self) -> bool {
        self.0.iter().all(|piece| matches!(piece, Piece::Text(_)))
    }

    /// A pattern for `outputs` that matches whatever this may become.
    pub fn glob(&self) -> String {
        let glob = |piece: &Piece| if let Piece::Text(text) = piece { text.clone() } else { "*".to_owned() };
        let mut parts: Vec<String> = self.0.iter().map(glob).collect();
        parts.dedup_by(|a, b| a == "*" && b == "*");
        parts.concat()
    }

    /// One word for `/bin/sh` in a job's environment. `None` if no variable there gives some piece.
    pub fn shell_word(&self) -> Option<String> {
        let word = |piece: &Piece| match piece {
            Piece::Text(text) => Some(format!("'{}'", text.replace('\'', r"'\''"))),
            Piece::JobId => Some(r#""$GRIDMOOT_JOB_ID""#.to_owned()),
            Piece::Index(0) => Some(r#""$GRIDMOOT_ARRAY_INDEX""#.to_owned()),
            _ => None,
        };
        if self.0.is_empty() { Some("''".to_owned()) } else { self.0.iter().map(word).collect() }
    }

    /// Reads a text in which each of `marks` stands for its piece.
    pub fn with_marks(mut text: &str, marks: &[(&str, Piece)]) -> Self {
        let mut pattern = Self::default();
        while let Some(first) = text.chars().next() {
            let (length, piece) = match marks.iter().find(|(mark, _)| text.starts_with(mark)) {
                Some((mark, piece)) => (mark.len(), piece.clone()),
                None => (first.len_utf8(), Piece::Text(first.into())),
            };
            pattern.push(piece);
            text = &text[length..];
        }
        pattern
    }

    pub fn push(&mut self, piece: Piece) {
        match (self.0.last_mut(), piece) {
            (_, Piece::Text(text)) if text.is_empty() => {}
            (Some(Piece::Text(last)), Piece::Text(text)) => last.push_str(&text),
            (_, piece) => self.0.push(piece),
        }
    }
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        Self::from_iter([Piece::Text(text.to_owned())])
    }
}

impl FromIterator<Piece> for Pattern {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        let mut pattern = Self::default();
        pieces.into_iter().for_each(|piece| pattern.push(piece));
        pattern
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::JobId => f.write_str("{job}"),
            Piece::ElementId => f.write_str("{element}"),
            Piece::Index(0) => f.write_str("{index}"),
            Piece::Index(width) => write!(f, "{{index:0{width}}}"),
            Piece::JobName => f.write_str("{name}"),
            Piece::User => f.write_str("{user}"),
            Piece::Host => f.write_str("{host}"),
        })
    }
}

/// Reads what [`fmt::Display`] writes.
impl From<String> for Pattern {
    fn from(text: String) -> Self {
        let named = [Piece::JobId, Piece::ElementId, Piece::JobName, Piece::User, Piece::Host];
        let pieces = named.into_iter().chain((0..=WIDTH_MAX).map(Piece::Index));
        let marks = Vec::from_iter(pieces.map(|piece| (Self(vec![piece.clone()]).to_string(), piece)));
        Self::with_marks(
            &text,
            &Vec::from_iter(marks.iter().map(|(mark, piece)| (mark.as_str(), piece.clone()))),
        )
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}
