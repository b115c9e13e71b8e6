//! Reading logs, and what holds of every replay.

mod properties;
mod swf;
