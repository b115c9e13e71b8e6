//! Which paths tie a job to the file system that it was written for.

/// What every Linux machine has, a job's sandbox included.
const COMMON_ROOTS: [&str; 8] = ["/bin", "/dev", "/lib", "/proc", "/sbin", "/sys", "/tmp", "/usr/bin"];

pub fn is_common(path: &str) -> bool {
    let is_under =
        |root: &&str| path.strip_prefix(*root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    COMMON_ROOTS.iter().any(is_under)
}

/// The paths in a line of code that start at the root or at the home directory, and are not common.
pub fn absolute_in(code: &str) -> impl Iterator<Item = &str> {
    let words = code.split(|c: char| c.is_whitespace() || "=,:;()<>|&`".contains(c));
    // A quote that follows a variable or a word continues that word, and starts no path.
    let paths = words.filter_map(|word| word.trim_start_matches(['"', '\'']).split(['"', '\'']).next());
    paths.filter(|path| {
        let is_absolute = path.strip_prefix('/').is_some_and(|rest| rest.starts_with(char::is_alphabetic));
        let is_at_home =
            path.starts_with("~/") || matches!(path.split('/').next(), Some("$HOME" | "${HOME}"));
        (is_absolute || is_at_home) && !is_common(path)
    })
}
