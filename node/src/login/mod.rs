//! What the node and a client on another machine agree on: TLS, and the spool that a login node sees too.

pub mod contact;
pub mod proof;
pub mod tls;
