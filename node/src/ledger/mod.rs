//! A period of the ledger as a CSV file that proves itself.
//!
//! Its first row holds the sites' keys, and its last the exporting site's signed statement. Each row
//! ends in the signed bytes that the rest of it follows from.

mod export;
mod row;
mod verify;

pub use self::{
    export::Export,
    verify::{Verified, verify},
};
