//! Replays one workload log for each site through the daemon's own state machines.

pub mod baseline;
mod cluster;
mod federation;
mod node;
mod schedule;
pub mod swf;
mod workload;

pub use federation::{Conditions, replay};
pub use schedule::{Figures, Schedule, Start};
pub use workload::{Job, Workload};
