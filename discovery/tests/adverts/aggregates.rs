//! Aggregates of made-up shares, from fixed seeds.

use std::sync::Arc;

use fastrand::Rng;
use gridmoot_discovery::aggregate::Aggregate;
use gridmoot_protocol::{
    catalogue::Catalogue,
    codec,
    filter::{self, AllOf, Condition, Filter, Profile, Test},
    hardware::Hardware,
    peering::Form,
    requirements::Requirements,
    resources::{CPUS, GPUS, MEMORY, Quantities, Resources},
    share::{Environment, Health, Share},
    spec::{Layout, Needs},
};

use crate::share;

const FORMS: [Form; 2] = [Form::Simple, Form::Categorised];

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    rng.choice(choices).unwrap().clone()
}

fn resources(rng: &mut Rng, cpus: u64) -> Resources {
    let amounts = [
        (CPUS, cpus),
        (MEMORY, rng.u64(0..4) << 34),
        (GPUS, pick(rng, &[0, 0, 4])),
        ("machines", pick(rng, &[0, 0, 0, 7])),
    ];
    let attribute = ("os".parse().unwrap(), pick(rng, &["Rocky", "debian"]).to_owned());
    Resources {
        quantities: amounts.into_iter().collect(),
        attributes: (rng.u8(..3) == 0).then_some(attribute).into_iter().collect(),
    }
}

fn hardware(rng: &mut Rng) -> Hardware {
    let mut word = |choices: &[&str]| (rng.u8(..3) == 0).then(|| pick(rng, choices).to_owned());
    Hardware {
        arch: word(&["x86_64", "AARCH64"]),
        gpu_vendor: word(&["nvidia"]),
        gpu_model: word(&["A100", "NVIDIA A100-SXM4", "h100"]),
        features: word(&["avx512", "ib"]).into_iter().collect(),
        gpu_memory_bytes: pick(rng, &[None, None, Some(40), Some(80)]),
        scratch_bytes: None,
    }
}

fn any_share(rng: &mut Rng) -> Share {
    let mut share = share(pick(rng, &[0, 50, 100, 100]), rng.u64(..64));
    let environment = |rng: &mut Rng| {
        let cpus = 4 << rng.u8(..4);
        Environment { machines: rng.u32(1..9), each: resources(rng, cpus) }
    };
    share.environments = (0..rng.u8(..3)).map(|_| environment(rng)).collect();
    (share.spans_machines, share.max_seconds) = (rng.bool(), pick(rng, &[None, Some(100)]));
    share.health = if rng.u8(..8) == 0 { Health::Stale(String::new()) } else { Health::Open };
    share.provides.hardware = hardware(rng);
    let software = Catalogue::of([pick(rng, &["gcc/12.2", "gromacs/2023"])]);
    share.provides.software = Arc::new(software.within(pick(rng, &[4, 99, 99, 99, 99])));
    share
}

fn any_needs(rng: &mut Rng) -> Needs {
    let tasks = pick(rng, &[1, 1, 2, 6]);
    let cpus = u64::from(tasks) << rng.u8(..4);
    let requirements = Requirements {
        software: Vec::from_iter((rng.u8(..3) == 0).then(|| pick(rng, &["GCC", "gromacs/2023"]).to_owned())),
        hardware: Vec::from_iter(rng.bool().then(|| vec![hardware(rng), hardware(rng)])),
        ..Requirements::default()
    };
    Needs {
        owner: "ada@north".parse().unwrap(),
        resources: resources(rng, cpus),
        layout: Layout { tasks, machines: pick(rng, &[None, None, Some(1), Some(tasks)]) },
        share: pick(rng, &["short", "@slurm", "short@slurm"]).parse().unwrap(),
        requirements,
        time_seconds: pick(rng, &[None, Some(100), Some(101)]),
    }
}

fn any_filter(rng: &mut Rng) -> Filter {
    let condition = |rng: &mut Rng| {
        let (least, negated) = (rng.u64(..20), rng.u8(..3) == 0);
        let amount = Test::Within { least, most: pick(rng, &[least, least + 9, u64::MAX]) };
        let words = [
            (filter::GPU, "nvidia a100"),
            (filter::ARCH, "arm64"),
            (filter::SOFTWARE, "gcc/12"),
            ("os", "rocky"),
        ];
        let (name, word) = pick(rng, &words);
        let amount_name = pick(rng, &[CPUS, GPUS, filter::MACHINES, filter::FREE_CPUS, filter::LEND]);
        let (name, test) = if rng.bool() { (amount_name, amount) } else { (name, Test::Is(word.to_owned())) };
        Condition { name: name.to_owned(), test, negated }
    };
    Filter((0..rng.u8(1..3)).map(|_| AllOf((0..rng.u8(1..4)).map(|_| condition(rng)).collect())).collect())
}

fn profiles(shares: &[Share]) -> Vec<(Profile<'_>, bool)> {
    Profile::all_of(&"south".parse().unwrap(), shares).into_iter().map(|profile| (profile, true)).collect()
}

#[test]
fn an_aggregate_hides_no_share_that_fits_a_job_or_a_filter() {
    let (mut fits, mut ruled_out) = (0, 0);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let shares = Vec::from_iter((0..rng.u8(1..5)).map(|_| any_share(rng)));
        let profiles = profiles(&shares);
        let aggregates = FORMS.map(|form| Aggregate::of(&profiles, form));
        for _ in 0..30 {
            let (needs, filter) = (any_needs(rng), any_filter(rng));
            let fit = shares.iter().any(|share| share.may_fit(&needs, true).is_ok());
            let matches = profiles.iter().any(|(profile, _)| filter.matches(profile));
            for aggregate in &aggregates {
                let listed = aggregate.promise(&needs.necessities(), &needs.resources.quantities).is_some();
                assert!(listed || !fit, "seed {seed} hides {needs:?}");
                let found =
                    aggregate.promise(std::slice::from_ref(&filter), &Quantities::default()).is_some();
                assert!(found || !matches, "seed {seed} hides {filter:?}");
                (fits, ruled_out) = (fits + u32::from(fit), ruled_out + u32::from(!listed));
            }
        }
    }
    assert!(fits > 1000 && ruled_out > 1000, "{fits} fit, and {ruled_out} were ruled out");
}

#[test]
fn only_the_categorised_form_keeps_attributes_linked() {
    let machine = |cpus, gpus| {
        let each = Resources {
            quantities: [(CPUS, cpus), (GPUS, gpus)].into_iter().collect(),
            ..Resources::default()
        };
        Share { environments: vec![Environment { machines: 1, each }], ..share(100, 0) }
    };
    let shares = [machine(128, 0), machine(8, 4)];
    let both = [Filter(vec![AllOf(vec![Condition::at_least(CPUS, 64), Condition::at_least(GPUS, 1)])])];
    let claims =
        |form| Aggregate::of(&profiles(&shares), form).promise(&both, &Quantities::default()).is_some();
    assert_eq!(FORMS.map(claims), [true, false]);
}

#[test]
fn changes_turn_one_aggregate_into_the_next_and_those_of_load_are_small() {
    let rng = &mut Rng::with_seed(1);
    let mut shares = Vec::from_iter((0..200).map(|_| any_share(rng)));
    let mut held = Aggregate::of(&profiles(&shares), Form::Categorised);
    for round in 0..40 {
        let share = &mut shares[rng.usize(..200)];
        match round % 2 {
            0 => *share = any_share(rng),
            _ => share.free.set(CPUS, 1 << round),
        }
        let next = Aggregate::of(&profiles(&shares), Form::Categorised);
        let changes = held.changes_to(&next);
        assert!(codec::fingerprint(&changes).len() < if round % 2 == 0 { 2000 } else { 20 });
        held.apply(changes);
        assert_eq!(held, next);
    }
}
