//! Any other batch system, through a program of the site's. docs/batch-systems.md has its contract.

mod answers;

use std::path::Path;

use anyhow::Context;
use gridmoot_config::site;
use gridmoot_protocol::{
    ids::AttemptId,
    resources::{CPUS, GPUS, MEMORY},
};

use super::{
    batch::{IDS_IN_A_COMMAND, Listed, Order, Scheduler},
    command::{Call, Commands, Failure},
    inventory::Inventory,
    submission::mebibytes,
};

/// `EX_TEMPFAIL` of sysexits.h.
const AT_LIMIT: i32 = 75;

pub(super) struct Script {
    program: String,
}

impl Script {
    pub fn new(program: &Path) -> Self {
        Self { program: program.display().to_string() }
    }

    async fn ask(&self, commands: &Commands, verb: &str, ids: &[&str]) -> Result<String, Failure> {
        commands.run(&self.program, &[&[verb], ids].concat()).await
    }
}

impl Scheduler for Script {
    const SPANS_MACHINES: bool = false;

    async fn inventory(&self, commands: &Commands, _: &site::Manager) -> anyhow::Result<Inventory> {
        let printed = self.ask(commands, "capacity", &[]).await?;
        answers::capacity(&printed)
            .with_context(|| format!("cannot read what `{} capacity` printed", self.program))
    }

    async fn request(&self, _: &Commands, order: Order<'_>) -> anyhow::Result<Call> {
        Ok(Call {
            program: self.program.clone(),
            arguments: ["submit".to_owned()].into_iter().chain(fields(order)).collect(),
            input: order.launcher.script(order.submission, "GRIDMOOT_POSITION"),
            give_up_at: None,
        })
    }

    fn accepted(&self, printed: &str) -> Option<String> {
        printed.split_whitespace().last().map(str::to_owned)
    }

    fn is_at_limit(failure: &Failure) -> bool {
        failure.code == Some(AT_LIMIT)
    }

    async fn all_jobs(&self, commands: &Commands) -> Result<String, Failure> {
        let (printed, mut alive) = (self.ask(commands, "find", &[]).await?, Vec::new());
        let ids = Vec::from_iter(printed.lines().filter_map(|line| line.split_whitespace().next()));
        for ids in ids.chunks(IDS_IN_A_COMMAND) {
            for line in self.ask(commands, "status", ids).await?.lines() {
                if let [id, "queued" | "running" | "stuck", ..] = Vec::from_iter(line.split_whitespace())[..]
                {
                    alive.push(id.to_owned());
                }
            }
        }
        Ok(alive.join(" "))
    }

    async fn list(&self, commands: &Commands, followed: &[AttemptId]) -> anyhow::Result<Vec<Listed>> {
        let printed = self.ask(commands, "find", &[]).await?;
        let mut found = answers::found(&printed)?;
        found.retain(|_, attempt| followed.binary_search(attempt).is_ok());
        let mut listed = Vec::new();
        for ids in Vec::from_iter(found.keys().copied()).chunks(IDS_IN_A_COMMAND) {
            listed.extend(answers::states(&self.ask(commands, "status", ids).await?, &found)?);
        }
        Ok(listed)
    }

    async fn cancel(&self, commands: &Commands, ids: &[String]) -> Result<(), Failure> {
        self.ask(commands, "cancel", &Vec::from_iter(ids.iter().map(String::as_str))).await.map(drop)
    }
}

/// Every field is always there, and is empty where it has no value.
fn fields(Order { submission, share, .. }: Order) -> impl Iterator<Item = String> {
    fn text(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let terms = &submission.terms;
    let stated = |name| Some(terms.grant.get(name)).filter(|amount| *amount > 0);
    let fields = [
        ("tag", submission.tag.to_string()),
        ("count", submission.tag.count.to_string()),
        ("queue", terms.queue.to_string()),
        ("cpus", terms.grant.get(CPUS).to_string()),
        ("tasks", terms.tasks.to_string()),
        ("memory_mib", text(stated(MEMORY).map(mebibytes))),
        ("gpus", text(stated(GPUS))),
        ("seconds", text(terms.seconds)),
        ("account", text(share.account.as_ref())),
        ("qos", text(share.qos.as_ref())),
        ("guest", text(terms.guest.then_some("yes"))),
        ("owner", text(terms.plain_owner())),
    ];
    fields.into_iter().map(|(name, value)| format!("{name}={value}"))
}
