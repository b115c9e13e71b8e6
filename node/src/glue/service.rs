//! The site as a domain with one service, its endpoint and its shares.

use std::collections::BTreeSet;

use gridmoot_config::site::Address;
use gridmoot_protocol::{
    ids::ShareName,
    resources::CPUS,
    share::{Health, Share},
};

use super::{
    Site,
    ids::Ids,
    model::{Class, Entity, Link, Value, count},
};

const CAPABILITIES: [&str; 4] = [
    "executionmanagement.jobdescription",
    "executionmanagement.jobexecution",
    "executionmanagement.jobmanager",
    "information.discovery",
];
/// GLUE demands a quality level, and a site has no way to state another.
const QUALITY_LEVEL: &str = "production";

pub fn entities(site: &Site, ids: &Ids) -> Vec<Entity> {
    let domain = Entity::new(Class::AdminDomain, ids.admin_domain())
        .named(&site.member.name)
        .linked_to_all(Link::Service, [ids.service()]);
    let shares = site.shares.iter().map(|offered| share(site, offered, ids));
    [domain, service(site, ids), endpoint(site, ids)].into_iter().chain(shares).collect()
}

fn capabilities() -> Value {
    Value::List(CAPABILITIES.map(str::to_owned).into())
}

fn service(site: &Site, ids: &Ids) -> Entity {
    let managers: BTreeSet<_> = site.shares.iter().map(|share| ids.manager(&share.name.manager)).collect();
    Entity::new(Class::ComputingService, ids.service())
        .named(&site.member.name)
        .extended_by(site.activities_omitted.then_some(("ActivitiesOmitted", true)))
        .with("Capability", capabilities())
        .with("Type", "gridmoot.site")
        .with("QualityLevel", QUALITY_LEVEL)
        .linked_to_all(Link::Endpoint, [ids.endpoint()])
        .linked_to_all(Link::Share, site.shares.iter().map(|share| ids.share(&share.name)))
        .linked_to_all(Link::Manager, managers)
}

fn endpoint(site: &Site, ids: &Ids) -> Entity {
    // A peer's text goes into a URL only once it has been read as an address.
    let address = site.addresses.iter().find_map(|address| address.parse::<Address>().ok());
    let address = address.map_or("unknown.invalid".to_owned(), |address| address.to_string());
    let troubled = site.shares.iter().any(|share| share.health != Health::Open);
    let (health, why) = match site.reachable {
        false => ("unknown", Some("the site is out of reach, and this is the last that was heard of it")),
        true if troubled => ("warning", Some("a share is not starting jobs")),
        true => ("ok", None),
    };
    Entity::new(Class::ComputingEndpoint, ids.endpoint())
        .named(&site.member.name)
        .with("URL", format!("gridmoot://{address}"))
        .with("Capability", capabilities())
        .with("InterfaceName", "gridmoot.federation")
        .with("ImplementationName", "gridmoot")
        .with_any("ImplementationVersion", site.version.clone())
        .with("QualityLevel", QUALITY_LEVEL)
        .with("HealthState", health)
        .with_any("HealthStateInfo", why)
        .with("ServingState", if site.reachable { "production" } else { "closed" })
        .with("Staging", "staginginout")
        .linked(Link::Service, ids.service())
        .linked_to_all(Link::Share, site.shares.iter().map(|share| ids.share(&share.name)))
        .linked_to_all(Link::Activity, site.activities.iter().map(|activity| ids.activity(activity.job)))
}

fn share(site: &Site, share: &Share, ids: &Ids) -> Entity {
    let ShareName { queue, manager } = &share.name;
    let serving = match share.health {
        Health::Open => "production",
        Health::Stale(_) | Health::Paused(_) => "queueing",
        Health::Closed(_) => "closed",
    };
    let environments: BTreeSet<_> =
        share.environments.iter().map(|environment| ids.environment(manager, &environment.each)).collect();
    let activities = site.activities.iter().filter(|activity| activity.share.as_ref() == Some(&share.name));
    Entity::new(Class::ComputingShare, ids.share(&share.name))
        .named(&share.name)
        .extended("Isolation", share.isolation.word())
        .extended("LendPercent", share.lend_percent)
        .extended("LentSlots", share.lent().get(CPUS))
        .extended("TotalSlots", share.total().get(CPUS))
        .extended_by(share.health.problem().map(|problem| ("Problem", problem)))
        .with("MappingQueue", queue.as_str())
        .with_any("MaxWallTime", share.max_seconds)
        .with_any("MaxMultiSlotWallTime", share.max_seconds)
        .with_any("MaxSlotsPerJob", share.max_cpus.map(count))
        .with("ServingState", serving)
        .with("FreeSlots", count(share.free.get(CPUS)))
        .linked_to_all(Link::Endpoint, [ids.endpoint()])
        .linked_to_all(Link::Resource, environments)
        .linked(Link::Service, ids.service())
        .linked_to_all(Link::Activity, activities.map(|activity| ids.activity(activity.job)))
        .linked(Link::Manager, ids.manager(manager))
}
