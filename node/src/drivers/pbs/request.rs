//! The call of `qsub`.

use gridmoot_protocol::resources::{CPUS, GPUS, MEMORY};

use crate::drivers::{
    batch::Order,
    command::Call,
    submission::{Terms, mebibytes},
};

/// Without `-f`, qsub leaves a process behind that holds its pipes.
const FIXED: &str = "-f -S /bin/sh -m n -j oe -o /dev/null";
/// The lowest that there is.
const GUEST_PRIORITY: i32 = -1024;

pub fn qsub(Order { submission, share, launcher }: Order) -> Call {
    let (tag, terms) = (submission.tag, &submission.terms);
    let mut options = vec![FIXED.to_owned(), format!("-N {tag} -q {}", terms.queue)];
    // PBS refuses an array that may not be rerun. A second runner finds its attempt claimed.
    options.push(if tag.is_array() { format!("-r y -J 1-{}", tag.count) } else { "-r n".to_owned() });
    options.push(format!("-l select={}", chunks(terms)));
    options.push(format!("-l place={}", if terms.machines > 1 { "scatter" } else { "pack" }));
    options.extend(terms.seconds.map(|seconds| format!("-l walltime={}", clock(seconds.max(1)))));
    options.extend(share.account.iter().map(|account| format!("-A {account}")));
    options.extend(terms.guest.then(|| format!("-p {GUEST_PRIORITY}")));
    options.extend(terms.plain_owner().map(|owner| format!("-v GRIDMOOT_OWNER={owner}")));
    Call {
        program: "qsub".to_owned(),
        // Every value is a number or a checked name, and so has no space in it.
        arguments: options.iter().flat_map(|option| option.split(' ')).map(str::to_owned).collect(),
        input: launcher.script(submission, "PBS_ARRAY_INDEX"),
        give_up_at: None,
    }
}

/// A chunk for each machine. Where the tasks do not divide evenly, the last ones have one fewer.
fn chunks(terms: &Terms) -> String {
    let (each, machines) = (terms.on_each_machine(), terms.machines.max(1));
    let chunk = |count: u32, tasks: u32| {
        let cpus = each.get(CPUS).min(terms.cpus_per_task() * u64::from(tasks));
        let mut chunk = format!("{count}:ncpus={cpus}:mpiprocs={tasks}");
        chunk.extend((each.get(MEMORY) > 0).then(|| format!(":mem={}mb", mebibytes(each.get(MEMORY)))));
        chunk.extend((each.get(GPUS) > 0).then(|| format!(":ngpus={}", each.get(GPUS))));
        (count > 0).then_some(chunk)
    };
    let (tasks, fuller) = (terms.tasks / machines, terms.tasks % machines);
    Vec::from_iter(chunk(fuller, tasks + 1).into_iter().chain(chunk(machines - fuller, tasks))).join("+")
}

fn clock(seconds: u64) -> String {
    format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
