//! The `[placement]` table: how a site chooses hosts for its users' jobs.

use std::str::FromStr;

use gridmoot_protocol::{
    ids::SiteName,
    placement::{FAN_OUT_DEFAULT, FAN_OUT_MAX, Placement, Strategy},
};
use serde::Deserialize;

use super::value;
use crate::source::Parsed;

#[derive(Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table, with `strategy`, `fan_out`, `broker` or `reciprocity` in it"
)]
pub(super) struct WrittenPlacement {
    strategy: Option<Parsed<Strategy>>,
    fan_out: Option<Parsed<FanOut>>,
    broker: Option<Parsed<SiteName>>,
    #[serde(default)]
    reciprocity: bool,
}

impl From<WrittenPlacement> for Placement {
    fn from(written: WrittenPlacement) -> Self {
        Self {
            strategy: value(&written.strategy).unwrap_or_default(),
            fan_out: value(&written.fan_out).map_or(FAN_OUT_DEFAULT, |FanOut(sites)| sites),
            broker: value(&written.broker),
            reciprocity: written.reciprocity,
        }
    }
}

#[derive(Clone, Copy)]
struct FanOut(usize);

impl FromStr for FanOut {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(0) => Err(r#"to ask no other site, set strategy = "isolated" instead"#.to_owned()),
            Ok(sites @ ..=FAN_OUT_MAX) => Ok(Self(sites)),
            _ => Err(format!("{text:?} is not a number of sites from 1 to {FAN_OUT_MAX}")),
        }
    }
}
