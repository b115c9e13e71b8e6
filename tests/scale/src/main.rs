use std::process::ExitCode;

use clap::Parser;
use gridmoot_protocol::peering::Form;
use gridmoot_scale::survey::{ORIGINS, UNIQUE, survey};

/// Prints what discovery costs at each size, and fails if it does not scale.
#[derive(Parser)]
struct Options {
    #[arg(default_values_t = [100, 1000, 10_000], value_parser = clap::value_parser!(u64).range((ORIGINS + UNIQUE) as u64..))]
    sites: Vec<u64>,
    #[arg(long, default_values = ["categorised", "simple"])]
    aggregates: Vec<Form>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    let Options { sites, aggregates, seed } = Options::parse();
    println!(
        "| aggregates | sites | super-peers | idle site, B/s | super-peer, kB/s | messages a job | unique found | \
         queries for one | room found, half busy | queries | room found, 95% busy | queries |"
    );
    println!("{}|", "|---".repeat(12));
    let mut faults = Vec::new();
    for form in aggregates {
        let surveys = Vec::from_iter(sites.iter().map(|sites| {
            let it = survey(*sites as usize, form, seed);
            let quality =
                it.quality.each_ref().map(|it| format!("{:.1}% | {:.1}", 100.0 * it.found_room, it.queries));
            println!(
                "| {form} | {sites} | {} | {} | {} | {:.0} | {}/{UNIQUE} | {:.1} | {} |",
                it.super_peers,
                it.idle_bytes_a_second,
                it.super_peer_bytes_a_second / 1000,
                it.messages_a_job,
                it.unique_found,
                it.queries_for_unique,
                quality.join(" | ")
            );
            it
        }));
        faults.extend(gridmoot_scale::survey::faults(&surveys).map(|fault| format!("{form}: {fault}")));
    }
    faults.iter().for_each(|fault| eprintln!("{fault}"));
    if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
