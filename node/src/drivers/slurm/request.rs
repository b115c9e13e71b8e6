//! The call of `sbatch`.

use gridmoot_protocol::resources::{CPUS, GPUS, MEMORY};

use crate::drivers::{batch::Order, command::Call, submission::mebibytes};

/// Puts guests behind the site's own users.
const GUEST_NICE: u32 = 1_000_000;
/// What sbatch says at `MaxJobCount`, before it blocks for minutes.
pub const RETRYING: &str = "sleeping and retrying";

pub fn sbatch(Order { submission, share, launcher }: Order, memory_per_cpu: bool) -> Call {
    let (tag, terms, each) = (submission.tag, &submission.terms, submission.terms.on_each_machine());
    // sbatch's own environment is clean. `--export=NONE` would start a login shell to build one.
    let fixed =
        ["--parsable", "--no-requeue", "--propagate=NONE", "--export=ALL", "--chdir=/", "--output=/dev/null"];
    let mut options = fixed.map(str::to_owned).to_vec();
    options.push(format!("--job-name={tag}"));
    options.extend(tag.is_array().then(|| format!("--array=1-{}", tag.count)));
    options.push(format!("--partition={}", terms.queue));
    options.push(format!("--nodes={}", terms.machines));
    options.push(format!("--ntasks={}", terms.tasks));
    options.push(format!("--cpus-per-task={}", terms.cpus_per_task()));
    options.extend(memory_option(each.get(MEMORY), each.get(CPUS), memory_per_cpu));
    options.extend((each.get(GPUS) > 0).then(|| format!("--gres=gpu:{}", each.get(GPUS))));
    options.extend(terms.seconds.map(|seconds| format!("--time={}", seconds.div_ceil(60).max(1))));
    options.extend(
        (!terms.constraints.is_empty()).then(|| format!("--constraint={}", terms.constraints.join("&"))),
    );
    options.extend(share.qos.iter().map(|qos| format!("--qos={qos}")));
    options.extend(share.account.iter().map(|account| format!("--account={account}")));
    options.extend(terms.guest.then(|| format!("--nice={GUEST_NICE}")));
    options.extend(terms.owner.iter().map(|owner| format!("--comment={owner}")));
    Call {
        program: "sbatch".to_owned(),
        arguments: options,
        input: launcher.script(submission, "SLURM_ARRAY_TASK_ID"),
        give_up_at: Some(RETRYING),
    }
}

/// `--mem=0` would mean all of the machine's.
fn memory_option(bytes: u64, cpus: u64, per_cpu: bool) -> Option<String> {
    match mebibytes(bytes) {
        0 => None,
        mebibytes if per_cpu => Some(format!("--mem-per-cpu={}M", mebibytes.div_ceil(cpus.max(1)))),
        mebibytes => Some(format!("--mem={mebibytes}M")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drivers::submission::{Terms, samples::*};

    #[test]
    fn constraints_that_stay_at_home_are_passed_on() {
        let job = submission(1, Terms { constraints: vec!["ib".into(), "skylake".into()], ..terms() });
        let options = Order::rendered(&job, |order| sbatch(order, false)).arguments;
        assert!(options.contains(&"--constraint=ib&skylake".to_owned()), "{options:?}");
    }

    #[test]
    fn tasks_over_machines_ask_for_each_machines_part() {
        let array = submission(3, Terms { tasks: 4, machines: 2, ..terms() });
        let options = Order::rendered(&array, |order| sbatch(order, false)).arguments.join(" ");
        let expected = format!(
            "--job-name=gridmoot-{JOB}-7-9 --array=1-3 --partition=short --nodes=2 --ntasks=4 --cpus-per-task=1 \
             --mem=768M --time=1 --account=fed --nice=1000000 --comment=ada@north"
        );
        assert!(options.ends_with(&expected), "{options}");
    }
}
