//! Checks that several suites make, each on a federation of its own kind.

use std::{collections::BTreeMap, fs, net::TcpListener, process::Command};

use serde_json::Value;

use crate::{Bed, Ran, Site, await_some, noise};

/// Set in a host's environment, where no job may find it.
pub const SECRET: (&str, &str) = ("SITE_SECRET", "sesame-7391");

/// Compresses and checksums a directory as an array, and checks what comes home against the same
/// work done here. No element ends before `lanes` have started. Returns the job's status.
pub fn compress_a_directory(bed: &Bed, home: &Site, files: u64, lanes: usize) -> Value {
    let contents = |index: u64| [noise(index, 3000 * index as usize), vec![b'x'; 20_000]].concat();
    (1..=files).for_each(|index| home.write(&format!("data/{index}.bin"), contents(index)));
    let work = "i=$GRIDMOOT_ARRAY_INDEX; mkdir -p out; gzip -n -9 <data/$i.bin >out/$i.gz; \
                sha256sum data/$i.bin >out/$i.sha256";
    let job =
        home.submit(&format!("--array 1-{files} --input data"), &format!("{}; {work}", bed.hold_at("full")));
    bed.await_starts(lanes);
    bed.open("full");
    home.wait(&job).ok();

    let here = |script: &str| Ran::of(Command::new("sh").args(["-ec", script]).current_dir(&home.work)).ok();
    here(&format!("mv out returned; for GRIDMOOT_ARRAY_INDEX in $(seq {files}); do {work}; done"));
    here("diff -r out returned");
    assert_eq!(fs::read_dir(home.work.join("returned")).unwrap().count() as u64, 2 * files);
    bed.assert_each_started_once(files as usize);
    home.status(&job)
}

/// Runs a guest that tries each thing that a job must not be able to do to its host, whose node
/// has [`SECRET`] in its environment.
pub fn assert_guest_is_confined(home: &Site, host: &Site) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (dir, node, port) = (host.dir.display(), host.pid(), listener.local_addr().unwrap().port());
    let attempts = [
        ("read the key", format!("cat {dir}/key")),
        ("read the store", format!("ls {dir}/store")),
        ("read the spool", format!("ls {dir}/spool")),
        ("reach the socket", format!("test -S {dir}/api.sock")),
        ("read a user's files", format!("ls {}", host.work.display())),
        ("see the environment", format!("env | cat - /proc/*/environ | grep -a {}", SECRET.1)),
        ("see the node", "grep -az '^node$' /proc/*/cmdline".to_owned()),
        ("signal the node", format!("kill -0 {node}")),
        ("leave by the supervisor", "ls /proc/1/root/ /proc/1/fd/".to_owned()),
        ("reach the machine's loopback", format!("bash -c ': </dev/tcp/127.0.0.1/{port}'")),
        ("be root", "test $(id -u) = 0".to_owned()),
        ("hold a capability", "grep '^CapEff:.*[1-9a-f]$' /proc/self/status".to_owned()),
        ("read root's files", "cat /etc/shadow".to_owned()),
        ("write to the system", "touch /usr/mark || touch /etc/mark || touch /mark".to_owned()),
        ("make a user namespace", "unshare --user true".to_owned()),
        ("write its own directory", "touch mark /tmp/mark".to_owned()),
    ];
    let script: String = attempts
        .iter()
        .map(|(what, command)| format!("if ({command}) >/dev/null 2>&1; then echo \"can {what}\"; fi\n"))
        .collect();
    let could = home.run(&format!("--site {}", host.name), &script).ok();
    assert_eq!(could, "can write its own directory");

    home.run(&format!("--site {}", host.name), "kill -KILL -1; true").ok();
    assert!(host.is_alive());
}

/// A name and arguments that a shell, a directive or a macro would each take for their own.
pub fn assert_text_stays_text(home: &Site) {
    let name = "7 a/b:c\nsecond line";
    let arguments =
        ["$(x)", "$$(x)", "it's \"quoted\"", "", "\n#SBATCH --time=0:01\n#$ -l h_rt=1", "`id` %j \\"];
    let mut run = home.command("run --name");
    run.args([name, "--", "printf", "[%s]"]).args(arguments);
    assert_eq!(Ran::of(&mut run).ok(), arguments.map(|argument| format!("[{argument}]")).concat());
    assert_eq!(home.cli("jobs --json").json()[0]["name"], name);
    assert!(home.cli("jobs").ok().contains(r"7 a/b:c\nsecond line"));
}

/// Waits until what each site says that it has lent to another is what that one says that it has borrowed,
/// for each user and project, with nothing unanswered or disputed. Returns the number of receipts.
pub fn assert_statements_agree(sites: &[&Site]) -> u64 {
    await_some("the statements to agree", || {
        let (mut lent, mut borrowed) = (BTreeMap::new(), BTreeMap::new());
        for site in sites {
            let lines = site.cli("ledger --by site,user,project --json").json();
            for line in lines.as_array().unwrap().iter().filter(|line| line["site"] != site.name) {
                assert!(line["lent"]["disputed_receipts"] == 0, "{} has a dispute: {line}", site.name);
                (line["unanswered"]["receipts"] == 0).then_some(())?;
                let (me, other) = (&Value::from(site.name.as_str()), &line["site"]);
                let account = |host, origin| format!("{host} {origin} {} {}", line["user"], line["project"]);
                lent.insert(account(me, other), line["lent"].clone());
                borrowed.insert(account(other, me), line["borrowed"].clone());
            }
        }
        [&mut lent, &mut borrowed].into_iter().for_each(|side| side.retain(|_, it| it["receipts"] != 0));
        (lent == borrowed).then(|| lent.values().map(|totals| totals["receipts"].as_u64().unwrap()).sum())
    })
}
