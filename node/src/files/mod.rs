//! Files and logs, which lie outside the store: where they are kept and how they move.

pub mod durable;
pub mod fetch;
pub mod landing;
pub mod meter;
pub mod places;
pub mod receive;
pub mod serve;
pub mod spot;
mod wire;
