//! What a script's commands show that it needs: modules, launchers, its scheduler and absolute paths.
//!
//! It runs nothing, so a command under a condition or in a here-document counts like any other.

use std::collections::BTreeSet;

use crate::job::{
    PathUse,
    ledger::{Verdict, home_only, translated},
    paths,
    reading::Reading,
};

/// Words that may stand before a command.
const PREFIXES: [&str; 10] = ["if", "then", "else", "elif", "do", "!", "{", "time", "eval", "command"];
/// Elsewhere they fail, and the script goes on as if its further jobs had been submitted.
const SUBMITTERS: [&str; 5] = ["sbatch", "salloc", "qsub", "bsub", "condor_submit"];
const ENVIRONMENT_TOOLS: [&str; 7] =
    ["conda", "mamba", "micromamba", "spack", "singularity", "apptainer", "docker"];

pub fn read(reading: &mut Reading) {
    let Some(mut script) = reading.job.script.take() else { return };
    let (mut seen_paths, mut modules) = (BTreeSet::new(), Vec::new());
    for (line, code) in code_lines(reading.source.lines()) {
        for path in paths::absolute_in(&code).filter(|path| seen_paths.insert((*path).to_owned())) {
            script.absolute_paths.push(PathUse { line, path: path.to_owned() });
        }
        for command in commands(&code) {
            let words = words(command);
            let Some((program, arguments)) = words.split_first() else { continue };
            if !["echo", "printf"].contains(program) {
                // Anywhere in the command, since a launcher is often kept in a variable.
                let mentions =
                    |name| words.iter().any(|word| word.rsplit(['/', '=', '"', '\'']).next() == Some(name));
                script.calls_srun |= mentions("srun");
                script.calls_mpirun |= ["mpirun", "mpiexec", "mpiexec.hydra"].into_iter().any(mentions);
                // A path is the owner's own copy, or is flagged as such.
                let tools = ENVIRONMENT_TOOLS
                    .into_iter()
                    .filter(|tool| program == tool || *program == "srun" && arguments.contains(tool));
                script.environment_tools.extend(tools.map(str::to_owned));
            }
            if SUBMITTERS.contains(&program.rsplit('/').next().unwrap_or_default()) && !arguments.is_empty() {
                reading.note(line, command, home_only("submits to the batch system at home"));
            }
            if let Some(verdict) = module_command(program, arguments, &mut modules) {
                reading.note(line, command, verdict);
            }
        }
    }
    let mut seen = BTreeSet::new();
    modules.retain(|module| seen.insert(module.clone()));
    (reading.job.script, reading.job.modules) = (Some(script), modules);
}

/// Lines without their comments, and joined where they end in a backslash.
fn code_lines<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Vec<(usize, String)> {
    let (mut joined, mut continues) = (Vec::<(usize, String)>::new(), false);
    for (line, text) in lines {
        let starts_comment = |at: usize| at == 0 || text[..at].ends_with([' ', '\t', ';']);
        let end =
            unquoted(text).find(|(at, c)| *c == '#' && starts_comment(*at)).map_or(text.len(), |(at, _)| at);
        let code = text[..end].trim_end_matches('\\');
        match joined.last_mut() {
            Some((_, earlier)) if continues => earlier.push_str(code),
            _ => joined.push((line, code.to_owned())),
        }
        continues = code.len() < end;
    }
    joined
}

/// The characters outside quotes, with their offsets.
fn unquoted(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut escaped) = (None, false);
    text.char_indices().filter(move |(_, c)| {
        match *c {
            _ if std::mem::take(&mut escaped) => {}
            '\\' if quote != Some('\'') => escaped = true,
            c if quote == Some(c) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(*c),
            _ => return quote.is_none(),
        }
        false
    })
}

/// A `$` or a backtick stays with the command before it, and marks that as not literal.
fn commands(code: &str) -> impl Iterator<Item = &str> {
    let ends = unquoted(code).filter(|(_, c)| ";&|()`".contains(*c)).chain([(code.len(), ';')]);
    ends.scan(0, |start, (at, c)| Some(&code[std::mem::replace(start, at + 1)..at + usize::from(c == '`')]))
}

/// From the program's name to the first redirection.
fn words(command: &str) -> Vec<&str> {
    let words = command.split_whitespace().skip_while(|word| PREFIXES.contains(word));
    let redirects =
        |word: &str| word.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(['<', '>']);
    words.take_while(|word| !redirects(word)).map(|word| word.trim_matches(['"', '\''])).collect()
}

fn module_command(program: &str, arguments: &[&str], modules: &mut Vec<String>) -> Option<Verdict> {
    if !["module", "ml"].contains(&program) {
        return None;
    }
    // With `ml`, a dash before a name unloads it.
    let operands: Vec<&str> = arguments.iter().copied().filter(|word| !word.starts_with('-')).collect();
    let names = match operands.split_first()? {
        (&("load" | "add" | "try-load" | "try-add"), names) => names,
        (&("swap" | "switch" | "sw"), names) => &names[names.len().saturating_sub(1)..],
        (&("use" | "restore" | "r"), _) => {
            return Some(home_only("takes modules from a place or a collection at home"));
        }
        (
            &("purge" | "reset" | "list" | "li" | "avail" | "av" | "spider" | "show" | "display" | "help"
            | "whatis" | "unload" | "rm" | "del" | "unuse" | "save" | "refresh" | "update"),
            _,
        ) => return None,
        _ if program == "ml" && !operands[0].starts_with('=') => &operands,
        _ => return None,
    };
    let is_literal =
        |name: &str| !name.contains(['$', '`', '*', '{', '<']) && !name.starts_with(['/', '~', '.']);
    modules.extend(
        names.iter().filter(|name| is_literal(name)).map(|name| name.trim_end_matches('/').to_owned()),
    );
    (!names.is_empty()).then(|| match names.iter().all(|name| is_literal(name)) {
        true => translated("the job goes only to sites with these modules"),
        false => home_only("a module's name is not literal, so no other site can be checked for it"),
    })
}
