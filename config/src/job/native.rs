//! The native job file.

use std::collections::BTreeMap;

use gridmoot_protocol::{
    files::RelativePath,
    ids::{Label, ShareChoice, SiteName},
    resources::{CPUS, GPUS, MEMORY},
    workflow::{After, Array, Tag},
};
use serde::Deserialize;
use toml::Spanned;

use super::JobFile;
use crate::{
    resources::ResourceTable,
    source::{FileError, List, Parsed, Source},
    units::{Count, Size, Span},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Option<Spanned<Parsed<String>>>,
    project: Option<Parsed<Label>>,
    command: Option<Spanned<toml::Value>>,
    cpus: Option<Spanned<Parsed<Count>>>,
    memory: Option<Parsed<Size>>,
    gpus: Option<Parsed<Count>>,
    gpu_model: Option<Parsed<String>>,
    gpu_memory: Option<Parsed<Size>>,
    scratch: Option<Parsed<Size>>,
    #[serde(default)]
    needs: List<String>,
    #[serde(default)]
    data: List<String>,
    tasks: Option<Parsed<Count>>,
    nodes: Option<Parsed<Count>>,
    #[serde(alias = "partition")]
    queue: Option<Parsed<ShareChoice>>,
    #[serde(default)]
    rerunnable: bool,
    lease: Option<Parsed<Span>>,
    time: Option<Parsed<Span>>,
    array: Option<Parsed<Array>>,
    throttle: Option<Parsed<std::num::NonZeroU32>>,
    #[serde(default)]
    after: List<After>,
    #[serde(default, alias = "input_from")]
    inputs_from: List<String>,
    #[serde(default, alias = "tag")]
    tags: List<Tag>,
    #[serde(default, alias = "input")]
    inputs: List<String>,
    #[serde(default, alias = "output")]
    outputs: List<RelativePath>,
    #[serde(default, alias = "site")]
    sites: List<SiteName>,
    #[serde(default, alias = "exclude_site")]
    exclude_sites: List<SiteName>,
    #[serde(default)]
    env: BTreeMap<String, Spanned<Parsed<String>>>,
    #[serde(default)]
    resources: ResourceTable,
}

pub fn read(source: &Source) -> Result<JobFile, FileError> {
    let written: Written = source.toml()?;
    let mut resources = written.resources.0;
    if let Some(cpus) = written.cpus {
        let Parsed(Count(count @ 1..)) = *cpus.get_ref() else {
            return Err(source.error(Some(cpus.span()), "a job needs at least one CPU"));
        };
        resources.quantities.set(CPUS, count);
    }
    resources.quantities.set(MEMORY, written.memory.map_or(0, |size| size.0.0));
    resources.quantities.set(GPUS, written.gpus.map_or(0, |count| count.0.0));
    Ok(JobFile {
        name: written.name.map(|name| source.as_typed(name)),
        project: written.project.map(|project| project.0),
        command: command(source, written.command)?,
        resources,
        gpu_model: written.gpu_model.map(|model| model.0),
        gpu_memory_bytes: written.gpu_memory.map(|size| size.0.0),
        scratch_bytes: written.scratch.map(|size| size.0.0),
        needs: written.needs.0,
        data: written.data.0,
        tasks: written.tasks.map(|count| count.0.0 as u32),
        nodes: written.nodes.map(|count| count.0.0 as u32),
        queue: written.queue.map(|queue| queue.0),
        rerunnable: written.rerunnable,
        lease_seconds: written.lease.map(|lease| lease.0.seconds()),
        time_seconds: written.time.map(|time| time.0.seconds()),
        throttle: written
            .throttle
            .map(|most| most.0)
            .or_else(|| written.array.as_ref()?.0.throttle)
            .map(Into::into),
        array: written.array.map(|array| array.0.indices),
        after: written.after.0.into_iter().flat_map(After::clauses).collect(),
        inputs_from: written.inputs_from.0,
        tags: written.tags.0.iter().map(Tag::to_string).collect(),
        inputs: written.inputs.0,
        outputs: written.outputs.0,
        env: written.env.into_iter().map(|(name, value)| (name, source.as_typed(value))).collect(),
        sites: written.sites.0,
        exclude_sites: written.exclude_sites.0,
        ..JobFile::default()
    })
}

/// A list is run as it stands, and a string by the shell.
fn command(source: &Source, written: Option<Spanned<toml::Value>>) -> Result<Vec<String>, FileError> {
    let span = written.as_ref().map(Spanned::span);
    let words = match written.map(Spanned::into_inner) {
        Some(toml::Value::String(script)) if !script.trim().is_empty() => {
            Some(vec!["/bin/sh".to_owned(), "-c".to_owned(), script])
        }
        Some(toml::Value::Array(words)) if !words.is_empty() => {
            words.iter().map(|word| word.as_str().map(str::to_owned)).collect()
        }
        _ => None,
    };
    words.ok_or_else(|| {
        source.error(span, r#"a job needs a command, with every word in quotes: command = ["gzip", "-9", "data"], or command = "a shell line""#)
    })
}
