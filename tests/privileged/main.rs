//! The tests that need root: other accounts, and real batch systems. `.ci/run` runs them.

mod accounts;
mod chaos;
mod disks;
mod login_nodes;
mod partitions;
mod slurm;
