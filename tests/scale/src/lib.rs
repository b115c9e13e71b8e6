//! A large federation in one process: each site's own state machines, with the network and the batch
//! systems simulated.

mod federation;
mod node;
pub mod population;
pub mod survey;

pub use federation::{Federation, Traffic};
