//! An advert's shares on the wire: each distinct catalogue once, and all of them within a budget.

use std::sync::Arc;

use gridmoot_protocol::{catalogue::Catalogue, codec::KIB, share::Share};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// A third of an advert.
const CATALOGUES_BYTES_MAX: usize = 16 * KIB;

pub fn serialize<S: Serializer>(shares: &[Share], serializer: S) -> Result<S::Ok, S::Error> {
    let catalogues = shares.iter().flat_map(|share| [&share.provides.software, &share.provides.data]);
    let mut distinct: Vec<&Arc<Catalogue>> = Vec::new();
    for catalogue in catalogues {
        if !distinct.contains(&catalogue) {
            distinct.push(catalogue);
        }
    }
    // The small ones go first, and leave what they do not use to the large.
    distinct.sort_by_key(|catalogue| catalogue.bytes());
    let (mut pool, mut left) = (Vec::new(), CATALOGUES_BYTES_MAX);
    for catalogue in &distinct {
        let fitted = catalogue.within(left / (distinct.len() - pool.len()));
        left = left.saturating_sub(fitted.bytes());
        pool.push(fitted);
    }
    let place = |wanted| distinct.iter().position(|known| *known == wanted).expect("it was pooled");
    let placed = shares.iter().map(|it| (it, place(&it.provides.software), place(&it.provides.data)));
    (pool, Vec::from_iter(placed)).serialize(serializer)
}

/// A share, with the places of its software and its data sets in the pool.
type Placed = (Share, usize, usize);

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Share>, D::Error> {
    let (pool, placed): (Vec<Arc<Catalogue>>, Vec<Placed>) = Deserialize::deserialize(deserializer)?;
    let at = |place: usize| pool.get(place).cloned().ok_or_else(|| D::Error::custom("no such catalogue"));
    let join = |(mut share, software, data): Placed| {
        (share.provides.software, share.provides.data) = (at(software)?, at(data)?);
        Ok(share)
    };
    placed.into_iter().map(join).collect()
}
