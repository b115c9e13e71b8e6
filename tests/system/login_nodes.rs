//! Clients that know only the spool, and reach the node over TLS. The privileged tests add real accounts.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use gridmoot_testbed::{Bed, PATIENCE, Ran, Site, await_that, fresh_address, noise};
use reqwest::StatusCode;
use serde_json::{Value, json};

/// A site whose spool lies outside its directory.
struct Cluster<'a> {
    site: Site<'a>,
    api: SocketAddr,
    spool: PathBuf,
    user_home: PathBuf,
}

impl<'a> Cluster<'a> {
    fn start(bed: &'a Bed, name: &str) -> Self {
        let (api, spool) = (fresh_address(), bed.path(&format!("{name}-spool")));
        let site = bed.site(name).slots(2).options(&format!("--api https://{api}"));
        let site = site.setting(&format!("spool = {spool:?}")).start();
        Self { site, api, spool, user_home: bed.path(&format!("{name}-user")) }
    }

    fn remotely(&self, mut command: Command) -> Command {
        command.env("GRIDMOOT_DIR", &self.spool).env("HOME", &self.user_home);
        command
    }

    fn command(&self, arguments: &str) -> Command {
        self.remotely(self.site.command(arguments))
    }

    fn cli(&self, arguments: &str) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    fn job(&self, arguments: &str, script: &str) -> Command {
        self.remotely(self.site.job_command(arguments, script))
    }

    fn contact(&self) -> Value {
        serde_json::from_slice(&fs::read(self.spool.join("contact.json")).unwrap()).unwrap()
    }

    fn certificate(&self) -> Vec<u8> {
        pem::parse(self.contact()["certificate"].as_str().unwrap()).unwrap().into_contents()
    }

    /// An ordinary client, which checks the certificate's names.
    fn https(&self) -> reqwest::Client {
        let certificate = reqwest::Certificate::from_der(&self.certificate()).unwrap();
        reqwest::Client::builder().no_proxy().tls_certs_only([certificate]).build().unwrap()
    }

    fn proof_path(&self, secret: &str) -> PathBuf {
        let key = blake3::hash(&self.certificate());
        self.spool.join("proofs").join(blake3::keyed_hash(key.as_bytes(), secret.as_bytes()).to_string())
    }

    async fn redeem(&self, secret: &str, user: &str) -> StatusCode {
        let body = json!({ "secret": secret, "user": user, "seconds": 60 });
        self.https()
            .post(format!("https://{}/v1/proofs", self.api))
            .json(&body)
            .send()
            .await
            .unwrap()
            .status()
    }

    fn proofs_accepted(&self) -> usize {
        self.site.log().matches("proved through the spool").count()
    }

    fn cached_token(&self) -> PathBuf {
        let [token] = entries(&self.user_home.join(".cache/gridmoot/tokens")).try_into().unwrap();
        token
    }
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn make_directory(path: &Path, mode: u32) {
    DirBuilder::new().mode(mode).create(path).unwrap();
}

/// What a user would see of a spool on a file system that passes nothing on.
fn copy_of_spool(bed: &Bed, contact: &Value) -> PathBuf {
    let copy = bed.path("copy");
    fs::create_dir_all(copy.join("proofs")).unwrap();
    fs::write(copy.join("contact.json"), contact.to_string()).unwrap();
    copy
}

fn my_name() -> String {
    let uid = nix::unistd::geteuid();
    nix::unistd::User::from_uid(uid).unwrap().map_or(uid.to_string(), |user| user.name)
}

#[test]
fn every_command_works_from_the_spool_alone() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    let data = noise(1, 5 << 20);
    cluster.site.write("data", &data);
    assert_eq!(Ran::of(&mut cluster.job("run --input data", "cp data copy; echo done")).ok(), "done");
    assert!(fs::read(cluster.site.work.join("copy")).unwrap() == data);

    let job =
        Ran::of(&mut cluster.job("submit", &format!("echo a; {}; echo b | tee x", bed.hold_at("go")))).ok();
    let following = Ran::begin(&mut cluster.command(&format!("logs -f {job}")));
    cluster.site.await_state(&job, "running");
    assert_eq!(cluster.cli("glue --json").json()["ComputingActivity"][0]["State"][0], "bes:running");
    bed.open("go");
    assert_eq!(Ran::finish(following).ok(), "a\nb");
    cluster.site.await_state(&job, "succeeded");
    assert!(!cluster.site.work.join("x").exists(), "the node wrote a remote caller's output");
    cluster.cli(&format!("wait {job}")).ok();
    cluster.cli(&format!("fetch {job} --into elsewhere")).ok();
    assert_eq!([cluster.site.read("elsewhere/x"), cluster.site.read("x")], ["b\n", "b\n"]);

    let doomed = Ran::of(&mut cluster.job("submit", &bed.hold_at("never"))).ok();
    cluster.cli(&format!("cancel {doomed}")).ok();
    cluster.site.await_state(&doomed, "cancelled");
    assert_eq!(cluster.cli(&format!("why --json {doomed}")).json()["id"], doomed);
    assert_eq!(
        cluster.cli(&format!("status --json {doomed}")).json()["owner"],
        format!("{}@home", my_name())
    );
    assert_eq!(cluster.cli("jobs --json").json().as_array().unwrap().len(), 3);
    assert_eq!(cluster.cli("sites --json").json()[0]["name"], "home");
    cluster.cli("jobs --all-users").complains(&["only root"]);
    cluster.cli("invite").complains(&["is a site's spool"]);
    assert_eq!(cluster.proofs_accepted(), 1);
    assert_eq!(mode(&cluster.cached_token()), 0o600);
    assert!(entries(&cluster.spool.join("proofs")).is_empty());
}

#[test]
fn run_outlasts_a_restart_of_the_node() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    let running = Ran::begin(&mut cluster.job("run", &format!("{}; echo 1 | tee x", bed.hold_at("go"))));
    bed.await_starts(1);
    cluster.site.kill();
    cluster.cli("sites").complains(&["does not answer at", &cluster.api.to_string()]);
    cluster.site.start();
    bed.open("go");
    assert_eq!(Ran::finish(running).ok(), "1");
    assert_eq!(cluster.site.read("x"), "1\n");
}

#[test]
fn a_cached_token_that_is_refused_old_or_exposed_is_replaced() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    cluster.cli("sites").ok();
    let path = cluster.cached_token();
    for (field, value) in [("token", json!("refused")), ("renew_at", json!(1))] {
        let mut kept: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        kept[field] = value;
        fs::write(&path, kept.to_string()).unwrap();
        cluster.cli("sites").ok();
    }
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    cluster.cli("sites").ok();
    assert_eq!((cluster.proofs_accepted(), mode(&path)), (4, 0o600));
    Ran::of(cluster.command("sites").env_remove("HOME")).ok();
}

#[test]
fn a_given_token_stands_in_for_the_proof() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    let copy = copy_of_spool(&bed, &cluster.contact());
    fs::remove_dir(copy.join("proofs")).unwrap();
    let with = |token: &str| {
        Ran::of(cluster.command("sites").env("GRIDMOOT_DIR", &copy).env("GRIDMOOT_TOKEN", token))
    };
    with("").complains(&["cannot prove who you are", "GRIDMOOT_TOKEN"]);
    with("wrong").complains(&["GRIDMOOT_TOKEN is refused"]);
    with("two\nlines").complains(&["GRIDMOOT_TOKEN is not a token"]);
    with(&cluster.site.cli("token").ok()).ok();
    assert_eq!(cluster.proofs_accepted(), 0);
    with(&cluster.cli("token --expires 2d").ok()).ok();
    cluster.cli("token --expires 31d").complains(&["at most 30 days"]);
}

#[test]
fn a_client_waits_for_a_file_system_that_lags() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    let copy = copy_of_spool(&bed, &cluster.contact());
    let mut client = Ran::begin(cluster.command("sites").env("GRIDMOOT_DIR", &copy));
    let mut said = [0; 37];
    client.stderr.as_mut().unwrap().read_exact(&mut said).unwrap();
    assert_eq!(&said, b"gridmoot: waiting for the node to see");
    let [proof] = entries(&copy.join("proofs")).try_into().unwrap();
    make_directory(&cluster.spool.join("proofs").join(proof.file_name().unwrap()), mode(&proof));
    assert!(Ran::finish(client).ok().contains("home"));
    assert!(!proof.exists());
}

#[tokio::test]
async fn a_proof_is_good_once_and_only_for_its_maker() {
    let bed = Bed::default();
    let (cluster, me) = (Cluster::start(&bed, "home"), my_name());
    let path = cluster.proof_path("secret");
    make_directory(&path, 0o400);
    let seen_by_a_watcher = path.file_name().unwrap().to_str().unwrap();
    assert_eq!(cluster.redeem(seen_by_a_watcher, &me).await, StatusCode::CONFLICT);
    assert_eq!(cluster.redeem("secret", &me).await, StatusCode::OK);
    assert_eq!(cluster.redeem("secret", &me).await, StatusCode::CONFLICT);
    make_directory(&path, 0o400);
    assert_eq!(cluster.redeem("secret", "another").await, StatusCode::FORBIDDEN);
    assert_eq!(cluster.redeem(&"x".repeat(2000), &me).await, StatusCode::PAYLOAD_TOO_LARGE);
}

#[tokio::test]
async fn links_files_and_ordinary_directories_prove_nothing() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    let (directory, file) = (bed.path("directory"), bed.path("file"));
    make_directory(&directory, 0o400);
    File::create(&file).unwrap().set_permissions(Permissions::from_mode(0o400)).unwrap();
    symlink(&directory, cluster.proof_path("symlink")).unwrap();
    fs::hard_link(&file, cluster.proof_path("hard link")).unwrap();
    make_directory(&cluster.proof_path("ordinary"), 0o700);
    for secret in ["symlink", "hard link", "ordinary"] {
        assert_eq!(cluster.redeem(secret, &my_name()).await, StatusCode::FORBIDDEN, "{secret}");
    }
}

#[tokio::test]
async fn only_the_pinned_node_is_trusted_with_a_secret() {
    let bed = Bed::default();
    let (home, other) = (Cluster::start(&bed, "home"), Cluster::start(&bed, "other"));
    let mut misdirected = home.contact();
    misdirected["addresses"] = other.contact()["addresses"].clone();
    let copy = copy_of_spool(&bed, &misdirected);
    Ran::of(home.command("sites").env("GRIDMOOT_DIR", &copy)).complains(&["does not have the certificate"]);

    // A proof made for one node is no use at another, even if it lies in the other's spool.
    make_directory(&home.spool.join("proofs").join(other.proof_path("secret").file_name().unwrap()), 0o400);
    assert_eq!(home.redeem("secret", &my_name()).await, StatusCode::CONFLICT);
}

#[test]
fn idle_strangers_are_dropped_and_do_not_keep_users_out() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    let connect = || {
        let stream = TcpStream::connect(cluster.api).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    };
    let mut plain = connect();
    let token = cluster.site.cli("token").ok();
    plain
        .write_all(format!("GET /v1/sites HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n").as_bytes())
        .unwrap();
    let mut answer = Vec::new();
    let _ = plain.read_to_end(&mut answer);
    assert!(!answer.starts_with(b"HTTP"), "it spoke without TLS");

    let job = Ran::of(&mut cluster.job("submit", &bed.hold_at("go"))).ok();
    let waiting = Ran::begin(&mut cluster.command(&format!("wait {job}")));
    let strangers: Vec<TcpStream> = (0..100).map(|_| connect()).collect();
    cluster.cli("sites").ok();
    for mut stranger in strangers {
        assert_eq!(stranger.read(&mut [0]).unwrap(), 0);
    }
    bed.open("go");
    let waited = Ran::finish(waiting).exits(0);
    assert!(!waited.stderr.contains("has stopped"), "a user was dropped with the strangers");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_user_has_a_limited_number_of_connections() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    let job = cluster.site.submit("", &bed.hold_at("go"));
    let (https, token) = (cluster.https(), cluster.site.cli("token").ok());
    let mut watches = Vec::new();
    for _ in 0..128 {
        let watch = https.get(format!("https://{}/v1/jobs/{job}/watch", cluster.api)).bearer_auth(&token);
        watches.push(watch.send().await.unwrap().error_for_status().unwrap());
    }
    cluster.cli("sites").complains(&["you have 128 connections"]);
    watches.pop();
    await_that("a seat to be free", || cluster.cli("sites").code == Some(0));
}

#[test]
fn the_spool_shows_only_its_contact_and_takes_only_proofs() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    cluster.site.write("data", "1");
    Ran::of(&mut cluster.job("run --input data", "true")).ok();
    assert_eq!((mode(&cluster.spool), mode(&cluster.site.dir.join("api.pem"))), (0o711, 0o600));
    for path in entries(&cluster.spool) {
        let expected = match path.file_name().unwrap().to_str().unwrap() {
            "contact.json" => 0o644,
            "proofs" => 0o1733,
            "site" => 0o600,
            _ => 0o700,
        };
        assert_eq!(mode(&path), expected, "{path:?}");
    }
    assert!(!cluster.contact().to_string().contains("PRIVATE"));

    let (abandoned, fresh) = (cluster.proof_path("abandoned"), cluster.proof_path("fresh"));
    [&abandoned, &fresh].iter().for_each(|proof| make_directory(proof, 0o400));
    File::open(&abandoned).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
    cluster.site.restart();
    await_that("the sweep", || !abandoned.exists());
    assert!(fresh.exists());

    cluster.site.kill();
    fs::set_permissions(&cluster.spool, Permissions::from_mode(0o777)).unwrap();
    cluster.site.cli("node").complains(&["could run programs as the node", "can write to it"]);
    fs::set_permissions(&cluster.spool, Permissions::from_mode(0o711)).unwrap();
    cluster.site.edit_settings(|settings| settings.replace("https://", ""));
    cluster.site.start();
    assert!(!cluster.spool.join("contact.json").exists());
}

#[test]
fn the_admin_can_bring_a_certificate() {
    let bed = Bed::default();
    let cluster = Cluster::start(&bed, "home");
    let own = rcgen::generate_simple_self_signed(["login1.example.org".to_owned()]).unwrap();
    let path = cluster.site.dir.join("api.pem");
    cluster.site.kill();
    fs::write(&path, own.cert.pem()).unwrap();
    cluster.site.cli("node").complains(&["api.pem", "no private key"]);
    fs::write(&path, own.cert.pem() + &own.key_pair.serialize_pem()).unwrap();
    cluster.site.start();
    assert_eq!(cluster.certificate(), own.cert.der().to_vec());
    cluster.cli("sites").ok();
}
