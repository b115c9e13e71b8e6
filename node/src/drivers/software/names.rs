//! Which of a host's modules a request means.

use std::collections::{BTreeMap, BTreeSet};

use gridmoot_protocol::catalogue::requests_met_by;

#[derive(Default)]
pub struct Names {
    modules: BTreeSet<String>,
    aliases: BTreeMap<String, String>,
}

impl Names {
    /// An alias whose module is not here is left out.
    pub fn new(modules: BTreeSet<String>, aliases: &BTreeMap<String, String>) -> Self {
        let plain = Self { modules, aliases: BTreeMap::new() };
        let aliases = aliases.iter().filter_map(|(alias, to)| Some((alias.clone(), plain.resolve(to)?)));
        Self { aliases: aliases.collect(), ..plain }
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        self.modules.iter().chain(self.aliases.keys()).map(String::as_str)
    }

    pub fn aliases(&self) -> &BTreeMap<String, String> {
        &self.aliases
    }

    /// What to give to `module load`. A name with no version stays so, and gets the site's default.
    pub fn resolve(&self, request: &str) -> Option<String> {
        if let Some(module) = self.aliases.get(&request.to_ascii_lowercase()) {
            return Some(module.clone());
        }
        let met = |name| requests_met_by(name).find(|met: &&str| met.eq_ignore_ascii_case(request));
        let loadable = self.modules.iter().filter_map(|name| {
            met(name).filter(|met| met.len() == name.len() || name[met.len()..].starts_with('/'))
        });
        if let Some(name) = loadable.min_by_key(|name| *name != request) {
            return Some(name.to_owned());
        }
        let newest = self.all().filter(|name| met(name).is_some()).max_by_key(|name| numbers_in(name))?;
        Some(self.aliases.get(newest).map_or(newest, String::as_str).to_owned())
    }
}

fn numbers_in(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_means_its_alias_or_its_own_name_or_the_newest_version_that_it_begins() {
        let modules = ["GCC/12.9.0", "GCC/12.10.0", "GCC/120", "Anaconda3/2023.09"].map(str::to_owned);
        let aliases = [("python/3.11", "anaconda3/2023"), ("r", "R/4")];
        let names = Names::new(modules.into(), &aliases.map(|(from, to)| (from.into(), to.into())).into());
        for (request, module) in [
            ("gcc", Some("GCC")),
            ("gcc/12", Some("GCC/12.10.0")),
            ("gcc/12.9.0", Some("GCC/12.9.0")),
            ("gcc/1", None),
            ("Python/3.11", Some("Anaconda3/2023.09")),
            ("python", Some("Anaconda3/2023.09")),
            ("r", None),
        ] {
            assert_eq!(names.resolve(request).as_deref(), module, "{request}");
        }
    }
}
