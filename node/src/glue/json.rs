//! OGF's JSON rendering: a list of entities for each class.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::model::{Class, Document, Entity, Link, date_time};

impl Document {
    pub fn to_json(&self) -> String {
        let mut classes: BTreeMap<String, Vec<Value>> = BTreeMap::new();
        for entity in &self.entities {
            classes.entry(entity.class.name()).or_default().push(self.object(entity));
        }
        escape_high_controls(&format!("{:#}\n", json!(classes)))
    }

    fn object(&self, entity: &Entity) -> Value {
        let associations: Map<String, Value> = entity
            .associations
            .iter()
            .map(|(link, ids)| (link_name(entity.class, *link), json!(ids)))
            .collect();
        let mut object = json!({
            "ID": entity.id,
            "CreationTime": date_time(self.created),
            "Validity": self.validity.as_secs(),
            "Associations": associations,
        });
        if let Some(name) = &entity.name {
            object["Name"] = json!(name);
        }
        if !entity.extensions.is_empty() {
            object["Extension"] = json!(entity.extensions);
        }
        entity.attributes.iter().for_each(|(name, value)| object[name] = json!(value));
        object
    }
}

fn link_name(from: Class, link: Link) -> String {
    match (from, link) {
        (Class::ApplicationEnvironment, Link::Resource) => "ExecutionEnvironmentID".to_owned(),
        (Class::ApplicationEnvironment, Link::Manager) => "ComputingManagerID".to_owned(),
        _ => format!("{link:?}ID"),
    }
}

/// serde_json leaves these as they are, and some terminals obey them. They occur only within strings.
fn escape_high_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => escaped += &format!("\\u{:04x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    escaped
}
