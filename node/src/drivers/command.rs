//! Runs a batch system's commands, with a clean environment and a time limit.

use std::{collections::BTreeMap, env, ffi::OsString, io, process::Stdio, time::Duration};

use gridmoot_config::site::{self, Locator, ManagerKind};
use gridmoot_protocol::{codec, ids::UserName};
use gridmoot_runner::Request;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, User, geteuid},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};

use crate::files::spot;

/// What commands get of the node's environment, beside their locators. Variables such as `SBATCH_*`
/// and `SQUEUE_*` would change what a command means.
const KEPT: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "SLURM_CONF_SERVER"];

#[derive(Clone)]
pub struct Commands {
    environment: BTreeMap<&'static str, OsString>,
    timeout: Duration,
    user: String,
    /// Set if that is not the node's own.
    account: Option<UserName>,
}

/// A command line, and what goes with it.
#[derive(Debug, Default)]
pub struct Call {
    pub program: String,
    pub arguments: Vec<String>,
    pub input: String,
    /// A complaint after which the command would wait and try again, and is ended instead.
    pub give_up_at: Option<&'static str>,
}

#[derive(Debug, thiserror::Error)]
#[error("{program} {how}{}", one_line(complaint))]
pub struct Failure {
    program: String,
    how: String,
    pub code: Option<i32>,
    printed: String,
    complaint: String,
}

impl Commands {
    pub fn new(kind: ManagerKind, settings: &site::Batch) -> anyhow::Result<Self> {
        let kept = KEPT.into_iter().chain(Locator::of(kind).map(|locator| locator.variable));
        let mut environment: BTreeMap<_, _> =
            kept.filter_map(|name| Some((name, env::var_os(name)?))).collect();
        environment.extend(settings.locators.iter().map(|(locator, value)| (locator.variable, value.into())));
        let path = environment.remove("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let path = env::join_paths(settings.commands.iter().cloned().chain(env::split_paths(&path)))?;
        environment.insert("PATH", path);
        let user = User::from_uid(geteuid())?.map_or_else(|| geteuid().to_string(), |user| user.name);
        Ok(Self { environment, timeout: settings.command_timeout, user, account: None })
    }

    pub fn as_account(&self, account: Option<&UserName>) -> Self {
        let user = account.map_or_else(|| self.user.clone(), ToString::to_string);
        Self { user, account: account.cloned(), ..self.clone() }
    }

    pub fn with_variable(&self, name: &'static str, value: &str) -> Self {
        let mut commands = self.clone();
        commands.environment.insert(name, value.into());
        commands
    }

    /// With this time limit, unless their own is shorter.
    pub fn within(&self, timeout: Duration) -> Self {
        Self { timeout: self.timeout.min(timeout), ..self.clone() }
    }

    /// The account that the commands run as.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The names of that account's groups.
    pub async fn groups(&self) -> Result<Vec<String>, Failure> {
        // `id` fails at a group that has no name, and still prints the rest.
        let printed =
            self.run("id", &["-Gn"]).await.or_else(|failure| failure.excuse(&["cannot find name"]))?;
        Ok(printed.split_whitespace().map(str::to_owned).collect())
    }

    /// Returns what the command printed, if it succeeded.
    pub async fn run(&self, program: &str, arguments: &[impl AsRef<str>]) -> Result<String, Failure> {
        let arguments = arguments.iter().map(|argument| argument.as_ref().to_owned()).collect();
        self.call(&Call { program: program.to_owned(), arguments, ..Call::default() }).await
    }

    pub async fn call(&self, call: &Call) -> Result<String, Failure> {
        let (mut printed, mut complaint) = (Vec::new(), Vec::new());
        let ended = self.execute(call, &mut printed, &mut complaint).await;
        let [printed, complaint] =
            [printed, complaint].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (code, how) = match ended {
            Ok(status) if status.success() => return Ok(printed),
            Ok(status) => (status.code(), format!("failed ({status})")),
            Err(how) => (None, how),
        };
        Err(Failure { program: call.program.clone(), how, code, printed, complaint })
    }

    async fn execute(
        &self,
        call: &Call,
        printed: &mut Vec<u8>,
        complaint: &mut Vec<u8>,
    ) -> Result<std::process::ExitStatus, String> {
        let (mut command, input) = self.prepare(call);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A group of its own, since a site's wrapper may have children that hang.
        let spawned = command.process_group(0).kill_on_drop(true).spawn();
        let mut child =
            spawned.map_err(|error| format!("cannot be run ({error}); is it on the node's PATH?"))?;
        let how =
            match tokio::time::timeout(self.timeout, converse(&mut child, call, &input, printed, complaint))
                .await
            {
                Ok(Ok(status)) => return Ok(status),
                Ok(Err(error)) => format!("was ended ({error})"),
                Err(_) => format!("did not answer within {}", humantime::format_duration(self.timeout)),
            };
        if let Some(leader) = child.id() {
            let _ = killpg(Pid::from_raw(leader as i32), Signal::SIGKILL);
        }
        Err(how)
    }

    /// The process to start, and its input.
    fn prepare(&self, Call { program, arguments, input, .. }: &Call) -> (Command, Vec<u8>) {
        let Some(account) = &self.account else {
            let mut command = Command::new(program);
            command.args(arguments).env_clear().envs(&self.environment).current_dir("/");
            return (command, input.clone().into_bytes());
        };
        let request = Request::Execute {
            program: program.clone(),
            arguments: arguments.clone(),
            environment: self.environment.iter().map(|(name, value)| (name.into(), value.clone())).collect(),
            within_seconds: self.timeout.as_secs().saturating_add(1).try_into().unwrap_or(u32::MAX),
        };
        (spot::helper(account).into(), [&codec::frame(&request), input.as_bytes()].concat())
    }
}

async fn converse(
    child: &mut Child,
    call: &Call,
    input: &[u8],
    printed: &mut Vec<u8>,
    complaint: &mut Vec<u8>,
) -> io::Result<std::process::ExitStatus> {
    let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        unreachable!("all three are pipes")
    };
    let feed = async move {
        // A command that refuses its arguments reads nothing, and says why.
        let _ = stdin.write_all(input).await;
        Ok(())
    };
    let listen = async {
        while stderr.read_buf(complaint).await? > 0 {
            if call.give_up_at.is_some_and(|phrase| String::from_utf8_lossy(complaint).contains(phrase)) {
                return Err(io::Error::other("it would have waited"));
            }
        }
        Ok(())
    };
    tokio::try_join!(feed, listen, stdout.read_to_end(printed))?;
    child.wait().await
}

impl Failure {
    pub fn says_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.complaint.contains(phrase))
    }

    /// How many lines it complained in.
    pub fn complaints(&self) -> usize {
        self.complaint.lines().filter(|line| !line.trim().is_empty()).count()
    }

    /// What it printed, if it ended by itself and every line of its complaint has one of these.
    pub fn excuse(self, phrases: &[&str]) -> Result<String, Self> {
        let is_harmless = |line: &str| phrases.iter().any(|phrase| line.contains(phrase));
        let excused = self.code.is_some()
            && self.says_any(phrases)
            && self.complaint.lines().all(|line| line.trim().is_empty() || is_harmless(line));
        if excused { Ok(self.printed) } else { Err(self) }
    }
}

fn one_line(complaint: &str) -> String {
    match complaint.split_whitespace().collect::<Vec<_>>().join(" ") {
        words if words.is_empty() => words,
        words => format!(": {words}"),
    }
}
