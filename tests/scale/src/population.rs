//! Made-up sites and jobs.

use std::sync::Arc;

use fastrand::Rng;
use gridmoot_protocol::{
    catalogue::Catalogue,
    hardware::Hardware,
    requirements::{Provisions, Requirements},
    resources::{CPUS, GPUS, MEMORY, Resources},
    share::Environment,
    spec::Needs,
};

const GIB: u64 = 1 << 30;
/// Each kind of machine: how many sites in a hundred have it, its CPUs, memory and GPUs, and their model.
const MACHINES: [(u32, u64, u64, u64, Option<&str>); 7] = [
    (30, 32, 128, 0, None),
    (30, 64, 256, 0, None),
    (15, 128, 512, 0, None),
    (5, 32, 2048, 0, None),
    (10, 16, 256, 4, Some("a100")),
    (5, 32, 512, 8, Some("h100")),
    (5, 8, 64, 1, Some("t4")),
];
const MODULES: u32 = 200;
const MODULES_EACH: usize = 30;

#[derive(Clone)]
pub struct Cluster {
    pub machines: Environment,
    pub provides: Provisions,
}

fn resources(cpus: u64, gibibytes: u64, gpus: u64) -> Resources {
    Resources {
        quantities: [(CPUS, cpus), (MEMORY, gibibytes * GIB), (GPUS, gpus)].into_iter().collect(),
        ..Resources::default()
    }
}

fn gpu(model: Option<&str>) -> Hardware {
    Hardware { gpu_model: model.map(str::to_owned), ..Hardware::default() }
}

/// A few modules are everywhere, and most are rare.
fn module(rng: &mut Rng) -> String {
    format!("package{}", rng.u32(..MODULES) * rng.u32(..MODULES) / MODULES)
}

fn any_machine(rng: &mut Rng) -> (u64, u64, u64, Option<&'static str>) {
    let all = MACHINES.iter().flat_map(|kind| std::iter::repeat_n(kind, kind.0 as usize));
    let &(_, cpus, memory, gpus, model) = all.clone().nth(rng.usize(..all.count())).expect("it was counted");
    (cpus, memory, gpus, model)
}

fn needs(resources: Resources, requirements: Requirements) -> Needs {
    let (layout, share) = Default::default();
    Needs {
        owner: "ada@site0".parse().expect("a user"),
        resources,
        layout,
        share,
        requirements,
        time_seconds: Some(3600),
    }
}

pub fn any_cluster(rng: &mut Rng) -> Cluster {
    let (cpus, memory, gpus, model) = any_machine(rng);
    let modules = Vec::from_iter((0..MODULES_EACH).map(|_| module(rng)));
    let software = Arc::new(Catalogue::of(modules.iter().map(String::as_str)));
    Cluster {
        machines: Environment { machines: 4 << rng.u8(..6), each: resources(cpus, memory, gpus) },
        provides: Provisions { software, hardware: gpu(model), ..Provisions::default() },
    }
}

/// It takes between an eighth and all of one kind of machine, and one in four needs a module.
pub fn any_job(rng: &mut Rng) -> Needs {
    let ((cpus, memory, gpus, model), part) = (any_machine(rng), 1 << rng.u8(..4));
    let requirements = Requirements {
        hardware: Vec::from_iter(model.map(|_| vec![gpu(model)])),
        software: Vec::from_iter((rng.u8(..4) == 0).then(|| module(rng))),
        ..Requirements::default()
    };
    needs(resources(cpus / part, memory / part, gpus.div_ceil(part)), requirements)
}

/// Gives a cluster what no other has, and returns a job that needs it. The last kind is only a rare
/// combination of common amounts.
pub fn make_unique(cluster: &mut Cluster, number: usize) -> Needs {
    let (name, mut requirements) = (format!("rare{number}"), Requirements::default());
    let mut wanted = resources(1, 1, 0);
    match number % 4 {
        0 => {
            cluster.provides.software = Arc::new(Catalogue::of([name.as_str()]));
            requirements.software.push(name);
        }
        1 => {
            cluster.provides.hardware.features.insert(name.clone());
            requirements.hardware.push(vec![Hardware { features: [name].into(), ..Hardware::default() }]);
        }
        2 => {
            cluster.machines.each.quantities.set(&name, 2);
            wanted.quantities.set(&name, 1);
        }
        _ => {
            wanted = resources(65 + number as u64, 2000 - number as u64, 0);
            cluster.machines.each = wanted.clone();
        }
    }
    needs(wanted, requirements)
}
