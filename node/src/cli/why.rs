//! `why`: what each site has to do with a job.

use super::{
    client::Client,
    show::{Fields, or_dash, when},
    terminal::{self, say},
};
use crate::api::types::{Explanation, SiteVerdict};

pub async fn run(client: &Client, job: &str, json: bool) -> anyhow::Result<()> {
    let why: Explanation = client.get(&format!("{}/why", Client::job_path(job)?), &()).await?;
    if json {
        return terminal::json(&why);
    }
    say!("{}", terminal::inert(&why.summary));
    if why.sites.is_empty() {
        return Ok(());
    }
    let row = |site: SiteVerdict| {
        let start = match site.start_within_seconds {
            _ if !site.fits => "never".to_owned(),
            Some(0) => "now".to_owned(),
            _ => or_dash(site.expected_start.map(|start| format!("by {}", when(start)))),
        };
        [site.site, start, site.reason]
    };
    say!("");
    terminal::table(Some(["SITE", "EXPECTED START", "REASON"]), why.sites.into_iter().map(row))?;
    say!("");
    let mut fields = Fields::default();
    fields.add_placement(&why.placement);
    fields.print()
}
