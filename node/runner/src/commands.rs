//! Stand-ins for commands that a script expects and the host need not have.

use std::collections::BTreeMap;

/// A file of the runner's among the job's temporary ones.
pub(crate) fn own_file(scratch: &str, name: &str) -> String {
    format!("{scratch}/.gridmoot/{name}")
}

/// Makes `env` lead to the commands, each a name and a script, and returns their files.
pub(crate) fn supply(
    commands: &[(&str, &str)],
    scratch: &str,
    env: &mut BTreeMap<String, String>,
) -> Vec<(String, Vec<u8>)> {
    let directory = own_file(scratch, ".");
    if env.insert("GRIDMOOT_COMMANDS".to_owned(), directory.clone()).as_ref() != Some(&directory) {
        env.entry("PATH".to_owned()).and_modify(|path| *path = format!("{directory}:{path}"));
    }
    // A login shell sets its PATH anew, but keeps bash's functions.
    env.extend(commands.iter().map(|(name, _)| {
        (format!("BASH_FUNC_{name}%%"), format!("() {{ \"$GRIDMOOT_COMMANDS/{name}\" \"$@\"; }}"))
    }));
    commands.iter().map(|(name, text)| (own_file(scratch, name), text.as_bytes().to_vec())).collect()
}
