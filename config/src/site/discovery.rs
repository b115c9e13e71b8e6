//! The `[discovery]` table: how a site takes part in finding resources.

use std::str::FromStr;

use gridmoot_protocol::peering::{Form, LINK_ALL_UP_TO_DEFAULT, LINK_ALL_UP_TO_MAX, Peering, Willingness};
use serde::Deserialize;

use super::value;
use crate::source::Parsed;

#[derive(Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table, with `super_peer`, `aggregates` or `link_all_up_to` in it"
)]
pub(super) struct WrittenDiscovery {
    super_peer: Option<Parsed<Willingness>>,
    aggregates: Option<Parsed<Form>>,
    link_all_up_to: Option<Parsed<Members>>,
}

impl From<WrittenDiscovery> for Peering {
    fn from(written: WrittenDiscovery) -> Self {
        Self {
            super_peer: value(&written.super_peer).unwrap_or_default(),
            aggregates: value(&written.aggregates).unwrap_or_default(),
            link_all_up_to: value(&written.link_all_up_to)
                .map_or(LINK_ALL_UP_TO_DEFAULT, |Members(most)| most),
        }
    }
}

#[derive(Clone, Copy)]
struct Members(usize);

impl FromStr for Members {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().parse().ok().filter(|most| *most <= LINK_ALL_UP_TO_MAX);
        number
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not a number of sites from 0 to {LINK_ALL_UP_TO_MAX}"))
    }
}
