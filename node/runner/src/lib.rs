//! What happens on a compute node, and the directory through which the node learns of it.
//!
//! The runner is two processes. The outer one claims elements, lays out inputs, and writes the
//! logs, the bundle and the journal. The inner one, the supervisor, is the first process of the
//! sandbox: it starts the job's commands and kills what they leave. The job sees only the inner.

mod bundle;
mod commands;
mod dialect;
mod directory;
mod disk;
mod errand;
mod filter;
mod gpus;
mod ipc;
mod journal;
mod launch;
mod logs;
mod mounts;
mod plan;
mod processes;
mod run;
mod sandbox;
mod seal;
mod software;
mod stamp;
mod streams;
mod supervisor;
mod wipe;
mod workspace;

pub use directory::AttemptDirectory;
pub use errand::{Answer, Errand, Reply, Request, serve_as};
pub use plan::{Confinement, JOB_PATH, Limits, Plan};
pub use run::{probe, run};
pub use seal::{Pulse, Sealing};
pub use software::{Modules, Software};
pub use workspace::remove_tree;
