//! From a request to a spec, as far as that depends on no site. A client that signs its job does the same.

use std::{collections::BTreeMap, time::SystemTime};

use gridmoot_protocol::{
    codec,
    files::{Blob, Entry, Manifest, RelativePath, Source},
    ids::{Digest, Label, User},
    requirements::Requirements,
    resources::{CPUS, Resources},
    script::{InPlace, Script},
    spec::{LEASE_SECONDS_DEFAULT, Layout, Part, Permitted, Runtime, Spec, Step},
    time::Timestamp,
};

use super::{
    error::{ApiError, field},
    requirements,
    types::{Amount, Input, JobRequest, ScriptRequest, Text},
};

/// What [`Spec::as_asked`] will be for the job that an origin makes of this request.
pub fn as_asked(owner: User, mut request: JobRequest) -> anyhow::Result<Digest> {
    let asked = || {
        let (inputs, indexed) =
            (std::mem::take(&mut request.inputs), std::mem::take(&mut request.indexed_inputs));
        let requirements = requirements::stated(&request)?;
        let mut spec = spec(owner, request, requirements, None)?;
        if !inputs.is_empty() {
            spec.inputs = Some(Blob::of(&codec::encode(&manifest(inputs, indexed, spec.submitted)?)));
        }
        Ok(spec.as_asked())
    };
    asked().map_err(|error: ApiError| anyhow::anyhow!(error.body().error))
}

/// With no inputs, and for any site.
pub(super) fn spec(
    owner: User,
    request: JobRequest,
    requirements: Requirements,
    place: Option<InPlace>,
) -> Result<Spec, ApiError> {
    let program = request.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    if request.lease_seconds.is_some() && !request.rerunnable {
        return Err(ApiError::invalid("only a rerunnable job has a lease: add --rerunnable"));
    }
    let layout = Layout { tasks: request.tasks.or(request.nodes).unwrap_or(1), machines: request.nodes };
    Ok(Spec {
        owner,
        key: request.key.unwrap_or_else(crate::random_key),
        name: request.name.unwrap_or_else(|| program.chars().take(60).collect()),
        project: request.project.map(|project| field("project", &project)).transpose()?,
        submitted: SystemTime::now().into(),
        array: request.array.map(|array| field("array", &array)).transpose()?,
        parts: vec![Part {
            resources: resources(request.resources, layout.tasks)?,
            layout,
            share: request.queue.map(|queue| field("queue", &queue)).transpose()?.unwrap_or_default(),
            requirements,
            steps: vec![Step {
                runtime: request.script.map_or(Runtime::Process, |it| script(it, place)),
                command: request.command,
                env: request.env,
                streams: request.streams,
                signal: request.signal,
            }],
        }],
        time_seconds: request.time_seconds,
        inputs: None,
        outputs: request.outputs.iter().map(|output| field("outputs", output)).collect::<Result<_, _>>()?,
        permitted: Permitted::default(),
        lease_seconds: request.rerunnable.then(|| request.lease_seconds.unwrap_or(LEASE_SECONDS_DEFAULT)),
        hops: 0,
        mandate: None,
    })
}

fn script(
    ScriptRequest { text, interpreter, scheduler }: ScriptRequest,
    in_place: Option<InPlace>,
) -> Runtime {
    let text = match text {
        Text::Utf8(text) => text.into_bytes(),
        Text::Bytes(bytes) => bytes,
    };
    Runtime::Script(Script { text, interpreter, scheduler, in_place })
}

fn resources(amounts: BTreeMap<String, Amount>, tasks: u32) -> Result<Resources, ApiError> {
    let mut resources = Resources::default();
    resources.quantities.set(CPUS, tasks.into());
    for (name, amount) in amounts {
        let name: Label = field("resources", &name.to_ascii_lowercase())?;
        match amount {
            Amount::Quantity(amount) => resources.quantities.set(name.as_str(), amount),
            Amount::Attribute(value) => drop(resources.attributes.insert(name, value)),
        }
    }
    Ok(resources)
}

pub(super) fn manifest(
    inputs: BTreeMap<String, Input>,
    indexed: BTreeMap<String, String>,
    now: Timestamp,
) -> Result<Manifest, ApiError> {
    let mut entries: BTreeMap<RelativePath, Entry> = BTreeMap::new();
    for (path, input) in inputs {
        let entry = match input {
            Input::Directory => Entry::Directory,
            Input::Link { target } => Entry::Link { target },
            Input::File { digest, size, executable, modified } => {
                let blob = Blob { digest: field("digest", &digest)?, size };
                let modified =
                    modified.and_then(|time| SystemTime::try_from(time).ok()).map_or(now, Into::into);
                Entry::File { source: Source::Content(blob), executable, modified }
            }
        };
        if entries.insert(field("inputs", &path)?, entry).is_some() {
            return Err(ApiError::invalid(format!("the input {path} is named twice")));
        }
    }
    let audiences = indexed
        .iter()
        .map(|(path, indices)| Ok((field("indexed_inputs", path)?, field("indexed_inputs", indices)?)));
    Manifest::new(entries, audiences.collect::<Result<_, ApiError>>()?).map_err(ApiError::invalid)
}
