//! `#PBS` and `#BSUB` lines in a Slurm script. sbatch obeys them, and lets them override `#SBATCH`.

use crate::job::{
    amounts::{count, items},
    script::{Marked, words},
};

/// sbatch reads the first of these kinds that a script has.
pub const MARKS: [&str; 2] = ["#BSUB", "#PBS"];

/// The options of sbatch that a line stands for, each with its value.
pub fn options(marked: &Marked) -> Result<Vec<(&'static str, String)>, String> {
    let mut options = Vec::new();
    let mut words = words::split(marked.rest)?.into_iter().peekable();
    while let Some(word) = words.next() {
        let Some((flag, attached)) = word.split_at_checked(2) else { continue };
        let value = match attached {
            "" => words.next_if(|next| !next.starts_with('-')).unwrap_or_default(),
            attached => attached.to_owned(),
        };
        match (marked.mark, flag) {
            ("#PBS", "-l") => options.extend(resources(&value)),
            ("#PBS", "-J" | "-t") => options.push(("array", value)),
            ("#PBS", "-N") | ("#BSUB", "-J") => options.push(("job-name", value)),
            ("#PBS", "-A") => options.push(("account", value)),
            ("#PBS", "-m" | "-M") => options.push(("mail-type", value)),
            ("#PBS", "-v") => options.push(("export", value)),
            ("#PBS", "-W") if value.starts_with("depend=") => {
                options.push(("dependency", value[7..].to_owned()))
            }
            ("#BSUB", "-n") => options.push(("ntasks", items(&value).last().unwrap_or_default().to_owned())),
            ("#BSUB", "-W") => options.push(("time", value)),
            ("#BSUB", "-M") => options.push(("mem-per-cpu", value)),
            ("#BSUB", "-m") => options.push(("nodelist", value)),
            ("#BSUB", "-x") => options.push(("exclusive", value)),
            (_, "-q") => options.push(("partition", value)),
            (_, "-o") => options.push(("output", value)),
            (_, "-e") => options.push(("error", value)),
            _ => {}
        }
    }
    Ok(options)
}

fn resources(list: &str) -> Vec<(&'static str, String)> {
    let mut options = Vec::new();
    for item in items(list) {
        let fields: Vec<(&str, &str)> = item.split(':').filter_map(|field| field.split_once('=')).collect();
        let number =
            |name| fields.iter().find(|(key, _)| *key == name).and_then(|(_, value)| count(value).ok());
        match item.split_once('=').unwrap_or_default() {
            ("walltime" | "cput" | "pcput", time) => options.push(("time", time.to_owned())),
            ("nodes", groups) => {
                let counts =
                    groups.split('+').map(|group| group.split(':').next().and_then(|n| count(n).ok()));
                let nodes: u64 = counts.map(|count| count.unwrap_or(1)).sum();
                let each =
                    groups.split(['+', ':']).filter_map(|field| count(field.strip_prefix("ppn=")?).ok());
                options.push(("nodes", nodes.to_string()));
                options.extend(
                    each.reduce(|a, b| a + b).map(|each| ("ntasks", nodes.saturating_mul(each).to_string())),
                );
            }
            _ => {
                let names =
                    [("select", "nodes"), ("mpiprocs", "ntasks-per-node"), ("mem", "mem"), ("file", "tmp")];
                for (key, value) in &fields {
                    let name = names.iter().find(|(from, _)| from == key);
                    options.extend(name.map(|(_, name)| (*name, (*value).to_owned())));
                }
                let each = number("select").and(number("ncpus")).zip(number("mpiprocs"));
                let each = each.filter(|(cpus, tasks)| cpus > tasks && cpus.is_multiple_of(*tasks));
                options.extend(each.map(|(cpus, tasks)| ("cpus-per-task", (cpus / tasks).to_string())));
            }
        }
    }
    options
}
