//! `demo`: three real nodes on loopback, and a burst of jobs that overflows from one to the others.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use gridmoot_config::{
    job::JobFile,
    site::ManagerKind,
    units::{Count, Percent},
};
use gridmoot_protocol::ids::User;
use gridmoot_runner::Confinement;
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
};

use super::{
    client::Client,
    follow,
    membership::{self, InitOptions},
    submit,
    terminal::{self, say},
};
use crate::{
    api::types::{JobState, SiteState, SiteStatus},
    drivers::local::probe_sandbox,
    site_dir::SiteDir,
};

/// Each site's name and CPUs. The first is home.
const SITES: [(&str, u64); 3] = [("home", 1), ("east", 3), ("west", 4)];
const JOBS: u64 = 24;
const NUMBERS_PER_JOB: usize = 150_000;
const START_WITHIN: Duration = Duration::from_secs(30);

pub async fn run() -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let root = tempfile::Builder::new()
        .prefix("gridmoot-demo-")
        .tempdir()
        .context("cannot make a temporary directory")?;
    let mut nodes = Vec::new();
    let outcome = tokio::select! {
        outcome = demonstrate(root.path(), &mut nodes) => outcome,
        _ = interrupt.recv() => Err(anyhow::anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow::anyhow!("terminated")),
    };
    for node in &mut nodes {
        node.kill().await?;
    }
    // Jobs outlive their nodes, and after an interruption may still be writing here.
    let deadline = Instant::now() + Duration::from_secs(5);
    while let Err(error) = gridmoot_runner::remove_tree(root.path()) {
        ensure!(Instant::now() < deadline, "cannot remove {}: {error}", root.path().display());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    outcome?;
    say!("The nodes are stopped and their files removed.");
    Ok(())
}

async fn demonstrate(root: &Path, nodes: &mut Vec<Child>) -> anyhow::Result<()> {
    let trusted = match probe_sandbox(root, &Confinement::default()).await? {
        Ok(()) => None,
        Err(reason) => {
            say!(
                "This machine cannot make sandboxes: {reason}.\nSo the demo's own jobs run unconfined, as you.\n"
            );
            Some(User {
                name: crate::api::account_name(nix::unistd::geteuid().as_raw())?,
                site: SITES[0].0.parse()?,
            })
        }
    };
    say!("Starting three sites on loopback. east and west join home's federation by invitation.\n");
    let home = SiteDir(root.join(SITES[0].0));
    for (started, (name, slots)) in SITES.into_iter().enumerate() {
        let join = (started > 0).then(|| membership::invite(&home, START_WITHIN)).transpose()?;
        let options = InitOptions {
            site: name.parse()?,
            join: join.map(|invitation| invitation.to_string()),
            listen: Some("127.0.0.1:0".parse().map_err(anyhow::Error::msg)?),
            reach: Default::default(),
            api: None,
            manager: Some(ManagerKind::Local),
            slots: Some(Count(slots)),
            lend: Some(Percent(100)),
        };
        let dir = SiteDir(root.join(name));
        membership::create(&dir, options, trusted.clone()).await?;
        nodes.push(start_node(&dir)?);
        await_sites(&Client::connect(&home)?, started + 1, &dir).await?;
    }
    let client = Client::connect(&home)?;
    super::sites::run(&client, None, false).await?;
    burst(&client, &root.join("work")).await
}

fn start_node(dir: &SiteDir) -> anyhow::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("--dir")
        .arg(&dir.0)
        .arg("node")
        .stdin(Stdio::null())
        .stderr(File::create(dir.0.join("node.log"))?);
    Ok(command.kill_on_drop(true).spawn()?)
}

async fn await_sites(home: &Client, count: usize, newest: &SiteDir) -> anyhow::Result<()> {
    let deadline = Instant::now() + START_WITHIN;
    while Instant::now() < deadline {
        let sites: Vec<SiteStatus> = home.get("sites", &()).await.unwrap_or_default();
        if sites.iter().filter(|site| site.state != SiteState::Unreachable).count() == count {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    bail!("a site did not come up. Its log says:\n{}", fs::read_to_string(newest.0.join("node.log"))?)
}

/// Submits jobs that each sort a file, and checks every result against a sort done here.
async fn burst(client: &Client, work: &Path) -> anyhow::Result<()> {
    say!(
        "\nSubmitting {JOBS} jobs at home, which has one CPU. Each sorts its own file of {NUMBERS_PER_JOB} numbers."
    );
    fs::create_dir(work)?;
    let (mut requests, mut expected) = (Vec::new(), Vec::new());
    for job in 0..JOBS {
        let mut numbers: Vec<u32> =
            std::iter::repeat_with(|| fastrand::u32(..)).take(NUMBERS_PER_JOB).collect();
        let text = |numbers: &[u32]| numbers.iter().map(|number| format!("{number}\n")).collect::<String>();
        let (input, output) = (format!("numbers-{job}.txt"), format!("sorted-{job}.txt"));
        fs::write(work.join(&input), text(&numbers))?;
        numbers.sort_unstable();
        let command = ["sort", "-n", "-o", &output, &input].map(str::to_owned).into();
        requests.push(
            submit::prepare(
                client,
                &JobFile { command, inputs: vec![input], ..JobFile::default() },
                work,
                None,
            )
            .await?,
        );
        expected.push((output, text(&numbers)));
    }
    let started = Instant::now();
    let jobs =
        futures::future::try_join_all(requests.iter().map(|request| submit::send(client, request))).await?;
    let bar = terminal::element_bar(JOBS);
    let mut ran_at: BTreeMap<String, usize> = BTreeMap::new();
    for (job, (output, sorted)) in jobs.iter().zip(&expected) {
        let job = follow::until_finished(client, &job.id, |_| {}).await?;
        ensure!(
            job.state == JobState::Succeeded,
            "job {} {}: {}",
            job.id,
            job.state,
            job.reason.unwrap_or_default()
        );
        ensure!(fs::read_to_string(work.join(output))? == *sorted, "{output} came home wrong");
        *ran_at.entry(job.site.unwrap_or_default()).or_default() += 1;
        bar.inc(1);
    }
    bar.finish_and_clear();
    say!("");
    let row = |(name, _): (&str, u64)| {
        let count = ran_at.get(name).copied().unwrap_or(0);
        [name.to_owned(), count.to_string(), "#".repeat(count)]
    };
    terminal::table(Some(["RAN AT", "JOBS", ""]), SITES.map(row))?;
    say!(
        "\nAll {JOBS} results came home in {:.1} s, and each was verified byte for byte.",
        started.elapsed().as_secs_f64()
    );
    Ok(())
}
