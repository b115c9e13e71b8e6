//! `sites`: the federation, or the part of it that has certain machines.

use anyhow::anyhow;
use bytesize::ByteSize;
use gridmoot_config::filter;
use gridmoot_protocol::{
    filter::Filter,
    resources::{CPUS, GPUS, MEMORY},
    time::describe_seconds,
};
use reqwest::Method;

use super::{client::Client, show::or_dash, terminal};
use crate::api::types::{PARTIAL_HEADER, ShareStatus, SiteState, SiteStatus, SitesQuery};

pub async fn run(client: &Client, expression: Option<String>, json: bool) -> anyhow::Result<()> {
    let filter = expression.as_deref().map(parse).transpose()?;
    let response =
        client.send(client.request(Method::GET, "sites").query(&SitesQuery { filter: expression })).await?;
    if response.headers().contains_key(PARTIAL_HEADER) {
        terminal::warn(
            "the super-peers have just changed, or some do not answer, so sites that are up may be missed",
        );
    }
    let sites: Vec<SiteStatus> = response.json().await?;
    if let Some(filter) = filter.filter(|_| sites.is_empty()) {
        terminal::warn(no_match(&filter));
    }
    if json {
        return terminal::json(&sites);
    }
    let heading =
        ["SITE", "STATE", "REACHED", "SHARE", "FREE CPUS", "LENDS", "MEMORY", "GPUS", "MAX TIME", "NOTE"];
    if sites.is_empty() { Ok(()) } else { terminal::table(Some(heading), sites.iter().flat_map(rows)) }
}

fn parse(text: &str) -> anyhow::Result<Filter> {
    filter::parse(text).map_err(|error| {
        let line = terminal::inert(&text.replace(char::is_whitespace, " ")).to_string();
        anyhow!("--where: {}\n  {line}\n  {:>width$}", error.cause, "^", width = error.column)
    })
}

/// A name that nothing defines is more often a slip than a site's own resource.
fn no_match(filter: &Filter) -> String {
    let mut names = filter.0.iter().flat_map(|all| &all.0).map(|condition| &condition.name);
    match names.find(|name| !filter::is_built_in(name)) {
        Some(name) => {
            format!("no site matches. {name} is not one of the names that `gridmoot sites --help` lists")
        }
        None => "no site matches".to_owned(),
    }
}

fn rows(site: &SiteStatus) -> Vec<[String; 10]> {
    let state = match site.state {
        SiteState::Home => "home",
        SiteState::Up => "up",
        SiteState::Unreachable => "unreachable",
        SiteState::Incompatible => "incompatible",
        SiteState::Disputed => "disputed",
        SiteState::Left => "left",
        SiteState::Expelled => "expelled",
    };
    let row = |share: Option<&ShareStatus>| {
        let amount = |name| share.and_then(|share| share.total.get(name));
        let free = |share: &ShareStatus| {
            share.free.get(CPUS).filter(|_| matches!(site.state, SiteState::Home | SiteState::Up)).copied()
        };
        let notes = [
            site.problem.as_deref(),
            site.admin.then_some("admin"),
            site.super_peer.then_some("super-peer"),
            site.submits_only.then_some("only submits"),
            share.and_then(|share| share.problem.as_deref()),
            share.filter(|share| share.isolation == "trusted").map(|_| "unconfined, for named users"),
        ];
        [
            site.name.clone(),
            state.to_owned(),
            or_dash(site.route.as_ref()),
            or_dash(share.map(|share| &share.name)),
            or_dash(share.map(|share| format!("{}/{}", or_dash(free(share)), or_dash(amount(CPUS))))),
            or_dash(share.map(|share| share.lent_cpus)),
            or_dash(amount(MEMORY).map(|bytes| ByteSize(*bytes))),
            or_dash(amount(GPUS)),
            or_dash(share.and_then(|share| share.max_time_seconds).map(describe_seconds)),
            Vec::from_iter(notes.into_iter().flatten()).join("; "),
        ]
    };
    site.shares.iter().map(Some).chain(site.shares.is_empty().then_some(None)).map(row).collect()
}
