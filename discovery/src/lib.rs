//! How sites find each other and each other's resources.
//!
//! Every site holds the [`roster`] of members, which spreads by gossip. Adverts go only to the sites
//! that follow them and to two super-peers, which answer searches. [`overlay::Overlay`] decides all
//! of that, and whom to link to, with no IO and no clock.

pub mod advert;
pub mod aggregate;
pub mod card;
pub mod directory;
pub mod election;
#[cfg(feature = "network")]
pub mod gate;
pub mod note;
pub mod overlay;
mod pooled;
pub mod roster;
