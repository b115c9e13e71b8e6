//! The API's JSON. It is kept apart from the wire and store formats, so each can change alone.

use std::collections::{BTreeMap, BTreeSet};

use gridmoot_protocol::{
    ids::{Label, SiteName},
    origin::{BatchJob, Whereabouts},
    requirements::Launcher,
};
pub use gridmoot_protocol::{
    origin::{Counts, JobState},
    script::{Scheduler, Signal, Streams},
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobRequest {
    /// A request that repeats a key gets the first one's job.
    pub key: Option<String>,
    pub name: Option<String>,
    /// What the ledger books it to.
    pub project: Option<String>,
    /// With a script, its arguments.
    pub command: Vec<String>,
    pub script: Option<ScriptRequest>,
    pub streams: Streams,
    pub signal: Option<Signal>,
    pub env: BTreeMap<String, String>,
    /// `cpus`, `memory` in bytes, `gpus`, and whatever else sites define.
    pub resources: BTreeMap<String, Amount>,
    pub gpu_model: Option<String>,
    pub gpu_memory_bytes: Option<u64>,
    pub scratch_bytes: Option<u64>,
    /// Modules that the job loads itself, software that is loaded for it, and data sets.
    pub modules: Vec<String>,
    pub needs: Vec<String>,
    pub data: Vec<String>,
    /// In the words of this site's batch system, which its site file translates.
    pub partitions: Vec<String>,
    pub constraints: Vec<String>,
    /// `srun` and `mpirun`, if the job calls them.
    pub launchers: BTreeSet<Launcher>,
    /// The processes that share the CPUs equally, and the machines that they spread over.
    pub tasks: Option<u32>,
    pub nodes: Option<u32>,
    /// `queue`, `queue@manager` or `@manager`.
    pub queue: Option<String>,
    /// Whether it may start again, and after how long a silence of its host.
    pub rerunnable: bool,
    pub lease_seconds: Option<u64>,
    pub time_seconds: Option<u64>,
    pub array: Option<String>,
    pub inputs: BTreeMap<String, Input>,
    /// The inputs that only some elements get, each with their indices.
    pub indexed_inputs: BTreeMap<String, String>,
    /// Inputs to take from the outputs of the jobs in `after`. They may hold `{index}`.
    pub awaited_inputs: Vec<String>,
    /// `ID`, `afterok:ID[:ID...]`, `afterany:...` or `afternotok:...`.
    pub after: Vec<String>,
    /// Jobs that must succeed first, and whose outputs are all inputs.
    pub inputs_from: Vec<String>,
    /// The most elements that run at once. `array` may end in `%N` instead.
    pub throttle: Option<std::num::NonZeroU32>,
    pub tags: Vec<String>,
    /// The real paths of the named inputs, for the site's rules on what may leave.
    pub sources: Vec<std::path::PathBuf>,
    pub outputs: Vec<String>,
    pub sites: Vec<String>,
    pub exclude_sites: Vec<String>,
    /// Where the outputs belong.
    pub directory: Option<String>,
    pub umask: Option<u32>,
    /// For a script that the node is to start among the caller's files, as the caller.
    pub in_place: Option<InPlaceRequest>,
    /// For a script that the caller has submitted to home's batch system, and that the node is to track.
    pub batch: Option<BatchJob>,
    /// From a user of another site: their signature over the job.
    pub mandate: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InPlaceRequest {
    pub working_directory: String,
    /// The script's own file.
    pub path: Option<String>,
    pub environment: BTreeMap<String, String>,
    /// What the logs' files already hold is to be kept.
    pub appends: bool,
}

/// What a caller needs in order to submit a script to home's batch system.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The id that the job will have, under the request's key.
    pub id: String,
    pub site: String,
    pub manager: Label,
    /// The parents that have yet to end, each as `CONDITION:BATCH_ID`.
    pub after: Vec<String>,
}

/// Where a tracked job stands in its batch system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchStatus {
    pub job: BatchJob,
    pub scheduler: Scheduler,
    /// The names of its logs.
    pub streams: Streams,
    /// Lists of indices.
    pub unfinished: String,
    pub running: String,
    /// By index.
    pub whereabouts: BTreeMap<String, Whereabouts>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptRequest {
    pub text: Text,
    pub interpreter: Vec<String>,
    pub scheduler: Option<Scheduler>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a string or a list of bytes")]
pub enum Text {
    Utf8(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a whole number or a word")]
pub enum Amount {
    Quantity(u64),
    Attribute(String),
}

pub fn amounts(resources: &gridmoot_protocol::resources::Resources) -> BTreeMap<String, Amount> {
    let quantities =
        resources.quantities.iter().map(|(name, amount)| (name.to_owned(), Amount::Quantity(amount)));
    let attributes =
        resources.attributes.iter().map(|(name, value)| (name.to_string(), Amount::Attribute(value.clone())));
    quantities.chain(attributes).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Input {
    Directory,
    File {
        digest: String,
        size: u64,
        #[serde(default)]
        executable: bool,
        modified: Option<jiff::Timestamp>,
    },
    Link {
        target: String,
    },
}

/// Contents, by their BLAKE3 hash in hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Content {
    pub digest: String,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: String,
    pub name: String,
    pub owner: String,
    /// With the owner and the origin, it makes the id.
    pub key: String,
    /// Where it was submitted.
    pub origin: String,
    pub state: JobState,
    /// Where it runs or ran. For an array, the site with the most elements.
    pub site: Option<String>,
    /// Set once it has finished, and 0 only if it succeeded.
    pub exit_code: Option<u8>,
    /// Why it did not succeed.
    pub reason: Option<String>,
    /// Each site's reason for not running what waits.
    pub waiting_for: Vec<SiteVerdict>,
    /// What holds it up now.
    pub notes: Vec<String>,
    /// What else the owner should know, such as outputs that landed under another name.
    pub remarks: Vec<String>,
    pub array: Option<String>,
    pub throttle: Option<u32>,
    /// Its parents, each as `CONDITION:ID`.
    pub after: Vec<String>,
    pub inputs_from: Vec<String>,
    pub tags: Vec<String>,
    pub elements: Counts,
    /// How many elements run or ran at each site.
    pub sites: BTreeMap<String, u64>,
    pub command: Vec<String>,
    pub resources: BTreeMap<String, Amount>,
    pub time_seconds: Option<u64>,
    pub directory: Option<String>,
    pub outputs: Vec<String>,
    /// Whether outputs are at the site and not yet in that directory. `wait`, `run` and `fetch` write them.
    pub unfetched: bool,
    pub rerunnable: bool,
    /// Set if its owner submitted it to home's batch system.
    pub batch: Option<BatchStatus>,
    /// While files move between sites.
    pub transfer: Option<Transfer>,
    pub submitted: jiff::Timestamp,
    pub started: Option<jiff::Timestamp>,
    pub finished: Option<jiff::Timestamp>,
}

/// `3 succeeded, 1 running`.
pub fn tally(counts: &Counts) -> String {
    let Counts { waiting, staging, queued, running, returning, succeeded, failed, cancelled } = *counts;
    let named = [
        (succeeded, "succeeded"),
        (failed, "failed"),
        (cancelled, "cancelled"),
        (returning, "returning"),
        (running, "running"),
        (queued, "queued"),
        (staging, "staging"),
        (waiting, "waiting"),
    ];
    named
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, state)| format!("{count} {state}"))
        .collect::<Vec<_>>()
        .join(", ")
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub moved_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Abandonment {
    pub site: Option<String>,
    /// Place the elements again, although they may have run.
    pub rerun: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Removal {
    /// Even with outputs that have not been fetched.
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteVerdict {
    pub site: String,
    /// Whether the site could ever run the job.
    pub fits: bool,
    pub reason: String,
    /// If every job ahead of it there ran to its time limit. Both are null if the site cannot tell.
    pub expected_start: Option<jiff::Timestamp>,
    pub start_within_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub id: String,
    pub state: JobState,
    /// Where it stands, in one line.
    pub summary: String,
    /// Empty once it has ended.
    pub sites: Vec<SiteVerdict>,
    pub placement: PlacementStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlacementStatus {
    /// The site's own. A broker's takes its place.
    pub strategy: String,
    pub fan_out: usize,
    pub broker: Option<String>,
    /// The broker while it answers, and otherwise the site itself.
    pub decided_by: String,
    pub is_delegated: bool,
    /// Why the broker does not decide.
    pub problem: Option<String>,
}

/// `next` is the `from` of the following page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PageQuery {
    pub from: Option<u64>,
    pub limit: Option<usize>,
    /// For admins: every user's jobs.
    pub all: bool,
    /// Only the caller's jobs that have all these tags, with commas between them.
    pub tag: Option<String>,
}

/// An element that has run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ElementStatus {
    pub index: u32,
    pub state: JobState,
    pub site: String,
    pub attempt: u32,
    pub exit_code: u8,
    pub reason: Option<String>,
    pub remark: Option<String>,
    /// By the host's clock.
    pub started: Option<jiff::Timestamp>,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    /// The size of its archive of outputs.
    pub output_bytes: u64,
}

/// Some of a job's elements, or by default all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub indices: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogQuery {
    pub follow: bool,
    pub indices: Option<String>,
    /// Where to resume: an element, and how much of each of its logs the caller has.
    pub index: u32,
    pub stdout: u64,
    pub stderr: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogChunk {
    pub index: u32,
    pub stream: Stream,
    /// In base 64, since a log need not be text.
    pub data: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Set on a list of sites that some super-peer has had no part in, so that a site may be missing or wrongly down.
pub const PARTIAL_HEADER: &str = "gridmoot-partial";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SitesQuery {
    #[serde(rename = "where")]
    pub filter: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SiteStatus {
    pub name: String,
    pub id: String,
    pub state: SiteState,
    /// `quic` or `tcp`, while connected with no relay.
    pub transport: Option<String>,
    /// How it is reached, while it is up.
    pub route: Option<String>,
    /// Why it is not up, or is reached only through a relay, or why the site that was asked is on its own.
    pub problem: Option<String>,
    pub admin: bool,
    pub super_peer: bool,
    pub submits_only: bool,
    pub addresses: Vec<String>,
    pub version: Option<String>,
    pub shares: Vec<ShareStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SiteState {
    /// The site that was asked.
    Home,
    Up,
    Unreachable,
    /// It speaks another version of the protocol.
    Incompatible,
    /// Another site was admitted under its name.
    Disputed,
    Left,
    Expelled,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShareStatus {
    pub name: String,
    pub kind: String,
    pub total: BTreeMap<String, u64>,
    pub free: BTreeMap<String, u64>,
    pub lend_percent: u8,
    pub lent_cpus: u64,
    pub max_time_seconds: Option<u64>,
    pub isolation: String,
    /// Why it takes no jobs just now.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub seconds: Option<u64>,
    /// Asks for the string that `gridmoot login` takes.
    #[serde(default)]
    pub login: bool,
    /// For admins: whom it is for.
    pub user: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenResponse {
    pub token: String,
    pub expires: jiff::Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revoked {
    pub user: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub user: String,
    /// The site that answers.
    pub site: SiteName,
    /// From the user's home: the other sites that have jobs of theirs.
    pub origins: Vec<SiteName>,
}
