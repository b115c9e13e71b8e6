//! Grid Engine's ways of writing values, tables and XML.

use std::collections::BTreeMap;

use roxmltree::Node;

/// `23.5G`, or a plain number. Capitals count in 1024s, and small letters in 1000s.
pub fn amount(text: &str) -> Option<u64> {
    let text = text.trim().trim_end_matches('B');
    let unit = text.chars().last()?;
    let power = "kmgt".find(unit.to_ascii_lowercase()).map_or(0, |place| place as i32 + 1);
    let number: f64 = text[..text.len() - usize::from(power > 0)].parse().ok()?;
    let base: f64 = if unit.is_ascii_uppercase() { 1024.0 } else { 1000.0 };
    number.is_finite().then(|| (number * base.powi(power)) as u64)
}

/// `[[DAYS:]HOURS:MINUTES:]SECONDS`. `INFINITY` is none.
pub fn seconds(text: &str) -> Option<u64> {
    let fields = text.trim().trim_end_matches('s').rsplit(':').zip([1, 60, 3600, 86_400]);
    fields
        .map(|(field, unit)| field.parse::<f64>().ok().filter(|n| n.is_finite()).map(|n| n as u64 * unit))
        .sum()
}

/// Lines of `name value`, which go on after a backslash. Each `first` name begins a record.
pub fn records(text: &str, first: &str) -> Vec<BTreeMap<String, String>> {
    let mut records: Vec<BTreeMap<String, String>> = Vec::new();
    for line in text.replace("\\\n", " ").lines() {
        let Some((name, value)) = line.split_once(char::is_whitespace) else { continue };
        if name == first {
            records.push(BTreeMap::new());
        }
        if let Some(record) = records.last_mut() {
            record.insert(name.to_owned(), value.trim().to_owned());
        }
    }
    records
}

/// The value of `name` in a list such as `slots=4, h_vmem=8G`.
pub fn assigned<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split([',', ' ']).find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
}

pub fn child<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name(name))?.text()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_and_times_are_read_in_each_form() {
        let amounts = ["1.5G", "2k", "3.375MB", "4.000000", "infinity"].map(amount);
        assert_eq!(amounts, [Some(3 << 29), Some(2000), Some(3_538_944), Some(4), None]);
        let times = ["00:30:00", "2:01:00:00", "89", "4s", "infinity"].map(seconds);
        assert_eq!(times, [Some(1800), Some(176_400), Some(89), Some(4), None]);
    }
}
