//! The command line.

mod admin;
mod check;
mod client;
mod demo;
mod doctor;
mod federation;
mod follow;
mod glue;
mod history;
mod home_ties;
mod in_place;
mod inputs;
mod job_report;
mod ledger;
mod log_names;
mod logs;
mod lowering;
mod managers;
mod membership;
mod outputs;
mod reach;
mod remote;
mod roaming;
mod show;
mod simulate;
mod sites;
mod submit;
mod terminal;
mod tokens;
mod why;
mod workflow;

use std::{path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use gridmoot_config::units::Span;
use gridmoot_protocol::{ids::SiteName, index_set::IndexSet};
use gridmoot_runner::{AttemptDirectory, Confinement};

use self::{
    client::Client,
    terminal::say,
    workflow::{Chosen, Tagged},
};
use crate::{
    api::types::{Abandonment, TokenRequest},
    site_dir::SiteDir,
};

/// What `run` exits with when gridmoot, and not the job, has failed.
const RUN_FAILED: u8 = 125;

/// A peer-to-peer federation of batch systems: submit here, run wherever there is room.
#[derive(Parser)]
#[command(name = "gridmoot", version)]
struct Cli {
    /// The site's directory, or from another login node its spool [default: ~/.local/share/gridmoot, or /var/lib/gridmoot]
    #[arg(long, global = true, env = "GRIDMOOT_DIR", display_order = 900)]
    dir: Option<PathBuf>,
    /// With a login: the member to submit at, and to reach your jobs through [default: your own site]
    #[arg(long, global = true, env = "GRIDMOOT_AT", value_name = "SITE", display_order = 900)]
    at: Option<SiteName>,
    /// Print JSON, for programs
    #[arg(long, global = true, display_order = 901)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run three sites on this machine, and a burst of jobs that overflows from one to the others
    Demo,
    /// Make a site, founding a federation or joining one
    Init(membership::InitOptions),
    /// Run the site in the foreground
    Node,
    /// Print an invitation with which one site can join
    Invite {
        /// How long it stays good
        #[arg(long, default_value = "7d")]
        expires: Span,
    },
    /// Submit a job, and print its id
    Submit(submit::JobOptions),
    /// Submit a job, show its logs, bring its results home and exit with its code
    Run(submit::JobOptions),
    /// Wait for jobs and bring their results home; exit 0 only if all succeeded
    Wait(Chosen),
    /// Show where a job stands
    Status {
        #[arg(value_name = "ID")]
        job: String,
        /// List the elements that have run
        #[arg(long)]
        elements: bool,
    },
    /// Say why a job waits, with each site's reason and expected start
    Why {
        #[arg(value_name = "ID")]
        job: String,
    },
    /// List your jobs, newest first
    Jobs {
        /// List at most this many [default: 50, or all with --json]
        #[arg(long, short = 'n')]
        limit: Option<usize>,
        /// List every user's (for root and the node's account)
        #[arg(long, conflicts_with = "tags")]
        all_users: bool,
        #[command(flatten)]
        tagged: Tagged,
    },
    /// Print a job's standard output and error
    Logs {
        #[arg(value_name = "ID")]
        job: String,
        /// Keep printing until the job has ended
        #[arg(long, short)]
        follow: bool,
        /// Only these elements of an array
        #[arg(long)]
        index: Option<IndexSet>,
    },
    /// Cancel jobs
    Cancel {
        #[command(flatten)]
        chosen: Chosen,
        /// Only these elements of an array
        #[arg(long)]
        index: Option<IndexSet>,
    },
    /// Stop waiting for a host that is out of reach; the job may have run there
    Abandon {
        #[arg(required = true, value_name = "ID")]
        jobs: Vec<String>,
        /// Place it again, instead of cancelling it
        #[arg(long)]
        rerun: bool,
        /// Give up on this host, even if it is in reach
        #[arg(long, value_name = "NAME")]
        site: Option<String>,
    },
    /// Remove finished jobs and their logs from the site
    Remove {
        #[arg(required = true, value_name = "ID")]
        jobs: Vec<String>,
        /// Even with outputs that have not been fetched
        #[arg(long)]
        force: bool,
    },
    /// Write the outputs of a job's finished elements
    Fetch {
        #[arg(value_name = "ID")]
        job: String,
        /// Write them here instead of in the submit directory
        #[arg(long, value_name = "DIR")]
        into: Option<PathBuf>,
    },
    /// List the federation's sites, and how each is reached
    Sites {
        /// Only the shares with such machines, as in 'gpus >= 4 and (gpu = a100 or gpu = h100)'
        ///
        /// Amounts, compared with = != < <= > >=: cpus, memory and gpus of one machine, machines,
        /// total_cpus, total_gpus, free_cpus, free_gpus, free_memory, gpu_memory, scratch, max_time
        /// and lend. Names, compared with = and !=: site, queue, manager, kind, isolation, arch, gpu,
        /// feature, software and data. Resources and attributes that sites have defined count too.
        #[arg(long = "where", value_name = "EXPRESSION")]
        filter: Option<String>,
    },
    /// Show who has lent what, and export, verify and close the record of it
    Ledger(ledger::Options),
    /// Describe a site in GLUE 2.0, as XML or with --json as JSON
    Glue {
        /// Any member [default: this site]
        site: Option<String>,
    },
    /// Print a bearer token for this site's API over TCP
    Token {
        /// How long it stays good [default: 12h, or 7d for a login]
        #[arg(long)]
        expires: Option<Span>,
        /// Print instead the string that `gridmoot login` takes, which is good at every member
        #[arg(long)]
        login: bool,
        /// For this user, who needs no account here (for root and the node's account)
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
    },
    /// Use the federation from this machine, which needs no site
    Login {
        /// What `gridmoot token --login` printed at your site [default: read from standard input]
        #[arg(value_name = "STRING")]
        login: Option<String>,
    },
    /// Forget the login on this machine
    Logout {
        /// Also revoke all your tokens and logins; jobs that wait at other sites are cancelled
        #[arg(long)]
        everywhere: bool,
    },
    /// Read a job file or a site file, and show what it says; needs no node
    Check { file: PathBuf },
    /// Replay one workload log for each site, and show what federating would bring; needs no node
    Simulate(simulate::Options),
    /// Print the jobs that this cluster has run as an anonymous SWF log, for `simulate`; needs no site
    History(history::Options),
    #[command(flatten)]
    Admin(admin::Command),
    #[command(flatten)]
    Federation(federation::Command),
    /// Run a probe job in each share, and say what works, what is enforced and how to mend the rest
    Doctor {
        /// How long to wait for each probe
        #[arg(long, default_value = "2m")]
        timeout: Span,
    },
    #[command(hide = true)]
    AsAccount { account: String },
    #[command(hide = true)]
    Runner { directory: PathBuf },
    #[command(hide = true)]
    ProbeSandbox {
        directory: PathBuf,
        #[arg(long)]
        expose: Vec<PathBuf>,
        #[arg(long)]
        hide: Vec<PathBuf>,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let failure = if matches!(cli.command, Command::Run(_)) { RUN_FAILED } else { 1 };
    match dispatch(cli) {
        Ok(code) => code.into(),
        Err(error) if error.is::<terminal::ReaderGone>() => failure.into(),
        Err(error) => {
            terminal::warn(format_args!("{error:#}"));
            failure.into()
        }
    }
}

fn dispatch(cli: Cli) -> anyhow::Result<u8> {
    match cli.command {
        // These make namespaces, which needs a process with one thread.
        Command::Runner { directory } => gridmoot_runner::run(&AttemptDirectory(directory)).map(|()| 0),
        Command::AsAccount { account } => gridmoot_runner::serve_as(&account).map(|()| 0),
        Command::ProbeSandbox { directory, expose, hide } => {
            gridmoot_runner::probe(&AttemptDirectory(directory), &Confinement { expose, hide }).map(|()| 0)
        }
        Command::Node => node(&SiteDir::find(cli.dir)?).map(|()| 0),
        _ => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let outcome = runtime.block_on(command(cli));
            runtime.shutdown_background();
            outcome
        }
    }
}

fn node(dir: &SiteDir) -> anyhow::Result<()> {
    use std::io::IsTerminal;
    let filter = tracing_subscriber::EnvFilter::try_from_env("GRIDMOOT_LOG")
        .unwrap_or_else(|_| "error,gridmoot=info".into());
    let format = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    format
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
    // Debug builds unwind, and would otherwise carry on without the task that failed.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(crate::daemon::run(dir));
    // Everything acknowledged is on disk, so the process ends with its tasks as they are.
    std::mem::forget(runtime);
    outcome
}

async fn command(Cli { dir, at, json, command }: Cli) -> anyhow::Result<u8> {
    let client = || Client::choose(dir.clone(), at.clone());
    match command {
        Command::Demo => demo::run().await?,
        Command::Init(options) => membership::init(&SiteDir::for_new_site(dir.clone())?, options).await?,
        Command::Invite { expires } => {
            let invitation = membership::invite(&SiteDir::find(dir.clone())?, expires.0)?;
            federation::check_may_invite(&client()?).await?;
            say!("{invitation}")
        }
        Command::Check { file } => check::run(&file, json)?,
        Command::Simulate(options) => simulate::run(&options, json)?,
        Command::History(options) => history::run(dir.clone(), &options, json).await?,
        Command::Submit(options) => submit::submit(client, options, json).await?,
        Command::Run(options) => return submit::run(client, options, json).await,
        Command::Wait(chosen) => {
            let client = client()?;
            return follow::wait(&client, &chosen.to_wait_for(&client).await?, json).await;
        }
        Command::Status { job, elements } => show::status(&client()?, &job, elements, json).await?,
        Command::Why { job } => why::run(&client()?, &job, json).await?,
        Command::Jobs { limit, all_users, tagged } => {
            show::jobs(&client()?, limit, tagged.query(all_users), json).await?
        }
        Command::Logs { job, follow, index } => logs::run(&client()?, &job, follow, index, json).await?,
        Command::Cancel { chosen, index } => {
            let client = client()?;
            return follow::cancel(&client, &chosen.to_cancel(&client).await?, index, json).await;
        }
        Command::Abandon { jobs, rerun, site } => {
            return follow::abandon(&client()?, &jobs, &Abandonment { site, rerun }, json).await;
        }
        Command::Remove { jobs, force } => return follow::remove(&client()?, &jobs, force, json).await,
        Command::Federation(command) => federation::run(command, &client()?, json).await?,
        Command::Admin(command) => admin::run(command, dir.clone(), json).await?,
        Command::Fetch { job, into } => outputs::fetch(&client()?, &job, into, json).await?,
        Command::Doctor { timeout } => {
            let dir = SiteDir::find(dir.clone())?;
            return doctor::run(&Client::connect(&dir)?, &dir, timeout.0, json).await;
        }
        Command::Sites { filter } => sites::run(&client()?, filter, json).await?,
        Command::Ledger(options) => ledger::run(options, client, json).await?,
        Command::Glue { site } => glue::run(&client()?, site, json).await?,
        Command::Token { expires, login, user } => {
            say!(
                "{}",
                client()?
                    .token(&TokenRequest { seconds: expires.map(Span::seconds), login, user })
                    .await?
                    .token
            )
        }
        Command::Login { login } => roaming::login(login, at.clone(), json).await?,
        Command::Logout { everywhere: false } => roaming::logout()?,
        Command::Logout { everywhere: true } => roaming::logout_everywhere(&client()?).await?,
        Command::Node | Command::AsAccount { .. } | Command::Runner { .. } | Command::ProbeSandbox { .. } => {
            unreachable!("they need no runtime of this kind")
        }
    }
    Ok(0)
}
