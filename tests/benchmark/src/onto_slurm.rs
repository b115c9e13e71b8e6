//! An array of `/bin/true` through gridmoot onto another site's Slurm, beside the same array given
//! straight to that Slurm.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use gridmoot_testbed::{Bed, cluster::Cluster};

use crate::contenders::SLOTS;

pub struct Seconds {
    pub through_gridmoot: f64,
    pub straight: f64,
}

/// Both use one cluster, which `tests/clusters/slurm-cluster` tunes for throughput. gridmoot has
/// its default settings.
pub fn time(elements: u32) -> Seconds {
    let bed = Bed::default();
    let slurm = Cluster::slurm(&bed, "cluster", SLOTS);
    let home = bed.site("home").slots(0).start();
    let away = slurm.behind(bed.site("away"), "slurm").start();
    bed.await_mesh(&[&home, &away]);
    // A new cluster takes three seconds to start its first job.
    home.cli("run -- /bin/true").ok();

    let through_gridmoot = seconds(|| {
        home.wait(&home.cli(&format!("submit --array 1-{elements} -- /bin/true")).ok()).ok();
    });
    drop((home, away));

    let straight = seconds(|| {
        slurm
            .shell(&format!(
                "sbatch --job-name=straight --array=1-{elements} --output=/dev/null --wrap /bin/true"
            ))
            .ok();
        // `sbatch --wait` looks ever more seldom, and would add up to half a minute.
        while !slurm.shell("squeue --noheader --format=%i").ok().is_empty() {
            sleep(Duration::from_millis(200));
        }
    });
    let completed =
        slurm.shell("squeue --noheader --array --name=straight --states=completed --format=%i").ok();
    assert_eq!(completed.lines().count(), elements as usize);
    Seconds { through_gridmoot, straight }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}
