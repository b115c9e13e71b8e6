//! Cards on gossipsub. Gossip carries adverts and membership, and nothing about jobs.

use std::time::Duration;

use gridmoot_protocol::{
    codec::KIB,
    ids::{Digest, FederationId},
};
use libp2p::gossipsub::{
    Behaviour, ConfigBuilder, IdentTopic, MessageAuthenticity, MessageId, ValidationMode,
};

pub fn topic(federation: FederationId) -> IdentTopic {
    IdentTopic::new(format!("gridmoot/{federation}/cards"))
}

/// A subscribed behaviour that forwards a card only once the directory has accepted it.
pub fn behaviour(federation: FederationId) -> Behaviour {
    let config = ConfigBuilder::default()
        .protocol_id_prefix("/gridmoot/gossip")
        .validate_messages()
        // Cards carry their own signatures, so gossipsub's would only repeat the work.
        .validation_mode(ValidationMode::Anonymous)
        .message_id_fn(|message| MessageId::new(&Digest::of(&message.data).0))
        .max_transmit_size(64 * KIB)
        .heartbeat_initial_delay(Duration::from_millis(100))
        .build()
        .expect("these settings agree with each other");
    let mut behaviour = Behaviour::new(MessageAuthenticity::Anonymous, config).expect("both are anonymous");
    behaviour.subscribe(&topic(federation)).expect("no filter is set");
    behaviour
}
