//! One behaviour at a time, on a clock that the test controls. Site 0 is the origin.

use std::time::Duration;

use gridmoot_protocol::{ids::JobId, origin::JobState, placement::Strategy};
use gridmoot_simulator::{JobPlan, SitePlan, World};

const SUBMITS: SitePlan =
    SitePlan { cpus: 0, lend_percent: 0, queues: false, lists_jobs: false, pool_accounts: 0 };
const CLUSTER: SitePlan =
    SitePlan { cpus: 2, lend_percent: 100, queues: true, lists_jobs: false, pool_accounts: 0 };

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn world(sites: &[SitePlan]) -> World {
    let mut world = World::new(1, sites);
    world.run_for(seconds(5));
    world
}

fn job(takes: u64) -> JobPlan {
    JobPlan {
        user: "ada",
        elements: 1,
        cpus: 1,
        each_takes: seconds(takes),
        time_seconds: None,
        only_at: Vec::new(),
        lease_seconds: None,
        workflow: Default::default(),
    }
}

fn state_after(world: &mut World, span: u64, job: JobId) -> JobState {
    world.run_for(seconds(span));
    world.view(job).unwrap().state()
}

#[test]
fn an_idle_site_is_chosen_over_a_busy_one() {
    for (busy, idle) in [(1, 2), (2, 1)] {
        let mut world = world(&[SUBMITS, CLUSTER, CLUSTER]);
        world.occupy(busy, 2);
        world.run_for(seconds(3));
        let id = world.submit(0, &job(1));
        assert_eq!(
            (state_after(&mut world, 5, id), world.starts(id)),
            (JobState::Succeeded, vec![vec![idle]])
        );
    }
}

#[test]
fn a_queued_job_moves_to_a_site_that_frees_only_once_its_host_has_given_it_back() {
    let mut world = world(&[SUBMITS, CLUSTER, CLUSTER]);
    world.occupy(1, 2);
    world.run_for(seconds(3));
    // Site 2 fills up before it can say so.
    world.occupy(2, 2);
    let id = world.submit(0, &job(1));
    assert_eq!(state_after(&mut world, 5, id), JobState::Queued);
    world.partition(0, 2, true);
    world.occupy(1, 0);
    assert_eq!(state_after(&mut world, 600, id), JobState::Queued);
    world.mend(0, 2);
    assert_eq!((state_after(&mut world, 30, id), world.starts(id)), (JobState::Succeeded, vec![vec![1]]));
}

#[test]
fn a_job_that_starts_before_its_withdrawal_arrives_stays() {
    let mut world = world(&[SUBMITS, CLUSTER, CLUSTER]);
    world.occupy(1, 2);
    world.run_for(seconds(3));
    world.occupy(2, 2);
    let id = world.submit(0, &job(100));
    assert_eq!(state_after(&mut world, 5, id), JobState::Queued);
    world.partition(0, 2, true);
    world.occupy(1, 0);
    world.run_for(seconds(30));
    world.occupy(2, 0);
    world.run_for(seconds(5));
    world.heal_and_settle();
    assert_eq!((state_after(&mut world, 0, id), world.starts(id)), (JobState::Succeeded, vec![vec![2]]));
}

#[test]
fn a_day_of_silence_starts_no_second_copy() {
    let mut world = world(&[SUBMITS, CLUSTER, CLUSTER]);
    let id = world.submit(0, &job(60));
    assert_eq!(state_after(&mut world, 3, id), JobState::Running);
    let host = world.starts(id)[0][0];
    world.crash(host);
    world.crash(3 - host);
    world.run_for(seconds(86_400));
    world.start(3 - host);
    assert_eq!(state_after(&mut world, 600, id), JobState::Running);
    world.heal_and_settle();
    assert_eq!((state_after(&mut world, 0, id), world.starts(id)), (JobState::Succeeded, vec![vec![host]]));
}

#[test]
fn with_all_gossip_lost_after_placement_status_cancel_and_results_still_work() {
    let mut world = world(&[SUBMITS, CLUSTER]);
    let (kept, doomed) = (world.submit(0, &job(200)), world.submit(0, &job(9000)));
    world.run_for(seconds(3));
    world.faults.no_gossip = true;
    assert_eq!(state_after(&mut world, 120, kept), JobState::Running);
    world.cancel(doomed, [0].into_iter().collect());
    assert_eq!(state_after(&mut world, 10, doomed), JobState::Cancelled);
    assert_eq!(state_after(&mut world, 200, kept), JobState::Succeeded);
}

#[test]
fn guests_in_a_busy_queue_do_not_keep_the_sites_own_users_out_of_it() {
    let mut world = world(&[SUBMITS, CLUSTER]);
    world.occupy(1, 2);
    let guests = world.submit(0, &JobPlan { elements: 4, ..job(100) });
    assert_eq!(state_after(&mut world, 10, guests), JobState::Queued);
    let own = world.submit(1, &JobPlan { cpus: 2, ..job(1) });
    assert_eq!(state_after(&mut world, 5, own), JobState::Queued);
}

#[test]
fn users_take_turns_at_a_pool_of_one_account() {
    let mut world = world(&[SUBMITS, SitePlan { pool_accounts: 1, ..CLUSTER }]);
    let first = world.submit(0, &job(30));
    world.run_for(seconds(2));
    let second = world.submit(0, &JobPlan { user: "bo", ..job(1) });
    assert_eq!(state_after(&mut world, 20, second), JobState::Waiting);
    assert_eq!([first, second].map(|id| state_after(&mut world, 30, id)), [JobState::Succeeded; 2]);
}

#[test]
fn an_origin_that_is_rolled_back_unannounced_repeats_nothing() {
    let mut world = world(&[SUBMITS, CLUSTER, CLUSTER]);
    let id = world.submit(0, &JobPlan { elements: 40, only_at: vec![1, 2], ..job(15) });
    world.run_for(seconds(20));
    world.back_up(0);
    world.run_for(seconds(60));
    world.restore(0, false, true);
    world.partition(0, 1, true);
    world.start(0);
    world.run_for(seconds(100));
    assert!(world.view(id).unwrap().notes.iter().any(|note| note.contains("still to report: site1")));
    world.heal_and_settle();
    assert!(world.starts(id).iter().all(|starts| starts.len() == 1));
}

#[test]
fn after_a_restore_a_lease_still_runs_out() {
    let mut world = world(&[SUBMITS, CLUSTER, CLUSTER]);
    let id = world.submit(0, &JobPlan { lease_seconds: Some(10), ..job(60) });
    assert_eq!(state_after(&mut world, 3, id), JobState::Running);
    world.back_up(0);
    world.crash(world.starts(id)[0][0]);
    world.restore(0, true, true);
    world.start(0);
    assert_eq!(state_after(&mut world, 120, id), JobState::Succeeded);
}

const LISTED: SitePlan = SitePlan { cpus: 4, lists_jobs: true, ..CLUSTER };
const MACHINE: SitePlan = SitePlan { cpus: 4, queues: false, ..CLUSTER };

fn limited(takes: u64) -> JobPlan {
    JobPlan { time_seconds: Some(takes * 2), ..job(takes) }
}

#[test]
fn where_all_jobs_are_brokered_they_wait_at_the_origin_and_small_ones_go_first() {
    let mut world = world(&[SUBMITS, LISTED]);
    world.submit(0, &JobPlan { cpus: 4, time_seconds: Some(36_000), ..job(100) });
    world.run_for(seconds(5));
    let [long, short] = [900, 20].map(|takes| world.submit(0, &JobPlan { cpus: 4, ..limited(takes) }));
    assert_eq!([long, short].map(|id| state_after(&mut world, 20, id)), [JobState::Waiting; 2]);
    let are_waiting =
        |world: &World| [long, short].map(|id| world.view(id).unwrap().state() == JobState::Waiting);
    while are_waiting(&world) == [true; 2] {
        world.run_for(Duration::from_millis(1));
    }
    assert_eq!(are_waiting(&world), [true, false]);
}

#[test]
fn where_others_fill_the_batch_system_a_job_joins_its_queue_at_once() {
    let mut world = world(&[SUBMITS, LISTED]);
    world.occupy(1, 4);
    world.run_for(seconds(3));
    let id = world.submit(0, &limited(100));
    assert_eq!(state_after(&mut world, 2, id), JobState::Queued);
}

#[test]
fn a_stream_of_narrow_jobs_does_not_starve_a_wide_one() {
    for host in [LISTED, MACHINE] {
        let mut world = world(&[SUBMITS, host]);
        let stream = world.submit(0, &JobPlan { elements: 400, ..limited(30) });
        world.run_for(seconds(50));
        let wide = world.submit(0, &JobPlan { user: "bo", cpus: 4, ..limited(60) });
        assert_eq!(state_after(&mut world, 400, wide), JobState::Succeeded);
        assert!(!state_after(&mut world, 0, stream).is_final());
    }
}

#[test]
fn a_host_divides_itself_evenly_between_guests_however_many_shapes_they_ask_for() {
    let mut world = world(&[SUBMITS, MACHINE, SUBMITS]);
    let many =
        Vec::from_iter((30..36).map(|takes| world.submit(0, &JobPlan { elements: 50, ..limited(takes) })));
    world.run_for(seconds(5));
    let few = world.submit(2, &JobPlan { elements: 50, ..limited(30) });
    world.run_for(seconds(100));
    let running = |id| world.view(id).unwrap().counts().running;
    assert_eq!([many.into_iter().map(running).sum(), running(few)], [2, 2]);
}

#[test]
fn a_broker_decides_until_it_falls_silent() {
    let mut world = world(&[CLUSTER, CLUSTER, SUBMITS]);
    world.place_by(0, Strategy::Isolated, Some(2));
    world.occupy(0, 2);
    world.run_for(seconds(3));
    let brokered = world.submit(0, &job(1));
    assert_eq!(
        (state_after(&mut world, 8, brokered), world.starts(brokered)),
        (JobState::Succeeded, vec![vec![1]])
    );
    world.crash(2);
    let own = world.submit(0, &job(1));
    assert_eq!(state_after(&mut world, 30, own), JobState::Queued);
    world.occupy(0, 0);
    assert_eq!((state_after(&mut world, 8, own), world.starts(own)), (JobState::Succeeded, vec![vec![0]]));
}

#[test]
fn a_job_in_one_queue_moves_while_that_host_still_answers() {
    let mut world = world(&[SUBMITS, LISTED, LISTED]);
    [1, 2].into_iter().for_each(|site| world.occupy(site, 4));
    world.run_for(seconds(3));
    let id = world.submit(0, &limited(5));
    assert_eq!(state_after(&mut world, 5, id), JobState::Queued);
    let queued_at = world.host_of(id);
    world.occupy(3 - queued_at, 0);
    assert_eq!(
        (state_after(&mut world, 20, id), world.starts(id)),
        (JobState::Succeeded, vec![vec![3 - queued_at]])
    );
}

#[test]
fn an_own_job_with_nowhere_else_to_go_passes_smaller_guests() {
    let mut world = world(&[SUBMITS, LISTED]);
    world.submit(0, &JobPlan { cpus: 4, time_seconds: Some(36_000), ..job(100) });
    world.run_for(seconds(5));
    world.submit(0, &JobPlan { user: "bo", elements: 20, ..limited(20) });
    let own = world.submit(1, &JobPlan { cpus: 4, ..limited(900) });
    assert_eq!(state_after(&mut world, 130, own), JobState::Running);
}
