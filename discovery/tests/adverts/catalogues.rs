//! Long lists of modules in a small advert.

use std::sync::Arc;

use gridmoot_discovery::advert::Advert;
use gridmoot_protocol::{catalogue::Catalogue, codec};

use crate::{advert, share};

/// Forty shares with the same modules, as another site reads them.
fn received(modules: &[String]) -> Advert {
    let mut sent = advert(1, 1, share(0, 0));
    sent.shares[0].provides.software = Arc::new(Catalogue::of(modules.iter().map(String::as_str)));
    sent.shares[0].provides.data = Arc::new(Catalogue::of(["genome"]));
    sent.shares = vec![sent.shares[0].clone(); 40];
    codec::decode(&codec::try_encode(&sent).unwrap()).unwrap()
}

#[test]
fn any_number_of_modules_fits_and_none_is_denied() {
    for (count, false_claims_max) in [(50, 0), (2000, 10), (5000, 400), (20_000, 5000)] {
        let module = |n: u32| format!("Package{}/{}.{}.1-foss-2023a", n / 4, n % 2, n % 4);
        let modules = Vec::from_iter((0..count).map(module));
        let has = received(&modules).shares.pop().unwrap().provides;
        assert!(modules.iter().all(|name| has.software.has(name)) && has.software.has("package3/1"));
        assert_eq!(*has.data, Catalogue::of(["genome"]));
        let false_claims = (0..10_000).filter(|n| has.software.has(&format!("other{n}"))).count();
        println!("{count} modules: {false_claims} false claims in 10,000");
        assert!(false_claims <= false_claims_max);
    }
}
