//! The whole product, as real node processes on loopback. These need no batch system and no root.

mod admin;
mod api;
mod backups;
mod confinement;
mod crashes;
mod discovery;
mod fairness;
mod files;
mod glue;
mod history;
mod in_place;
mod job_files;
mod jobs;
mod login_nodes;
mod membership;
mod messages;
mod placement;
mod scripts;
mod silence;
mod simulate;
mod software;
mod storage;
mod strategies;
mod why;
mod workflows;
