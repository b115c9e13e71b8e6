//! Every option of sbatch, and the verdict on those that set nothing in the model.

use crate::job::{
    ledger::{Verdict, common, dropped, home_only, translated},
    script::getopt::Options,
};

const OF_22_05: &str = "
    account/A: acctg-freq: array/a: batch: bb: bbf: begin/b: chdir/D: cluster-constraint: clusters,cluster/M:
    comment: constraint/C: container: context: contiguous core-spec/S: cores-per-socket: cpu-freq:
    cpus-per-gpu: cpus-per-task/c: deadline: delay-boot: dependency/d: distribution/m: error/e: exclude/x:
    exclusive:: export: export-file: extra-node-info/B: get-user-env:: gid: gpu-bind: gpu-freq: gpus/G:
    gpus-per-node: gpus-per-socket: gpus-per-task: gres: gres-flags: help/h hint: hold/H ignore-pbs input/i:
    job-name/J: kill-on-invalid-dep: licenses/L: mail-type: mail-user: mcs-label: mem: mem-bind: mem-per-cpu:
    mem-per-gpu: mincpus: network: nice:: no-kill/k:: no-requeue nodefile/F: nodelist/w: nodes/N: ntasks/n:
    ntasks-per-core: ntasks-per-gpu,ntasks-per-tres: ntasks-per-node,tasks-per-node: ntasks-per-socket:
    open-mode: output/o: overcommit/O oversubscribe/s parsable partition/p: power: prefer: priority: profile:
    propagate:: qos/q: quiet/Q reboot requeue reservation: signal: sockets-per-node: spread-job switches:
    test-only thread-spec: threads-per-core: time/t: time-min: tmp: uid: usage use-min-nodes verbose/v
    version/V wait/W wait-all-nodes: wckey: wrap:";
/// Apart, so that they make no abbreviation ambiguous that 22.05 accepts.
const OF_OTHER_RELEASES: &str = "
    checkpoint: checkpoint-dir: consolidate-segments container-id: extra: immediate/I mem_bind:
    oom-kill-step:: resv-ports:: segment: share spread-segments stepmgr tres-bind: tres-per-task: workdir:";

pub const SBATCH: Options = Options(&[OF_22_05, OF_OTHER_RELEASES]);

pub fn verdict(name: &str) -> Verdict {
    match name {
        "account" | "qos" | "wckey" => common::account(),
        "mail-type" | "mail-user" => common::mail(),
        "comment" | "extra" => common::remark(),
        "nice" | "priority" => common::priority(),
        "exclusive" => common::whole_nodes(),
        "nodelist" | "nodefile" | "clusters" | "cluster-constraint" | "batch" => common::named_hosts(),
        "begin" | "deadline" | "immediate" => common::start_time(),
        "get-user-env" | "propagate" => common::whole_environment(),
        "exclude" => translated("applies only to a run in place; no other site has these nodes"),
        "time-min" => dropped("the job gets its full time limit"),
        "kill-on-invalid-dep" | "no-kill" | "wait-all-nodes" | "delay-boot" | "oom-kill-step" => {
            dropped("a host decides how it handles failures")
        }
        "contiguous" | "cpu-freq" | "distribution" | "gpu-bind" | "gpu-freq" | "gres-flags" | "hint"
        | "mem-bind" | "mem_bind" | "ntasks-per-core" | "ntasks-per-socket" | "oversubscribe" | "share"
        | "power" | "prefer" | "spread-job" | "switches" | "tres-bind" | "use-min-nodes" | "stepmgr" => {
            common::tuning()
        }
        "acctg-freq" | "ignore-pbs" | "parsable" | "profile" | "quiet" | "verbose" | "wait" | "wrap" => {
            common::bookkeeping()
        }
        "reservation" => home_only("a reservation exists at one site"),
        "licenses" => home_only("licences are counted at one site"),
        "container" | "container-id" => home_only("names a container at home"),
        "export-file" => home_only("takes variables from a file at home: name them with --env"),
        "help" | "usage" | "version" | "test-only" => home_only("with it, sbatch submits nothing"),
        _ => common::unknown(),
    }
}
