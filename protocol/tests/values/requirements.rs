use gridmoot_protocol::{
    catalogue::Catalogue,
    hardware::Hardware,
    requirements::{Launcher, Partition, Requirements},
    resources::CPUS,
    share::{Isolation, Misfit, Share},
    spec::{BadSpec, Layout, Needs},
};

use crate::{samples::needs, share::share};

fn needing(requirements: Requirements) -> Needs {
    Needs { requirements, ..needs(&[(CPUS, 2)]) }
}

fn gpu(model: &str) -> Hardware {
    Hardware { gpu_model: Some(model.into()), ..Hardware::default() }
}

#[test]
fn a_version_is_met_by_any_that_it_begins_at_a_boundary() {
    let catalogue = Catalogue::of(["GCC/12.2.0-cuda", "mpi/open-mpi/4.1", "r.studio"]);
    for met in ["gcc", "gcc/12", "Gcc/12.2.0", "gcc/12.2.0-CUDA", "mpi/open-mpi", "mpi/open-mpi/4"] {
        assert!(catalogue.has(met), "{met}");
    }
    for unmet in ["gc", "gcc/1", "gcc/12.2.1", "gcc/12.2.0-cu", "mpi/open", "r"] {
        assert!(!catalogue.has(unmet), "{unmet}");
    }
}

#[test]
fn a_gpu_model_is_met_by_its_words_and_never_by_a_share_that_states_none() {
    let mut known = share(100);
    known.provides.hardware = Hardware { gpu_vendor: Some("nvidia".into()), ..gpu("a100-sxm4") };
    let fit = |share: &Share, models: &[&str]| {
        let hardware = vec![models.iter().map(|model| gpu(model)).collect()];
        let needs = needing(Requirements { hardware, ..Requirements::default() });
        share.fit(&needs, true).map(drop).map_err(|misfit| misfit.to_string())
    };
    assert_eq!([fit(&known, &["NVIDIA_A100"]), fit(&known, &["v100", "a100"])], [Ok(()), Ok(())]);
    assert_eq!(fit(&known, &["a10"]).unwrap_err(), "has GPU model nvidia a100-sxm4 and the job needs a10");
    assert!(fit(&share(100), &["a100"]).unwrap_err().starts_with("states no GPU model"));
}

#[test]
fn a_partition_is_a_queue_at_home_and_hardware_away() {
    let fit = |queue: &str, guest| {
        let partition = Partition { home_queues: vec![queue.parse().unwrap()], hardware: vec![gpu("a100")] };
        share(100).fit(&needing(Requirements { partition, ..Requirements::default() }), guest).map(drop)
    };
    assert_eq!(
        [fit("short", false), fit("long", false)],
        [Ok(()), Err(Misfit::OtherPartition("long".into()))]
    );
    assert!(matches!(fit("short", true), Err(Misfit::Hardware(_))));
}

#[test]
fn several_tasks_go_only_where_their_launcher_works() {
    let fit = |share: &Share, launcher, tasks| {
        let needs = needing(Requirements { launchers: [launcher].into(), ..Requirements::default() });
        share.fit(&Needs { layout: Layout { tasks, machines: None }, ..needs }, true).map(drop)
    };
    let mut open = Share { isolation: Isolation::Account, ..share(100) };
    assert_eq!([fit(&share(100), Launcher::Srun, 1), fit(&open, Launcher::Srun, 2)], [Ok(()), Ok(())]);
    assert_eq!(fit(&share(100), Launcher::Srun, 2), Err(Misfit::NoSrun(2)));
    assert_eq!(fit(&Share { kind: "pbs".into(), ..open.clone() }, Launcher::Srun, 2), Err(Misfit::NoSrun(2)));
    assert_eq!(fit(&open, Launcher::Mpirun, 2), Err(Misfit::NoMpirun));
    open.provides.software = Catalogue::of(["mpirun"]).into();
    assert_eq!(fit(&open, Launcher::Mpirun, 2), Ok(()));
}

#[test]
fn a_name_that_is_more_than_a_name_is_refused() {
    for name in ["", "-f", "/etc/x", "a b", "a;b", "$x", "[x]", "a\nb"] {
        let needs = needing(Requirements { modules: vec![name.into()], ..Requirements::default() });
        assert_eq!(needs.validate(), Err(BadSpec::Software(name.into())));
    }
}
