//! The values of the model, and their encodings.

mod chain;
mod codec;
mod files;
mod golden;
mod ids;
mod in_place;
mod index_set;
mod login;
mod membership;
mod memory;
mod requirements;
mod samples;
mod share;
mod signed;
mod workflow;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
