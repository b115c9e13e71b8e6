use std::{collections::BTreeMap, path::Component};

use gridmoot_protocol::{
    codec,
    files::{BadManifest, Blob, Entry, Manifest, PATH_BYTES_MAX, RelativePath},
};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::samples::{NO_AUDIENCES, file, forged, link};

fn path(text: &str) -> RelativePath {
    text.parse().unwrap()
}

fn manifest(entries: &[(&str, Entry)]) -> Result<Manifest, BadManifest> {
    entries.iter().map(|(name, entry)| (path(name), entry.clone())).collect::<BTreeMap<_, _>>().try_into()
}

#[test]
fn a_path_is_tidied_and_otherwise_left_alone() {
    for (text, tidy) in [("./a//b/./", "a/b"), ("..a/b..", "..a/b.."), (" é\\b\n", " é\\b\n")] {
        assert_eq!(path(text).as_str(), tidy);
    }
}

#[test]
fn a_bad_path_is_refused_with_its_fault() {
    for (text, fault) in [
        ("/a", "is absolute"),
        ("..", "leaves"),
        ("a/../b", "leaves"),
        ("", "names no file"),
        ("./", "names no file"),
        ("a\0", "NUL"),
    ] {
        assert!(text.parse::<RelativePath>().unwrap_err().to_string().contains(fault), "{text:?}");
    }
}

#[test]
fn a_path_and_each_name_in_it_have_a_longest_length() {
    for longest in ["a".repeat(255), "a/".repeat(PATH_BYTES_MAX / 2 - 1) + "aa"] {
        assert_eq!(path(&longest).as_str(), longest);
        assert!(format!("{longest}a").parse::<RelativePath>().unwrap_err().to_string().contains("too long"));
    }
}

#[test]
fn a_manifest_adds_the_parents_and_puts_them_first() {
    let manifest = manifest(&[("a/b/c", file("c")), ("a.txt", file("t"))]).unwrap();
    assert!(manifest.entries().keys().map(RelativePath::as_str).eq(["a", "a.txt", "a/b", "a/b/c"]));
    assert!(manifest.blobs().eq([Blob::of(b"t"), Blob::of(b"c")]));
}

#[test]
fn nothing_lies_below_a_file_or_a_link() {
    for above in [file("a"), link("/etc")] {
        let refusal = manifest(&[("a", above), ("a/b/c", file("c"))]);
        assert_eq!(refusal, Err(BadManifest::BelowFile(path("a/b/c"), path("a"))));
    }
}

#[test]
fn a_link_needs_a_usable_target() {
    for target in ["", "a\0", &"a".repeat(PATH_BYTES_MAX + 1)] {
        assert_eq!(manifest(&[("a", link(target))]), Err(BadManifest::BadLink(path("a"))));
    }
}

#[test]
fn a_peer_cannot_send_a_manifest_that_writes_outside() {
    for entries in [
        vec![("../a", file("a"))],
        vec![("/a", file("a"))],
        vec![("a", link("/etc")), ("a/b", file("b"))],
        vec![("a/b", file("b")), ("./a", link("/etc"))],
        vec![("a", Entry::Directory), ("a/b", file("b")), ("a", link("/etc"))],
        vec![("a", link(""))],
    ] {
        assert!(
            codec::decode::<Manifest>(&forged::<Manifest>((&entries, NO_AUDIENCES))).is_err(),
            "{entries:?}"
        );
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn an_accepted_path_stays_below_its_directory(pieces in vec(select(&["a", ".", "..", "/"][..]), 0..8)) {
        if let Ok(accepted) = pieces.concat().parse::<RelativePath>() {
            prop_assert!(accepted.as_ref().components().all(|part| matches!(part, Component::Normal(_))));
            prop_assert_eq!(path(accepted.as_str()), accepted);
        }
    }

    #[test]
    fn an_accepted_manifest_has_only_directories_for_parents_and_reads_back(
        entries in vec((
            select(&["a", "a.b", "a/b", "a/b/c", "a/b/c/d", "a/e", "b/a"][..]),
            select(vec![Entry::Directory, file("f"), link("..")]),
        ), 0..5),
    ) {
        if let Ok(manifest) = manifest(&entries) {
            for parent in manifest.entries().keys().filter_map(RelativePath::parent) {
                prop_assert_eq!(manifest.entries().get(&parent), Some(&Entry::Directory));
            }
            prop_assert_eq!(codec::decode(&codec::encode(&manifest)), Ok(manifest));
        }
    }
}

#[test]
fn only_named_outputs_or_else_no_dot_paths_come_home() {
    let allowed = |named: &[&str], paths: [&str; 4]| {
        let filter = gridmoot_protocol::files::OutputFilter::new(
            &Vec::from_iter(named.iter().map(|name| name.parse().unwrap())),
            7,
        );
        paths.map(|path| filter.allows(&path.parse().unwrap()))
    };
    assert_eq!(allowed(&["o{index}"], ["o7", "o7/a", "o8", "o{index}"]), [true, true, false, false]);
    assert_eq!(allowed(&[], ["a/b", ".bashrc", ".ssh/keys", "a/.b"]), [true, false, false, false]);
    assert_eq!(
        allowed(&["out", "*.log"], ["out/.a", "x.log", ".x.log", "other"]),
        [true, true, false, false]
    );
}
