//! Discovery under faults, in federations small enough for an unoptimised build.

use std::time::Duration;

use gridmoot_discovery::note::{End, Question};
use gridmoot_protocol::{charter::Decree, controls::Control, filter::Filter, peering::Form, step::Event};
use gridmoot_scale::{
    Federation, population,
    survey::{ORIGINS, UNIQUE, faults, find_unique, has_room, populate, survey},
};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The sites that one finds to be up.
fn listed(federation: &mut Federation, asker: usize) -> (Vec<usize>, End) {
    let found = federation.search(vec![(asker, Question::Sites(Filter::everything()))]).remove(0);
    let is_up = |site: &usize| found.findings.get(&federation.id(*site)).is_some_and(|it| it.is_up());
    (federation.sites().filter(is_up).collect(), found.end)
}

#[test]
fn costs_stay_flat_and_the_unique_is_found() {
    let surveys = [100, 400].map(|sites| survey(sites, Form::Categorised, 1));
    assert_eq!(Vec::from_iter(faults(&surveys)), [""; 0], "{surveys:#?}");
}

#[test]
fn a_site_has_two_links_when_idle_and_again_after_its_jobs() {
    let (mut federation, jobs) = populate(60, Form::Simple, 2);
    let serving = federation.super_peers();
    let origin = (0..ORIGINS).find(|site| !serving.contains(site)).unwrap();
    let ordinary = Vec::from_iter(federation.sites().filter(|site| !serving.contains(site)));
    assert!(ordinary.iter().all(|site| federation.links_of(*site).len() == 2));
    let job = federation.submit(origin, jobs[3].clone());
    federation.run_until(|it| it.starts.contains_key(&job));
    assert_eq!(federation.starts[&job].0, ORIGINS + 3);
    federation.run_for(seconds(160));
    assert!(ordinary.iter().all(|site| federation.links_of(*site).len() == 2));
    assert_eq!(federation.overlay(origin).directory().listings().count(), 1, "only its own advert is left");
}

#[test]
fn placement_resumes_within_30_seconds_each_time_that_every_super_peer_dies() {
    for seed in 0..3 {
        let (mut federation, jobs) = populate(100, Form::Categorised, seed);
        for _ in 0..3 {
            federation.super_peers().into_iter().chain([0]).for_each(|site| federation.kill(site));
            let origin = federation.living().next().unwrap();
            let is_new = |site: &usize| federation.starts.values().all(|(host, _)| host != site);
            let host = federation.living().filter(is_new).find(|site| *site >= ORIGINS).unwrap();
            let job = federation.submit(origin, jobs[host - ORIGINS].clone());
            let took = federation.run_until(|it| it.starts.contains_key(&job));
            assert!(took < seconds(30), "seed {seed}: {took:?}");
            federation.run_for(seconds(10));
            assert_eq!(listed(&mut federation, origin).0, Vec::from_iter(federation.living()), "seed {seed}");
        }
    }
}

#[test]
fn queries_go_round_where_super_peers_cannot_reach_each_other() {
    let (mut federation, jobs) = populate(100, Form::Categorised, 3);
    let serving = federation.super_peers();
    // A star: all that is left between super-peers is their links to the first.
    for (place, one) in serving.iter().enumerate().skip(1) {
        serving[place + 1..].iter().for_each(|other| federation.cut(*one, *other));
    }
    federation.run_for(seconds(90));
    assert_eq!(find_unique(&mut federation, &jobs).0, UNIQUE);
    assert_eq!(listed(&mut federation, 1).0, Vec::from_iter(federation.sites()));
}

#[test]
fn what_was_lost_is_repaired() {
    let (mut federation, jobs) = populate(60, Form::Categorised, 4);
    let (expelled, now) = (federation.id(59), federation.now().moment);
    federation.loss = 1.0;
    federation
        .stir(0)
        .decree(&Decree::Expel { site: expelled, yields_name: false, upheld: Default::default() }, now)
        .unwrap();
    federation.sites().for_each(|site| federation.set_busy(site, true));
    federation.run_for(seconds(8));
    federation.loss = 0.5;
    federation.super_peers().into_iter().take(3).for_each(|site| federation.cut(site, ORIGINS + 1));
    federation.run_for(seconds(30));
    federation.loss = 0.0;
    federation.run_for(seconds(65));
    assert!((0..59).all(|site| federation.overlay(site).roster().member(expelled).is_none()));
    assert_eq!(find_unique(&mut federation, &jobs).0, UNIQUE);
    assert_eq!(listed(&mut federation, 1), (Vec::from_iter(0..59), End::Whole));
}

#[test]
fn a_decree_reaches_every_member_at_once_even_if_it_expels_a_super_peer() {
    let (mut federation, _) = populate(100, Form::Categorised, 5);
    let expelled = *federation.super_peers().last().unwrap();
    let (id, now) = (federation.id(expelled), federation.now().moment);
    federation
        .stir(0)
        .decree(&Decree::Expel { site: id, yields_name: false, upheld: Default::default() }, now)
        .unwrap();
    let all_know = |it: &Federation| {
        it.sites().all(|site| site == expelled || it.overlay(site).roster().member(id).is_none())
    };
    assert!(federation.run_until(all_know) < seconds(1));
}

#[test]
fn a_site_that_is_cut_off_never_calls_its_search_whole() {
    let (mut federation, _) = populate(40, Form::Categorised, 6);
    (1..40).for_each(|other| federation.cut(0, other));
    federation.run_for(seconds(60));
    assert_eq!(listed(&mut federation, 0), (vec![0], End::Partial));
}

#[test]
fn a_banned_site_with_room_does_not_hide_a_busy_one() {
    let (mut federation, _) = populate(100, Form::Categorised, 7);
    let needs = population::any_job(&mut federation.rng);
    let last = federation
        .sites()
        .rfind(|site| has_room(&federation, *site, &needs) && !federation.links_of(1).contains(site))
        .unwrap();
    for site in (ORIGINS..100).filter(|site| *site != last) {
        federation.tell(1, Event::Control(Control::Ban(format!("site{site}").parse().unwrap())));
    }
    federation.set_busy(last, true);
    federation.run_for(seconds(7));
    federation.submit(1, needs);
    assert!(federation.run_until(|it| it.links_of(1).contains(&last)) < seconds(2));
}
