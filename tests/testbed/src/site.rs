//! One site: how it is made, its node process, and its users' commands.

use std::{
    ffi::OsString,
    fs::{self, File},
    net::SocketAddr,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::Mutex,
};

use serde_json::Value;

use crate::{Bed, Ran, await_some, await_that, fresh_address};

pub struct SitePlan<'a> {
    site: Site<'a>,
    called: String,
    options: Vec<String>,
    lend: u8,
    site_settings: String,
    manager_settings: String,
}

pub struct Site<'a> {
    bed: &'a Bed,
    pub name: String,
    pub dir: PathBuf,
    /// Where its users submit from.
    pub work: PathBuf,
    pub address: SocketAddr,
    is_laptop: bool,
    account: Option<u32>,
    environment: Vec<(String, OsString)>,
    /// A command that runs the rest of its arguments, such as `nsenter`.
    launcher: Vec<String>,
    node: Mutex<Option<Child>>,
}

impl<'a> SitePlan<'a> {
    pub(crate) fn new(bed: &'a Bed, name: &str) -> Self {
        let site = Site {
            bed,
            name: name.to_owned(),
            dir: bed.path(name),
            work: bed.path(&format!("{name}-work")),
            address: fresh_address(),
            is_laptop: false,
            account: None,
            environment: vec![("PATH".to_owned(), std::env::var_os("PATH").unwrap())],
            launcher: Vec::new(),
            node: Mutex::default(),
        };
        Self {
            site,
            called: name.to_owned(),
            options: Vec::new(),
            lend: 100,
            site_settings: String::new(),
            manager_settings: String::new(),
        }
    }

    /// Keeps the site's files under its present name, and gives it another in the federation.
    pub fn called(mut self, name: &str) -> Self {
        self.called = name.to_owned();
        self
    }

    pub fn slots(self, slots: u32) -> Self {
        self.options(&format!("--slots {slots}"))
    }

    pub fn lend(self, lend: u8) -> Self {
        Self { lend, ..self }
    }

    /// More options for `init`.
    pub fn options(mut self, options: &str) -> Self {
        self.options.extend(options.split_whitespace().map(str::to_owned));
        self
    }

    /// A line for the top of the site file.
    pub fn setting(mut self, line: &str) -> Self {
        self.site_settings += &format!("{line}\n");
        self
    }

    /// A line for the end of the site file, which is the manager's part.
    pub fn manager_setting(mut self, line: &str) -> Self {
        self.manager_settings += &format!("{line}\n");
        self
    }

    pub fn variable(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.site.environment.push((name.to_owned(), value.into()));
        self
    }

    /// Runs the node, and by default its users' commands, as this account. Needs root.
    pub fn account(mut self, account: u32) -> Self {
        self.site.account = Some(account);
        self
    }

    /// Runs the node behind `launcher`, where it listens at `address`.
    pub fn within(mut self, launcher: Vec<String>, address: SocketAddr) -> Self {
        (self.site.launcher, self.site.address) = (launcher, address);
        self
    }

    pub(crate) fn laptop(self) -> Site<'a> {
        let home = self.site.dir.clone();
        let mut site = self.variable("HOME", home).site;
        site.is_laptop = true;
        fs::create_dir(&site.work).unwrap();
        site
    }

    pub fn start(self) -> Site<'a> {
        let site = self.create();
        site.start();
        site
    }

    /// Makes the site, and leaves its node stopped.
    pub fn create(self) -> Site<'a> {
        let Self { site, called, options, lend, site_settings, manager_settings } = self;
        for directory in [&site.dir, &site.work] {
            fs::create_dir_all(directory).unwrap();
            chown(directory, site.account, site.account).unwrap();
        }
        let mut init = site.launched();
        init.args(["init", "--site", &called, "--listen", &site.address.to_string()]);
        init.args(["--lend", &lend.to_string()]).args(options);
        let founder = site.bed.founder.lock().unwrap().get_or_insert_with(|| site.dir.clone()).clone();
        if founder != site.dir {
            let mut invite = Command::new(site.bed.path("gridmoot"));
            init.args(["--join", &Ran::of(invite.arg("--dir").arg(founder).arg("invite")).ok()]);
        }
        Ran::of(&mut init).ok();
        let expose = format!("expose = {:?}", site.bed.path("shared"));
        site.edit_settings(|written| format!("{site_settings}{written}{expose}\n{manager_settings}"));
        site
    }
}

impl Site<'_> {
    /// Starts the node, and returns once it answers.
    pub fn start(&self) {
        let log = File::options().create(true).append(true).open(self.log_path()).unwrap();
        let mut command = self.launched();
        let mut node = command.arg("node").stdin(Stdio::null()).stderr(log).spawn().unwrap();
        await_that("the node to answer", || {
            assert!(node.try_wait().unwrap().is_none(), "the node of {} ended", self.name);
            self.cli("sites").code == Some(0)
        });
        assert!(self.node.lock().unwrap().replace(node).is_none(), "it was running already");
    }

    /// SIGKILL.
    pub fn kill(&self) {
        if let Some(mut node) = self.node.lock().unwrap().take() {
            node.kill().unwrap();
            node.wait().unwrap();
        }
    }

    /// SIGSTOP or SIGCONT. To other sites, a frozen node is one behind a partition.
    pub fn freeze(&self, frozen: bool) {
        use nix::sys::signal::{Signal, kill};
        kill(
            nix::unistd::Pid::from_raw(self.pid() as i32),
            if frozen { Signal::SIGSTOP } else { Signal::SIGCONT },
        )
        .unwrap();
    }

    pub fn restart(&self) {
        self.kill();
        self.start();
    }

    pub fn pid(&self) -> u32 {
        self.node.lock().unwrap().as_ref().expect("it is running").id()
    }

    pub fn is_alive(&self) -> bool {
        self.node.lock().unwrap().as_mut().is_some_and(|node| node.try_wait().unwrap().is_none())
    }

    pub fn edit_settings(&self, edit: impl FnOnce(String) -> String) {
        let path = self.dir.join("gridmoot.toml");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// `gridmoot` with these arguments, which are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.bed.path("gridmoot"));
        command.args(arguments.split_whitespace());
        self.configure(command)
    }

    fn launched(&self) -> Command {
        let Some((launcher, arguments)) = self.launcher.split_first() else { return self.command("") };
        let mut command = Command::new(launcher);
        command.args(arguments).arg(self.bed.path("gridmoot"));
        self.configure(command)
    }

    fn configure(&self, mut command: Command) -> Command {
        command
            .env_clear()
            .envs(self.environment.clone())
            .envs((!self.is_laptop).then_some(("GRIDMOOT_DIR", &self.dir)));
        command.current_dir(&self.work);
        if let Some(account) = self.account {
            command.uid(account).gid(account);
        }
        command
    }

    pub fn cli(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// `gridmoot ARGUMENTS -- sh -c SCRIPT`.
    pub fn job_command(&self, arguments: &str, script: &str) -> Command {
        let mut command = self.command(arguments);
        command.args(["--", "sh", "-c", script]);
        command
    }

    pub fn run(&self, options: &str, script: &str) -> Ran {
        Ran::of(&mut self.job_command(&format!("run {options}"), script))
    }

    /// Returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> String {
        Ran::of(&mut self.job_command(&format!("submit {options}"), script)).ok()
    }

    pub fn wait(&self, job: &str) -> Ran {
        self.cli(&format!("wait {job}"))
    }

    #[track_caller]
    pub fn status(&self, job: &str) -> Value {
        self.cli(&format!("status --json {job}")).json()
    }

    #[track_caller]
    pub fn await_state(&self, job: &str, state: &str) -> Value {
        await_some(&format!("job {job} to be {state}"), || {
            let status = self.status(job);
            let over = ["succeeded", "failed", "cancelled"].iter().any(|end| status["state"] == *end);
            assert!(!over || status["state"] == state, "it ended otherwise: {status:#}");
            (status["state"] == state).then_some(status)
        })
    }

    /// Waits until the job's status holds this text anywhere.
    #[track_caller]
    pub fn await_word(&self, job: &str, text: &str) -> Value {
        await_some(&format!("job {job} to say {text:?}"), || {
            Some(self.status(job)).filter(|status| status.to_string().contains(text))
        })
    }

    /// Waits until `why` has this text in a site's reason, and returns what it says of that site.
    #[track_caller]
    pub fn await_reason(&self, job: &str, site: &str, text: &str) -> Value {
        let mut last = Value::Null;
        await_some(&format!("{site} to say {text:?} of job {job}"), || {
            let why = self.cli(&format!("why --json {job}")).json();
            let verdict = why["sites"].as_array()?.iter().find(|verdict| verdict["site"] == site)?;
            if std::mem::replace(&mut last, verdict["reason"].clone()) != last {
                eprintln!("{site} {last}");
            }
            last.as_str()?.contains(text).then(|| verdict.clone())
        })
    }

    /// Another site as this one sees it.
    pub fn peer(&self, name: &str) -> Value {
        let sites = self.cli("sites --json").json();
        sites.as_array().unwrap().iter().find(|site| site["name"] == name).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn await_peer(&self, name: &str, state: &str) {
        await_that(&format!("{name} to be {state} at {}", self.name), || self.peer(name)["state"] == state);
    }

    /// Waits until nothing of any job is left in the spool.
    #[track_caller]
    pub fn await_empty_spool(&self) {
        await_that("an empty spool", || fs::read_dir(self.dir.join("spool/attempts")).unwrap().count() == 0);
    }

    /// Writes a file in the submit directory.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.work.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.work.join(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    fn log_path(&self) -> PathBuf {
        self.bed.path(&format!("{}.log", self.name))
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- {}'s log ends:\n{}",
                self.name,
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}
