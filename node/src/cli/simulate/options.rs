//! What can be asked of `simulate`, and within which limits.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{Args, builder::RangedU64ValueParser, value_parser};
use gridmoot_config::units::{Percent, Span};
use gridmoot_protocol::placement::{FAN_OUT_MAX, Strategy};
use gridmoot_replay::{Conditions, swf::Log};
use humantime::{Duration as Time, format_duration};

/// An offer and its award must both cross while the host holds the room.
const DELAYS: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_millis(500);
const POLLS: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_mins(10);
const STAGINGS: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_hours(1);
const ROTATIONS_MAX: i64 = 1000;

#[derive(Args)]
pub struct Options {
    /// Holds one log for each site, named SITE.swf or SITE.swf.gz
    #[arg(value_name = "DIR")]
    pub logs: PathBuf,
    /// late-binding, isolated, earliest-start, best-rank or queued-at-K
    #[arg(long, value_name = "NAME", default_value_t = Conditions::default().strategy)]
    pub strategy: Strategy,
    /// Write where and when each job started, as CSV
    #[arg(long, value_name = "FILE")]
    pub schedule: Option<PathBuf>,
    /// Draw the waits at each site and over time
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    pub chart: Option<PathBuf>,
    /// How long a message takes, one way; at most 500ms
    #[arg(long, value_name = "TIME", value_parser = time_within(DELAYS), default_value_t = Conditions::default().delay.into())]
    pub delay: Time,
    /// The pause between a node's queries of its batch system; from 10ms to 10m
    #[arg(long, value_name = "TIME", value_parser = time_within(POLLS), default_value_t = Conditions::default().poll.into())]
    pub poll: Time,
    /// How long a job's files take to reach another site; at most 1h
    #[arg(long, value_name = "TIME", value_parser = time_within(STAGINGS), default_value_t = Conditions::default().staging.into())]
    pub staging: Time,
    /// How many other sites hear of a job at once
    #[arg(long, value_name = "N", default_value_t = Conditions::default().fan_out)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=FAN_OUT_MAX as u64))]
    pub fan_out: usize,
    /// Let this one site decide for all
    #[arg(long, value_name = "LOG")]
    pub broker: Option<String>,
    /// The share of jobs that go straight to their own site's queue
    #[arg(long, value_name = "PERCENT", default_value = "0")]
    pub bypass: Percent,
    /// Shift each log by whole weeks, in the K-th way; 0 leaves them as they are
    #[arg(long, value_name = "K", default_value_t = 0)]
    pub rotate: u32,
    /// Give the means over rotations 1 to N, using every core
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=ROTATIONS_MAX))]
    #[arg(conflicts_with_all = ["rotate", "schedule", "chart"])]
    pub rotations: Option<u32>,
}

impl Options {
    pub fn conditions(&self, logs: &[Log]) -> anyhow::Result<Conditions> {
        let number = |name: &String| {
            let is_named = |log: &Log| {
                ["", ".swf", ".swf.gz"].iter().any(|end| name.strip_suffix(end) == Some(&log.name))
            };
            logs.iter().position(is_named).with_context(|| {
                let names = Vec::from_iter(logs.iter().map(|log| log.name.as_str()));
                format!("--broker {name} names no log: there are {}", names.join(", "))
            })
        };
        Ok(Conditions {
            strategy: self.strategy,
            fan_out: self.fan_out,
            broker: self.broker.as_ref().map(number).transpose()?,
            delay: *self.delay,
            poll: *self.poll,
            staging: *self.staging,
        })
    }
}

fn time_within(limits: RangeInclusive<Duration>) -> impl Fn(&str) -> Result<Time, String> + Clone {
    move |text| {
        // A `Span` is never zero, and zero needs no unit.
        let is_zero = text.trim().trim_end_matches(['m', 's', 'h']).trim().parse() == Ok(0.0);
        let time =
            if is_zero { Duration::ZERO } else { text.parse::<Span>().map_err(|bad| bad.to_string())?.0 };
        let [least, most] = [limits.start(), limits.end()].map(|limit| format_duration(*limit));
        limits
            .contains(&time)
            .then(|| time.into())
            .ok_or_else(|| format!("it must be from {least} to {most}"))
    }
}

fn svg_path(text: &str) -> Result<PathBuf, &'static str> {
    text.to_lowercase()
        .ends_with(".svg")
        .then(|| text.into())
        .ok_or("the chart is SVG, so its name must end in .svg")
}
