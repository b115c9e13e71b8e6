//! Times gridmoot beside its peers. Each sends `/bin/true` and the like from a site with no slots
//! to another with eight, through its own command line.

mod contenders;

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use clap::Parser;
use comfy_table::{Table, presets};
use gridmoot_testbed::Bed;

use self::contenders::{Contender, Flocking, Gridmoot};

/// Times gridmoot beside its peers. Starting the peers needs root on Debian.
#[derive(Parser)]
struct Options {
    /// Time gridmoot alone, which needs no root
    #[arg(long)]
    alone: bool,
    /// How many single jobs to time
    #[arg(long, default_value_t = 21)]
    samples: usize,
    /// The size of the array
    #[arg(long, default_value_t = 1000)]
    elements: u32,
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
    let (options, bed) = (Options::parse(), Bed::default());
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "measure",
        "system",
        "figure",
        "gridmoot is better by",
    ]);
    let ours = Gridmoot::start(&bed);
    let peers: Vec<Box<dyn Contender>> =
        if options.alone { Vec::new() } else { vec![Box::new(Flocking::start(&bed))] };
    for Measure { name, more_is_better, take } in MEASURES {
        let own = take(&ours, &options);
        table.add_row([name, ours.name(), &format!("{own:.1}"), ""]);
        for peer in &peers {
            let theirs = take(peer.as_ref(), &options);
            let ratio = if more_is_better { own / theirs } else { theirs / own };
            table.add_row(["", peer.name(), &format!("{theirs:.1}"), &format!("{ratio:.1} times")]);
        }
    }
    println!("{table}");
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
