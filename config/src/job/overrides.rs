//! What gridmoot's own options take back of a file's directives.

use super::{Fate, JobFile};

/// The settings that an option replaces, under the names that the readers give them.
pub(super) fn settings(option: &str) -> &'static [&'static str] {
    match option {
        "name" => &["job-name", "-N"],
        "cpus" => &["cpus-per-task", "cpus-per-gpu", "-l ncpus", "requestcpus"],
        "memory" => &["mem", "mem-per-cpu", "mem-per-gpu", "-l mem", "-l pmem", "requestmemory"],
        "gpus" => &["-l ngpus", "-l gpu", "requestgpus"],
        "scratch" => &["tmp", "requestdisk"],
        "tasks" => &["ntasks"],
        "nodes" => &["nodes"],
        "time" => &["time", "-l walltime", "-l h_rt"],
        "array" => &["array", "indices", "-t"],
        "queue" => &["partition", "-q"],
        "lease" => &["lease"],
        _ => &[],
    }
}

impl JobFile {
    /// Notes that `--option` was given on the command line, so that what it replaces no longer binds.
    pub fn note_override(&mut self, option: &str) {
        for directive in &mut self.directives {
            if directive.setting.as_deref().is_some_and(|setting| settings(option).contains(&setting)) {
                (directive.fate, directive.reason) = (Fate::Dropped, format!("--{option} overrides it"));
            }
        }
    }
}
