//! What one envelope can make its reader allocate. `--nocapture` shows the figures.

use gridmoot_discovery::{advert::Advert, note::Note};
use gridmoot_protocol::{
    codec::{self, Enveloped, MIB},
    share::Environment,
};

use crate::{advert, share};

/// Returns whether the bytes were accepted.
#[track_caller]
fn decodes_within<T: Enveloped>(mebibytes: usize, bytes: &[u8]) -> bool {
    assert!(bytes.len() <= T::MAX_BYTES, "{} bytes are refused unread", bytes.len());
    let mut accepted = false;
    let peak =
        allocation_counter::measure(|| accepted = codec::decode::<T>(bytes).is_ok()).bytes_max as usize;
    println!("{:?}: {} bytes took {peak}, {} times as many", T::KIND, bytes.len(), peak / bytes.len());
    assert!(peak <= mebibytes * MIB);
    accepted
}

#[test]
fn an_advert_full_of_tiny_maps_is_bounded() {
    let mut environment = Environment { machines: 0, each: Default::default() };
    environment.each.quantities.set("", 1);
    environment.each.attributes.insert("a".parse().unwrap(), String::new());
    let mut share = share(0, 0);
    share.environments =
        vec![environment.clone(); (Advert::MAX_BYTES - 100) / codec::fingerprint(&environment).len()];
    assert!(decodes_within::<Advert>(8, &codec::encode(&advert(1, 1, share))));
}

#[test]
fn a_note_full_of_blank_cards_is_refused() {
    // Zeros decode as a card with a signer, an empty envelope and signature, and no contact.
    const BLANK_BYTES: usize = 36;
    let count = (Note::MAX_BYTES - 16) / BLANK_BYTES;
    let header = &codec::encode(&Note::Facts(Vec::new()))[..5];
    let bytes = [header, &codec::fingerprint(&count), &vec![0; count * BLANK_BYTES]].concat();
    assert!(!decodes_within::<Note>(1, &bytes));
}
