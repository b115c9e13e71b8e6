//! Any bytes, as the body of each envelope that a peer can send.

#![no_main]

use std::{fmt::Debug, path::Component};

use gridmoot_discovery::{
    advert::Advert,
    card::Fact,
    note::{Note, Question},
    roster::Roster,
};
use gridmoot_protocol::{
    codec::{self, Enveloped},
    files::{Entry, Manifest},
    filter::Filter,
    membership::{Founding, Invitation},
    message::{Body, Message, ToHost, ToOrigin},
    resources::CPUS,
    signed::SiteKey,
    spec::{Needs, Spec},
    time::Timestamp,
};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    decode(body, message);
    decode(body, spec);
    decode(body, manifest);
    decode(body, advert);
    decode(body, fact);
    decode(body, note);
    decode(body, |invitation: Invitation| assert!(invitation.terms().is_err(), "a forged invitation"));
});

/// Supplies the header, so that the corpus outlives a change of version.
fn decode<T: Enveloped + PartialEq + Debug>(body: &[u8], check: impl FnOnce(T)) {
    let envelope = [&(T::KIND as u16).to_le_bytes(), &T::VERSION.to_le_bytes(), body].concat();
    let Ok(value) = codec::decode::<T>(&envelope) else { return };
    if let Ok(again) = codec::try_encode(&value) {
        assert_eq!(codec::decode(&again).as_ref(), Ok(&value));
    }
    check(value);
}

fn message(message: Message) {
    match message.body {
        Body::ToHost(ToHost::Request(request)) => drop(request.needs.validate()),
        Body::ToHost(ToHost::Award(award)) => award.spec.peek().into_iter().for_each(spec),
        Body::ToOrigin(ToOrigin::Report { report, .. })
            if report.is_well_formed(&"0-1023".parse().unwrap()) =>
        {
            assert_eq!(report.started().len(), report.results.len() as u64);
        }
        _ => {}
    }
}

fn spec(spec: Spec) {
    if spec.validate().is_ok() {
        assert!(!spec.indices().is_empty());
        assert_eq!(spec.needs().validate(), Ok(()));
    }
}

fn manifest(manifest: Manifest) {
    for path in manifest.entries().keys() {
        assert!(path.as_ref().components().all(|part| matches!(part, Component::Normal(_))));
        assert!(path.parent().is_none_or(|parent| manifest.entries()[&parent] == Entry::Directory));
    }
}

/// A member can sign any advert, and origins match jobs against it.
fn advert(advert: Advert) {
    let owner = "ada@north".parse().unwrap();
    let mut needs = Needs {
        owner,
        resources: Default::default(),
        layout: Default::default(),
        share: Default::default(),
        requirements: Default::default(),
        time_seconds: Some(3600),
    };
    needs.resources.quantities.set(CPUS, 2);
    for share in &advert.shares {
        match share.fit(&needs, true) {
            Ok(grant) => assert!(share.lent().holds(&grant) >= 1),
            Err(misfit) => assert!(!misfit.to_string().is_empty()),
        }
    }
}

fn note(note: Note) {
    match note {
        Note::Facts(facts) => facts.into_iter().for_each(fact),
        Note::Summary(summary) => {
            drop(summary.aggregate.promise(&[Filter::everything()], &Default::default()))
        }
        Note::Ask { question, .. } => match &*question {
            Question::Hosts(wish) if wish.needs.validate().is_ok() => drop(wish.needs.necessities()),
            _ => {}
        },
        _ => {}
    }
}

fn fact(fact: Fact) {
    let admins = [SiteKey::from_seed([1; 32]).id()].into();
    let founding = Founding { founder: "north".parse().unwrap(), admins, founded: Timestamp(0) };
    assert!(Roster::new(founding).learn(&fact).is_err(), "a forged fact");
}
