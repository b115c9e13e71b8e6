//! What the node and a client on another login node agree on, through the spool that both see.

pub mod contact;
pub mod proof;
pub mod tls;
