//! An attempt's directory as the node reaches it: by itself, or through the helper as the job's account.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
    time::Duration,
};

use gridmoot_protocol::{codec, ids::UserName, outcome::brief};
use gridmoot_runner::{Answer, AttemptDirectory, Errand, Reply, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{blocking, net::frames};

/// A job can stop its account's helper, or make it wait. This covers salvaging a large output.
const HELPER_ANSWERS_WITHIN: Duration = Duration::from_secs(600);

/// The path that the sudoers rule names. It is read before an upgrade can replace the file.
pub static OWN_PATH: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = std::env::current_exe().unwrap_or_default();
    path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path.clone(), PathBuf::from)
});

#[derive(Clone, Debug)]
pub struct Spot {
    pub directory: AttemptDirectory,
    pub account: Option<UserName>,
}

/// The helper, which takes a [`Request`] on its standard input.
pub fn helper(account: &UserName) -> Command {
    let mut command = if nix::unistd::geteuid().is_root() {
        Command::new("/proc/self/exe")
    } else {
        let mut sudo = Command::new("sudo");
        sudo.args(["--non-interactive", "--user", account.as_str(), "--"]).arg(&*OWN_PATH);
        sudo
    };
    command.args(["as-account", account.as_str()]).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
    command.current_dir("/").stdin(Stdio::piped());
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}

impl Spot {
    pub async fn ask(&self, errand: Errand) -> io::Result<Answer> {
        self.ask_with(errand, Vec::new()).await
    }

    /// The contents of `files` follow the errand.
    pub async fn ask_with(&self, errand: Errand, files: Vec<PathBuf>) -> io::Result<Answer> {
        let directory = self.directory.clone();
        let Some(account) = &self.account else {
            return blocking(move || errand.perform(&directory, io::empty())).await;
        };
        let mut helper = tokio::process::Command::from(helper(account));
        let helper = helper.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn();
        let mut helper = helper
            .map_err(|error| io::Error::other(format!("cannot run sudo, to act as {account}: {error}")))?;
        let (Some(mut input), Some(mut output), Some(complaints)) =
            (helper.stdin.take(), helper.stdout.take(), helper.stderr.take())
        else {
            unreachable!("all three are pipes")
        };
        let sent = async move {
            input.write_all(&codec::frame(&Request::Errand(directory, errand))).await?;
            for path in files {
                let mut file =
                    tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(path).await?);
                tokio::io::copy_buf(&mut file, &mut input).await?;
            }
            io::Result::Ok(())
        };
        // A helper that has stopped reading says why.
        sent.await
            .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })?;
        tokio::time::timeout(HELPER_ANSWERS_WITHIN, async {
            if let Ok(Reply(answer)) = frames::read(&mut output).await {
                return answer.map_err(|reason| io::Error::other(brief(reason)));
            }
            let mut complaint = Vec::new();
            complaints.take(500).read_to_end(&mut complaint).await?;
            let complaint = String::from_utf8_lossy(&complaint);
            Err(io::Error::other(format!(
                "the node cannot act as {account}, whom its sudoers rule must cover: {}",
                complaint.trim()
            )))
        })
        .await?
    }

    pub async fn holds(&self, errand: Errand) -> io::Result<bool> {
        self.ask(errand).await.map(|answer| matches!(answer, Answer::Holds(true)))
    }

    pub async fn size_of(&self, path: PathBuf) -> io::Result<u64> {
        self.ask(Errand::Size(path))
            .await
            .map(|answer| if let Answer::Bytes(size) = answer { size } else { 0 })
    }
}

/// Part of a file, and the account to read it as if not the node's own.
pub struct Stretch {
    pub account: Option<UserName>,
    pub path: PathBuf,
    pub offset: u64,
    pub length: u64,
}

impl Stretch {
    pub fn copy_to(self, out: &mut impl Write) -> io::Result<()> {
        let Self { account, path, offset, length } = self;
        let copied = if let Some(account) = account {
            let mut helper = helper(&account).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            let (mut input, output) =
                (helper.stdin.take().expect("a pipe"), helper.stdout.take().expect("a pipe"));
            let asked = input.write_all(&codec::frame(&Request::Read { path, offset, length }));
            let copied = asked.and_then(|()| io::copy(&mut output.take(length), out));
            helper.wait().and(copied)?
        } else {
            let mut file = File::open(path)?;
            file.seek(SeekFrom::Start(offset))?;
            io::copy(&mut file.take(length), out)?
        };
        if copied == length { Ok(()) } else { Err(io::Error::other("a file shrank while it was being sent")) }
    }
}
