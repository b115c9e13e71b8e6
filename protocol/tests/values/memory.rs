//! What one envelope can make its reader allocate, which bincode's limit does not bound.
//!
//! Each case repeats an item that is small on the wire and large in memory. `--nocapture` shows the figures.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    codec::{self, Enveloped, MIB},
    files::{BadManifest, Entry, FILES_MAX, Manifest, RelativePath},
    message::Message,
    outcome::{ElementResult, Ending},
    spec::Spec,
};

use crate::samples::{self, NO_AUDIENCES, forged};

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

/// As many of an item as the size limit allows.
fn filled<T: Enveloped>(with: impl Fn(usize) -> T) -> Vec<u8> {
    let [one, two] = [1, 2].map(|count| codec::encode(&with(count)).len());
    codec::encode(&with((T::MAX_BYTES - one - 8) / (two - one)))
}

/// Distinct names of four characters.
fn names() -> impl Iterator<Item = String> {
    (0u32..).map(|number| {
        [15, 10, 5, 0].map(|shift| char::from_digit(number >> shift & 31, 32).unwrap()).iter().collect()
    })
}

#[test]
fn a_report_full_of_results_is_bounded() {
    let bytes = filled(|count| samples::report(vec![ElementResult::bare(0, Ending::Cancelled); count]));
    decodes_within::<Message>(64, &bytes);
}

#[test]
fn a_request_full_of_attributes_is_bounded() {
    let bytes = filled(|count| {
        let mut needs = samples::needs(&[]);
        needs.resources.attributes =
            names().take(count).map(|name| (name.parse().unwrap(), String::new())).collect();
        samples::request(needs)
    });
    decodes_within::<Message>(64, &bytes);
}

#[test]
fn a_spec_full_of_tiny_maps_is_bounded() {
    let bytes = filled(|count| {
        let mut spec = samples::spec();
        let mut step = spec.parts[0].steps.remove(0);
        (step.command, step.env) = (vec![], [Default::default()].into());
        spec.parts[0].steps = vec![step; count];
        spec
    });
    decodes_within::<Spec>(80, &bytes);
}

#[test]
fn a_manifest_is_refused_once_it_has_too_many_entries() {
    let entries: Vec<_> = names().take(FILES_MAX + 1).map(|name| (name, Entry::Directory)).collect();
    assert!(!decodes_within::<Manifest>(96, &forged::<Manifest>((entries, NO_AUDIENCES))));
}

/// Each implies a thousand directories, with a mebibyte of names.
fn deep_paths() -> impl Iterator<Item = (RelativePath, Entry)> {
    names().take(400).map(|name| ((name + &"/a".repeat(1000)).parse().unwrap(), Entry::Directory))
}

#[test]
fn a_manifest_from_a_peer_cannot_imply_directories() {
    assert!(!decodes_within::<Manifest>(
        1,
        &forged::<Manifest>((deep_paths().collect::<Vec<_>>(), NO_AUDIENCES))
    ));
}

#[test]
fn a_manifest_from_a_user_implies_no_more_than_can_be_sent() {
    let refusal = Manifest::try_from(deep_paths().collect::<BTreeMap<_, _>>()).err();
    assert_eq!(refusal, Some(BadManifest::TooMany));
}

#[test]
fn an_endless_path_is_refused_before_it_is_split() {
    assert!(!decodes_within::<Manifest>(
        3,
        &forged::<Manifest>((vec![("a/".repeat(MIB), Entry::Directory)], NO_AUDIENCES))
    ));
}
