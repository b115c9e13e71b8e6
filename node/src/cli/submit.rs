//! `submit` and `run`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use gridmoot_config::{
    job::JobFile,
    units::{Count, Size, Span},
};
use gridmoot_protocol::{
    files::RelativePath,
    ids::{Label, ShareChoice, SiteName},
    requirements::Launcher,
    resources::{CPUS, GPUS, MEMORY},
    workflow::Array,
};

use super::{
    client::{Client, NodeAway, patiently},
    follow, in_place,
    inputs::Listing,
    job_report, logs, lowering, outputs, roaming, show,
    terminal::{self, say},
    workflow::WorkflowOptions,
};
use crate::api::types::{JobRequest, JobStatus, Selection, SiteVerdict, amounts};

/// Inputs this large are not read before the node has said that some site can run the job.
const CHECK_FIRST_FROM_BYTES: u64 = 8 << 20;

#[derive(Args)]
pub struct JobOptions {
    /// A job file: a script, TOML, HTCondor, JSDL or RSL. Options override it, and add to its inputs, outputs and variables
    file: Option<PathBuf>,
    /// A name to know the job by
    #[arg(long)]
    name: Option<String>,
    /// The project that the ledger books it to
    #[arg(long, value_name = "NAME")]
    project: Option<Label>,
    /// CPUs in all [default: one for each task]
    #[arg(long, short, value_name = "N")]
    cpus: Option<Count>,
    /// Memory in all, such as 512M or 4G [default: the machine's memory per CPU]
    #[arg(long, short, alias = "mem", value_name = "SIZE")]
    memory: Option<Size>,
    /// GPUs
    #[arg(long, value_name = "N")]
    gpus: Option<Count>,
    /// The model or vendor that the GPUs must be of, such as a100
    #[arg(long, value_name = "NAME")]
    gpu_model: Option<String>,
    /// The least memory of each GPU
    #[arg(long, value_name = "SIZE")]
    gpu_memory: Option<Size>,
    /// The least scratch space
    #[arg(long, value_name = "SIZE")]
    scratch: Option<Size>,
    /// Software that the host must have, such as gcc/12; a module is loaded for the job (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    needs: Vec<String>,
    /// A data set that the host must have; the job finds it at $GRIDMOOT_DATA_NAME (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    data: Vec<String>,
    /// Processes that the job starts itself, with srun or mpirun; they share the CPUs equally
    #[arg(long, alias = "ntasks", value_name = "N")]
    tasks: Option<Count>,
    /// Machines to spread the tasks over [default: as few as will do]
    #[arg(long, value_name = "N")]
    nodes: Option<Count>,
    /// Run only in this queue: QUEUE, QUEUE@MANAGER or @MANAGER
    #[arg(long, short, alias = "partition")]
    queue: Option<ShareChoice>,
    /// Allow a second start, if its host falls silent or its machine fails
    #[arg(long)]
    rerunnable: bool,
    /// How long the host of a rerunnable job may be silent [default: 2m]
    #[arg(long)]
    lease: Option<Span>,
    /// The time limit, such as 90s, 30m or 01:30:00 [default: the host's]
    #[arg(long, short)]
    time: Option<Span>,
    /// Run once for each index, such as 1-100, or 1-100%5 for five at a time; the job sees it in GRIDMOOT_ARRAY_INDEX
    #[arg(long, short, value_name = "INDICES")]
    array: Option<Array>,
    #[command(flatten)]
    workflow: WorkflowOptions,
    /// A file or directory to send with the job (repeatable); {index} in its name stands for each element's
    #[arg(long, short, value_name = "PATH")]
    input: Vec<String>,
    /// A file, directory or pattern to bring home (repeatable) [default: all that the job writes]
    #[arg(long, short, value_name = "PATH")]
    output: Vec<RelativePath>,
    /// NAME=VALUE, or NAME to pass on your own (repeatable); nothing else is passed on
    #[arg(long, short, value_name = "VARIABLE")]
    env: Vec<String>,
    /// Run only at these sites (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    site: Vec<SiteName>,
    /// Never run at these sites (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exclude_site: Vec<SiteName>,
    /// Let a script travel although it names no inputs
    #[arg(long)]
    anywhere: bool,
    /// Submitting again with the same key gives the same job, not a second one
    #[arg(long)]
    key: Option<String>,
    /// Show the job and where it could run, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// The command and its arguments, or the arguments of a script
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn submit(
    connect: impl Fn() -> anyhow::Result<Client>,
    options: JobOptions,
    json: bool,
) -> anyhow::Result<()> {
    let Some((_, status)) = submit_or_show(connect, options, json).await? else { return Ok(()) };
    if json {
        return terminal::json(&status);
    }
    say!("{}", status.id);
    Ok(())
}

pub async fn run(
    connect: impl Fn() -> anyhow::Result<Client>,
    options: JobOptions,
    json: bool,
) -> anyhow::Result<u8> {
    let mut interrupts = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    let submitted = tokio::select! {
        submitted = submit_or_show(connect, options, json) => submitted?,
        _ = interrupts.recv() => bail!("interrupted; `gridmoot jobs` shows whether the job had been submitted"),
    };
    let Some((client, status)) = submitted else { return Ok(0) };
    let finish = async {
        let bar = terminal::element_bar(show::total(&status.elements));
        let printing = logs::print(&client, &status, true, None, json, &bar);
        let following =
            follow::until_finished(&client, &status.id, |status| follow::show_progress(&bar, 0, status));
        let ((), finished) = tokio::try_join!(printing, following)?;
        bar.finish_and_clear();
        outputs::bring_home(&client, &finished).await?;
        follow::report(&finished, false);
        anyhow::Ok(finished.exit_code.unwrap_or(1))
    };
    let interrupted = async {
        interrupts.recv().await;
        terminal::warn(format_args!(
            "cancelling job {}; press Ctrl-C again to stop waiting for that",
            status.id
        ));
        let path = format!("jobs/{}/cancel", status.id);
        tokio::select! {
            sent = patiently(async || client.post::<JobStatus>(&path, &Selection::default()).await) => sent?,
            _ = interrupts.recv() => bail!("job {0} is not cancelled: run `gridmoot cancel {0}` when the node is back", status.id),
        };
        in_place::cancel(&status, None).await;
        interrupts.recv().await;
        Ok(130)
    };
    tokio::select! {
        code = finish => code,
        code = interrupted => code,
    }
}

/// `None` after a dry run.
async fn submit_or_show(
    connect: impl Fn() -> anyhow::Result<Client>,
    options: JobOptions,
    json: bool,
) -> anyhow::Result<Option<(Client, JobStatus)>> {
    let (dry_run, key) = (options.dry_run, options.key.clone());
    let directory = std::env::current_dir().context("the current directory cannot be read")?;
    let (file, job) = (options.file.clone(), options.into_job()?);
    if let Some(file) = file.filter(|_| job.runs_in_place()) {
        let script = in_place::Script { job, file, directory, key: key.unwrap_or_else(crate::random_key) };
        let client = connect()?;
        if client.roamer().is_some() {
            bail!(
                "a batch script runs in place, among files that this machine does not share with the site: name its inputs with --input, or say --anywhere"
            );
        }
        return match dry_run {
            true => script.show_dry_run(&client, json).await.map(|()| None),
            false => script.submit(&client).await.map(|status| Some((client, status))),
        };
    }
    let job = lowering::to_plain_job(job, &directory)?;
    let client = connect()?;
    if !dry_run {
        let mut request = prepare(&client, &job, &directory, key).await?;
        client.roamer().map_or(Ok(()), |roamer| roamer.authorise(&mut request))?;
        let status = send(&client, &request).await?;
        if let Some(roamer) = client.roamer() {
            roamer.note_submission(&status).await?;
        }
        status.remarks.iter().for_each(|it| terminal::warn(format_args!("{it}")));
        return Ok(Some((client, status)));
    }
    let listing = Listing::gather(&directory, &job)?;
    let verdicts: Vec<SiteVerdict> =
        client.post("jobs/check", &request(&job, &listing, &directory, key)?).await?;
    job_report::show_dry_run(&job, &listing, &verdicts, json)?;
    Ok(None)
}

/// Uploads the job's inputs, and returns the request that submits it.
pub async fn prepare(
    client: &Client,
    job: &JobFile,
    directory: &Path,
    key: Option<String>,
) -> anyhow::Result<JobRequest> {
    let listing = Listing::gather(directory, job)?;
    let mut request = request(job, &listing, directory, key)?;
    if job.inputs.is_empty() {
        return Ok(request);
    }
    for name in &listing.awaited {
        terminal::warn(format_args!(
            "{name} does not exist yet, and will be taken from the parents' outputs"
        ));
    }
    if listing.bytes() >= CHECK_FIRST_FROM_BYTES {
        client.post::<Vec<SiteVerdict>>("jobs/check", &request).await?;
    }
    let inputs = crate::blocking(|| listing.hash()).await?;
    inputs.upload(client).await?;
    (request.inputs, request.indexed_inputs) = (inputs.entries, inputs.indexed);
    Ok(request)
}

/// If the node dies before it answers, the same key is sent again, so there is exactly one job.
pub async fn send(client: &Client, request: &JobRequest) -> anyhow::Result<JobStatus> {
    match client.post("jobs", request).await {
        Err(error) if error.downcast_ref::<NodeAway>().is_some_and(|away| !away.unsent) => {
            let key = request.key.as_deref().unwrap_or_default();
            // A key names a job only at one origin.
            let at = client.roamer().map(|roamer| format!("--at {} ", roamer.chosen())).unwrap_or_default();
            patiently(async || client.post("jobs", request).await).await.with_context(|| {
                format!(
                    "the job may have been accepted; to be sure of just one, submit it again with {at}--key {key}"
                )
            })
        }
        Err(error) if client.roamer().is_some() => Err(roaming::suggest_another(error)),
        outcome => outcome,
    }
}

pub fn request(
    job: &JobFile,
    listing: &Listing,
    directory: &Path,
    key: Option<String>,
) -> anyhow::Result<JobRequest> {
    let strings = |names: &[SiteName]| names.iter().map(ToString::to_string).collect();
    let calls = job
        .script
        .iter()
        .flat_map(|script| [(Launcher::Srun, script.calls_srun), (Launcher::Mpirun, script.calls_mpirun)]);
    Ok(JobRequest {
        key: Some(key.unwrap_or_else(crate::random_key)),
        name: job.name.clone(),
        project: job.project.as_ref().map(ToString::to_string),
        command: job.command.clone(),
        script: lowering::script(job),
        streams: job.streams.clone(),
        signal: job.signal,
        env: job.env.clone(),
        resources: amounts(&job.resources),
        gpu_model: job.gpu_model.clone(),
        gpu_memory_bytes: job.gpu_memory_bytes,
        scratch_bytes: job.scratch_bytes,
        modules: job.modules.clone(),
        needs: job.needs.clone(),
        data: job.data.clone(),
        partitions: job.partitions.clone(),
        constraints: job.constraints.clone(),
        launchers: calls.filter_map(|(launcher, called)| called.then_some(launcher)).collect(),
        tasks: job.tasks,
        nodes: lowering::nodes(job),
        queue: job.queue.as_ref().map(ToString::to_string),
        rerunnable: job.rerunnable,
        lease_seconds: job.lease_seconds,
        time_seconds: job.time_seconds,
        array: job.array.as_ref().map(ToString::to_string),
        inputs: Default::default(),
        indexed_inputs: Default::default(),
        awaited_inputs: listing.asked_of_parents().map(ToString::to_string).collect(),
        after: job.after.clone(),
        inputs_from: job.inputs_from.clone(),
        throttle: job.throttle.and_then(std::num::NonZeroU32::new),
        tags: job.tags.clone(),
        sources: listing.real_paths.clone(),
        outputs: job.outputs.iter().map(ToString::to_string).collect(),
        sites: strings(&job.sites),
        exclude_sites: strings(&job.exclude_sites),
        directory: Some(
            directory
                .to_str()
                .context("the current directory's name is not UTF-8: submit from another")?
                .to_owned(),
        ),
        umask: Some(outputs::umask()),
        in_place: None,
        batch: None,
        mandate: None,
    })
}

impl JobOptions {
    /// The options that were given, of those that replace a file's directive.
    fn overriding(&self) -> impl Iterator<Item = &'static str> {
        let options = [
            ("name", self.name.is_some()),
            ("cpus", self.cpus.is_some()),
            ("memory", self.memory.is_some()),
            ("gpus", self.gpus.is_some()),
            ("scratch", self.scratch.is_some()),
            ("tasks", self.tasks.is_some()),
            ("nodes", self.nodes.is_some()),
            ("time", self.time.is_some()),
            ("array", self.array.is_some()),
            ("queue", self.queue.is_some()),
            ("lease", self.lease.is_some()),
        ];
        options.into_iter().filter_map(|(option, given)| given.then_some(option))
    }

    fn into_job(self) -> anyhow::Result<JobFile> {
        let mut job = match &self.file {
            Some(file) if !file.exists() => {
                bail!("there is no job file {0}. To run a command, put -- before it: -- {0}", file.display())
            }
            Some(file) => JobFile::read(file)?,
            None if self.command.is_empty() => {
                bail!("name a job file, or a command after --: gridmoot submit -- hostname")
            }
            None => JobFile::default(),
        };
        self.overriding().for_each(|option| job.note_override(option));
        if self.cpus == Some(Count(0)) {
            bail!("a job needs at least one CPU");
        }
        let amounts = [
            (CPUS, self.cpus.map(|count| count.0)),
            (GPUS, self.gpus.map(|count| count.0)),
            (MEMORY, self.memory.map(|size| size.0)),
        ];
        for (name, amount) in amounts {
            amount.into_iter().for_each(|amount| job.resources.quantities.set(name, amount));
        }
        for variable in self.env {
            let (name, value) = match variable.split_once('=') {
                Some((name, value)) => (name.to_owned(), value.to_owned()),
                None => (
                    variable.clone(),
                    std::env::var(&variable).with_context(|| {
                        format!("--env {variable}: write {variable}=VALUE, or export it first")
                    })?,
                ),
            };
            job.env.insert(name, value);
        }
        job.name = self.name.or(job.name);
        job.project = self.project.or(job.project);
        job.time_seconds = self.time.map(Span::seconds).or(job.time_seconds);
        job.tasks = self.tasks.map(|count| count.0 as u32).or(job.tasks);
        job.nodes = self.nodes.map(|count| count.0 as u32).or(job.nodes);
        job.gpu_model = self.gpu_model.or(job.gpu_model);
        job.gpu_memory_bytes = self.gpu_memory.map(|size| size.0).or(job.gpu_memory_bytes);
        job.scratch_bytes = self.scratch.map(|size| size.0).or(job.scratch_bytes);
        job.needs.extend(self.needs);
        job.data.extend(self.data);
        if self.queue.is_some() {
            job.partitions.clear();
        }
        job.queue = self.queue.or(job.queue);
        job.rerunnable |= self.rerunnable;
        job.anywhere |= self.anywhere;
        job.lease_seconds = self.lease.map(Span::seconds).or(job.lease_seconds);
        if let Some(Array { indices, throttle }) = self.array {
            (job.array, job.throttle) = (Some(indices), throttle.map(Into::into).or(job.throttle));
        }
        self.workflow.add_to(&mut job);
        job.inputs.extend(self.input);
        job.outputs.extend(self.output);
        job.exclude_sites.extend(self.exclude_site);
        if !self.site.is_empty() {
            job.sites = self.site;
        }
        if !self.command.is_empty() {
            job.command = self.command;
        }
        Ok(job)
    }
}
