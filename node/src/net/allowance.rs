//! How much of the node one other site may take.

use std::num::NonZeroU32;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

/// A message costs one, and one more for each [`BYTES_PER_UNIT`]: 50,000 small ones or 50 MB a second.
const UNITS_A_SECOND: NonZeroU32 = NonZeroU32::new(50_000).expect("it is not zero");
const BYTES_PER_UNIT: usize = 1024;
/// What a card or a new stream costs, since each takes a signature check or a thread.
pub const COSTLY: usize = 10 * BYTES_PER_UNIT;

pub struct Allowance(DefaultDirectRateLimiter);

impl Default for Allowance {
    fn default() -> Self {
        Self(RateLimiter::direct(Quota::per_second(UNITS_A_SECOND)))
    }
}

impl Allowance {
    /// Holds back a site that is over its allowance. Nothing that it sent is dropped.
    pub async fn spend(&self, bytes: usize) {
        self.0.until_n_ready(units(bytes)).await.expect("no cost is above a second's worth");
    }
}

fn units(bytes: usize) -> NonZeroU32 {
    NonZeroU32::MIN
        .saturating_add((bytes / BYTES_PER_UNIT).try_into().unwrap_or(u32::MAX))
        .min(UNITS_A_SECOND)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_flood_uses_up_one_site_s_allowance_and_not_another_s() {
        let (flooder, other) = (Allowance::default(), Allowance::default());
        let is_let_through = |allowance: &Allowance| allowance.spend(2 << 20).now_or_never().is_some();
        let taken = (0..1000).filter(|_| is_let_through(&flooder)).count();
        assert!((24..500).contains(&taken), "{taken}");
        assert!(is_let_through(&other));
    }
}
