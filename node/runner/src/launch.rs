//! A step of one element, with all that depends on the element and the host filled in.

use std::{collections::BTreeMap, fs, time::Duration};

use gridmoot_protocol::{
    pattern::{Facts, Pattern},
    script::{InPlace, Signal},
    spec::{Runtime, Spec, Step},
};
use serde::{Deserialize, Serialize};

use crate::{Plan, dialect::Setting, plan::is_scheduler_s};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Written first, with the job's own rights.
    pub files: Vec<(String, Vec<u8>)>,
    pub input: Option<String>,
    /// The files for standard output and error.
    pub logs: [Option<String>; 2],
    pub joined: bool,
    /// How much of each such file is copied to the job's log.
    pub echo_bytes: u64,
    /// And how long after the start it is due.
    pub warning: Option<(Signal, Duration)>,
    /// For a script that runs in place: its working directory and its umask.
    pub place: Option<(String, u32)>,
    /// What the logs' files already hold is kept.
    pub appends: bool,
}

impl Launch {
    /// A script that is submitted from within another job must not take that one's allocation for its own.
    fn take_up(&mut self, place: &InPlace) {
        let is_of_a_job = |name: &str| {
            is_scheduler_s(name) && self.env.contains_key(name)
                || ["GRIDMOOT_CPUS", "GRIDMOOT_TASKS", "CUDA_VISIBLE_DEVICES"].contains(&name)
                || name.starts_with("SLURM_") && name != "SLURM_CONF"
        };
        let inherited =
            Vec::from_iter(place.environment.clone().into_iter().filter(|(name, _)| !is_of_a_job(name)));
        self.env.extend(inherited);
        (self.place, self.appends) = (Some((place.working_directory.clone(), place.umask)), place.appends);
    }
}

/// An element's surroundings, with paths as the job sees them.
pub(crate) struct Place<'a> {
    pub plan: &'a Plan,
    pub spec: &'a Spec,
    pub index: u32,
    pub host: &'a str,
    pub work: &'a str,
    pub scratch: &'a str,
    pub gpu_variables: &'a BTreeMap<String, String>,
}

impl Place<'_> {
    /// The owner's variables override the defaults, but not the facts about this run.
    pub fn launch(&self, step: &Step) -> Launch {
        let (assignment, facts) = (&self.plan.assignment, self.facts(step));
        let mut launch = Launch { env: self.plan.base_environment(self.scratch), ..Launch::default() };
        // A guest's spec may say anything.
        let in_place = self.spec.in_place().filter(|_| !assignment.guest);
        in_place.inspect(|place| launch.take_up(place));
        launch.env.extend(step.env.clone());
        if let Runtime::Script(script) = &step.runtime {
            let setting = Setting {
                facts: &facts,
                assignment,
                array: self.spec.array.as_ref(),
                site: self.plan.site.as_str(),
                home: self.spec.owner.site.as_str(),
                work: in_place.map_or(self.work, |place| &place.submit_directory),
                scratch: self.scratch,
                gpu_numbers: self.gpu_variables.values().next().map_or("", String::as_str),
            };
            // A scheduler runs a copy. Any other script may look for its files beside itself.
            let mut path = "./.gridmoot-script".to_owned();
            if let Some(scheduler) = script.scheduler {
                (launch.files, path) =
                    (setting.supply(scheduler, &mut launch.env), setting.own_file("script"));
            } else if in_place.is_some() {
                path = setting.own_file("script");
            }
            let unchanged = |own: &&String| {
                script.scheduler.is_none() && fs::read(own).is_ok_and(|text| text == script.text)
            };
            let own = in_place.and_then(|place| place.path.as_ref()).filter(unchanged);
            launch.command.extend(script.interpreter.iter().chain([own.unwrap_or(&path)]).cloned());
            let (software, named) = (&self.plan.software, &self.spec.part().requirements);
            // In place, a script has its owner's own `module`, or else the site's.
            if in_place.is_none() {
                launch.files.extend(software.stand_ins(named, self.scratch, &mut launch.env));
            }
            let text = [software.preface(&script.interpreter).as_bytes(), &script.text].concat();
            launch.files.push((path, text));
        }
        launch.command.extend(step.command.clone());
        launch.command = self.plan.software.around(&launch.command, self.scratch);
        launch.env.extend(self.gpu_variables.clone());
        launch.env.extend([
            ("GRIDMOOT_JOB_ID".to_owned(), assignment.attempt.job.to_string()),
            ("GRIDMOOT_SITE".to_owned(), self.plan.site.to_string()),
            ("GRIDMOOT_ARRAY_INDEX".to_owned(), self.index.to_string()),
        ]);
        let fill = |name: &Option<Pattern>| name.as_ref().map(|name| name.fill(&facts));
        let due = |(signal, limit): (Signal, u64)| {
            (signal, Duration::from_secs(limit.saturating_sub(signal.seconds_before.into())))
        };
        Launch {
            input: fill(&step.streams.input),
            logs: [&step.streams.output, &step.streams.error].map(fill),
            joined: step.streams.joined,
            echo_bytes: self.plan.limits.log_bytes,
            warning: step.signal.zip(assignment.time_seconds).map(due),
            ..launch
        }
    }

    fn facts(&self, step: &Step) -> Facts<'_> {
        let (id, offset) = (self.plan.assignment.attempt.job, self.spec.array.as_ref().map(|_| self.index));
        let (job, element) = match &step.runtime {
            Runtime::Script(script) if script.scheduler.is_some() => {
                (id.number().to_string(), (id.number() + u64::from(offset.unwrap_or(0))).to_string())
            }
            _ => (id.to_string(), offset.map_or(id.to_string(), |index| format!("{id}.{index}"))),
        };
        let (name, user) = (&self.spec.name, self.spec.owner.name.as_str());
        Facts { job, element, index: self.index, name, user, host: self.host }
    }
}
