//! Finds a user's jobs among the few sites at which they have submitted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use anyhow::{Context, anyhow, bail, ensure};
use futures::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};
use gridmoot_protocol::ids::{JobId, SiteName};
use reqwest::StatusCode;

use super::{Roamer, lines};
use crate::{
    api::types::{JobStatus, PageQuery},
    cli::client::{Client, NodeAway, follow_pages, refusal},
    lock,
};

/// Two jobs of one user do not share this much of an id, so the first that is found is the one.
const TELLING_LETTERS: usize = 8;

/// Each job's origin, by its id and by what the user typed for it.
#[derive(Default)]
pub struct Whereabouts(Mutex<BTreeMap<String, SiteName>>);

impl Roamer {
    pub(super) async fn origins_by_home(&self) -> anyhow::Result<Vec<SiteName>> {
        let origins = self.lines.to(self.lines.home()).await?.identity.origins.clone();
        self.lines.wallet.remember_origins(&origins);
        Ok(origins)
    }

    /// Those that are known without asking home.
    fn likely_origins(&self) -> BTreeSet<SiteName> {
        let mut origins = self.lines.wallet.origins();
        origins.extend([self.lines.home(), self.lines.chosen()].map(Clone::clone));
        origins
    }

    /// Asks each origin that is still a member. Once `is_enough` holds for an answer, no other is waited for.
    async fn ask_origins<T>(
        &self,
        ask: impl AsyncFn(&SiteName) -> anyhow::Result<T>,
        is_enough: impl Fn(&T) -> bool,
    ) -> anyhow::Result<Vec<(SiteName, anyhow::Result<T>)>> {
        self.lines.entrance(self.lines.chosen()).await?;
        let ask_one = async |site: SiteName| {
            let answer = match self.lines.member(&site).await {
                Ok(Some(_)) => ask(&site).await,
                Ok(None) => {
                    self.lines.wallet.forget_origin(&site);
                    return None;
                }
                Err(error) => Err(error),
            };
            Some((site, answer))
        };
        let likely = self.likely_origins();
        let ask_the_rest = async {
            let named = self.origins_by_home().await.unwrap_or_default();
            join_all(named.into_iter().filter(|site| !likely.contains(site)).map(&ask_one)).await
        };
        let ask_likely = |site: &SiteName| ask_one(site.clone()).map(|answer| vec![answer]).boxed_local();
        let mut asked = FuturesUnordered::from_iter(likely.iter().map(ask_likely));
        asked.push(ask_the_rest.boxed_local());
        let mut answers = Vec::new();
        while let Some(more) = asked.next().await {
            answers.extend(more.into_iter().flatten());
            if answers.iter().any(|(_, answer)| answer.as_ref().is_ok_and(&is_enough)) {
                break;
            }
        }
        Ok(answers)
    }

    pub(super) async fn origin_of(&self, job: &str, is_only_read: bool) -> anyhow::Result<SiteName> {
        if let Some(origin) = lock(&self.whereabouts.0).get(job) {
            return Ok(origin.clone());
        }
        let look = async |site: &SiteName| {
            let response = self.lines.send(site, lines::get(&format!("jobs/{job}"))).await?;
            match response.status() {
                StatusCode::NOT_FOUND => Ok(None),
                status if status.is_success() => {
                    let status = response.json().await?;
                    self.check_origin(site, job, &status).await.map(|()| Some(status.id))
                }
                _ => Err(refusal(response).await),
            }
        };
        let is_telling = job.trim().len() >= TELLING_LETTERS;
        let (mut found, mut failures, mut searched) = (Vec::new(), Vec::new(), Vec::new());
        for (site, answer) in self.ask_origins(look, |id| is_telling && id.is_some()).await? {
            match answer {
                Ok(Some(id)) => found.push((id, site)),
                Ok(None) => searched.push(site.to_string()),
                Err(error) => failures.push(error),
            }
        }
        failures.sort_by_key(|error| error.is::<NodeAway>());
        match (found.as_slice(), failures.into_iter().next()) {
            ([(one, _), (other, _), ..], _) => {
                bail!("{job:?} begins both {one} and {other}: type more of the id")
            }
            // The job that is meant may be one at the site that did not answer.
            ([(id, _)], Some(error)) if !is_telling && !is_only_read => {
                Err(anyhow!("{error:#}. If you mean {id}, type the whole id"))
            }
            ([(id, origin)], _) => {
                self.note_whereabouts(origin, [job, id]);
                Ok(origin.clone())
            }
            ([], Some(error)) => Err(error).with_context(|| format!("cannot find job {job}")),
            ([], None) => {
                searched.sort();
                bail!("you have no job {job:?} at {}: `gridmoot jobs` lists yours", searched.join(" or "))
            }
        }
    }

    /// For the answer to a request about the job that was typed so.
    pub async fn check_status(&self, typed: &str, job: &JobStatus) -> anyhow::Result<()> {
        self.check_origin(&self.origin_of(typed, true).await?, typed, job).await
    }

    /// An id follows from its origin's, so no site can answer for another's job.
    pub(super) async fn check_origin(
        &self,
        site: &SiteName,
        typed: &str,
        job: &JobStatus,
    ) -> anyhow::Result<()> {
        let id = JobId::derive(self.lines.entrance(site).await?.id, &self.lines.wallet.grant.user, &job.key);
        let (text, typed) = (id.to_string(), typed.trim());
        // Parsed, because an id can be typed in more than one way.
        let completed = text.get(typed.len()..).and_then(|rest| format!("{typed}{rest}").parse().ok());
        ensure!(
            job.id == text && job.origin == site.as_str() && completed == Some(id),
            "{site} answered with job {:?}, which is not one that it was asked for: tell its admin",
            job.id
        );
        Ok(())
    }

    pub(super) fn note_whereabouts<'a>(&self, origin: &SiteName, jobs: impl IntoIterator<Item = &'a str>) {
        lock(&self.whereabouts.0).extend(jobs.into_iter().map(|job| (job.to_owned(), origin.clone())));
    }

    /// Newest first, with the failure of each origin that could not be asked.
    pub async fn jobs(
        &self,
        client: &Client,
        which: &PageQuery,
        limit: usize,
    ) -> anyhow::Result<(Vec<JobStatus>, Vec<anyhow::Error>)> {
        let list = async |site: &SiteName| {
            let page = async |query: PageQuery| {
                let request = client.request(reqwest::Method::GET, "jobs").query(&query).build()?;
                client.read_json(self.lines.send(site, request).await?).await
            };
            let jobs = follow_pages::<JobStatus>(page, which, limit).await?;
            for job in &jobs {
                self.check_origin(site, "", job).await?;
            }
            Ok(jobs)
        };
        let (mut jobs, mut failures, mut is_answered) = (Vec::new(), Vec::new(), false);
        for (site, answer) in self.ask_origins(list, |_| false).await? {
            match answer {
                Ok(theirs) => {
                    self.note_whereabouts(&site, theirs.iter().map(|job| job.id.as_str()));
                    is_answered = true;
                    jobs.extend(theirs);
                }
                Err(error) => failures.push(error.context(format!("your jobs at {site} cannot be listed"))),
            }
        }
        if !is_answered && !failures.is_empty() {
            failures.sort_by_key(|error| error.is::<NodeAway>());
            return Err(failures.remove(0));
        }
        jobs.sort_by_key(|job| std::cmp::Reverse(job.submitted));
        jobs.truncate(limit);
        Ok((jobs, failures))
    }
}
