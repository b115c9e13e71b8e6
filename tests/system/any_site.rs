//! Users on their own machines, with a login from their home site.

use std::{
    fs,
    io::Write,
    net::SocketAddr,
    os::unix::fs::MetadataExt,
    process::Stdio,
    time::{Duration, Instant},
};

use gridmoot_testbed::{Bed, Ran, Site, SitePlan, await_that, fresh_address, noise};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

/// A site with its API open over TLS.
pub struct Open<'a> {
    pub site: Site<'a>,
    api: SocketAddr,
}

impl<'a> Open<'a> {
    pub fn start(plan: SitePlan<'a>) -> Self {
        let api = fresh_address();
        Self { site: plan.options(&format!("--api https://{api}")).start(), api }
    }

    /// A request as curl would make it.
    #[tokio::main(flavor = "current_thread")]
    pub async fn ask(&self, method: Method, path: &str, token: &str, body: Value) -> (StatusCode, Value) {
        let pem = fs::read(self.site.dir.join("api.pem")).unwrap();
        let certificates = reqwest::Certificate::from_pem_bundle(&pem).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only(certificates).build().unwrap();
        let request = client.request(method, format!("https://{}/v1/{path}", self.api));
        let response = request.bearer_auth(token).json(&body).send().await.unwrap();
        (response.status(), response.json().await.unwrap())
    }

    /// Who the site takes the token's bearer for, or why it does not.
    pub fn whose(&self, token: &str) -> String {
        let (_, answer) = self.ask(Method::GET, "identity", token, json!({}));
        answer["user"].as_str().or(answer["error"].as_str()).unwrap().to_owned()
    }
}

pub fn logged_in<'a>(bed: &'a Bed, machine: &str, home: &Site, options: &str) -> Site<'a> {
    let laptop = bed.laptop(machine);
    laptop.cli(&format!("login {}", home.cli(&format!("token --login {options}")).ok())).ok();
    laptop
}

fn listed(laptop: &Site, options: &str) -> Vec<String> {
    let jobs = laptop.cli(&format!("jobs --json {options}")).json();
    jobs.as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned()).collect()
}

/// North and south only submit. West has no open API, and runs everything.
pub fn three_sites(bed: &Bed) -> (Open<'_>, Open<'_>, Site<'_>) {
    let [north, south] = ["north", "south"].map(|name| Open::start(bed.site(name).slots(0)));
    let west = bed.site("west").slots(2).start();
    bed.await_mesh(&[&north.site, &south.site, &west]);
    (north, south, west)
}

#[test]
fn a_user_submits_at_any_member_and_reaches_every_job_through_any_other() {
    let bed = Bed::default();
    let (north, _south, west) = three_sites(&bed);
    let on_socket = north.site.submit("", "echo from the socket >socket.txt");
    let laptop = logged_in(&bed, "laptop", &north.site, "");
    assert_eq!(bed.path("laptop/.config/gridmoot/login/secret").metadata().unwrap().mode() & 0o777, 0o600);

    let data = noise(1, 3 << 20);
    laptop.write("in/data", &data);
    laptop.write("in/1.txt", "one");
    laptop.write("in/2.txt", "two");
    let options =
        "--at south --input in/data --input in/{index}.txt --array 1-2%1 --env A=b --exclude-site north";
    assert_eq!(laptop.run(options, "cat in/*.txt; echo $A").ok(), "oneb\ntwob");
    laptop.run("--at west --input in/data", "cp in/data copy").ok();
    assert!(fs::read(laptop.work.join("copy")).unwrap() == data);
    laptop.write(".named", "old");
    laptop.run("--at south --output .named", "echo new >.named").ok();
    assert_eq!(laptop.read(".named"), "new\n");
    laptop.cli(&format!("remove {}", listed(&laptop, "")[0])).ok();
    let held = laptop.submit("--at south --tag slow", &format!("echo begun; {}", bed.hold_at("never")));
    bed.await_starts(1);
    let status = laptop.status(&held);
    let owner = north.site.status(&on_socket)["owner"].clone();
    assert_eq!(
        (&status["owner"], &status["origin"], &status["site"]),
        (&owner, &json!("south"), &json!("west"))
    );
    let audit = west.cli("audit --json").json();
    assert!(audit.as_array().unwrap().iter().any(|it| it["user"] == owner && it["origin"] == "south"));

    // Another machine knows nothing of the first one's jobs, and gets its login on standard input.
    let second = bed.laptop("second");
    let mut login = second.command("login").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    login.stdin.take().unwrap().write_all(north.site.cli("token --login").stdout.as_bytes()).unwrap();
    assert!(Ran::finish(login).ok().contains(owner.as_str().unwrap()));
    await_that("home to know of every origin", || listed(&second, "").len() == 4);
    north.site.cli("rotate-key").complains(&["jobs at south, west", "cancels what still waits", "--force"]);
    for member in ["north", "south", "west"] {
        let jobs = listed(&second, &format!("--at {member}"));
        assert_eq!((jobs.len(), &jobs[0], &jobs[3]), (4, &held, &on_socket));
    }
    await_that("its log", || second.cli(&format!("--at north logs {}", &held[..8])).ok() == "begun");
    second.cli(&format!("--at south wait {on_socket}")).ok();
    second.cli(&format!("--at south fetch {on_socket}")).ok();
    assert_eq!(second.read("socket.txt"), "from the socket\n");
    second.cli("--at north cancel --tag slow").ok();
    laptop.await_state(&held, "cancelled");

    let made = laptop.submit("--at west", "echo >made");
    await_that("the advice to fetch", || second.wait(&made).stderr.contains("another directory"));
    assert!(!laptop.work.join("made").exists());
    laptop.run(&format!("--at west --input-from {made}"), "cp made heir").ok();
    assert_eq!(laptop.read("heir"), "\n");

    laptop.cli("status 0000").complains(&["no job \"0000\" at north or south or west"]);
    laptop.cli("--at nowhere jobs").complains(&["no site named nowhere"]);
    laptop.write("job.sh", "#!/bin/sh\n#SBATCH -c 1\ntrue\n");
    laptop.cli("--at south submit job.sh").complains(&["in place", "--anywhere"]);
    laptop.cli("--at south run --anywhere job.sh").ok();
    laptop.cli("token --login").complains(&["cannot renew itself"]);
    laptop.cli("login mootlogin1abc").complains(&["not a whole login"]);
    laptop.cli("logout").ok();
    laptop.cli("--at south jobs").complains(&["needs a login"]);
}

#[test]
fn a_user_whose_home_is_down_logs_in_submits_elsewhere_and_follows_the_job() {
    let bed = Bed::default();
    let (north, south, _west) = three_sites(&bed);
    let login = north.site.cli("token --login").ok();
    north.site.kill();
    let laptop = bed.laptop("laptop");
    laptop.cli(&format!("login {login}")).ok();
    laptop.run("", "true").complains(&["north", "does not answer", "--at"]);
    assert_eq!(laptop.peer("west")["name"], "west");

    let job = laptop.submit("--at west", &format!("{}; echo done >result", bed.hold_at("gate")));
    bed.await_starts(1);
    let waiting = Ran::begin(&mut laptop.command(&format!("wait {job}")));
    assert!(laptop.cli("jobs").exits(0).stderr.contains("your jobs at north cannot be listed"));
    assert_eq!(laptop.status(&job[..3])["id"], job);
    laptop.cli(&format!("cancel {}", &job[..3])).complains(&["north", "type the whole id"]);
    // The only way to west is through south.
    south.site.restart();
    bed.open("gate");
    Ran::finish(waiting).ok();
    assert_eq!(laptop.read("result"), "done\n");

    north.site.start();
    let second = logged_in(&bed, "second", &north.site, "");
    await_that("home to be told", || listed(&second, "") == [job.clone()]);
}

#[test]
fn a_member_with_no_open_port_is_still_reached_once_it_has_a_new_key() {
    let bed = Bed::default();
    let (north, _south, west) = three_sites(&bed);
    let laptop = logged_in(&bed, "laptop", &north.site, "");
    let job = laptop.submit("--at west", &bed.hold_at("gate"));
    bed.await_starts(1);
    west.cli("rotate-key").ok();
    bed.open("gate");
    await_that("the job to be found again", || laptop.wait(&job).code == Some(0));
    assert_eq!(laptop.run("--at west", "echo $GRIDMOOT_SITE").ok(), "west");
}

#[test]
fn users_of_one_name_at_two_sites_are_strangers_and_a_visitor_is_a_guest() {
    let bed = Bed::default();
    let north = Open::start(bed.site("north").slots(2));
    let south = Open::start(bed.site("south").slots(2).lend(0));
    bed.await_mesh(&[&north.site, &south.site]);
    let visitor = logged_in(&bed, "visitor", &north.site, "--user ada");
    let native = logged_in(&bed, "native", &south.site, "--user ada");
    let [hers, theirs] = [&visitor, &native].map(|laptop| {
        laptop.write("input", "the same");
        laptop.submit("--at south --key same --input input", "echo >output")
    });
    assert_eq!(visitor.await_state(&hers, "succeeded")["site"], "north");
    assert_eq!((listed(&visitor, ""), listed(&native, "")), (vec![hers.clone()], vec![theirs.clone()]));
    for command in ["status", "logs", "cancel", "fetch", "remove --force"] {
        visitor.cli(&format!("--at south {command} {theirs}")).complains(&["you have no job"]);
        native.cli(&format!("{command} {hers}")).complains(&["you have no job"]);
    }
    visitor.cli("--at south jobs --all-users").complains(&["only root"]);
    visitor.run("--at south --site south", "true").complains(&["lends nothing"]);
    visitor.run(&format!("--at south --input-from {hers}"), "true").complains(&["the job stays at south"]);
    visitor.run(&format!("--at south --after {hers}"), "true").ok();

    // What south is shown is of no use anywhere else, and makes no job in her name.
    let shown = visitor.cli("--at south token").ok();
    assert_eq!(south.whose(&shown), "ada@north");
    assert!(north.whose(&shown).contains("not a token of this site"));
    let in_place = json!({ "script": { "text": "true", "interpreter": ["sh"] }, "in_place": {} });
    for (path, body, words) in [
        ("jobs", json!({ "command": ["true"] }), "ada@north has not signed this job"),
        ("jobs", in_place, "in place only at your own site"),
        ("tokens", json!({ "login": true }), "cannot renew itself"),
    ] {
        let (status, answer) = south.ask(Method::POST, path, &shown, body);
        assert!(status == StatusCode::FORBIDDEN && answer.to_string().contains(words), "{answer}");
    }
    assert_eq!(south.ask(Method::DELETE, "tokens", &shown, json!({})).0, StatusCode::FORBIDDEN);

    south.site.cli("ban ada@north").ok();
    visitor.run("--at south", "true").complains(&["has banned ada@north"]);
    south.site.cli("unban ada@north").ok();
    south.site.edit_settings(|written| format!("visitors = false\n{written}"));
    south.site.cli("reload").ok();
    visitor.run("--at south", "true").complains(&["only from its own users"]);
    visitor.cli(&format!("fetch {hers}")).ok();

    north.site.edit_settings(|written| format!("export.except_users = 'bob'\n{written}"));
    north.site.cli("reload").ok();
    logged_in(&bed, "kept", &north.site, "--user bob")
        .run("--at south", "true")
        .complains(&["no other site"]);
    let brief = north.site.cli("token --login --expires 1s").ok();
    await_that("it to expire", || visitor.cli(&format!("login {brief}")).stderr.contains("has expired"));
}

#[test]
fn a_revoked_user_is_refused_by_every_member_within_ten_seconds() {
    let bed = Bed::default();
    let (north, south, west) = three_sites(&bed);
    let [ada, bob] = ["ada", "bob"].map(|name| logged_in(&bed, name, &north.site, &format!("--user {name}")));
    let plain = north.site.cli("token --user ada").ok();
    let running = ada.submit("--at west --cpus 2", &format!("echo begun; {}", bed.hold_at("gate")));
    bed.await_starts(1);
    let waiting = ada.submit("--at south", "true");
    let mut following = Ran::begin(&mut ada.command(&format!("logs -f {running}")));
    std::io::Read::read_exact(following.stdout.as_mut().unwrap(), &mut [0; 6]).unwrap();
    let is_refused = |laptop: &Site, member| {
        laptop.cli(&format!("--at {member} submit --dry-run -- true")).stderr.contains("have been revoked")
    };

    south.site.cli("revoke ada@north").complains(&["only north can revoke"]);
    north.site.cli("revoke ada@north").ok();
    let began = Instant::now();
    for member in ["north", "south", "west"] {
        await_that("the member to refuse her", || is_refused(&ada, member));
    }
    Ran::finish(following).complains(&["have been revoked"]);
    assert!(began.elapsed() < Duration::from_secs(10), "{:?}", began.elapsed());
    assert!(north.whose(&plain).contains("have been revoked"));
    assert!(south.site.await_state(&waiting, "cancelled")["remarks"].to_string().contains("revoked"));
    bed.open("gate");
    west.await_state(&running, "succeeded");
    assert_eq!(listed(&logged_in(&bed, "new", &north.site, "--user ada"), "").len(), 2);

    // South is down when bob revokes his own, hears of it from west alone, and remembers.
    let bobs_other = logged_in(&bed, "bobs-other", &north.site, "--user bob");
    let shown = bobs_other.cli("--at south token").ok();
    assert_eq!(south.whose(&shown), "bob@north");
    south.site.kill();
    bob.cli("logout --everywhere").ok();
    await_that("west to hear", || is_refused(&bobs_other, "west"));
    north.site.kill();
    south.site.start();
    await_that("south to hear", || south.whose(&shown).contains("have been revoked"));
    west.kill();
    south.site.restart();
    assert!(south.whose(&shown).contains("have been revoked") && is_refused(&ada, "south"));
}

#[test]
fn visitors_have_quotas_of_their_own_and_use_up_nothing_of_a_sites_users() {
    let bed = Bed::default();
    let north = Open::start(bed.site("north").slots(1));
    let quotas = "storage = { files_quota = '900K', quota_per_visitor = '1M', visitors_quota = '1500K' }";
    let south = Open::start(bed.site("south").slots(0).setting(quotas));
    bed.await_mesh(&[&north.site, &south.site]);
    let [ada, bob] = ["ada", "bob"].map(|name| logged_in(&bed, name, &north.site, &format!("--user {name}")));
    for (seed, name) in (1..).zip(["one", "two"]) {
        [&ada, &bob, &south.site].iter().for_each(|it| it.write(name, noise(seed, 800 << 10)));
    }
    ada.run("--at south --input one", "head -c 300000 one >out").ok();
    ada.run("--at south --input two", "true").complains(&["south keeps at most 1.0 MiB for a visitor"]);
    bob.run("--at south --input one", "true").complains(&["for all its visitors together"]);
    south.site.run("--input one", "true").ok();

    let large = bob.submit("--at south", "head -c 4000000 /dev/urandom >out");
    await_that("its results to be held back", || bob.status(&large)["notes"].to_string().contains("no room"));
    south.site.edit_settings(|written| written.replace("'1M'", "'9M'").replace("'1500K'", "'9M'"));
    south.site.cli("reload").ok();
    bob.wait(&large).ok();
    south.site.run("", "true").ok();
}

#[test]
fn nothing_is_sent_to_a_server_that_lacks_the_members_key() {
    let (bed, elsewhere) = (Bed::default(), Bed::default());
    let north = Open::start(bed.site("north").slots(0));
    let laptop = logged_in(&bed, "laptop", &north.site, "");
    north.site.kill();
    let _other = elsewhere.site("north").slots(0).options(&format!("--api https://{}", north.api)).start();
    laptop.cli("jobs").complains(&["does not have its key, so nothing was sent"]);
}
