//! What the commands of a submit file mean.

use super::macros::{Macros, pattern};
use crate::job::{
    Pattern,
    amounts::{KIB, MIB, boolean, bytes, count, items, positive, scaled},
    description::staging::{Stream, is_url},
    ledger::{Judged, Verdict, common, dropped, home_only, kept, translated},
    paths,
    reading::Reading,
    shape::Per,
};

pub struct Commands {
    sends_executable: bool,
    program: Option<String>,
    arguments: Vec<Pattern>,
    /// Variables whose values are known only at run time.
    late_variables: Vec<Pattern>,
}

impl Commands {
    pub fn new(macros: &mut Macros) -> Self {
        let sends_executable =
            macros.value_of("transfer_executable").and_then(|value| boolean(&value)).unwrap_or(true);
        Self { sends_executable, program: None, arguments: Vec::new(), late_variables: Vec::new() }
    }

    /// `None` if it is no command that gridmoot knows. Many have a second name without underscores.
    pub fn apply(
        &mut self,
        reading: &mut Reading,
        name: &str,
        value: &str,
    ) -> Result<Option<Verdict>, String> {
        let name = name.replace('_', "").replace("my.", "+");
        let word = value.trim_matches('"').to_lowercase();
        Ok(Some(match name.as_str() {
            _ if value.is_empty() => dropped("it is empty"),
            "executable" => self.executable(reading, value),
            "shell" => {
                (self.program, self.arguments) =
                    (Some("/bin/sh".to_owned()), vec!["-c".into(), pattern(value)]);
                kept("the command")
            }
            "arguments" | "args" => {
                self.arguments = words(value, ' ')?.iter().map(|word| pattern(word)).collect();
                kept("the arguments")
            }
            "environment" | "env" => self.environment(reading, value)?,
            "getenv" if boolean(value) == Ok(false) => kept("no variable is passed on"),
            "getenv" if boolean(value).is_ok() || value.contains(['*', '!']) => common::whole_environment(),
            "getenv" => {
                items(&value.replace([' ', ';'], ",")).for_each(|name| reading.variable(name));
                kept("these variables go with the job")
            }
            "input" | "stdin" => reading.stream(Stream::Input, pattern(value)),
            "output" | "stdout" => reading.stream(Stream::Output, pattern(value)),
            "error" | "stderr" => reading.stream(Stream::Error, pattern(value)),
            "transferinputfiles" => each_file(value, |file| stage_in(reading, file)),
            "transferoutputfiles" => each_file(value, |file| stage_out(reading, file)),
            "batchname" | "jobbatchname" | "+jobbatchname" => {
                reading.name(&pattern(value.trim_matches('"')).to_string())
            }
            "universe" if word == "vanilla" => kept("an ordinary program"),
            "universe" | "dockerimage" | "containerimage" => home_only("needs a runtime of HTCondor's"),
            "shouldtransferfiles" if word == "no" => home_only("relies on the file system at home"),
            "shouldtransferfiles" | "whentotransferoutput" | "transferexecutable" => {
                translated("inputs are sent, and outputs come home when the job ends")
            }
            "initialdir" if value != "." => common::directory(),
            "initialdir" => kept("the submit directory"),
            "requirements" => requirements(reading, &word),
            "rank" => common::tuning(),
            "priority" | "niceuser" => common::priority(),
            "notification" | "notifyuser" => common::mail(),
            "description" => common::remark(),
            "accountinggroup" | "accountinggroupuser" | "+accountinggroup" | "+projectname" => {
                common::account()
            }
            "log" | "logxml" | "streamoutput" | "streamerror" | "maxidle" | "copytospool" => {
                common::bookkeeping()
            }
            name => match amount(reading, name, value) {
                Err(_) if value.contains(['(', '*', '+', '/', '?']) => {
                    home_only("only HTCondor can evaluate it")
                }
                judged => return judged,
            },
        }))
    }

    fn executable(&mut self, reading: &mut Reading, path: &str) -> Verdict {
        if !pattern(path).is_literal() {
            return home_only("the program differs between the jobs");
        }
        if paths::is_common(path) && !path.starts_with("/tmp") {
            self.program = Some(path.to_owned());
            return translated("the host's own program");
        }
        if !self.sends_executable {
            self.program = Some(path.to_owned());
            return home_only("the program is at a path that another site need not have");
        }
        self.program = Some(format!("./{}", base_name(path)));
        reading.job.executables.extend(base_name(path).parse());
        translated("the program, sent as an input").and(stage_in(reading, path))
    }

    fn environment(&mut self, reading: &mut Reading, value: &str) -> Judged {
        for variable in words(value, ';')? {
            match pattern(&variable) {
                _ if !variable.contains('=') => return Err(format!("{variable:?} is not NAME=VALUE")),
                late if !late.is_literal() => self.late_variables.push(late),
                _ => reading.variable(&variable),
            }
        }
        Ok(kept("variables"))
    }

    /// A shell fills in what is known only at run time.
    pub fn finish(self, reading: &mut Reading) {
        reading.stage_standard_input();
        let Some(program) = self.program else { return };
        let env = (!self.late_variables.is_empty()).then(|| "env".into());
        let words = env.into_iter().chain(self.late_variables).chain([program.as_str().into()]);
        let words: Vec<Pattern> = words.chain(self.arguments).collect();
        reading.job.command = if words.iter().all(Pattern::is_literal) {
            words.iter().map(Pattern::to_string).collect()
        } else {
            let line: Vec<String> = words.iter().filter_map(Pattern::shell_word).collect();
            vec!["/bin/sh".to_owned(), "-c".to_owned(), format!("exec {}", line.join(" "))]
        };
    }
}

fn amount(reading: &mut Reading, name: &str, value: &str) -> Result<Option<Verdict>, String> {
    match name {
        "requestcpus" => reading.shape.cpus = Some((positive(value)?, Per::Job)),
        "requestgpus" => reading.shape.gpus = Some((count(value)?, Per::Job)),
        "requestmemory" => reading.shape.memory = Some((bytes(value, MIB)?, Per::Job)),
        "maxmaterialize" => reading.job.throttle = Some(positive(value)? as u32),
        "requestdisk" => return Ok(Some(reading.scratch(bytes(value, KIB)?))),
        "gpusminimummemory" => return Ok(Some(reading.gpu_memory(bytes(value, MIB)?))),
        "allowedexecuteduration" | "allowedjobduration" | "+maxruntime" => {
            return Ok(Some(reading.time_limit(scaled(value, 1)?)));
        }
        _ => return Ok(None),
    }
    Ok(Some(kept("the same amount")))
}

/// Only tests of the architecture and of the operating system mean the same in every pool.
fn requirements(reading: &mut Reading, expression: &str) -> Verdict {
    let plain = expression.replace("target.", "").replace(['(', ')', '"', ' '], "");
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let verdicts = plain.split("&&").map(|test| match test.split_once("==") {
        Some(("opsys", "linux")) => kept("every host runs Linux"),
        Some(("arch", name)) if is_name(name) => reading.architecture(name),
        _ => home_only("tests what only the machines of its own pool advertise"),
    });
    verdicts.fold(kept("every host runs Linux"), Verdict::and)
}

fn each_file(list: &str, take: impl FnMut(&str) -> Verdict) -> Verdict {
    items(list.trim_matches('"'))
        .map(take)
        .reduce(Verdict::and)
        .unwrap_or(dropped("all that the job writes comes home"))
}

/// HTCondor puts every input at the top of the job's directory.
fn stage_in(reading: &mut Reading, file: &str) -> Verdict {
    if is_url(file) || file.ends_with('/') {
        return home_only("only HTCondor fetches a URL, or spreads out a directory's contents");
    }
    let file = pattern(file).to_string();
    reading.stage_in(&file, base_name(&file))
}

fn stage_out(reading: &mut Reading, file: &str) -> Verdict {
    let verdict = reading.stage_out(&pattern(file).glob(), "");
    if file.contains('/') {
        translated("an output; it keeps its directory at home").and(verdict)
    } else {
        verdict
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// In double quotes, single quotes group words, and either quote is doubled to stand for itself.
/// The older form has no quotes, and ends a word at each `separator`.
fn words(value: &str, separator: char) -> Result<Vec<String>, String> {
    let Some(opened) = value.strip_prefix('"') else {
        let words = value.split([separator, '\t']).map(str::trim).filter(|word| !word.is_empty());
        return Ok(words.map(|word| word.replace("\\\"", "\"")).collect());
    };
    let inner = opened.strip_suffix('"').filter(|inner| !inner.replace("\"\"", "").contains('"'));
    let inner =
        inner.ok_or("put the whole value in double quotes, and double any within it")?.replace("\"\"", "\"");
    let (mut words, mut word, mut grouped) = (Vec::new(), None::<String>, false);
    let mut chars = inner.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\'' if !grouped || chars.next_if_eq(&'\'').is_none() => {
                grouped = !grouped;
                word.get_or_insert_default();
            }
            ' ' | '\t' if !grouped => words.extend(word.take()),
            c => word.get_or_insert_default().push(c),
        }
    }
    if grouped {
        return Err("a ' is not closed".to_owned());
    }
    words.extend(word);
    Ok(words)
}
