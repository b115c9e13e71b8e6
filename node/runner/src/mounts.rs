//! The file system that a confined job sees: the system's directories, read-only, and its own.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::{
        fd::AsRawFd,
        unix::fs::{OpenOptionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use anyhow::Context;
use nix::{
    errno::Errno,
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::statvfs::{FsFlags, statvfs},
    unistd::{chdir, pivot_root},
};

use crate::{AttemptDirectory, Confinement};

/// Not `/work`, which many centres use for a file system that they may want to expose.
pub(crate) const WORK: &str = "/job";
pub(crate) const SCRATCH: &str = "/tmp";
pub(crate) const SHM: &str = "/dev/shm";

const SYSTEM: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/sys/devices/system"];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
/// Secrets of batch systems that the node's account can often read.
const ALWAYS_HIDDEN: [&str; 9] = [
    "/etc/munge",
    "/etc/slurm",
    "/etc/slurm-llnl",
    "/usr/local/etc/munge",
    "/usr/local/etc/slurm",
    "/usr/local/etc/slurmdbd.conf",
    "/etc/condor",
    "/etc/grid-security",
    "/etc/gridmoot",
];
/// Where the new root is put together. Covering it is harmless, since the sources are already open.
const STAGE: &str = "/tmp";

impl Confinement {
    pub fn shows(&self, path: &Path) -> bool {
        let mut shown = SYSTEM.map(Path::new).into_iter().chain(self.expose.iter().map(PathBuf::as_path));
        shown.any(|directory| path.starts_with(directory))
    }

    pub fn could_show(&self, path: &Path) -> bool {
        let real = path.canonicalize().unwrap_or(path.to_owned());
        !clashes_with_own(path) && !self.secrets().iter().any(|secret| real.starts_with(secret))
    }

    /// Also where it leads, if it is a link within what is shown already.
    pub fn show(&mut self, path: &Path) {
        let path = if self.shows(path) { path.canonicalize().ok() } else { Some(path.to_owned()) };
        let unseen = path.filter(|path| !self.shows(path));
        self.expose.extend(unseen);
    }

    fn secrets(&self) -> Vec<PathBuf> {
        let secrets = self.hide.iter().map(PathBuf::as_path).chain(ALWAYS_HIDDEN.map(Path::new));
        secrets.filter_map(|path| path.canonicalize().ok()).collect()
    }
}

fn clashes_with_own(path: &Path) -> bool {
    [WORK, SCRATCH].iter().any(|own| path.starts_with(own) || Path::new(own).starts_with(path))
}

pub(crate) struct View {
    /// Each source, and the path at which the job sees it.
    binds: Vec<(File, PathBuf)>,
    links: Vec<(PathBuf, PathBuf)>,
    /// As the job would see them.
    hidden: Vec<PathBuf>,
}

impl View {
    pub fn open(
        directory: &AttemptDirectory,
        confinement: &Confinement,
        devices: &[PathBuf],
    ) -> anyhow::Result<Self> {
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
            .context("cannot make mounts in a user namespace (AppArmor or SELinux may forbid it)")?;
        let links = [
            ("/proc/self/fd", "/dev/fd"),
            ("fd/0", "/dev/stdin"),
            ("fd/1", "/dev/stdout"),
            ("fd/2", "/dev/stderr"),
            ("pts/ptmx", "/dev/ptmx"),
        ];
        let mut view = Self {
            binds: Vec::new(),
            links: links.map(|(to, at)| (to.into(), at.into())).into(),
            hidden: Vec::new(),
        };
        let mut shown = Vec::new();
        for path in SYSTEM.map(Path::new) {
            match fs::read_link(path) {
                Ok(target) => view.links.push((target, path.to_owned())),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(_) => shown.push(path),
            }
        }
        shown.extend(confinement.expose.iter().map(PathBuf::as_path));
        view.bind(&directory.work(), WORK.as_ref())?;
        view.bind(&directory.scratch(), SCRATCH.as_ref())?;
        let secrets = confinement.secrets();
        for path in shown {
            anyhow::ensure!(
                !clashes_with_own(path),
                "{} cannot be shown to jobs, because each has a {WORK} and a {SCRATCH} of its own",
                path.display()
            );
            view.bind(path, path)?;
            let real = path.canonicalize()?;
            for secret in &secrets {
                anyhow::ensure!(
                    !real.starts_with(secret),
                    "{} cannot be shown to jobs, because it lies in {}",
                    path.display(),
                    secret.display()
                );
                view.hidden.extend(secret.strip_prefix(&real).map(|below| path.join(below)));
            }
        }
        for device in DEVICES.map(Path::new).into_iter().chain(devices.iter().map(PathBuf::as_path)) {
            view.bind(device, device)?;
        }
        Ok(view)
    }

    fn bind(&mut self, source: &Path, at: &Path) -> anyhow::Result<()> {
        let handle = File::options().read(true).custom_flags(libc::O_PATH).open(source);
        self.binds.push((
            handle.with_context(|| format!("cannot show {} to jobs", source.display()))?,
            at.to_owned(),
        ));
        Ok(())
    }

    /// Makes this view the root, and lets go of the machine's.
    pub fn enter(self, shm_bytes: u64) -> anyhow::Result<()> {
        mount_fresh("tmpfs", STAGE.as_ref(), "mode=755")?;
        for (source, at) in &self.binds {
            let point = staged(at);
            let prepared = if source.metadata()?.is_dir() {
                fs::create_dir_all(&point)
            } else if point.exists() {
                Ok(())
            } else {
                fs::create_dir_all(point.parent().expect("it is below the stage"))
                    .and_then(|()| File::create(&point).map(drop))
            };
            let from = format!("/proc/self/fd/{}", source.as_raw_fd());
            prepared
                .and_then(|()| {
                    Ok(mount(Some(from.as_str()), &point, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
                })
                .with_context(|| format!("cannot mount {} in the sandbox", at.display()))?;
        }
        for (target, at) in &self.links {
            symlink(target, staged(at))
                .with_context(|| format!("cannot link {} in the sandbox", at.display()))?;
        }
        let shm = if shm_bytes == 0 { String::new() } else { format!("size={shm_bytes}") };
        for (kind, at, options) in
            [("proc", "/proc", ""), ("tmpfs", SHM, &shm), ("devpts", "/dev/pts", "newinstance,ptmxmode=0666")]
        {
            fs::create_dir_all(staged(at.as_ref()))?;
            mount_fresh(kind, &staged(at.as_ref()), options)?;
        }
        chdir(STAGE)
            .and_then(|()| pivot_root(".", "."))
            .and_then(|()| umount2(".", MntFlags::MNT_DETACH))
            .and_then(|()| chdir("/"))
            .context("cannot change to the sandbox's root")?;

        // A job that could make a user namespace would reach far more of the kernel.
        fs::write("/proc/sys/user/max_user_namespaces", "0")
            .context("cannot forbid nested user namespaces")?;
        make_read_only()?;
        for path in self.hidden.iter().filter(|path| path.exists()) {
            match path.is_dir() {
                true => mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::MS_RDONLY, Some("mode=000")),
                false => mount(Some("/dev/null"), path, NONE, MsFlags::MS_BIND, NONE),
            }
            .with_context(|| format!("cannot hide {}", path.display()))?;
        }
        Ok(())
    }
}

const NONE: Option<&str> = None;

fn staged(path: &Path) -> PathBuf {
    Path::new(STAGE).join(path.strip_prefix("/").unwrap_or(path))
}

fn mount_fresh(kind: &str, at: &Path, options: &str) -> anyhow::Result<()> {
    let no_devices = if kind == "devpts" { MsFlags::empty() } else { MsFlags::MS_NODEV };
    let no_programs = if kind == "tmpfs" { MsFlags::empty() } else { MsFlags::MS_NOEXEC };
    mount(Some(kind), at, Some(kind), MsFlags::MS_NOSUID | no_devices | no_programs, Some(options))
        .with_context(|| format!("cannot mount {kind} in the sandbox"))
}

/// Remounts everything but the job's own places. A read-only bind does not reach the mounts below it.
fn make_read_only() -> anyhow::Result<()> {
    let table = fs::read("/proc/self/mounts")?;
    for line in table.split(|byte| *byte == b'\n') {
        let Some(point) = line.split(|byte| *byte == b' ').nth(1).map(unescape) else { continue };
        if [WORK, SCRATCH, "/proc"].map(Path::new).contains(&point.as_path())
            || point.parent() == Some("/dev".as_ref())
        {
            continue;
        }
        let remounted = statvfs(&point).and_then(|mounted| {
            // The kernel refuses to clear a flag that the mount came with.
            let inherited = if mounted.flags().contains(FsFlags::ST_NOEXEC) {
                MsFlags::MS_NOEXEC
            } else {
                MsFlags::empty()
            };
            let flags = MsFlags::MS_REMOUNT
                | MsFlags::MS_BIND
                | MsFlags::MS_RDONLY
                | MsFlags::MS_NOSUID
                | MsFlags::MS_NODEV;
            mount(NONE, &point, NONE, flags | inherited, NONE)
        });
        match remounted {
            // What the supervisor cannot reach, the job cannot either.
            Ok(()) | Err(Errno::EACCES | Errno::ENOENT) => {}
            Err(error) => {
                return Err(error).with_context(|| format!("cannot make {} read-only", point.display()));
            }
        }
    }
    Ok(())
}

/// The mount table writes white space and backslashes as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(<[u8]>::split_first_chunk::<3>) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
}
