//! The call of `qsub`.

use anyhow::Context;
use gridmoot_protocol::resources::{CPUS, GPUS, MEMORY};

use super::setup::{Resource, Setup};
use crate::drivers::{batch::Order, command::Call, submission::mebibytes};

/// `-notify` warns the runner before a kill, so that it can save the job's logs.
const FIXED: &str = "-terse -b n -S /bin/sh -r n -notify -m n -wd / -j y -o /dev/null";
/// The lowest that there is.
const GUEST_PRIORITY: i32 = -1023;

pub fn qsub(Order { submission, share, launcher }: Order, setup: &Setup) -> anyhow::Result<Call> {
    let (tag, terms, slots) = (submission.tag, &submission.terms, submission.terms.grant.get(CPUS).max(1));
    let mut options = vec![FIXED.to_owned(), format!("-N {tag} -q {}", terms.queue)];
    options.extend(tag.is_array().then(|| format!("-t 1-{}", tag.count)));
    if slots > 1 {
        let environment = setup.one_machine.get(terms.queue.as_str());
        let environment =
            environment.with_context(|| format!("{} has no parallel environment", terms.queue))?;
        options.push(format!("-pe {environment} {slots}"));
    }
    let ask = |resource: &Option<Resource>, amount: u64, unit: &str| {
        let Resource { name, per_slot } = resource.as_ref().filter(|_| amount > 0)?;
        Some(format!("-l {name}={}{unit}", if *per_slot { amount.div_ceil(slots) } else { amount }))
    };
    options.extend(ask(&setup.memory, mebibytes(terms.grant.get(MEMORY)), "M"));
    options.extend(ask(&setup.gpus, terms.grant.get(GPUS), ""));
    options.extend(terms.seconds.map(|seconds| format!("-l h_rt={}", seconds.max(1))));
    options.extend(share.account.iter().map(|account| format!("-A {account}")));
    options.extend(terms.guest.then(|| format!("-p {GUEST_PRIORITY}")));
    options.extend(terms.plain_owner().map(|owner| format!("-ac gridmoot_owner={owner}")));
    Ok(Call {
        program: "qsub".to_owned(),
        // Every value is a number or a checked name, and so has no space in it.
        arguments: options.iter().flat_map(|option| option.split(' ')).map(str::to_owned).collect(),
        input: launcher.script(submission, "SGE_TASK_ID"),
        give_up_at: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::samples::*;

    #[test]
    fn memory_totals_the_same_by_the_slot_and_by_the_job() {
        for (per_slot, memory) in [(true, "384M"), (false, "1536M")] {
            let setup = Setup {
                memory: Some(Resource { name: "h_vmem".into(), per_slot }),
                one_machine: [("short".into(), "smp".into())].into(),
                ..Setup::default()
            };
            let call = Order::rendered(&submission(3, terms()), |order| qsub(order, &setup)).unwrap();
            let expected = format!("-q short -t 1-3 -pe smp 4 -l h_vmem={memory} -l h_rt=29 -A fed -p -1023");
            assert!(call.arguments.join(" ").contains(&expected), "{call:?}");
        }
    }
}
