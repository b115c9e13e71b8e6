//! A deterministic federation: the daemon's own state machines, with everything around them simulated.
//!
//! One seed decides the sites, the jobs and every fault. [`audit`] checks the promises after each
//! write and each start, against what really happened.

mod audit;
mod batch;
mod chaos;
mod ledgers;
mod node;
mod tracked;
mod visitors;
mod workflows;
mod world;

use std::{panic::catch_unwind, time::Duration};

pub use audit::Totals;
pub use chaos::Faults;
pub use world::{JobPlan, SitePlan, World};

/// Runs one seed: faults for a while, and then none until everything has finished.
pub fn run(seed: u64, trace: bool) -> Result<Totals, String> {
    let outcome = catch_unwind(|| {
        let mut world = World::random(seed);
        world.trace = trace;
        world.run_for(Duration::from_secs(45));
        world.heal_and_settle();
        world.totals()
    });
    outcome.map_err(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("seed {seed}: {}", cause.unwrap_or("a panic"))
    })
}
