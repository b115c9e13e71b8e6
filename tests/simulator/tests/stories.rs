//! One behaviour at a time, on a clock that the test controls. Site 0 is the origin.

use std::time::Duration;

use gridmoot_protocol::{
    ids::JobId,
    ledger::{Dispute, Receipt, Side},
    origin::JobState,
    placement::{Placement, Strategy},
};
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

#[test]
fn a_false_receipt_is_disputed_at_both_ends_and_the_job_still_comes_home() {
    type Lie = fn(&mut Receipt);
    let lies: [(Lie, _); 5] = [
        (|it| (it.seconds, it.amount) = (60, 60), Dispute::Time),
        (|it| it.grant.set("gpus", 1), Dispute::Grant),
        (|it| it.amount += 1, Dispute::Price),
        (|it| it.job.owner.name = "bo".parse().unwrap(), Dispute::OtherJob),
        (|it| it.attempt.job = JobId([9; 10]), Dispute::NotAwarded),
    ];
    for (lie, dispute) in lies {
        let mut world = world(&[SUBMITS, CLUSTER]);
        world.faults.false_receipts = Some((lie, 1));
        let job = world.submit(0, &job(10));
        assert_eq!(state_after(&mut world, 30, job), JobState::Succeeded);
        assert_eq!((world.receipts(0)[0].1, world.receipts(0)), (Some(dispute), world.receipts(1)));
        let owed = world.balance(0, Side::Borrowed, 1);
        // The true receipt for the attempt comes after one for another.
        assert_eq!((owed.disputed_receipts, owed.amount > 0), (1, dispute == Dispute::NotAwarded));
    }
}

#[test]
fn a_receipt_that_its_host_has_not_signed_is_disputed() {
    let mut world = world(&[SUBMITS, CLUSTER, SUBMITS]);
    world.faults.false_receipts = Some((|_| (), 2));
    let job = world.submit(0, &job(10));
    assert_eq!(state_after(&mut world, 30, job), JobState::Succeeded);
    assert_eq!((world.receipts(0)[0].1, world.receipts(0)), (Some(Dispute::Signature), world.receipts(1)));
}

#[test]
fn an_abandoned_attempt_is_paid_for() {
    let mut world = world(&[SUBMITS, CLUSTER]);
    let job = world.submit(0, &job(20));
    assert_eq!(state_after(&mut world, 10, job), JobState::Running);
    world.partition(0, 1, true);
    world.abandon(job, &[1], false);
    assert_eq!(state_after(&mut world, 60, job), JobState::Cancelled);
    world.heal_and_settle();
    assert!(world.balance(0, Side::Borrowed, 1).cpu_seconds >= 10);
}

#[test]
fn either_site_gets_back_the_entries_that_a_restore_has_cost_it() {
    for restored in [0, 1] {
        let mut world = world(&[SUBMITS, SitePlan { cpus: 30, ..CLUSTER }]);
        world.back_up(restored);
        (0..150).for_each(|_| _ = world.submit(0, &job(1)));
        world.heal_and_settle();
        let before = world.balance(1, Side::Lent, 0);
        world.restore(restored, true, true);
        world.heal_and_settle();
        assert_eq!((before.receipts, world.balance(1, Side::Lent, 0)), (150, before));
    }
}

/// The mean waits of a site that has lent to the host, and of one that only takes, when both flood it.
fn waits_under_contention(queues: bool, reciprocity: bool) -> [f64; 2] {
    let mut world = world(&[SitePlan { cpus: 4, queues, ..CLUSTER }, CLUSTER, SUBMITS]);
    world.set_placement(0, Placement { reciprocity, ..Placement::default() });
    let at = |site, takes| JobPlan { only_at: vec![site], ..job(takes) };
    (0..4).for_each(|_| _ = world.submit(0, &at(1, 200)));
    world.heal_and_settle();
    world.crash(0);
    world.start(0);
    world.run_for(seconds(5));
    let jobs = Vec::from_iter((0..40).map(|_| [1, 2].map(|origin| world.submit(origin, &at(0, 10)))));
    let mut waits = [0.0; 2];
    for _ in 0..400 {
        world.run_for(seconds(1));
        for (site, wait) in waits.iter_mut().enumerate() {
            *wait += jobs.iter().filter(|pair| world.starts(pair[site])[0].is_empty()).count() as f64 / 40.0;
        }
    }
    world.heal_and_settle();
    println!(
        "with a queue: {queues}, reciprocity: {reciprocity}, the lender and the taker wait {waits:.0?} s"
    );
    waits
}

#[test]
fn a_site_that_only_takes_waits_longer_than_one_that_lends_if_the_host_reciprocates() {
    for queues in [false, true] {
        let [lender, taker] = waits_under_contention(queues, false);
        assert!(taker < 1.1 * lender);
        let [lender, taker] = waits_under_contention(queues, true);
        assert!(taker > 1.25 * lender);
    }
}
