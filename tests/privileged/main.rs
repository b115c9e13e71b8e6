//! The tests that need root: other accounts, and real batch systems. `.ci/run` runs them.

mod accounts;
mod chaos;
mod conformance;
mod crowd;
mod disks;
mod firewalls;
mod gridengine;
mod history;
mod htcondor;
mod in_place;
mod login_nodes;
mod managers;
mod modules;
mod outlooks;
mod partitions;
mod pools;
mod sbatch_scripts;
mod slurm;
