//! The model, the wire messages and every decision of a site.
//!
//! Nothing here touches a disk, a socket or a clock. [`site::Site`] takes events and the time,
//! and returns one atomic write with the effects to release once that write is flushed.

mod broker;
pub mod catalogue;
pub mod charter;
pub mod codec;
pub mod continuity;
pub mod controls;
pub mod files;
pub mod filter;
pub mod hardware;
pub mod host;
pub mod ids;
pub mod index_set;
pub mod inheritance;
pub mod ledger;
pub mod login;
pub mod membership;
pub mod message;
pub mod origin;
pub mod outcome;
pub mod pattern;
pub mod peering;
pub mod placement;
pub mod record;
pub mod requirements;
pub mod resources;
pub mod retention;
pub mod script;
pub mod share;
pub mod signed;
pub mod site;
pub mod spec;
pub mod step;
pub mod time;
pub mod workflow;

/// Sites link only if they speak the same. It is raised whenever a message or a fact changes its form.
pub const VERSION: u32 = 1;
