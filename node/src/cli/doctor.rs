//! `doctor`: a real job in each of the site's shares, which tries what a job must not be able to do.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use gridmoot_config::job::JobFile;
use reqwest::Method;
use serde::Serialize;

use super::{client::Client, follow, outputs, show::Fields, submit, terminal};
use crate::{
    api::{
        admin::Orders,
        types::{JobState, JobStatus, Selection, ShareStatus, SiteState, SiteStatus},
    },
    site_dir::SiteDir,
};

/// Writes a word for each thing that it can do. `$1` is the site's directory.
const PROBE: &str = r#"
can() { word=$1; shift; if "$@" >/dev/null 2>&1; then echo "$word"; fi; }
{
    id -un 2>/dev/null || id -u
    can input grep -q probe input
    can key cat "$1/key"
    can store ls "$1/store"
    can socket test -S "$1/api.sock"
    can root test "$(id -u)" = 0
    can system test -w /etc -o -w /usr
    can processes test "$(ls /proc | grep -c '^[0-9]')" -gt 10
    can network test "$(grep -c : /proc/net/dev)" -gt 1 -a "$(grep -c . /proc/net/route)" -gt 1
    can launcher sh -c 'test -n "$SLURM_JOB_ID" && srun --ntasks=1 true'
} >findings
"#;

/// Each of the probe's words, what it means, and the kinds of isolation that must prevent it.
const POWERS: [(&str, &str, &[&str]); 7] = [
    ("key", "read the site's key", &["sandbox", "account"]),
    ("store", "read the site's store", &["sandbox", "account"]),
    ("root", "act as root", &["sandbox", "account"]),
    ("system", "write to the system", &["sandbox", "account"]),
    ("socket", "see the node's socket", &["sandbox"]),
    ("processes", "see other processes", &["sandbox"]),
    ("network", "use the network", &["sandbox"]),
];

/// A phrase of a failure, and what mends it.
const REMEDIES: [(&str, &str); 9] = [
    (
        "namespace",
        "allow user namespaces where jobs run (sysctl user.max_user_namespaces), or use isolation = \"account\"",
    ),
    ("cannot act as", "give the node's account the sudoers rule in docs/security.md"),
    ("no account for", "add `pool_accounts` to the share"),
    ("drained", "gridmoot resume"),
    ("cannot be run", "put the batch system's commands on the node's PATH, or set `commands`"),
    ("failed (", "check that the batch system's commands work for the node's account"),
    (
        "runner",
        "check that compute nodes see the spool at the same path and may run programs from it, or set `spool`",
    ),
    ("only for the users", "it takes only its `trusted_users`: try `gridmoot run --queue` as one of them"),
    ("is not open to", "it takes only its `users`: add this account to them for the probe"),
];

#[derive(Default, Serialize)]
struct Finding {
    share: String,
    isolation: String,
    works: bool,
    seconds: Option<f64>,
    account: Option<String>,
    /// What the probe could do, and what it could not.
    can: Vec<&'static str>,
    cannot: Vec<&'static str>,
    problem: Option<String>,
    remedy: Option<&'static str>,
}

pub async fn run(client: &Client, dir: &SiteDir, timeout: Duration, json: bool) -> anyhow::Result<u8> {
    let Orders { placement, .. } = client.get("admin/orders", &()).await?;
    let sites: Vec<SiteStatus> = client.get("sites", &()).await?;
    let home = sites
        .iter()
        .find(|site| site.state == SiteState::Home)
        .context("the node does not list its own site")?;
    let probes = home.shares.iter().map(|share| examine(client, dir, home, share, timeout));
    let findings = futures::future::join_all(probes).await;
    let unreachable = Vec::from_iter(
        sites.iter().filter(|site| site.state == SiteState::Unreachable).map(|site| &site.name),
    );
    if json {
        terminal::json(
            &serde_json::json!({ "shares": findings, "unreachable_sites": unreachable, "placement": placement }),
        )?;
    } else {
        let mut fields = Fields::default();
        fields.add("shares", findings.is_empty().then_some("none: the site only submits"));
        findings.iter().for_each(|finding| describe(finding, &mut fields));
        let advice = |name| {
            format!("{name}: its node is down, or neither site can connect to the other's `listen` port")
        };
        fields.add("out of reach", unreachable.iter().map(advice)).add_placement(&placement);
        fields.print()?;
    }
    Ok(findings.iter().any(|finding| !finding.works).into())
}

fn describe(finding: &Finding, fields: &mut Fields) {
    let listed = |powers: &[&str]| (!powers.is_empty()).then(|| powers.join("; "));
    let verdict = match (finding.works, finding.seconds) {
        (true, Some(seconds)) => format!("works: an input went in and an output came home in {seconds:.1} s"),
        _ => "does not work".to_owned(),
    };
    fields
        .add(&finding.share, [verdict])
        .add("  isolation", [&finding.isolation])
        .add("  runs as", &finding.account);
    fields.add("  a job cannot", listed(&finding.cannot)).add("  a job can", listed(&finding.can));
    fields
        .add("  problem", finding.problem.iter().flat_map(|problem| problem.lines()))
        .add("  to mend it", finding.remedy);
}

async fn examine(
    client: &Client,
    dir: &SiteDir,
    home: &SiteStatus,
    share: &ShareStatus,
    timeout: Duration,
) -> Finding {
    let (mut finding, began) = (
        Finding { share: share.name.clone(), isolation: share.isolation.clone(), ..Finding::default() },
        Instant::now(),
    );
    let printed = match probe(client, dir, home, share, timeout).await {
        Ok(printed) => printed,
        Err(error) => {
            let problem = format!("{error:#}");
            let remedy =
                REMEDIES.iter().find(|(phrase, _)| problem.contains(phrase)).map(|(_, remedy)| *remedy);
            return Finding { problem: Some(problem), remedy, ..finding };
        }
    };
    let (account, words) = printed.split_once('\n').unwrap_or_default();
    let (words, mut breaches) = (BTreeSet::from_iter(words.lines()), Vec::new());
    for (word, power, prevented_by) in POWERS {
        if words.contains(word) { &mut finding.can } else { &mut finding.cannot }.push(power);
        breaches.extend(
            (words.contains(word) && prevented_by.contains(&share.isolation.as_str())).then_some(power),
        );
    }
    finding.can.extend(words.contains("launcher").then_some("start tasks with srun"));
    if !words.contains("input") {
        finding.problem = Some("the probe's input did not arrive".to_owned());
    } else if !breaches.is_empty() {
        finding.problem = Some(format!("its isolation is broken: a job can {}", breaches.join(", and ")));
        finding.remedy =
            Some("drain the share, and check the modes of the site's files and the account's groups");
    }
    Finding {
        works: finding.problem.is_none(),
        seconds: Some(began.elapsed().as_secs_f64()),
        account: Some(account.to_owned()),
        ..finding
    }
}

/// Returns what the probe found. It leaves no job behind.
async fn probe(
    client: &Client,
    dir: &SiteDir,
    home: &SiteStatus,
    share: &ShareStatus,
    timeout: Duration,
) -> anyhow::Result<String> {
    if let Some(problem) = &share.problem {
        bail!("it takes no jobs: {problem}");
    }
    let work = tempfile::tempdir()?;
    fs::write(work.path().join("input"), "probe")?;
    let job = JobFile {
        name: Some("gridmoot doctor".to_owned()),
        command: ["/bin/sh", "-c", PROBE, "probe", &dir.0.to_string_lossy()].map(str::to_owned).into(),
        queue: Some(share.name.parse()?),
        time_seconds: Some(share.max_time_seconds.unwrap_or(60).min(60)),
        inputs: vec!["input".to_owned()],
        sites: vec![home.name.parse()?],
        ..JobFile::default()
    };
    let id = submit::send(client, &submit::prepare(client, &job, work.path(), None).await?).await?.id;
    let outcome = await_end(client, &id, timeout).await;
    let landed = match &outcome {
        Ok(status) => outputs::bring_home(client, status).await,
        Err(_) => Ok(()),
    };
    client.post::<JobStatus>(&format!("jobs/{id}/cancel"), &Selection::default()).await?;
    if tokio::time::timeout(Duration::from_secs(10), follow::until_finished(client, &id, |_| {}))
        .await
        .is_ok()
    {
        client.send(client.request(Method::DELETE, &format!("jobs/{id}")).query(&[("force", true)])).await?;
    }
    outcome.and(landed)?;
    fs::read_to_string(work.path().join("findings")).context("the probe's output did not come home")
}

/// A job that its share hands back would be tried again for ever, so that counts as its end.
async fn await_end(client: &Client, id: &str, timeout: Duration) -> anyhow::Result<JobStatus> {
    let deadline = Instant::now() + timeout;
    loop {
        let status = client.status(id).await?;
        let reasons = Vec::from_iter(
            status.waiting_for.iter().map(|verdict| verdict.reason.clone()).chain(status.notes.clone()),
        )
        .join("; ");
        match status.state {
            JobState::Succeeded => return Ok(status),
            state if state.is_final() => bail!("the probe {state}: {}", status.reason.unwrap_or_default()),
            _ if reasons.contains("handed the job back") || reasons.contains("turns the job away") => {
                bail!("the site {reasons}")
            }
            state if Instant::now() >= deadline => {
                bail!("the probe was still {state} at the --timeout. {reasons}")
            }
            _ => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
