use gridmoot_protocol::{
    ids::ShareName,
    resources::{CPUS, GPUS, MEMORY},
    share::{Environment, Health, Isolation, Misfit, Share},
    spec::Needs,
};

use crate::samples::{needs, resources};

const GIB: u64 = 1 << 30;
const GUEST: bool = true;
const OWN: bool = false;

/// 40 CPUs and 3 GPUs in all.
pub fn share(lend_percent: u8) -> Share {
    Share {
        name: ShareName { queue: "short".parse().unwrap(), manager: "slurm".parse().unwrap() },
        kind: "slurm".into(),
        environments: vec![
            Environment { machines: 1, each: resources(&[(CPUS, 32), (MEMORY, 128 * GIB), (GPUS, 3)]) },
            Environment { machines: 2, each: resources(&[(CPUS, 4), (MEMORY, 8 * GIB)]) },
        ],
        provides: Default::default(),
        max_seconds: Some(3600),
        max_cpus: None,
        spans_machines: false,
        spare: false,
        users: Vec::new(),
        lend_percent,
        isolation: Isolation::Sandbox,
        health: Health::Open,
        free: Default::default(),
    }
}

#[test]
fn stated_memory_is_granted_as_stated() {
    let needs = needs(&[(CPUS, 2), (MEMORY, 100 * GIB)]);
    assert_eq!(share(0).fit(&needs, OWN), Ok(needs.resources.quantities));
}

#[test]
fn unstated_memory_is_a_fair_part_of_the_smallest_machine_that_fits() {
    let granted = |cpus| share(0).fit(&needs(&[(CPUS, cpus)]), OWN).unwrap().get(MEMORY);
    assert_eq!((granted(2), granted(8)), (4 * GIB, 32 * GIB));
}

#[test]
fn a_job_too_large_for_one_machine_hears_of_the_largest() {
    let misfit = share(0).fit(&needs(&[(CPUS, 33)]), OWN).unwrap_err();
    assert_eq!(misfit.to_string(), "has at most 32 CPUs on a machine and the job needs 33 CPUs");
}

#[test]
fn an_unknown_resource_is_refused() {
    assert_eq!(
        share(0).fit(&needs(&[(CPUS, 1), ("fpgas", 1)]), OWN),
        Err(Misfit::Unknown { name: "fpgas".into() })
    );
}

#[test]
fn an_attribute_must_match_in_all_but_case() {
    let (mut share, mut needs) = (share(0), needs(&[(CPUS, 1)]));
    needs.resources.attributes.insert("arch".parse().unwrap(), "ARM".into());
    for (has, fits) in [("x86", false), ("arm", true)] {
        share.environments[0].each.attributes.insert("arch".parse().unwrap(), has.into());
        assert_eq!(share.fit(&needs, OWN).is_ok(), fits, "{has}");
    }
}

#[test]
fn a_job_may_ask_for_the_time_limit_and_no_more() {
    let fit = |seconds| share(0).fit(&Needs { time_seconds: Some(seconds), ..needs(&[(CPUS, 1)]) }, OWN);
    assert!(fit(3600).is_ok());
    assert_eq!(fit(3601), Err(Misfit::Time { asked: 3601, limit: 3600 }));
}

#[test]
fn lending_rounds_down_and_caps_memory_too() {
    for (percent, cpus, gpus) in [(0, 0, 0), (2, 0, 0), (33, 13, 0), (50, 20, 1), (100, 40, 3)] {
        assert_eq!(
            share(percent).lent(),
            resources(&[(CPUS, cpus), (GPUS, gpus), (MEMORY, 144 * GIB * u64::from(percent) / 100)])
                .quantities
        );
    }
}

#[test]
fn a_share_that_lends_nothing_takes_no_guest() {
    assert_eq!(share(0).fit(&needs(&[(CPUS, 1)]), GUEST), Err(Misfit::LendsNothing));
}

#[test]
fn a_guest_fits_only_within_what_is_lent() {
    let fit = |quantities: &[_]| share(25).fit(&needs(quantities), GUEST);
    assert!(fit(&[(CPUS, 10)]).is_ok());
    assert_eq!(fit(&[(CPUS, 11)]), Err(Misfit::OverLent { name: CPUS.into(), asked: 11, most: 10 }));
    assert_eq!(fit(&[(CPUS, 1), (GPUS, 1)]), Err(Misfit::OverLent { name: GPUS.into(), asked: 1, most: 0 }));
}

#[test]
fn a_trusted_share_takes_only_the_users_named() {
    let share = Share { isolation: Isolation::Trusted(["ada@north".parse().unwrap()].into()), ..share(100) };
    let fit = |owner: &str, guest| {
        share.fit(&Needs { owner: owner.parse().unwrap(), ..needs(&[(CPUS, 1)]) }, guest)
    };
    assert!(fit("ada@north", OWN).is_ok());
    assert_eq!(fit("bob@north", OWN), Err(Misfit::NotTrusted));
    assert_eq!(fit("ada@south", GUEST), Err(Misfit::NotTrusted));
}

#[test]
fn a_closed_share_gives_its_reason() {
    let share = Share { health: Health::Closed("no sandbox".into()), ..share(100) };
    assert_eq!(share.may_fit(&needs(&[(CPUS, 1)]), OWN), Err(Misfit::Closed("no sandbox".into())));
}

#[test]
fn a_job_waits_for_unknown_machines_but_not_for_none() {
    let may_fit =
        |health| Share { health, environments: vec![], ..share(0) }.may_fit(&needs(&[(CPUS, 1)]), OWN);
    assert_eq!(may_fit(Health::Stale("timed out".into())), Ok(()));
    assert_eq!(may_fit(Health::Open), Err(Misfit::NoMachines));
}

#[test]
fn absurd_amounts_do_not_overflow() {
    let each = resources(&[(CPUS, u64::MAX), (MEMORY, u64::MAX)]);
    let share = Share { environments: vec![Environment { machines: u32::MAX, each }; 2], ..share(100) };
    assert_eq!(share.fit(&needs(&[(CPUS, u64::MAX)]), GUEST).unwrap().get(CPUS), u64::MAX);
}

#[test]
fn a_job_names_its_queue_or_its_manager_or_both() {
    let name = share(0).name;
    let fit = |choice: String| {
        share(0).fit(&Needs { share: choice.parse().unwrap(), ..needs(&[(CPUS, 1)]) }, OWN).is_ok()
    };
    assert_eq!([name.to_string(), name.queue.to_string(), format!("@{}", name.manager)].map(fit), [true; 3]);
    assert_eq!(["other".to_owned(), format!("{}@other", name.queue)].map(fit), [false; 2]);
}

#[test]
fn tasks_spread_over_the_fewest_machines_and_only_where_they_may() {
    let environments = vec![Environment { machines: 3, each: resources(&[(CPUS, 8), (GPUS, 1)]) }];
    let place = |spans_machines, wanted: &[_], tasks, machines| {
        let needs = Needs { layout: gridmoot_protocol::spec::Layout { tasks, machines }, ..needs(wanted) };
        Share { spans_machines, environments: environments.clone(), ..share(0) }
            .place(&needs, OWN)
            .map(|fit| fit.machines)
    };
    assert_eq!(place(true, &[(CPUS, 8)], 8, None), Ok(1));
    assert_eq!(place(true, &[(CPUS, 15)], 5, None), Ok(3));
    assert_eq!(place(true, &[(CPUS, 2), (GPUS, 2)], 2, None), Ok(2));
    assert_eq!(place(true, &[(CPUS, 4)], 4, Some(4)), Err(Misfit::Machines { asked: 4, most: 3 }));
    assert_eq!(place(false, &[(CPUS, 2)], 2, Some(2)), Err(Misfit::OneMachine(2)));
    assert_eq!(
        place(true, &[(CPUS, 9)], 1, None),
        Err(Misfit::Quantity { name: CPUS.into(), asked: 9, most: 8 })
    );
}
