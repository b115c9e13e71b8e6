use std::collections::BTreeMap;

use gridmoot_protocol::{
    codec,
    files::{Manifest, RelativePath},
    ids::JobId,
    inheritance::{Donor, Inheritance},
    workflow::{After, Workflow},
};

use crate::samples::file;

fn path(text: &str) -> RelativePath {
    text.parse().unwrap()
}

fn laid_out(manifest: &Manifest, indices: &str) -> String {
    let part = manifest.for_elements(&indices.parse().unwrap());
    Vec::from_iter(part.entries().keys().map(RelativePath::as_str)).join(" ")
}

#[test]
fn dependencies_are_read_in_each_form() {
    let read = |text: &str| text.parse::<After>().map(|after| Vec::from_iter(after.clauses()).join(" "));
    assert_eq!(read("ab, AfterAny:c:d").unwrap(), "afterok:ab afterany:c afterany:d");
    for bad in ["", "afterok", "afterok:", "after:a", "a:b", "afterok:a?afterok:b", "afterok:a+5"] {
        assert!(read(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_directory_goes_to_the_elements_that_get_something_in_it() {
    let entries = ["a/1/in", "a/2/in", "a/2/shared", "b/1"].map(|name| (path(name), file(name)));
    let audiences = [("a/1/in", "1"), ("a/2/in", "2"), ("b/1", "1")];
    let audiences = audiences.map(|(name, indices)| (path(name), indices.parse().unwrap()));
    let manifest = Manifest::new(entries.into(), audiences.into()).unwrap();
    assert_eq!(laid_out(&manifest, "1"), "a a/1 a/1/in a/2 a/2/shared b b/1");
    assert_eq!(laid_out(&manifest, "2-3"), "a a/2 a/2/in a/2/shared");
    assert_eq!(codec::decode(&codec::encode(&manifest)), Ok(manifest));
}

#[test]
fn a_parents_output_replaces_an_own_input_but_not_another_output() {
    let (parent, own) = (JobId([1; 10]), BTreeMap::from([(path("state"), file("old"))]));
    let workflow = Workflow { inputs_from: [parent].into(), ..Workflow::default() };
    let mut inheritance =
        Inheritance::new(&workflow, &"0".parse().unwrap(), own.try_into().unwrap()).unwrap();
    inheritance.take((parent, 1), path("state"), file("new")).unwrap();
    inheritance.take((parent, 2), path("state"), file("new")).unwrap();
    assert!(inheritance.take((parent, 3), path("state"), file("other")).is_err());
    assert_eq!(inheritance.finish().unwrap().entries()[&path("state")], file("new"));
}

#[test]
fn a_parent_in_another_directory_gives_only_what_the_child_lacks() {
    let own = BTreeMap::from(["config", "data/a"].map(|name| (path(name), file(name))));
    let workflow = Workflow { awaited: ["config", "data", "made"].map(path).into(), ..Workflow::default() };
    let inheritance = Inheritance::new(&workflow, &"0".parse().unwrap(), own.try_into().unwrap()).unwrap();
    let parent = Donor { id: JobId([1; 10]), beside_since: None };
    let wanted = ["config", "data/b", "made/c"].map(|name| inheritance.wants(parent, &path(name)));
    assert_eq!(wanted, [false, false, true]);
}
