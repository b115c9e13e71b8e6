//! The tests that need root: other accounts, and real batch systems. `.ci/run` runs them.

mod accounts;
mod conformance;
mod gridengine;
mod htcondor;
mod managers;
mod slurm;
