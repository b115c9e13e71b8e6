//! What `simulate` prints, as tables or as JSON.

use std::collections::BTreeMap;

use gridmoot_replay::{
    Figures,
    swf::{Flaw, Log},
};
use serde::Serialize;

use super::{
    Options,
    comparison::{Comparison, SiteComparison, Ways},
};
use crate::cli::terminal::{self, inert, say};

/// A smaller change in a site's mean wait is called none.
const NOTICEABLE_PART: f64 = 0.05;
const NOTICEABLE_SECONDS: f64 = 5.0;
const NOTICEABLE_SLOWDOWN: f64 = 1.25;

struct Measure {
    name: &'static str,
    of: fn(&Figures) -> f64,
    show: fn(f64) -> String,
}

const MEASURES: [Measure; 5] = [
    Measure { name: "mean wait", of: |it| it.mean_wait_seconds, show: minutes },
    Measure {
        name: "mean bounded slowdown",
        of: |it| it.mean_bounded_slowdown,
        show: |it| format!("{it:.1}"),
    },
    Measure {
        name: "longest wait",
        of: |it| it.longest_wait_seconds,
        show: |it| format!("{:.1} h", it / 3600.0),
    },
    Measure {
        name: "batch submissions per job",
        of: |it| it.submissions_per_job,
        show: |it| format!("{it:.2}"),
    },
    Measure { name: "ran at another site", of: |it| it.moved, show: |it| format!("{:.0}%", it * 100.0) },
];

#[derive(Serialize)]
pub struct Report {
    strategy: String,
    broker: Option<String>,
    fan_out: usize,
    delay_seconds: f64,
    poll_seconds: f64,
    staging_seconds: f64,
    bypass_percent: u8,
    rotations: Vec<u32>,
    #[serde(flatten)]
    comparison: Comparison,
    /// For each log that has any.
    skipped: BTreeMap<String, BTreeMap<Flaw, usize>>,
}

impl Report {
    pub fn new(options: &Options, logs: &[Log], comparison: Comparison) -> Self {
        let flawed = logs.iter().filter(|log| !log.skipped.is_empty());
        Self {
            strategy: options.strategy.to_string(),
            broker: options.broker.clone(),
            fan_out: options.fan_out,
            delay_seconds: options.delay.as_secs_f64(),
            poll_seconds: options.poll.as_secs_f64(),
            staging_seconds: options.staging.as_secs_f64(),
            bypass_percent: options.bypass.0,
            rotations: options.rotations.map_or(vec![options.rotate], |count| (1..=count).collect()),
            comparison,
            skipped: flawed.map(|log| (log.name.clone(), log.skipped.clone())).collect(),
        }
    }

    pub fn print(&self) -> anyhow::Result<()> {
        let Comparison { all, brokered, direct, sites } = &self.comparison;
        self.print_conditions()?;
        self.print_figures("ALL", all, &MEASURES)?;
        if brokered.federated.jobs > 0 && direct.federated.jobs > 0 {
            self.print_figures("BROKERED", brokered, &MEASURES)?;
            self.print_figures("DIRECT", direct, &MEASURES[..3])?;
        }
        say!("\nEach site's own users, alone -> federated, and the CPU-hours that it lent and borrowed:");
        let header = ["SITE", "CPUS", "JOBS", "MEAN WAIT", "SLOWDOWN", "LENT", "BORROWED", "ITS USERS"];
        terminal::table(Some(header), sites.iter().map(site_row))?;
        self.print_skipped()
    }

    fn print_conditions(&self) -> anyhow::Result<()> {
        let Self { delay_seconds, poll_seconds, staging_seconds, fan_out, bypass_percent, .. } = self;
        let rotation = match self.rotations[..] {
            [0] | [] => "as logged".to_owned(),
            [only] => format!("in rotation {only}"),
            [.., last] => format!("as means over {last} rotations"),
        };
        let broker = self.broker.as_ref().map(|name| format!(" {} decides for all.", inert(name)));
        say!("Sites: {}, {rotation}.{}", self.comparison.sites.len(), broker.unwrap_or_default());
        say!(
            "Delay {delay_seconds} s, poll {poll_seconds} s, staging {staging_seconds} s, fan-out {fan_out}, bypass {bypass_percent}%."
        );
        Ok(())
    }

    fn print_figures(&self, which: &str, ways: &Ways<Figures>, measures: &[Measure]) -> anyhow::Result<()> {
        let row = |Measure { name, of, show }: &Measure| {
            let [ours, alone, copies] = ways.each().map(of);
            let ratio = if copies > 0.0 { format!("{:.2}", ours / copies) } else { "-".to_owned() };
            [(*name).to_owned(), show(ours), show(alone), show(copies), ratio]
        };
        let (jobs, strategy) =
            (format!("{which} JOBS ({})", ways.federated.jobs), self.strategy.to_uppercase());
        let header = [&jobs, &strategy, "EACH SITE ALONE", "COPIES AT ALL SITES", "RATIO TO COPIES"];
        say!("");
        terminal::table(Some(header), measures.iter().map(row))
    }

    fn print_skipped(&self) -> anyhow::Result<()> {
        say!("{}", if self.skipped.is_empty() { "\nNo job was skipped." } else { "" });
        for (log, flaws) in &self.skipped {
            let counts = Vec::from_iter(flaws.iter().map(|(flaw, count)| format!("{count} with {flaw}")));
            say!("Jobs skipped in {}: {}.", inert(log), counts.join(", "));
        }
        Ok(())
    }
}

fn minutes(seconds: f64) -> String {
    format!("{:.1} min", seconds / 60.0)
}

fn site_row(site: &SiteComparison) -> [String; 8] {
    let Ways { federated, alone, .. } = &site.users;
    [
        site.name.clone(),
        site.cpus.to_string(),
        alone.jobs.to_string(),
        format!("{:.1} -> {}", alone.mean_wait_seconds / 60.0, minutes(federated.mean_wait_seconds)),
        format!("{:.1} -> {:.1}", alone.mean_bounded_slowdown, federated.mean_bounded_slowdown),
        format!("{:.0}", site.lent_cpu_hours),
        format!("{:.0}", site.borrowed_cpu_hours),
        verdict(alone, federated),
    ]
}

fn verdict(alone: &Figures, federated: &Figures) -> String {
    if alone.jobs == 0 {
        return "have no jobs".to_owned();
    }
    let (before, after) = (alone.mean_wait_seconds, federated.mean_wait_seconds);
    // Short jobs can lose much while the mean wait falls.
    let is_slower = federated.mean_bounded_slowdown > alone.mean_bounded_slowdown * NOTICEABLE_SLOWDOWN;
    let caveat = if is_slower { ", but slowdown rises" } else { "" };
    if (after - before).abs() < NOTICEABLE_SECONDS.max(before * NOTICEABLE_PART) {
        format!("wait about as long{caveat}")
    } else if after < before {
        format!("gain: they wait {:.0}% less{caveat}", (100.0 * (1.0 - after / before)).floor())
    } else {
        format!("lose: they wait {} longer", minutes(after - before))
    }
}
