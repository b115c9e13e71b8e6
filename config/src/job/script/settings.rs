//! Settings that the schedulers' directives have in common.

use gridmoot_protocol::{ids::JobId, workflow::After};

use crate::job::{
    Pattern, Piece,
    amounts::{items, parsed},
    ledger::{Judged, Verdict, common, home_only, kept, translated},
    reading::Reading,
};

impl Reading<'_> {
    /// `1-9:2,20%4`. Like Slurm, it passes over brackets, empty items and what trails the throttle.
    pub(super) fn array(&mut self, text: &str) -> Judged {
        let (mut ranges, mut throttle) = (Vec::new(), None);
        for item in items(text) {
            let (range, limit) = item.split_once('%').unwrap_or((item, ""));
            let digits = limit.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
            throttle = throttle.or(digits.parse().ok().filter(|limit| *limit > 0));
            ranges.push(range.trim_matches(['[', ']']));
        }
        self.job.array = if ranges.is_empty() { None } else { Some(parsed(&ranges.join(","))?) };
        self.job.throttle = throttle.or(self.job.throttle);
        Ok(kept("the array's indices"))
    }

    pub(super) fn partitions(&mut self, list: &str) -> Verdict {
        self.job.partitions = items(list).map(str::to_owned).collect();
        translated("the home site says what it stands for; a host uses its own queue")
    }

    pub(super) fn constraint(&mut self, feature: &str) -> Verdict {
        self.job.constraints.push(feature.to_owned());
        translated("the home site says what this feature stands for")
    }

    pub(super) fn variables(&mut self, list: &str) -> Verdict {
        items(list).for_each(|variable| self.variable(variable));
        kept("these variables go with the job")
    }

    pub(super) fn interpreter(&mut self, path: &str) -> Verdict {
        self.job.script.iter_mut().for_each(|script| script.interpreter = vec![path.to_owned()]);
        kept("the interpreter")
    }

    /// `afterok:A:B,afterany:C`. To every scheduler a bare id means `afterany`.
    pub(super) fn dependencies(&mut self, list: &str) -> Verdict {
        let spelt_out = items(list)
            .map(|item| if item.contains(':') { item.to_owned() } else { format!("afterany:{item}") });
        // A scheduler's own number or name must not pass for the start of some job's id.
        let names_jobs = |after: &After| after.0.iter().all(|(_, job)| job.parse::<JobId>().is_ok());
        match Vec::from_iter(spelt_out).join(",").parse().ok().filter(names_jobs) {
            Some(after) => {
                self.job.after.extend(after.clauses());
                kept("the job waits for these")
            }
            None => home_only(
                "across sites a job waits with afterok, afterany or afternotok, for whole gridmoot ids",
            ),
        }
    }

    pub(super) fn output_log(&mut self, name: Pattern) -> Verdict {
        log_verdict(self.job.streams.output.insert(name))
    }

    pub(super) fn error_log(&mut self, name: Pattern) -> Verdict {
        log_verdict(self.job.streams.error.insert(name))
    }

    /// The logs of qsub: `NAME.oJOB[.INDEX]` and `NAME.eJOB[.INDEX]`, unless a file is named.
    pub(super) fn default_qsub_logs(&mut self) {
        let element = [Piece::JobId, Piece::Text(".".to_owned()), Piece::Index(0)];
        let ending = if self.job.array.is_some() { &element } else { &element[..1] };
        let streams = &mut self.job.streams;
        let logs = [(&mut streams.output, ".o"), (&mut streams.error, ".e")];
        for ((log, letter), is_default) in logs.into_iter().zip(&mut self.job.at_home.default_logs) {
            let directory = log.take_if(|log| log.to_string().ends_with('/')).unwrap_or_default();
            *is_default = log.is_none();
            let name = [Piece::JobName, Piece::Text(letter.to_owned())];
            log.get_or_insert_with(|| {
                directory.pieces().iter().chain(&name).chain(ending).cloned().collect()
            });
        }
    }

    pub(super) fn working_directory(&mut self, path: &str) -> Verdict {
        self.job.at_home.directory = Some(path.to_owned());
        if matches!(path, "." | "./") { kept("the submit directory") } else { common::directory() }
    }

    pub(super) fn hold(&mut self) -> Verdict {
        self.job.at_home.held = true;
        common::start_time()
    }

    pub(super) fn whole_environment(&mut self) -> Verdict {
        self.job.at_home.inherits_all = Some(true);
        common::whole_environment()
    }

    pub(super) fn default_name(&mut self) {
        self.job.name.get_or_insert_with(|| self.source.file_name());
    }
}

fn log_verdict(name: &Pattern) -> Verdict {
    translated(format!("the log comes home as {name}"))
}
