//! The tests that need root: other accounts, and real batch systems. `.ci/run` runs them.

mod accounts;
mod login_nodes;
mod sbatch_scripts;
mod slurm;
