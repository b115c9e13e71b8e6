//! `ledger`.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use futures::TryStreamExt;
use gridmoot_protocol::{
    ids::AttemptId,
    ledger::{Period, Totals},
};
use reqwest::{Method, Response};
use serde::Serialize;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{
    client::Client,
    show,
    terminal::{self, say},
};
use crate::{
    api::ledger::{BalanceLine, BalanceQuery, Closing, CorrectionRequest, Group, PeriodStatus},
    blocking,
    ledger::{self, Verified},
};

const BROKE_OFF: &str = "the export broke off; the node's log may say why";

#[derive(Args)]
pub struct Options {
    /// Any of site, user and project, with commas
    #[arg(long, default_value = "site")]
    by: String,
    /// Only this month, such as 2027-01 [default: all]
    #[arg(long)]
    period: Option<Period>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// List the periods, and which are closed
    Periods,
    /// Print a month's receipts as CSV, each with its signatures
    Export {
        /// Such as 2027-01
        period: Period,
    },
    /// Check every signature and sum of the site's ledger, or with no node those of an exported file
    Verify { file: Option<PathBuf> },
    /// Fix a month's totals and hash for good; what comes late goes into the next open one
    Close {
        period: Period,
        /// Even if it has not ended, or has receipts that their origins have not answered
        #[arg(long)]
        force: bool,
    },
    /// Append a correction to the receipt of an attempt that this site has hosted
    Correct {
        /// As the export names it
        attempt: AttemptId,
        /// What to add; negative for a refund
        #[arg(long, allow_negative_numbers = true)]
        amount: i64,
        #[arg(long)]
        reason: String,
    },
}

#[derive(Serialize)]
struct Finding {
    federation: String,
    site: String,
    user: Option<String>,
    #[serde(flatten)]
    status: PeriodStatus,
}

pub async fn run(
    Options { by, period, command }: Options,
    connect: impl Fn() -> anyhow::Result<Client>,
    json: bool,
) -> anyhow::Result<()> {
    let Some(command) = command else {
        let query = BalanceQuery { period: period.map(|period| period.to_string()), by: Some(by) };
        return print_balances(connect()?.get("ledger", &query).await?, json);
    };
    ensure!(period.is_none() && by == "site", "--period and --by go with `gridmoot ledger` alone");
    match command {
        Command::Periods => print_periods(connect()?.get("ledger/periods", &()).await?, json),
        Command::Export { period } => {
            ensure!(!json, "an export is CSV: `gridmoot ledger --period {period} --json` gives its sums");
            let mut response = export(&connect()?, &period.to_string()).await?;
            while let Some(piece) = response.chunk().await.context(BROKE_OFF)? {
                terminal::write_out(&piece)?;
            }
            Ok(())
        }
        Command::Verify { file: Some(path) } => print_findings(vec![verify_file(&path)?], json),
        Command::Verify { file: None } => print_findings(verify_site(&connect()?).await?, json),
        Command::Close { period, force } => {
            let path = format!("ledger/periods/{period}/close");
            print_periods(vec![connect()?.post(&path, &Closing { force }).await?], json)
        }
        Command::Correct { attempt, amount, reason } => {
            let request = CorrectionRequest { attempt: attempt.to_string(), amount, reason };
            let made: CorrectionRequest = connect()?.post("ledger/corrections", &request).await?;
            if json {
                return terminal::json(&made);
            }
            say!("The correction is signed. It counts once the job's origin has countersigned it.");
            Ok(())
        }
    }
}

async fn export(client: &Client, period: &str) -> anyhow::Result<Response> {
    client.send(client.request(Method::GET, &format!("ledger/periods/{period}"))).await
}

fn verify_file(path: &Path) -> anyhow::Result<Verified> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    ledger::verify(file).with_context(|| format!("{} does not verify", path.display()))
}

async fn verify_site(client: &Client) -> anyhow::Result<Vec<Verified>> {
    let mut all = Vec::new();
    for PeriodStatus { period, .. } in client.get::<Vec<PeriodStatus>>("ledger/periods", &()).await? {
        let sums = async || {
            let query = BalanceQuery { period: Some(period.clone()), by: None };
            let mut sums = [Totals::default(); 2];
            for line in client.get::<Vec<BalanceLine>>("ledger", &query).await? {
                sums[0].add(line.lent);
                sums[1].add(line.borrowed);
            }
            anyhow::Ok(sums)
        };
        let before = sums().await?;
        let pieces = export(client, &period).await?.bytes_stream().map_err(|_| io::Error::other(BROKE_OFF));
        let file = SyncIoBridge::new(StreamReader::new(pieces));
        let failed = || format!("the period {period} does not verify");
        let verified = blocking(move || ledger::verify(file)).await.with_context(failed)?;
        // Balances that moved meanwhile are of other entries.
        let (statement, have_moved) = (&verified.statement, sums().await? != before);
        ensure!(
            have_moved || before == [statement.lent, statement.borrowed],
            "{}: its balances are not the sums of its entries",
            failed()
        );
        all.push(verified);
    }
    Ok(all)
}

fn print_findings(all: Vec<Verified>, json: bool) -> anyhow::Result<()> {
    if json {
        let finding = |Verified { federation, statement }| Finding {
            federation: federation.to_string(),
            site: statement.site.name.to_string(),
            user: statement.user.as_ref().map(ToString::to_string),
            status: (&statement).into(),
        };
        return terminal::json(&Vec::from_iter(all.into_iter().map(finding)));
    }
    let Some(Verified { federation, statement }) = all.first() else {
        say!("The ledger has no entries yet.");
        return Ok(());
    };
    let whose = statement.user.as_ref().map(|user| format!(" for {user}")).unwrap_or_default();
    say!("The ledger of {}{whose} verifies, in the federation {federation}.", statement.site.name);
    print_periods(all.iter().map(|it| (&it.statement).into()).collect(), false)
}

fn print_balances(lines: Vec<BalanceLine>, json: bool) -> anyhow::Result<()> {
    if json {
        return terminal::json(&lines);
    }
    let row =
        |BalanceLine { group: Group { site, user, project }, unit, lent, borrowed, balance, unanswered }| {
            let hours = |seconds: u64| format!("{:.2}", seconds as f64 / 3600.0);
            let both = |used: fn(Totals) -> u64| format!("{}/{}", hours(used(lent)), hours(used(borrowed)));
            [
                show::or_dash(site),
                show::or_dash(user),
                show::or_dash(project),
                lent.amount.to_string(),
                borrowed.amount.to_string(),
                format!("{balance:+}"),
                lent.disputed_amount.saturating_add(borrowed.disputed_amount).to_string(),
                unanswered.amount.to_string(),
                unit.to_string(),
                both(|totals| totals.cpu_seconds),
                both(|totals| totals.gpu_seconds),
            ]
        };
    let header = [
        "SITE",
        "USER",
        "PROJECT",
        "LENT",
        "BORROWED",
        "BALANCE",
        "DISPUTED",
        "UNANSWERED",
        "UNIT",
        "CPU-HOURS",
        "GPU-HOURS",
    ];
    terminal::table(Some(header), lines.into_iter().map(row))
}

fn print_periods(periods: Vec<PeriodStatus>, json: bool) -> anyhow::Result<()> {
    if json {
        return terminal::json(&periods);
    }
    let row = |PeriodStatus { period, closed, summary }| {
        [
            period,
            closed.map_or("open".to_owned(), show::when),
            show::or_dash(summary.as_ref().map(|it| it.entries.to_string())),
            show::or_dash(summary.as_ref().map(|it| it.lent.amount.to_string())),
            show::or_dash(summary.as_ref().map(|it| it.borrowed.amount.to_string())),
            show::or_dash(summary.map(|it| it.hash)),
        ]
    };
    terminal::table(
        Some(["PERIOD", "CLOSED", "ENTRIES", "LENT", "BORROWED", "HASH"]),
        periods.into_iter().map(row),
    )
}
