//! How sites learn of each other: signed adverts, the directory that holds them, and their gossip.

pub mod advert;
pub mod directory;
#[cfg(feature = "network")]
pub mod gate;
#[cfg(feature = "network")]
pub mod gossip;
mod pooled;
