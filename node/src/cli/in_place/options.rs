//! The options of `sbatch` or `qsub`: the hold, and whatever the command line or `#MOOT` overrides.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use gridmoot_config::{job::JobFile, source::Source};
use gridmoot_protocol::{
    resources::{CPUS, GPUS, MEMORY},
    script::Scheduler,
};

use super::{Script, native};
use crate::{api::types::Handover, drivers::Call};

const SBATCH_ARRAY: &str = "SBATCH_ARRAY_INX";

/// A job beside what its scheduler reads in the script.
struct Overrides<'a> {
    job: &'a JobFile,
    written: JobFile,
    after: &'a [String],
    /// The names of the variables that must reach it.
    variables: String,
}

/// The command, less the script and its arguments.
pub fn submission(script: &Script, handover: &Handover) -> anyhow::Result<Call> {
    let text = script.job.script.as_ref().map_or(&[][..], |script| &script.text);
    let written = JobFile::parse_as_scheduler(&Source::from_bytes(script.file.display().to_string(), text)?)?;
    let variables = Vec::from_iter(variables(script, handover).into_keys()).join(",");
    let overrides = Overrides { job: &script.job, written, after: &handover.after, variables };
    let job = &script.job;
    overrides.refuse("--needs", !job.needs.is_empty())?;
    overrides.refuse("--data", !job.data.is_empty())?;
    overrides.refuse("--gpu-memory", overrides.changed(|job| job.gpu_memory_bytes).is_some())?;
    let (program, arguments) = match native::scheduler(script)? {
        Scheduler::Slurm => ("sbatch", overrides.sbatch()?),
        Scheduler::GridEngine => ("qsub", overrides.grid_engine()?),
        Scheduler::Pbs => ("qsub", overrides.pbs()?),
    };
    Ok(Call { program: program.to_owned(), arguments, ..Call::default() })
}

/// They go in the command's environment, so that no value is read as an option.
pub fn variables(script: &Script, handover: &Handover) -> BTreeMap<String, String> {
    let own = [("GRIDMOOT_JOB_ID", handover.id.as_str()), ("GRIDMOOT_SITE", &handover.site)];
    let own = own.into_iter().chain(script.job.array.is_none().then_some(("GRIDMOOT_ARRAY_INDEX", "0")));
    script
        .job
        .env
        .clone()
        .into_iter()
        .chain(own.map(|(name, value)| (name.to_owned(), value.to_owned())))
        .collect()
}

impl Overrides<'_> {
    fn sbatch(&self) -> anyhow::Result<Vec<String>> {
        let job = self.job;
        ensure!(
            std::env::var_os(SBATCH_ARRAY).is_none() && !job.env.contains_key(SBATCH_ARRAY),
            "{SBATCH_ARRAY} would make an array that gridmoot does not know of: unset it, and use --array"
        );
        let requeue = if job.rerunnable { "--requeue" } else { "--no-requeue" };
        let mut options = ["--parsable", "--hold", requeue].map(str::to_owned).to_vec();
        let mut set =
            |name: &str, value: Option<String>| options.extend(value.map(|it| format!("--{name}={it}")));
        let (tasks, nodes) = (job.tasks.or(job.nodes).unwrap_or(1).max(1), job.nodes.unwrap_or(1).max(1));
        let cpus = self.amount(CPUS);
        ensure!(
            cpus.is_none_or(|cpus| cpus.is_multiple_of(tasks.into())),
            "the CPUs do not divide equally among {tasks} tasks"
        );
        set("job-name", self.changed(|job| job.name.clone()));
        set("partition", self.queue());
        set("time", self.changed(|job| job.time_seconds).map(|seconds| seconds.div_ceil(60).to_string()));
        set("ntasks", self.changed(|job| job.tasks).map(|tasks| tasks.to_string()));
        set("nodes", self.changed(|job| job.nodes).map(|nodes| nodes.to_string()));
        set("cpus-per-task", cpus.map(|cpus| (cpus / u64::from(tasks)).to_string()));
        // Each option overrides only itself, and sbatch takes only one for memory.
        let is_written =
            |name: &str| self.written.directives.iter().any(|it| it.text.starts_with(&format!("--{name}")));
        let all = |name| job.resources.quantities.get(name);
        let units = [("mem-per-cpu", all(CPUS).max(tasks.into())), ("mem-per-gpu", all(GPUS).max(1))];
        let (memory, units) =
            units.into_iter().find(|(name, _)| is_written(name)).unwrap_or(("mem", nodes.into()));
        set(memory, self.amount(MEMORY).map(|bytes| mebibytes(bytes.div_ceil(units))));
        set("tmp", self.changed(|job| job.scratch_bytes).map(mebibytes));
        set("array", self.array().map(|indices| format!("{indices}{}", self.throttle("%"))));
        if self.amount(GPUS).is_some() || self.changed(|job| job.gpu_model.clone()).is_some() {
            let model = job.gpu_model.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
            let gpus = all(GPUS);
            if is_written("gres") {
                set("gres", Some(format!("gpu:{model}{}", gpus.div_ceil(nodes.into()))));
            } else {
                set("gpus", Some(format!("{model}{gpus}")));
            }
        }
        let all = job.at_home.inherits_all.map(|all| if all { "ALL," } else { "" });
        set("export", all.map(|all| format!("{all}{}", self.variables)));
        // Even an empty list replaces a directive that names gridmoot's ids.
        set("dependency", self.dependencies()?.map(|after| after.join(",")));
        set("kill-on-invalid-dep", (!self.after.is_empty()).then(|| "yes".to_owned()));
        Ok(options)
    }

    fn grid_engine(&self) -> anyhow::Result<Vec<String>> {
        let mut options = self.qsub(&["-terse", "-h", "-sync", "n"], "h_rt")?;
        let mut set = |name: &str, value: Option<String>| {
            options.extend(value.into_iter().flat_map(|it| [name.to_owned(), it]))
        };
        set("-r", Some(if self.job.rerunnable { "y" } else { "n" }.to_owned()));
        set("-t", self.range()?);
        set("-tc", self.changed(|job| job.throttle).map(|most| most.to_string()));
        let parents = self.dependencies()?.filter(|after| !after.is_empty());
        set("-hold_jid", parents.map(|after| after.join(",").replace("afterany:", "")));
        if let Some(slots) = self.amount(CPUS) {
            let environment = self.job.at_home.parallel_environment.clone();
            self.refuse("--cpus", environment.is_none())?;
            options.extend(["-pe".to_owned(), environment.unwrap_or_default(), slots.to_string()]);
        }
        options.extend(self.job.at_home.directory.is_none().then(|| "-cwd".to_owned()));
        Ok(options)
    }

    fn pbs(&self) -> anyhow::Result<Vec<String>> {
        self.refuse("--cpus", self.amount(CPUS).is_some())?;
        let mut options = self.qsub(&["-f", "-h"], "walltime")?;
        let mut set = |name: &str, value: Option<String>| {
            options.extend(value.into_iter().flat_map(|it| [name.to_owned(), it]))
        };
        // PBS refuses an array that may not be rerun.
        set("-r", Some(if self.job.rerunnable || self.job.array.is_some() { "y" } else { "n" }.to_owned()));
        set("-J", self.range()?.map(|range| range + &self.throttle("%")));
        let parents = self.dependencies()?.filter(|after| !after.is_empty());
        set("-W", parents.map(|after| format!("depend={}", after.join(","))));
        Ok(options)
    }

    /// What the two have in common. Their sites name the other resources.
    fn qsub(&self, fixed: &[&str], time_limit: &str) -> anyhow::Result<Vec<String>> {
        self.refuse("--memory", self.amount(MEMORY).is_some())?;
        self.refuse("--gpus", self.amount(GPUS).is_some())?;
        self.refuse("--gpu-model", self.changed(|job| job.gpu_model.clone()).is_some())?;
        self.refuse("--scratch", self.changed(|job| job.scratch_bytes).is_some())?;
        self.refuse(
            "--tasks or --nodes",
            self.changed(|job| job.tasks).or(self.changed(|job| job.nodes)).is_some(),
        )?;
        let values = [
            ("-N", self.changed(|job| job.name.clone())),
            ("-q", self.queue()),
            ("-l", self.changed(|job| job.time_seconds).map(|seconds| format!("{time_limit}={seconds}"))),
            ("-v", Some(self.variables.clone())),
        ];
        let stated = values.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).flatten();
        Ok(fixed.iter().map(ToString::to_string).chain(stated).collect())
    }

    fn refuse(&self, option: &str, is_given: bool) -> anyhow::Result<()> {
        ensure!(
            !is_given,
            "the script runs in place through its own scheduler, which has no word for {option}: \
             say it in the script's own way, or let the script travel with --input or --anywhere"
        );
        Ok(())
    }

    fn changed<T: PartialEq>(&self, setting: impl Fn(&JobFile) -> Option<T>) -> Option<T> {
        Some(setting(self.job)).filter(|wanted| *wanted != setting(&self.written))?
    }

    fn amount(&self, name: &str) -> Option<u64> {
        self.changed(|job| Some(job.resources.quantities.get(name)))
    }

    fn queue(&self) -> Option<String> {
        Some(self.job.queue.as_ref()?.queue.as_ref()?.to_string())
    }

    fn array(&self) -> Option<gridmoot_protocol::index_set::IndexSet> {
        self.changed(|job| job.array.clone().map(|indices| (indices, job.throttle)))
            .map(|(indices, _)| indices)
    }

    fn throttle(&self, mark: &str) -> String {
        self.job.throttle.map(|most| format!("{mark}{most}")).unwrap_or_default()
    }

    /// The array as `FIRST-LAST:STEP`, which is all that qsub takes.
    fn range(&self) -> anyhow::Result<Option<String>> {
        let Some(indices) = self.array() else { return Ok(None) };
        let first = indices.first().context("the array is empty")?;
        let last = indices.ranges().last().map_or(first, |range| *range.end());
        let step = indices.iter().nth(1).map_or(1, |second| second - first);
        ensure!(
            indices.iter().eq((first..=last).step_by(step as usize)),
            "qsub takes an array only as one even range"
        );
        Ok(Some(format!("{first}-{last}:{step}")))
    }

    /// `None` if the script's own stand.
    fn dependencies(&self) -> anyhow::Result<Option<&[String]>> {
        let own = self.job.home_only().find(|it| it.waits_for_jobs());
        if let Some(it) = own.filter(|_| !self.after.is_empty()) {
            anyhow::bail!("--after would replace line {}, {}: use only one of them", it.line, it.text);
        }
        Ok((!self.after.is_empty() || !self.written.after.is_empty()).then_some(self.after))
    }
}

fn mebibytes(bytes: u64) -> String {
    format!("{}M", bytes.div_ceil(1 << 20))
}
