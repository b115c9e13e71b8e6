//! A person's file as text, TOML read from it, and errors that point at the line.

use std::{fmt, fs::File, io::Read, ops::Range, path::Path, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, SeqAccess, Visitor},
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

const FILE_BYTES_MAX: u64 = 16 << 20;
const QUOTED_CHARS_MAX: usize = 120;

#[derive(Debug)]
pub struct Source {
    name: String,
    text: String,
    /// Kept only if they are not UTF-8, which a script need not be.
    odd_bytes: Option<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}{quote}")]
pub struct FileError {
    place: String,
    message: String,
    quote: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let mut bytes = Vec::new();
        let name = path.display().to_string();
        match File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)) {
            Ok(_) => Self::from_bytes(name, &bytes),
            Err(error) => Err(FileError {
                place: name,
                message: format!("cannot be read: {error}"),
                quote: String::new(),
            }),
        }
    }

    pub fn from_bytes(name: String, bytes: &[u8]) -> Result<Self, FileError> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        // Among line feeds, a lone carriage return is data.
        let text = if text.contains('\n') { text.replace("\r\n", "\n") } else { text.replace('\r', "\n") };
        let source = Self { name, text, odd_bytes: malformed.then(|| bytes.to_vec()) };
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(source.error(None, "is larger than 16 MiB, so it is not a job or site file"));
        }
        Ok(source)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn extension(&self) -> String {
        Path::new(&self.name).extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    pub(crate) fn file_name(&self) -> String {
        Path::new(&self.name).file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The contents with Unix line ends, and with whatever is not UTF-8 left as it was.
    pub(crate) fn unix_bytes(&self) -> Vec<u8> {
        let Some(bytes) = &self.odd_bytes else { return self.text.clone().into_bytes() };
        let lines = bytes.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        lines.collect::<Vec<_>>().join(&b'\n')
    }

    /// Each line with its number.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..).zip(self.text.lines())
    }

    /// A function from an offset in the text to the number of its line.
    pub(crate) fn line_finder(&self) -> impl Fn(usize) -> usize + use<> {
        let ends: Vec<usize> = self.text.match_indices('\n').map(|(at, _)| at).collect();
        move |offset| ends.partition_point(|end| *end < offset) + 1
    }

    pub(crate) fn require_utf8(&self) -> Result<(), FileError> {
        if self.odd_bytes.is_none() {
            return Ok(());
        }
        let at = self.text.find(char::REPLACEMENT_CHARACTER).map(|at| at..at);
        Err(self.error(at, "this is not UTF-8 text: save the file as UTF-8"))
    }

    pub fn error(&self, span: Option<Range<usize>>, message: impl fmt::Display) -> FileError {
        match span.and_then(|span| self.text.get(..span.start)) {
            Some(before) => self.error_at_line(before.matches('\n').count() + 1, message),
            None => {
                FileError { place: self.name.clone(), message: message.to_string(), quote: String::new() }
            }
        }
    }

    pub(crate) fn error_at_line(&self, number: usize, message: impl fmt::Display) -> FileError {
        let message = message.to_string();
        let line = self.text.lines().nth(number.saturating_sub(1)).unwrap_or_default();
        let shown: String = line.chars().filter(|c| !c.is_control()).take(QUOTED_CHARS_MAX).collect();
        FileError {
            place: format!("{}:{number}", self.name),
            message,
            quote: format!("\n  {number} | {shown}"),
        }
    }

    /// A text as it was typed. Without quotes, TOML would turn `3.10` into `3.1`.
    pub(crate) fn as_typed(&self, value: Spanned<Parsed<String>>) -> String {
        match &self.text[value.span()] {
            quoted if quoted.starts_with(['"', '\'']) => value.into_inner().0,
            bare => bare.to_owned(),
        }
    }

    pub(crate) fn has_any_key(&self, keys: &[&str]) -> Result<bool, FileError> {
        Ok(self.table()?.get_ref().keys().any(|key| keys.contains(&key.get_ref().as_ref())))
    }

    pub(crate) fn toml<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        T::deserialize(toml::Deserializer::from(self.table()?)).map_err(|error| self.toml_error(&error))
    }

    fn table(&self) -> Result<Spanned<DeTable<'_>>, FileError> {
        self.require_utf8()?;
        let mut table = DeTable::parse(&self.text).map_err(|error| self.toml_error(&error))?;
        self.fold_keys(table.get_mut())?;
        Ok(table)
    }

    fn toml_error(&self, error: &toml::de::Error) -> FileError {
        // Text copied from a web page brings spaces that look like any other.
        let odd = error.span().and_then(|span| self.text.get(span.start..)?.chars().next());
        if let Some(space) = odd.filter(|c| c.is_whitespace() && !c.is_ascii()) {
            let message = format!("this line has a special space (U+{:04X}): type a plain one", space as u32);
            return self.error(error.span(), message);
        }
        self.error(error.span(), error.message().trim_end().replace("unknown field", "unknown setting"))
    }

    /// Lets `Max-Time` mean `max_time`. The names under a few tables are the user's own.
    fn fold_keys(&self, table: &mut DeTable<'_>) -> Result<(), FileError> {
        for (key, mut value) in std::mem::take(table) {
            let folded = key.get_ref().to_lowercase().replace('-', "_");
            match value.get_mut() {
                DeValue::Table(inner)
                    if !matches!(folded.as_str(), "env" | "resources" | "aliases" | "data") =>
                {
                    self.fold_keys(inner)?
                }
                DeValue::Array(items) => {
                    for item in items.iter_mut() {
                        if let DeValue::Table(inner) = item.get_mut() {
                            self.fold_keys(inner)?;
                        }
                    }
                }
                _ => {}
            }
            if table.insert(Spanned::new(key.span(), folded.clone().into()), value).is_some() {
                return Err(
                    self.error(Some(key.span()), format!("`{folded}` is set twice, in different spellings"))
                );
            }
        }
        Ok(())
    }
}

/// A value that is parsed from its text, whether or not it was put in quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Array(_) | toml::Value::Table(_) => {
                return Err(serde::de::Error::custom("expected a single value here"));
            }
            scalar => scalar.to_string(),
        };
        text.parse().map(Parsed).map_err(serde::de::Error::custom)
    }
}

/// A list, of which a single item may be written without the brackets.
#[derive(Clone, Debug)]
pub(crate) struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

/// Item by item, so that an error points at the item's own line.
impl<'de, T: FromStr<Err: fmt::Display>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value in quotes, or a list of them")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Self, E> {
        text.parse().map(|item| Self(vec![item])).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        // toml attaches a place to the errors that arise inside a newtype.
        #[derive(Deserialize)]
        #[serde(bound = "T: FromStr<Err: fmt::Display>")]
        struct Item<T>(Parsed<T>);

        while let Some(Item(Parsed(item))) = items.next_element()? {
            self.0.push(item);
        }
        Ok(self)
    }
}
