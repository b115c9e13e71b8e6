//! How sites learn of each other: signed adverts, the directory that holds them, and their gossip.

pub mod advert;
pub mod directory;
pub mod gate;
pub mod gossip;
