use std::process::ExitCode;

use clap::Parser;
use gridmoot_simulator::Totals;

/// Runs federations under faults, and stops at the first seed that breaks a promise.
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// Print every event
    #[arg(long)]
    trace: bool,
}

fn main() -> ExitCode {
    let Options { from, seeds, trace } = Options::parse();
    let mut totals = Totals::default();
    for seed in from..from + seeds {
        match gridmoot_simulator::run(seed, trace) {
            Ok(more) => totals.add(&more),
            Err(failure) => {
                println!("{failure}\nSee it happen with: --from {seed} --seeds 1 --trace");
                return ExitCode::FAILURE;
            }
        }
    }
    println!("{seeds} seeds passed\n{totals}");
    ExitCode::SUCCESS
}
