//! Entities as both renderings see them.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

pub struct Document {
    pub(super) created: jiff::Timestamp,
    pub(super) validity: Duration,
    pub(super) entities: Vec<Entity>,
}

/// Named as in GLUE, and in the order that the XML schema demands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    AdminDomain,
    UserDomain,
    ComputingService,
    ComputingEndpoint,
    ComputingShare,
    ComputingManager,
    ExecutionEnvironment,
    ComputingActivity,
    AccessPolicy,
    MappingPolicy,
    ApplicationEnvironment,
}

impl Class {
    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

/// Attributes and associations keep their order, which must be the XML schema's.
pub struct Entity {
    pub class: Class,
    pub id: String,
    pub name: Option<String>,
    pub extensions: BTreeMap<String, String>,
    pub attributes: Vec<(&'static str, Value)>,
    pub associations: Vec<(Link, Value)>,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Value {
    Text(String),
    Number(u64),
    /// GLUE's extended boolean, which may be undefined.
    Truth(Option<bool>),
    List(Vec<String>),
}

/// What an association leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Activity,
    ApplicationEnvironment,
    Endpoint,
    Manager,
    Resource,
    Service,
    Share,
    UserDomain,
}

impl Entity {
    pub fn new(class: Class, id: String) -> Self {
        let (extensions, attributes, associations) = Default::default();
        Self { class, id, name: None, extensions, attributes, associations }
    }

    pub fn named(self, name: impl ToString) -> Self {
        Self { name: Some(name.to_string()), ..self }
    }

    pub fn with(self, name: &'static str, value: impl Into<Value>) -> Self {
        self.with_any(name, Some(value))
    }

    /// What is not known is left out.
    pub fn with_any(mut self, name: &'static str, value: Option<impl Into<Value>>) -> Self {
        self.attributes.extend(value.map(|value| (name, value.into())));
        self
    }

    pub fn extended(self, key: &str, value: impl ToString) -> Self {
        self.extended_by([(key, value)])
    }

    pub fn extended_by(mut self, pairs: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Self {
        self.extensions.extend(pairs.into_iter().map(|(key, value)| (key.to_string(), value.to_string())));
        self
    }

    pub fn linked(mut self, link: Link, id: String) -> Self {
        self.associations.push((link, Value::Text(id)));
        self
    }

    pub fn linked_to_all(mut self, link: Link, ids: impl IntoIterator<Item = String>) -> Self {
        let ids: Vec<String> = ids.into_iter().collect();
        if !ids.is_empty() {
            self.associations.push((link, Value::List(ids)));
        }
        self
    }
}

/// GLUE's counts have 32 bits.
pub fn count(amount: u64) -> u64 {
    amount.min(u32::MAX.into())
}

/// GLUE's prefixes are decimal.
pub fn megabytes(bytes: u64) -> u64 {
    bytes / 1_000_000
}

/// GLUE's times are whole seconds in UTC.
pub fn date_time(time: jiff::Timestamp) -> String {
    format!("{time:.0}")
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<Vec<String>> for Value {
    fn from(list: Vec<String>) -> Self {
        Self::List(list)
    }
}
