//! The variables and commands that a batch script expects of its own scheduler.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    index_set::IndexSet,
    pattern::Facts,
    resources::{CPUS, GPUS, MEMORY},
    script::Scheduler,
    share::per_machine,
    step::Assignment,
};

use crate::commands;

const SLURM_COMMANDS: [(&str, &str); 2] =
    [("srun", include_str!("slurm/srun")), ("scontrol", include_str!("slurm/scontrol"))];

/// One element, as its script is to see it.
pub(crate) struct Setting<'a> {
    pub facts: &'a Facts<'a>,
    pub assignment: &'a Assignment,
    pub array: Option<&'a IndexSet>,
    pub site: &'a str,
    pub home: &'a str,
    pub work: &'a str,
    pub scratch: &'a str,
    /// With commas between them.
    pub gpu_numbers: &'a str,
}

type Variables = Vec<(&'static str, String)>;

impl Setting<'_> {
    /// Adds the variables to `env`, and returns the files that they lead to.
    pub fn supply(&self, scheduler: Scheduler, env: &mut BTreeMap<String, String>) -> Vec<(String, Vec<u8>)> {
        let (prefix, marker) = match scheduler {
            Scheduler::Slurm => ("SLURM", "SLURM_JOB_ID"),
            Scheduler::Pbs => ("PBS_", "PBS_NODEFILE"),
            Scheduler::GridEngine => ("SGE_", "PE_HOSTFILE"),
        };
        // The host's own launcher starts several tasks, and needs the host's own allocation for that.
        let is_native = self.assignment.tasks > 1 && env.contains_key(marker);
        let (mut variables, mut files) = (self.identity(scheduler), Vec::new());
        if !is_native {
            env.retain(|name, _| !name.starts_with(prefix) && name != "SRUN_CPUS_PER_TASK");
            variables.extend(self.allocation(scheduler, &mut files));
        }
        env.extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value)));
        env.entry("USER".to_owned()).or_insert_with(|| self.facts.user.to_owned());
        if scheduler == Scheduler::Slurm && !is_native {
            files.extend(commands::supply(&SLURM_COMMANDS, self.scratch, env));
        }
        files
    }

    pub fn own_file(&self, name: &str) -> String {
        commands::own_file(self.scratch, name)
    }

    /// Who submitted it from where, and its place in the owner's array.
    fn identity(&self, scheduler: Scheduler) -> Variables {
        let (name, index) = (self.facts.name.to_owned(), self.facts.index.to_string());
        let (work, home) = (self.work.to_owned(), self.home.to_owned());
        let mut variables = match scheduler {
            Scheduler::Slurm => {
                vec![("SLURM_JOB_NAME", name), ("SLURM_SUBMIT_DIR", work), ("SLURM_SUBMIT_HOST", home)]
            }
            Scheduler::Pbs => vec![("PBS_JOBNAME", name), ("PBS_O_WORKDIR", work), ("PBS_O_HOST", home)],
            Scheduler::GridEngine => vec![
                ("JOB_NAME", name),
                ("JOB_ID", self.facts.job.clone()),
                ("SGE_O_WORKDIR", work),
                ("SGE_O_HOST", home),
                ("SGE_TASK_ID", "undefined".to_owned()),
            ],
        };
        let Some(array) = self.array else { return variables };
        let first = array.first().unwrap_or_default();
        let last = array.ranges().last().map_or(first, |range| *range.end());
        let stride = array.iter().nth(1).map_or(1, |second| second - first);
        let is_even = u64::from((last - first) / stride) + 1 == array.len();
        let [first, last, step] =
            [first, last, if is_even { stride } else { 1 }].map(|number| number.to_string());
        variables.extend(match scheduler {
            Scheduler::Slurm => vec![
                ("SLURM_ARRAY_JOB_ID", self.facts.job.clone()),
                ("SLURM_ARRAY_TASK_ID", index),
                ("SLURM_ARRAY_TASK_COUNT", array.len().to_string()),
                ("SLURM_ARRAY_TASK_MIN", first),
                ("SLURM_ARRAY_TASK_MAX", last),
                ("SLURM_ARRAY_TASK_STEP", step),
            ],
            Scheduler::Pbs => vec![
                ("PBS_ARRAY_ID", format!("{}[]", self.facts.job)),
                ("PBS_ARRAY_INDEX", index.clone()),
                ("PBS_ARRAYID", index),
            ],
            Scheduler::GridEngine => vec![
                ("SGE_TASK_ID", index),
                ("SGE_TASK_FIRST", first),
                ("SGE_TASK_LAST", last),
                ("SGE_TASK_STEPSIZE", step),
            ],
        });
        variables
    }

    /// What it has been granted. Only this machine is named, since only the host's launcher reaches the others.
    fn allocation(&self, scheduler: Scheduler, files: &mut Vec<(String, Vec<u8>)>) -> Variables {
        let Assignment { grant, tasks, machines, share, .. } = self.assignment;
        let (here, host, queue) =
            (per_machine(grant, *tasks, *machines), self.facts.host, share.queue.as_str());
        let (cpus, mebibytes) = (here.get(CPUS), here.get(MEMORY) >> 20);
        let mut variables = Variables::new();
        let mut set = |names: &[&'static str], value: &dyn ToString| {
            variables.extend(names.iter().map(|name| (*name, value.to_string())));
        };
        match scheduler {
            Scheduler::Slurm => {
                set(&["SLURM_JOB_ID", "SLURM_JOBID"], &self.facts.element);
                set(&["SLURM_CLUSTER_NAME"], &self.site);
                set(&["SLURM_JOB_USER"], &self.facts.user);
                set(&["SLURM_JOB_PARTITION"], &queue);
                set(&["SLURM_NTASKS", "SLURM_NPROCS"], tasks);
                set(&["SLURM_NNODES", "SLURM_JOB_NUM_NODES"], machines);
                set(&["SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"], &tasks.div_ceil(*machines));
                set(&["SLURM_CPUS_PER_TASK"], &(grant.get(CPUS) / u64::from(*tasks)));
                set(&["SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"], &cpus);
                set(&["SLURM_MEM_PER_NODE"], &mebibytes);
                set(&["SLURM_MEM_PER_CPU"], &(mebibytes / cpus.max(1)));
                set(&["SLURM_NODELIST", "SLURM_JOB_NODELIST", "SLURMD_NODENAME"], &host);
                set(&["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"], &0);
                set(&["SLURM_TMPDIR"], &self.scratch);
                if grant.get(GPUS) > 0 {
                    set(&["SLURM_GPUS"], &grant.get(GPUS));
                    set(&["SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"], &here.get(GPUS));
                    set(&["SLURM_GPUS_PER_TASK"], &(grant.get(GPUS) / u64::from(*tasks)));
                    set(&["SLURM_CPUS_PER_GPU"], &(grant.get(CPUS) / grant.get(GPUS)));
                    set(&["SLURM_JOB_GPUS"], &self.gpu_numbers);
                }
            }
            Scheduler::Pbs => {
                let position = self.array.map(|_| format!("[{}]", self.facts.index)).unwrap_or_default();
                set(&["PBS_JOBID"], &format!("{}{position}.{}", self.facts.job, self.home));
                set(&["PBS_ENVIRONMENT"], &"PBS_BATCH");
                set(&["PBS_QUEUE"], &queue);
                set(&["PBS_NP"], &grant.get(CPUS));
                set(&["NCPUS", "PBS_NUM_PPN"], &cpus);
                set(&["PBS_NUM_NODES"], machines);
                set(&["PBS_NODEFILE"], &self.own_file("nodes"));
                let lines = format!("{host}\n").repeat(tasks.div_ceil(*machines) as usize);
                files.push((self.own_file("nodes"), lines.into()));
            }
            Scheduler::GridEngine => {
                set(&["NSLOTS"], &grant.get(CPUS));
                set(&["NHOSTS"], machines);
                set(&["QUEUE"], &queue);
                set(&["HOSTNAME"], &host);
                set(&["PE_HOSTFILE"], &self.own_file("hosts"));
                files.push((
                    self.own_file("hosts"),
                    format!("{host} {cpus} {queue}@{host} UNDEFINED\n").into(),
                ));
            }
        }
        variables
    }
}
