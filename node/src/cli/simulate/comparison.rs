//! One workload run in three ways, and the figures of each.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicU32, Ordering},
    thread,
};

use gridmoot_replay::{Conditions, Figures, Job, Schedule, Workload, baseline, replay, swf::Log};
use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
pub struct Ways<T> {
    pub federated: T,
    pub alone: T,
    pub copies: T,
}

pub struct Replays {
    pub workload: Workload,
    pub schedules: Ways<Schedule>,
}

#[derive(Serialize)]
pub struct Comparison {
    pub all: Ways<Figures>,
    pub brokered: Ways<Figures>,
    pub direct: Ways<Figures>,
    pub sites: Vec<SiteComparison>,
}

#[derive(Serialize)]
pub struct SiteComparison {
    pub name: String,
    pub cpus: u64,
    /// Of its own users' jobs, wherever they ran.
    #[serde(flatten)]
    pub users: Ways<Figures>,
    pub lent_cpu_hours: f64,
    pub borrowed_cpu_hours: f64,
}

impl Replays {
    pub fn run(logs: &[Log], bypass_percent: u8, rotation: u32, conditions: &Conditions) -> Self {
        let workload = Workload::new(logs, bypass_percent, rotation);
        let schedules = Ways {
            federated: replay(&workload, conditions),
            alone: baseline::alone(&workload),
            copies: baseline::copies_everywhere(&workload, conditions.staging),
        };
        Self { workload, schedules }
    }

    pub fn compare(&self) -> Comparison {
        let site = |(number, (name, cpus)): (usize, &(String, u64))| SiteComparison {
            name: name.clone(),
            cpus: *cpus,
            users: self.figures(|job| job.home == number),
            lent_cpu_hours: 0.0,
            borrowed_cpu_hours: 0.0,
        };
        let mut sites = Vec::from_iter(self.workload.sites.iter().enumerate().map(site));
        let placed = self.workload.jobs.iter().zip(&self.schedules.federated.starts);
        for (job, start) in placed.filter(|(job, start)| start.site != job.home) {
            let cpu_hours = job.cpus as f64 * job.run.as_secs_f64() / 3600.0;
            sites[start.site].lent_cpu_hours += cpu_hours;
            sites[job.home].borrowed_cpu_hours += cpu_hours;
        }
        Comparison {
            all: self.figures(|_| true),
            brokered: self.figures(|job| !job.bypasses),
            direct: self.figures(|job| job.bypasses),
            sites,
        }
    }

    fn figures(&self, counts: impl Fn(&Job) -> bool) -> Ways<Figures> {
        let of = |schedule: &Schedule| schedule.figures(&self.workload, &counts);
        let Ways { federated, alone, copies } = &self.schedules;
        Ways { federated: of(federated), alone: of(alone), copies: of(copies) }
    }
}

impl Comparison {
    /// The mean over rotations 1 to `count`.
    pub fn over_rotations(count: u32, replay: impl Fn(u32) -> Replays + Sync) -> Self {
        let next = AtomicU32::new(1);
        let work = || {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let rotations = taken.take_while(|rotation| *rotation <= count);
            Vec::from_iter(rotations.map(|rotation| (rotation, replay(rotation).compare())))
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let mut done = thread::scope(|scope| {
            let workers = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
            let shares =
                workers.into_iter().map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic)));
            Vec::from_iter(shares.flatten())
        });
        // The last digits of a sum depend on its order.
        done.sort_by_key(|(rotation, _)| *rotation);
        Self::mean(&Vec::from_iter(done.into_iter().map(|(_, comparison)| comparison)))
    }

    fn mean(all: &[Self]) -> Self {
        let site = |(number, first): (usize, &SiteComparison)| {
            let each = || all.iter().map(|comparison| &comparison.sites[number]);
            SiteComparison {
                name: first.name.clone(),
                cpus: first.cpus,
                users: Ways::mean(each().map(|site| site.users)),
                lent_cpu_hours: each().map(|site| site.lent_cpu_hours).sum::<f64>() / all.len() as f64,
                borrowed_cpu_hours: each().map(|site| site.borrowed_cpu_hours).sum::<f64>()
                    / all.len() as f64,
            }
        };
        Self {
            all: Ways::mean(all.iter().map(|comparison| comparison.all)),
            brokered: Ways::mean(all.iter().map(|comparison| comparison.brokered)),
            direct: Ways::mean(all.iter().map(|comparison| comparison.direct)),
            sites: all[0].sites.iter().enumerate().map(site).collect(),
        }
    }
}

impl<T> Ways<T> {
    /// In the order in which they are shown.
    pub fn each(&self) -> [&T; 3] {
        [&self.federated, &self.alone, &self.copies]
    }
}

impl Ways<Figures> {
    fn mean(all: impl Iterator<Item = Self> + Clone) -> Self {
        let mean = |of: fn(Self) -> Figures| Figures::mean(&Vec::from_iter(all.clone().map(of)));
        Self {
            federated: mean(|ways| ways.federated),
            alone: mean(|ways| ways.alone),
            copies: mean(|ways| ways.copies),
        }
    }
}
