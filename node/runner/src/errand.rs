//! All that the node does in an attempt's directory, and the helper that does it as another account.
//!
//! A job that runs under an account can change that account's files at will. So the node never
//! touches them with its own rights, and takes what the helper says as the job's own word.

use std::{
    ffi::{CString, OsString},
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Read, Seek, SeekFrom, Write},
    os::{
        fd::AsFd,
        unix::{
            fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use gridmoot_protocol::{
    codec::{self, MIB},
    enveloped,
    files::Blob,
    index_set::IndexSet,
    outcome::{Report, brief},
};
use nix::unistd::{User, alarm, geteuid, initgroups, setresgid, setresuid};
use serde::{Deserialize, Serialize};

use crate::{AttemptDirectory, Plan, Sealing, seal, wipe, workspace::remove_tree};

/// It covers salvaging a large output.
const ERRAND_SECONDS_MAX: u32 = 590;

#[derive(Debug, Serialize, Deserialize)]
pub enum Errand {
    /// The contents of these inputs follow.
    Create(Box<Plan>, Vec<Blob>),
    Stop(IndexSet),
    Seal(IndexSet),
    Salvage(IndexSet),
    WasInterrupted,
    Size(PathBuf),
    Remove,
    /// Leaves nothing of the account's last user, in the directory's parent, at these paths or on this machine.
    Wipe(Vec<PathBuf>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Holds(bool),
    Bytes(u64),
    Sealing(Sealing),
}

/// What the helper reads from its standard input.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// It prints a [`Reply`].
    Errand(AttemptDirectory, Errand),
    /// It prints this stretch of a file.
    Read { path: PathBuf, offset: u64, length: u64 },
    /// It becomes the runner.
    Run(AttemptDirectory),
    /// It becomes a command of the batch system, which the node would have no right to kill.
    Execute {
        program: String,
        arguments: Vec<String>,
        environment: Vec<(OsString, OsString)>,
        within_seconds: u32,
    },
}

enveloped!(Request, Errand, version 1, max 32 * MIB);

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply(pub Result<Answer, String>);

enveloped!(Reply, ErrandAnswer, version 1, max 2 * MIB);

impl Errand {
    pub fn perform(self, directory: &AttemptDirectory, contents: impl Read) -> io::Result<Answer> {
        Ok(match self {
            Self::Create(plan, inputs) => {
                create(directory, &plan, &inputs, contents).map(|()| Answer::Done)?
            }
            Self::Stop(cancel) => Answer::Holds(directory.stop(&cancel)?),
            Self::Seal(indices) => Answer::Sealing(seal::seal(directory, &indices)?),
            Self::Salvage(indices) => Answer::Sealing(Sealing::Done(seal::salvage(directory, &indices)?)),
            Self::WasInterrupted => Answer::Holds(seal::was_interrupted(directory)),
            // It is opened, because NFS refreshes a size only then.
            Self::Size(path) => match File::open(path).and_then(|file| file.metadata()) {
                Err(error) if error.kind() == ErrorKind::NotFound => Answer::Bytes(0),
                file => Answer::Bytes(file?.len()),
            },
            Self::Remove => directory.remove().map(|()| Answer::Done)?,
            Self::Wipe(strays) => wipe::account(area_of(directory), &strays).map(|()| Answer::Done)?,
        })
    }

    /// A job may have spoilt its directory, so that whoever reads it would fail or wait for ever.
    fn perform_warily(self, directory: &AttemptDirectory, contents: impl Read) -> io::Result<Answer> {
        if matches!(self, Self::Create(..) | Self::Wipe(_)) {
            return self.perform(directory, contents);
        }
        alarm::set(ERRAND_SECONDS_MAX);
        let spoilt = match directory.0.symlink_metadata() {
            Ok(found) if found.is_dir() => {
                fs::set_permissions(&directory.0, fs::Permissions::from_mode(0o700))?;
                directory.is_spoilt()?
            }
            found => found.is_ok(),
        };
        match self {
            Self::Seal(indices) | Self::Salvage(indices) if spoilt => {
                let report = Report::lost(&indices, "it spoilt the host's record of it");
                Ok(Answer::Sealing(Sealing::Done(report)))
            }
            Self::WasInterrupted if spoilt => Ok(Answer::Holds(false)),
            Self::Size(_) if spoilt => Ok(Answer::Bytes(0)),
            Self::Remove if spoilt => remove_tree(&directory.0).map(|()| Answer::Done),
            Self::Stop(_) if spoilt => Ok(Answer::Holds(false)),
            errand => errand.perform(directory, contents),
        }
    }
}

fn create(
    directory: &AttemptDirectory,
    plan: &Plan,
    inputs: &[Blob],
    mut contents: impl Read,
) -> io::Result<()> {
    directory.create(plan)?;
    for blob in inputs {
        fs::create_dir_all(&plan.cache)?;
        if io::copy(&mut contents.by_ref().take(blob.size), &mut File::create(plan.cached(*blob))?)?
            < blob.size
        {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

fn area_of(directory: &AttemptDirectory) -> &Path {
    directory.0.parent().unwrap_or(&directory.0)
}

/// The helper's whole life. sudo has made it the account already, or else root has started it.
pub fn serve_as(account: &str) -> anyhow::Result<()> {
    let user = User::from_name(account)?.with_context(|| format!("this machine has no account {account}"))?;
    ensure!(!user.uid.is_root(), "no job runs as root");
    if geteuid().is_root() {
        initgroups(&CString::new(account)?, user.gid)?;
        setresgid(user.gid, user.gid, user.gid)?;
        setresuid(user.uid, user.uid, user.uid)?;
    }
    ensure!(geteuid() == user.uid, "the helper does not run as {account}");
    // Unbuffered, since a command inherits the rest.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match codec::read_frame(&mut input)? {
        Request::Errand(directory, errand) => {
            let answer =
                claim_area(area_of(&directory)).and_then(|()| errand.perform_warily(&directory, input));
            Ok(output.write_all(&codec::frame(&Reply(answer.map_err(|error| brief(error.to_string())))))?)
        }
        Request::Read { path, offset, length } => {
            let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            file.seek(SeekFrom::Start(offset))?;
            Ok(io::copy(&mut file.take(length), &mut output).map(drop)?)
        }
        Request::Run(directory) => {
            // Giving up root has left its files in /proc to root, and the supervisor writes one.
            nix::sys::prctl::set_dumpable(true)?;
            crate::run(&directory)
        }
        Request::Execute { program, arguments, environment, within_seconds } => {
            alarm::set(within_seconds.max(1));
            let error = Command::new(&program).args(arguments).env_clear().envs(environment).exec();
            Err(error).with_context(|| format!("cannot run {program} as {account}"))
        }
    }
}

/// It lies in a directory that all may write to, so another account might have made it first.
fn claim_area(area: &Path) -> io::Result<()> {
    let _ = DirBuilder::new().mode(0o700).create(area);
    let found =
        area.symlink_metadata().map_err(|error| io::Error::other(format!("{}: {error}", area.display())))?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() {
        return Err(io::Error::other(format!("{} belongs to another account: remove it", area.display())));
    }
    fs::set_permissions(area, fs::Permissions::from_mode(0o700))
}
