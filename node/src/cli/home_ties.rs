//! What a script that travels takes for granted about the machine that it was written on.

use std::path::Path;

use gridmoot_config::job::{JobFile, Script};

use super::terminal;

const PATHS_SHOWN_MAX: usize = 3;

pub fn warn(job: &JobFile) {
    let Some(script) = &job.script else { return };
    warn_of_paths(script);
    // Whatever software the job names is trusted to bring them.
    for tool in script.environment_tools.iter().filter(|_| job.modules.is_empty() && job.needs.is_empty()) {
        terminal::warn(format_args!("the script calls {tool}, which its host may lack: add --needs {tool}"));
    }
}

/// A failed `cd` stops no script, and what it writes under `$HOME` at a host is thrown away.
fn warn_of_paths(script: &Script) {
    // Much that starts with a slash is a pattern for sed or awk.
    let is_real = |path: &str| {
        Path::new(path).ancestors().any(|part| part.parent().is_some() && part.is_absolute() && part.exists())
    };
    let paths =
        script.absolute_paths.iter().filter(|used| !used.path.starts_with('/') || is_real(&used.path));
    let mut shown = Vec::from_iter(paths.map(|used| format!("{} (line {})", used.path, used.line)));
    if shown.len() > PATHS_SHOWN_MAX {
        shown.splice(PATHS_SHOWN_MAX.., ["more".to_owned()]);
    }
    if !shown.is_empty() {
        terminal::warn(format_args!(
            "the script names {}. It will not find your files there, and only what it writes in its own directory comes home",
            shown.join(", ")
        ));
    }
}

/// Where `sh` is bash, scripts come to rely on that, and another `sh` would skip their lines and go on.
pub fn interpreter(mut words: Vec<String>) -> Vec<String> {
    let is_bash = |program: &Path| program.canonicalize().is_ok_and(|real| real.ends_with("bash"));
    if words.first().map(Path::new).is_some_and(|program| program.ends_with("sh") && is_bash(program)) {
        words.splice(..1, ["/bin/bash", "--posix"].map(str::to_owned));
    }
    words
}
