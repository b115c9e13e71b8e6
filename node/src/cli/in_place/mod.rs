//! Submits a script that stays at home, among its owner's files.

mod logs;
mod native;
mod options;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use gridmoot_config::job::{Dialect, JobFile, Pattern, Piece};
use gridmoot_protocol::resources::CPUS;

pub use self::{logs::print as print_logs, native::cancel};
use super::{client::Client, inputs::Listing, job_report, lowering, submit, terminal};
use crate::api::types::{Handover, InPlaceRequest, JobRequest, JobStatus, SiteVerdict};

/// What a login gives a job that does not inherit all its submitter's variables.
const LOGIN_VARIABLES: [&str; 7] = ["HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TZ"];

pub struct Script {
    /// With the command line's options.
    pub job: JobFile,
    pub file: PathBuf,
    pub directory: PathBuf,
    pub key: String,
}

impl Script {
    pub async fn submit(mut self, client: &Client) -> anyhow::Result<JobStatus> {
        let (status, site) = match self.settle(client).await? {
            Some(handover) => (native::submit(client, &self, &handover).await?, handover.site),
            None => {
                let status = submit::send(client, &self.hosted_request()?).await?;
                let site = status.origin.clone();
                (status, site)
            }
        };
        let way =
            status.batch.as_ref().map(|batch| format!(", as {} job {}", batch.job.manager, batch.job.number));
        let advice = match self.job.home_only().next() {
            Some(it) => format!("line {}, {}, keeps it from travelling", it.line, it.text),
            None => "to let it travel, name its inputs with --input, or say --anywhere".to_owned(),
        };
        terminal::warn(format_args!(
            "the script stays at home and runs in place at {site}{}; {advice}",
            way.unwrap_or_default()
        ));
        Ok(status)
    }

    pub async fn show_dry_run(mut self, client: &Client, json: bool) -> anyhow::Result<()> {
        let verdicts = match self.settle(client).await? {
            Some(handover) => {
                let call = options::submission(&self, &handover)?;
                let reason = format!(
                    "runs it in place, through your own {} {}",
                    call.program,
                    call.arguments.join(" ")
                );
                vec![SiteVerdict {
                    site: handover.site,
                    fits: true,
                    reason,
                    expected_start: None,
                    start_within_seconds: None,
                }]
            }
            None => client.post("jobs/check", &self.hosted_request()?).await?,
        };
        job_report::show_dry_run(&self.job, &Listing::default(), &verdicts, json)
    }

    /// Fills in what follows from the place, and asks whether home's batch system reads the script itself.
    async fn settle(&mut self, client: &Client) -> anyhow::Result<Option<Handover>> {
        ensure!(
            self.job.inputs_from.is_empty(),
            "a script with a home-only directive runs in place, and so takes no inputs from a parent: use --after"
        );
        lowering::pass_on_exported(&mut self.job);
        expand_home(&mut self.job)?;
        number_default_logs(&mut self.job);
        let (start, job) = (self.working_directory(), &mut self.job);
        // Its files are where it reads and writes them.
        (job.inputs, job.outputs) = Default::default();
        for (log, letter) in [(&mut job.streams.output, ".o"), (&mut job.streams.error, ".e")] {
            let Some(log) = log else { continue };
            let mut path = start.join(log.to_string());
            if job.dialect != Dialect::Slurm && path.is_dir() {
                let index = if job.array.is_some() { ".{index}" } else { "" };
                path.push(format!("{{name}}{letter}{{job}}{index}"));
            }
            *log = Pattern::from(text(&path.components().collect::<PathBuf>())?);
        }
        client.post("jobs/handover", &self.tracked_request()?).await
    }

    fn working_directory(&self) -> PathBuf {
        self.directory.join(self.job.at_home.directory.as_deref().unwrap_or_default()).components().collect()
    }

    fn request(&self) -> anyhow::Result<JobRequest> {
        submit::request(&self.job, &Listing::default(), &self.directory, Some(self.key.clone()))
    }

    /// The batch system judges what the script asks for, so the node is told only what it shows.
    fn tracked_request(&self) -> anyhow::Result<JobRequest> {
        let mut request = self.request()?;
        let cpus = crate::api::types::Amount::Quantity(self.job.tasks.or(self.job.nodes).unwrap_or(1).into());
        request.resources.entry(CPUS.to_owned()).or_insert(cpus);
        (request.tasks, request.nodes, request.signal) = (None, None, None);
        (request.env, request.modules, request.partitions, request.constraints) = Default::default();
        Ok(request)
    }

    /// For a home whose managers do not read the script, so that the runner supplies its dialect.
    fn hosted_request(&self) -> anyhow::Result<JobRequest> {
        let job = &self.job;
        if let Some(it) = job.home_only().find(|it| it.delays_the_start()) {
            bail!(
                "line {}, {}: {}. This site has no batch system that reads a {}: remove the line, or use --after",
                it.line,
                it.text,
                it.reason,
                job.dialect
            );
        }
        for it in job.directives.iter().filter(|it| it.is_lost_in_place()) {
            terminal::warn(format_args!("line {}, {}, has no effect here: {}", it.line, it.text, it.reason));
        }
        let mut request = self.request()?;
        let environment = self.environment();
        // The owner's own module system comes with the variables, and may have modules that the site's has not.
        if environment.contains_key("MODULESHOME") {
            request.modules.clear();
        }
        request.in_place = Some(InPlaceRequest {
            working_directory: text(&self.working_directory())?,
            path: self.directory.join(&self.file).to_str().filter(|_| self.file.is_file()).map(str::to_owned),
            environment,
            appends: job.appends,
        });
        Ok(request)
    }

    fn environment(&self) -> BTreeMap<String, String> {
        let by_default = matches!(self.job.dialect, Dialect::Slurm | Dialect::Script);
        let all = self.job.at_home.inherits_all.unwrap_or(by_default);
        let own = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        own.filter(|(name, _)| name != "GRIDMOOT_TOKEN" && (all || LOGIN_VARIABLES.contains(&name.as_str())))
            .collect()
    }
}

/// Slurm takes these literally.
fn expand_home(job: &mut JobFile) -> anyhow::Result<()> {
    if !matches!(job.dialect, Dialect::GridEngine | Dialect::Pbs) {
        return Ok(());
    }
    let expanded = |path: String| {
        let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
        if !["~", "$HOME", "${HOME}"].contains(&first) {
            return Ok(path);
        }
        let home = std::env::home_dir().and_then(|home| home.into_os_string().into_string().ok());
        anyhow::Ok(home.with_context(|| format!("{path} needs your home directory: set HOME"))? + rest)
    };
    job.at_home.directory = job.at_home.directory.take().map(expanded).transpose()?;
    let streams = &mut job.streams;
    for file in [&mut streams.input, &mut streams.output, &mut streams.error].into_iter().flatten() {
        *file = expanded(file.to_string())?.into();
    }
    Ok(())
}

/// A scheduler puts the index in its own names for logs, and the array may have come from an option.
fn number_default_logs(job: &mut JobFile) {
    let logs = [&mut job.streams.output, &mut job.streams.error].into_iter().zip(job.at_home.default_logs);
    for log in logs.filter_map(|(log, is_default)| log.as_mut().filter(|_| is_default && job.array.is_some()))
    {
        if job.dialect == Dialect::Slurm {
            *log = "slurm-{job}_{index}.out".to_owned().into();
        } else if log.pieces().last() == Some(&Piece::JobId) {
            *log = format!("{log}.{{index}}").into();
        }
    }
}

fn text(path: &Path) -> anyhow::Result<String> {
    Ok(path.to_str().context("the current directory's name is not UTF-8: submit from another")?.to_owned())
}

/// Whether only the batch system can say what the name will be.
fn depends_on_the_start(log: &Pattern) -> bool {
    log.pieces().iter().any(|piece| matches!(piece, Piece::Host | Piece::ElementId))
}
