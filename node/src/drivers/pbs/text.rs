//! The long form of `qstat` and `pbsnodes`: a heading, and then indented lines of `name = value`.

use std::collections::BTreeMap;

pub struct Record {
    /// The job's id, or the name of the queue, server or vnode.
    pub name: String,
    attributes: BTreeMap<String, String>,
}

/// `heading` is what stands before each name, such as `Job Id:`.
pub fn records(printed: &str, heading: &str) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    // A long value goes on after a tab.
    for line in printed.replace("\n\t", "").lines().filter(|line| !line.trim().is_empty()) {
        if !line.starts_with(' ') {
            let name = line.strip_prefix(heading).map(|name| name.trim().to_owned());
            records.extend(name.map(|name| Record { name, attributes: BTreeMap::new() }));
        } else if let (Some(record), Some((name, value))) = (records.last_mut(), line.split_once(" = ")) {
            record.attributes.entry(name.trim().to_lowercase()).or_insert_with(|| value.trim().to_owned());
        }
    }
    records
}

impl Record {
    /// `name` is in small letters.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.get(name).map(String::as_str)
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).into_iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    /// A count, or a size in bytes or in words of eight: `4`, `64756484kb`, `2mw`.
    pub fn amount(&self, name: &str) -> Option<u64> {
        let text = self.get(name)?.to_lowercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let power = "kmgtp".find(|prefix| unit.starts_with(prefix)).map_or(0, |place| place + 1);
        let word = if unit.ends_with('w') { 8 } else { 1 };
        digits.parse::<u64>().ok()?.checked_mul(word << (10 * power))
    }

    /// `[[HOURS:]MINUTES:]SECONDS`.
    pub fn seconds(&self, name: &str) -> Option<u64> {
        let fields = self.get(name)?.split('.').next()?.rsplit(':').zip([1, 60, 3600]);
        fields.map(|(field, unit)| field.parse::<u64>().ok()?.checked_mul(unit)).sum()
    }
}
