//! Times gridmoot beside its peers. Each sends `/bin/true` and the like from a site with no slots
//! to another with eight, through its own command line.

mod agreement;
mod contenders;
mod crowd;
mod onto_slurm;

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use clap::{Parser, Subcommand};
use comfy_table::{Table, presets};
use gridmoot_testbed::Bed;

use self::contenders::{Contender, Flocking, Gridmoot};

/// Times gridmoot beside its peers. Starting the peers needs root on Debian.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    instead: Option<Other>,
    /// Time gridmoot alone, which needs no root
    #[arg(long)]
    alone: bool,
    /// How many single jobs to time
    #[arg(long, default_value_t = 21)]
    samples: usize,
    /// The size of the array
    #[arg(long, default_value_t = 1000)]
    elements: u32,
    /// The size of the array that goes onto Slurm
    #[arg(long, default_value_t = 2000)]
    slurm_elements: u32,
    /// Time only the array that goes onto Slurm
    #[arg(long, conflicts_with = "alone")]
    only_slurm: bool,
}

#[derive(Subcommand)]
enum Other {
    /// Run a slice of a workload on real nodes and real Slurm, beside the simulator's replay of it
    Agreement(agreement::Options),
    /// Start many real nodes, and then kill the founder and every super-peer; needs no root
    Crowd {
        #[arg(default_value_t = 200)]
        sites: usize,
    },
}

struct Measure {
    name: &'static str,
    more_is_better: bool,
    take: fn(&dyn Contender, &Options) -> f64,
}

const MEASURES: [Measure; 2] = [
    Measure { name: "submit to start, median ms", more_is_better: false, take: submit_to_start },
    Measure { name: "array elements finished a second", more_is_better: true, take: array_rate },
];

fn main() {
    let options = Options::parse();
    match &options.instead {
        Some(Other::Agreement(options)) => return agreement::compare(options),
        Some(Other::Crowd { sites }) => return crowd::run(*sites),
        None => {}
    }
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "measure",
        "system",
        "figure",
        "gridmoot is better by",
    ]);
    if !options.only_slurm {
        compare_with_peers(&options, &mut table);
    }
    if !options.alone {
        compare_with_slurm(options.slurm_elements, &mut table);
    }
    println!("{table}");
}

fn compare_with_peers(options: &Options, table: &mut Table) {
    let bed = Bed::default();
    let ours = Gridmoot::start(&bed);
    let peers: Vec<Box<dyn Contender>> =
        if options.alone { Vec::new() } else { vec![Box::new(Flocking::start(&bed))] };
    for Measure { name, more_is_better, take } in MEASURES {
        let own = take(&ours, options);
        table.add_row([name, ours.name(), &format!("{own:.1}"), ""]);
        for peer in &peers {
            let theirs = take(peer.as_ref(), options);
            let ratio = if more_is_better { own / theirs } else { theirs / own };
            table.add_row(["", peer.name(), &format!("{theirs:.1}"), &format!("{ratio:.1} times")]);
        }
    }
}

fn compare_with_slurm(elements: u32, table: &mut Table) {
    let onto_slurm::Seconds { through_gridmoot, straight } = onto_slurm::time(elements);
    let name = format!("array of {elements} onto a remote Slurm, seconds");
    table.add_row([&name, "gridmoot", &format!("{through_gridmoot:.1}"), ""]);
    let ratio = straight / through_gridmoot;
    table.add_row(["", "straight to that Slurm", &format!("{straight:.1}"), &format!("{ratio:.1} times")]);
}

/// From just before the command is called to the job's own reading of the clock.
fn submit_to_start(contender: &dyn Contender, options: &Options) -> f64 {
    contender.run_clock();
    let sample = |number: usize| {
        // Uneven pauses leave the system idle, and keep a peer's timers out of step with us.
        std::thread::sleep(Duration::from_millis(100 + number as u64 * 379 % 1000));
        let submitted = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        (contender.run_clock() - submitted) * 1000.0
    };
    let mut samples: Vec<f64> = (0..options.samples).map(sample).collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn array_rate(contender: &dyn Contender, options: &Options) -> f64 {
    let began = Instant::now();
    contender.run_array(options.elements);
    f64::from(options.elements) / began.elapsed().as_secs_f64()
}
