//! A description's program and files, as inputs and outputs.

use gridmoot_protocol::files::RelativePath;

use crate::job::{
    Pattern,
    ledger::{Verdict, home_only, kept, translated},
    paths,
    reading::Reading,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Input,
    Output,
    Error,
}

impl Reading<'_> {
    /// Sends the submitter's file `source`, which the job expects at `place`.
    pub(super) fn stage_in(&mut self, source: &str, place: &str) -> Verdict {
        let source = local_path(source);
        let (false, Ok(place)) = (is_url(source), place.parse::<RelativePath>()) else {
            return home_only(
                "only a file of the submitter's can be sent, and only into the job's directory",
            );
        };
        if source.parse().ok().as_ref() != Some(&place) {
            self.job.input_places.insert(place, source.to_owned());
        }
        self.job.inputs.push(source.to_owned());
        translated("an input")
    }

    /// Brings `name` home. `target` is empty, or where its owner wants it.
    pub(super) fn stage_out(&mut self, name: &str, target: &str) -> Verdict {
        match name.parse::<RelativePath>() {
            Ok(path) if target.is_empty() || local_path(target).parse().ok().as_ref() == Some(&path) => {
                self.job.outputs.push(path);
                translated("an output")
            }
            _ => home_only(
                "an output comes only from the job's directory, to the same path in the submit directory",
            ),
        }
    }

    pub(super) fn stream(&mut self, stream: Stream, name: Pattern) -> Verdict {
        let text = name.to_string();
        if text.is_empty() || text == "/dev/null" {
            return kept("no file");
        }
        if is_url(&text) || text.parse::<RelativePath>().is_err() {
            return home_only("the file lies outside the job's directory");
        }
        let streams = &mut self.job.streams;
        match stream {
            Stream::Input => streams.input = Some(name),
            Stream::Output => streams.output = Some(name),
            Stream::Error => streams.error = Some(name),
        }
        kept(if stream == Stream::Input { "standard input" } else { "the file comes home with the outputs" })
    }

    /// Sends the file of standard input, unless something is staged at its path.
    pub(super) fn stage_standard_input(&mut self) {
        let name = self.job.streams.input.as_ref().map(Pattern::to_string);
        self.job.inputs.extend(name.filter(|name| !self.is_staged(name)));
    }

    /// Puts the program before its arguments. A relative path is a file to send, unless it is staged.
    pub(super) fn program(&mut self, path: &str) -> Verdict {
        let relative = path.parse::<RelativePath>().ok().filter(|_| !is_url(path));
        self.job.command.insert(0, relative.as_ref().map_or(path.to_owned(), |path| format!("./{path}")));
        self.job.executables.extend(relative.clone());
        match relative {
            Some(_) if self.is_staged(path) => kept("the program, among the inputs"),
            Some(_) => translated("the program, sent as an input").and(self.stage_in(path, path)),
            None if paths::is_common(path) => kept("the host's own program"),
            None => home_only("the program is at a path that another site need not have"),
        }
    }

    /// Whether an input arrives at this path, or at a directory above it.
    pub(super) fn is_staged(&self, path: &str) -> bool {
        let Ok(path) = path.parse::<RelativePath>() else { return false };
        let own_places = self.job.inputs.iter().filter_map(|input| input.parse().ok());
        let mut places = own_places.chain(self.job.input_places.keys().cloned());
        places.any(|place: RelativePath| path.as_ref().starts_with(place))
    }
}

pub fn is_url(text: &str) -> bool {
    text.split_once(':').is_some_and(|(scheme, rest)| {
        rest.contains('/') && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
    })
}

fn local_path(text: &str) -> &str {
    match text.strip_prefix("file:") {
        Some(path) if path.starts_with("///") => &path[2..],
        Some(path) if !path.starts_with("//") => path,
        _ => text,
    }
}
