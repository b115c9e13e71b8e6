//! Plants one bug at a time in a copy of the source, and checks that the simulator catches it.

use std::{fs, path::Path, process::Command};

struct Bug {
    name: &'static str,
    file: &'static str,
    right: &'static str,
    wrong: &'static str,
    /// One of these is in what the simulator says.
    caught_as: &'static [&'static str],
}

const BUGS: [Bug; 14] = [
    Bug {
        name: "a host takes the origin's word for a visitor",
        file: "protocol/src/host/admission.rs",
        right: "if spec.owner.site == from.name {",
        wrong: "if spec.owner.site == from.name || from.id != self.me.id {",
        caught_as: &["a revoked visitor"],
    },
    Bug {
        name: "a receipt that comes again is answered again",
        file: "protocol/src/ledger/answering.rs",
        right: "Some((entry, _)) => Some(entry),\n                None =>",
        wrong: "_ =>",
        caught_as: &["the ledgers differ"],
    },
    Bug {
        name: "a restored site does not ask for the entries that it has lost",
        file: "protocol/src/site.rs",
        right: "ledger.recover(self.continuity.stamp.began, &mut self.step.batch);",
        wrong: "",
        caught_as: &["the ledgers differ"],
    },
    Bug {
        name: "a child does not wait for its parents",
        file: "protocol/src/origin/gates.rs",
        right: "pending.push(dependency);",
        wrong: "pending.extend([dependency].into_iter().skip(1));",
        caught_as: &["a start before its time"],
    },
    Bug {
        name: "a throttle does not count what is staging",
        file: "protocol/src/origin/job.rs",
        right: ".filter(|attempt| attempt.is_at_host()).count()",
        wrong: ".filter(|attempt| attempt.placed.phase == Phase::Accepted(Progress::Running)).count()",
        caught_as: &["the throttle is broken"],
    },
    Bug {
        name: "an award is sent before its flush",
        file: "tests/simulator/src/node.rs",
        right: "if writes && full || ",
        wrong: "let mut step = step;
            for early in Vec::from_iter(step.effects.extract_if(.., |effect| format!(\"{effect:?}\").contains(\"Award(\"))) {
                self.perform(site, early);
            }
            if writes && full || ",
        caught_as: &["a second start", "a start after the end", "has no outcome", "has an outcome, and never ran"],
    },
    Bug {
        name: "a job is acknowledged before it is written",
        file: "protocol/src/origin/mod.rs",
        right: "step.batch.put(Table::LiveJobs.key().job(id), &job.record);",
        wrong: "if !job.attempts.is_empty() { step.batch.put(Table::LiveJobs.key().job(id), &job.record); }",
        caught_as: &["an acknowledged job is lost", "both finished and not"],
    },
    Bug {
        name: "a host keeps no tombstones",
        file: "protocol/src/host/admission.rs",
        right: "if self.memory.has_seen(",
        wrong: "if false && self.memory.has_seen(",
        caught_as: &["a second start", "a start after the end", "no audit record"],
    },
    Bug {
        name: "silence is taken for failure",
        file: "protocol/src/origin/job.rs",
        right: "self.lease.is_some_and(",
        wrong: "self.lease.or(Some(REFRESH_AFTER * 2)).is_some_and(",
        caught_as: &["a second start", "has no outcome", "a start after the end"],
    },
    Bug {
        name: "a job that the batch system no longer lists is taken never to have run",
        file: "protocol/src/host/attempt.rs",
        right: "BatchState::Declined(reason) => self.seal(None, Some(brief(reason)), step)",
        wrong: "BatchState::Declined(reason) => self.end(Report::unstarted(Some(reason)), now, step)",
        caught_as: &["a second start", "has no outcome", "a start after the end", "overfilled", "lending cap", "no audit record"],
    },
    Bug {
        name: "a cancel does not wait for the host",
        file: "protocol/src/host/attempt.rs",
        right: "HostedPhase::Staging => self.end(Report::unstarted(None), now, step),",
        wrong: "HostedPhase::Staging | HostedPhase::Handed => self.end(Report::unstarted(None), now, step),",
        caught_as: &["a second start", "is still running", "has no outcome", "overfilled", "lending cap", "no audit record"],
    },
    Bug {
        name: "guests that a restart finds are not counted against what is lent",
        file: "protocol/src/host/mod.rs",
        right: "if !attempt.holds_capacity() {\n            self.held.end(&attempt.hosted);",
        wrong: "if !attempt.holds_capacity() || attempt.hosted.phase == HostedPhase::Handed {\n self.held.end(&attempt.hosted);",
        caught_as: &["lending cap", "overfilled"],
    },
    Bug {
        name: "a restored origin does not hold its jobs",
        file: "protocol/src/origin/recovery.rs",
        right: "if job.record.hold.is_none() {\n                job.record.hold = Some(",
        wrong: "if false {\n job.record.hold = Some(",
        caught_as: &["a second start"],
    },
    Bug {
        name: "a restored host runs an award that it has no record of",
        file: "protocol/src/host/memory.rs",
        right: "award.host_generation < self.restored_at",
        wrong: "award.host_generation == u64::MAX",
        caught_as: &["a second start"],
    },
];

#[test]
fn the_simulator_catches_each_planted_bug() {
    let (root, copy) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), tempfile::tempdir().unwrap());
    let parts = ["Cargo.toml", "Cargo.lock", "protocol", "discovery", "config", "node", "tests"];
    assert!(
        Command::new("cp")
            .arg("-r")
            .args(parts)
            .arg(copy.path())
            .current_dir(root)
            .status()
            .unwrap()
            .success()
    );
    for Bug { name, file, right, wrong, caught_as } in BUGS {
        let path = copy.path().join(file);
        let source = fs::read_to_string(&path).unwrap();
        assert_eq!(source.matches(right).count(), 1, "{name}: {file} has changed, so plant it again");
        fs::write(&path, source.replace(right, wrong)).unwrap();

        let mut run = Command::new(env!("CARGO"));
        run.args(["run", "--offline", "--quiet", "--package", "gridmoot-simulator", "--", "--seeds", "1500"]);
        let output = run
            .current_dir(copy.path())
            .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("planted"))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        // A bug that spoils an attempt spoils its receipt too, and that check may come first.
        let by_the_ledger =
            String::from_utf8_lossy(&output.stderr).contains("panicked at tests/simulator/src/ledgers.rs");
        assert!(
            by_the_ledger || caught_as.iter().any(|words| said.contains(words)),
            "{name}: {said}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        println!("{name}: {}", said.lines().next().unwrap());
        fs::write(&path, source).unwrap();
    }
}
