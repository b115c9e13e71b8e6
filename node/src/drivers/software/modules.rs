//! Finds a machine's module system, Lmod or Environment Modules, and its modules.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    fs::File,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, ensure};
use gridmoot_config::site;
use gridmoot_protocol::requirements::is_software_name;
use gridmoot_runner::JOB_PATH;
use tokio::{process::Command, time::timeout};
use walkdir::WalkDir;

use crate::blocking;

const USUAL_INITS: [&str; 3] =
    ["/etc/profile.d/z00_lmod.sh", "/etc/profile.d/lmod.sh", "/etc/profile.d/modules.sh"];
const ASK: &str = r#". "$1" >&2; declare -F module >&2 && printf '%s\0%s' "$MODULESHOME" "$MODULEPATH""#;
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const DEPTH_MAX: usize = 6;
const MODULEFILE_BYTES_READ: u64 = 64 << 10;

pub struct ModuleSystem {
    pub init: PathBuf,
    /// Where its own programs are.
    pub homes: Vec<PathBuf>,
    pub path: Vec<PathBuf>,
    pub modules: Vec<Module>,
}

pub struct Module {
    pub name: String,
    /// Where its software is, as far as its file shows without being run.
    pub directories: BTreeSet<PathBuf>,
}

impl ModuleSystem {
    /// Only one that the admin has asked for must be there and work.
    pub async fn find(settings: &site::Modules) -> anyhow::Result<Option<Self>> {
        let is_asked_for = settings.is_described();
        let inherited = env::var_os("MODULESHOME").map(|home| Path::new(&home).join("init/bash"));
        let mut usual = USUAL_INITS.map(PathBuf::from).into_iter().chain(inherited);
        let Some(init) = settings.init.clone().or_else(|| usual.find(|init| init.is_file())) else {
            ensure!(!is_asked_for, "no module system was found: set `module_init` to its script for bash");
            return Ok(None);
        };
        let found = Self::read(&init, &settings.path).await;
        match found.with_context(|| format!("cannot use the module system of {}", init.display())) {
            Err(error) if !is_asked_for => {
                tracing::warn!("offering no modules: {error:#}");
                Ok(None)
            }
            found => found.map(Some),
        }
    }

    async fn read(init: &Path, stated_path: &[PathBuf]) -> anyhow::Result<Self> {
        let init = init.canonicalize()?;
        let mut bash = Command::new("/bin/bash");
        bash.args(["-c", ASK, "gridmoot"]).arg(&init).stdin(Stdio::null()).kill_on_drop(true);
        bash.env_clear().env("PATH", JOB_PATH).envs(env::var_os("MODULEPATH").map(|it| ("MODULEPATH", it)));
        let answer = timeout(ANSWER_WITHIN, bash.output()).await.context("it does not finish")??;
        let complaint = String::from_utf8_lossy(&answer.stderr);
        ensure!(answer.status.success(), "it defines no `module` function for bash. {}", complaint.trim());
        let mut fields = answer.stdout.split(|byte| *byte == 0).map(OsStr::from_bytes);
        let (home, own_path) = (fields.next().unwrap_or_default(), fields.next().unwrap_or_default());
        let homes = Path::new(home).canonicalize().map_or(Vec::new(), |real| vec![real, home.into()]);
        let mut path = stated_path.to_vec();
        if path.is_empty() {
            path.extend(env::split_paths(own_path).filter(|it| it.is_absolute() && it.is_dir()));
        }
        for absent in path.extract_if(.., |directory| !directory.is_dir()) {
            tracing::warn!("`module_path` names {}, which is not a directory", absent.display());
        }
        let listed = path.clone();
        let modules = blocking(move || listed.iter().flat_map(|root| modules_in(root)).collect()).await;
        Ok(Self { init, homes, path, modules })
    }
}

fn modules_in(root: &Path) -> impl Iterator<Item = Module> {
    let walk = WalkDir::new(root).follow_links(true).min_depth(1).max_depth(DEPTH_MAX).into_iter();
    let shown = walk.filter_entry(|entry| !entry.file_name().as_bytes().starts_with(b".")).flatten();
    shown.filter(|entry| entry.file_type().is_file()).filter_map(move |entry| {
        let mut bytes = Vec::new();
        File::open(entry.path()).ok()?.take(MODULEFILE_BYTES_READ).read_to_end(&mut bytes).ok()?;
        let file = entry.path().strip_prefix(root).ok()?.to_str()?;
        let name = file.strip_suffix(".lua").or(bytes.starts_with(b"#%Module").then_some(file))?;
        let text = String::from_utf8_lossy(&bytes);
        let directories = install_paths(&text).map(PathBuf::from).filter(|path| path.is_dir()).collect();
        is_software_name(name).then(|| Module { name: name.to_owned(), directories })
    })
}

/// The absolute paths on lines that set a search path or a root.
fn install_paths(modulefile: &str) -> impl Iterator<Item = &str> {
    let sets_a_place = |line: &&str| {
        let before_path = line.split('/').next().unwrap_or_default().trim().to_lowercase();
        !before_path.starts_with(['#', '-'])
            && ["path", "root", "prefix", "base", "home", "topdir"].iter().any(|it| before_path.contains(it))
    };
    // What follows `..` in Lua is the end of a path.
    let starts = modulefile.lines().filter(sets_a_place).filter_map(|line| line.split("..").next());
    let words = starts.flat_map(|line| line.split([' ', '\t', '"', '\'', ':']));
    words.filter(|word| word.len() > 1 && word.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_places_of_software_are_read_from_tcl_and_lua() {
        let text = "# root /old\nset root /apps/gcc\nprepend-path PATH $root/bin\nsetenv SCRDIR /scratch\n\
                    prepend_path(\"PATH\", \"/opt/r/bin\")\nprepend_path(\"PATH\", root .. \"/bin\")";
        assert_eq!(Vec::from_iter(install_paths(text)), ["/apps/gcc", "/opt/r/bin"]);
    }
}
