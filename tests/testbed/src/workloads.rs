//! Made-up workload logs in the Standard Workload Format, the same for the same seed.

use fastrand::Rng;

/// Jobs come in bursts and keep about `load` of the site busy. Most are narrow, their run times
/// span a minute to four hours, and their limits are up to five times too long.
pub fn generate(seed: u64, cpus: u64, jobs: usize, load: f64) -> String {
    let mut random = Rng::with_seed(seed);
    let (mut log, mut submit, mut unspent) = (format!("; MaxProcs: {cpus}\n"), 0.0, 0.0);
    for number in 1..=jobs {
        let size = (cpus as f64).powf(random.f64().powi(2)).round();
        let run = (60.0 * 240_f64.powf(random.f64())).round();
        let (limit, user) = (run as u64 * random.u64(1..=5), random.u8(1..=6));
        log += &format!(
            "{number} {submit:.0} -1 {run} {size} -1 -1 {size} {limit} -1 1 {user} -1 -1 -1 -1 -1 -1\n"
        );
        unspent += size * run / (cpus as f64 * load);
        let pause = unspent * random.f64().powi(6);
        (submit, unspent) = (submit + pause, unspent - pause);
    }
    log
}
