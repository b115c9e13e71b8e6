//! `check`, and the report of a dry run: what gridmoot understood.

use std::path::Path;

use bytesize::ByteSize;
use gridmoot_config::{
    Document,
    job::JobFile,
    site::{Batch, Driver, Export, Manager, Share, SiteFile, Storage, System},
};
use gridmoot_protocol::{
    resources::{CPUS, GPUS, MEMORY},
    share::Isolation,
    spec::LEASE_SECONDS_DEFAULT,
    time::describe_seconds,
};
use serde_json::{Value, json};

use super::{
    inputs::Listing,
    show::{self, Fields},
    terminal,
};
use crate::api::types::{SiteVerdict, amounts};

pub fn run(path: &Path, json: bool) -> anyhow::Result<()> {
    match gridmoot_config::read(path)? {
        Document::Job(job) if json => terminal::json(&job_json(&job)),
        Document::Job(job) => job_fields(&job).print(),
        Document::Site(site) if json => terminal::json(&site_json(&site)),
        Document::Site(site) => site_fields(&site).print(),
    }
}

pub fn show_dry_run(
    job: &JobFile,
    inputs: &Listing,
    verdicts: &[SiteVerdict],
    json: bool,
) -> anyhow::Result<()> {
    if json {
        let mut report = job_json(job);
        report["input_bytes"] = inputs.bytes().into();
        report["awaited_inputs"] = serde_json::to_value(&inputs.awaited)?;
        report["prospects"] = serde_json::to_value(verdicts)?;
        return terminal::json(&report);
    }
    let mut fields = job_fields(job);
    fields.add(
        "to send",
        (inputs.len() > 0)
            .then(|| format!("{} in {} files and directories", ByteSize(inputs.bytes()), inputs.len())),
    );
    fields.add("from parents", &inputs.awaited);
    fields.add("prospects", verdicts.iter().map(|verdict| format!("{} {}", verdict.site, verdict.reason)));
    fields.print()
}

fn job_json(job: &JobFile) -> Value {
    let stated = |name| Some(job.resources.quantities.get(name)).filter(|amount| *amount > 0);
    json!({
        "kind": "job",
        "name": job.name,
        "command": job.command,
        "cpus": stated(CPUS).or(job.tasks.or(job.nodes).map(u64::from)),
        "tasks": job.tasks,
        "nodes": job.nodes,
        "queue": job.queue.as_ref().map(ToString::to_string),
        "rerunnable": job.rerunnable,
        "lease_seconds": job.lease_seconds,
        "gpus": stated(GPUS),
        "memory_bytes": stated(MEMORY),
        "resources": amounts(&job.resources),
        "time_seconds": job.time_seconds,
        "array": job.array.as_ref().map(ToString::to_string),
        "array_size": job.array.as_ref().map(|array| array.len()),
        "throttle": job.throttle,
        "after": job.after,
        "inputs_from": job.inputs_from,
        "tags": job.tags,
        "inputs": job.inputs,
        "outputs": job.outputs,
        "env": job.env,
        "sites": job.sites,
        "exclude_sites": job.exclude_sites,
    })
}

fn job_fields(job: &JobFile) -> Fields {
    let mut resources = job.resources.clone();
    if resources.quantities.get(CPUS) == 0 {
        resources.quantities.set(CPUS, job.tasks.or(job.nodes).unwrap_or(1).into());
    }
    let mut fields = Fields::default();
    fields.add("name", &job.name).add("command", [show::quoted(&job.command)]);
    fields.add("needs", [show::needs(&amounts(&resources), job.time_seconds)]);
    fields.add("tasks", job.tasks).add("nodes", job.nodes).add("queue", &job.queue);
    let lease = describe_seconds(job.lease_seconds.unwrap_or(LEASE_SECONDS_DEFAULT));
    fields.add("rerunnable", job.rerunnable.then(|| format!("after its host is silent for {lease}")));
    fields.add("array", job.array.as_ref().map(|array| format!("{array} ({} elements)", array.len())));
    fields
        .add("throttle", job.throttle)
        .add("after", &job.after)
        .add("inputs from", &job.inputs_from)
        .add("tags", &job.tags);
    fields.add("inputs", &job.inputs).add("outputs", &job.outputs);
    fields.add("outputs", job.outputs.is_empty().then_some("whatever the job creates or changes"));
    fields.add("variables", job.env.iter().map(|(name, value)| format!("{name}={value}")));
    fields.add("only at", &job.sites).add("never at", &job.exclude_sites);
    fields
}

fn strings(values: &[impl ToString]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

fn site_json(site: &SiteFile) -> Value {
    json!({
        "kind": "site",
        "site": site.site,
        "listen": site.listen.to_string(),
        "addresses": strings(&site.addresses),
        "transports": strings(&site.transports),
        "api": site.api.as_ref().map(ToString::to_string),
        "spool": site.spool,
        "storage": storage_json(&site.storage),
        "export": export_json(&site.export),
        "managers": site.managers.iter().map(manager_json).collect::<Vec<_>>(),
    })
}

fn storage_json(storage: &Storage) -> Value {
    json!({
        "keep_jobs_seconds": storage.keep_jobs.as_secs(),
        "keep_inputs_seconds": storage.keep_inputs.as_secs(),
        "keep_receipts_seconds": storage.keep_receipts.as_secs(),
        "files_quota_bytes": storage.files_quota,
        "cache_quota_bytes": storage.cache_quota,
        "min_free_bytes": storage.min_free,
        "max_log_bytes": storage.max_log,
        "max_outputs_bytes": storage.max_outputs,
        "max_job_disk_bytes": storage.max_job_disk,
        "max_jobs_per_user": storage.max_jobs_per_user,
    })
}

fn export_json(export: &Export) -> Value {
    json!({ "users": export.users, "except_users": export.except_users, "except_paths": export.except_paths })
}

fn manager_json(manager: &Manager) -> Value {
    json!({
        "name": manager.name,
        "kind": manager.kind().to_string(),
        "defaults": share_json(&manager.defaults),
        "shares": Value::from_iter(manager.shares.iter().map(|(queue, share)| (queue.to_string(), share_json(share)))),
        "settings": driver_settings(manager),
    })
}

fn share_json(Share { policy, expose, account, qos }: &Share) -> Value {
    let trusted = match &policy.isolation {
        Isolation::Trusted(users) => users.iter().map(ToString::to_string).collect(),
        _ => Vec::new(),
    };
    json!({
        "lend_percent": policy.lend_percent,
        "users": strings(&policy.users),
        "isolation": policy.isolation.word(),
        "trusted_users": trusted,
        "mapped_accounts": Vec::from_iter(policy.mapped.iter().map(|(user, account)| format!("{user} = {account}"))),
        "pool_accounts": policy.pool,
        "expose": expose,
        "max_time_seconds": policy.max_seconds,
        "max_cpus": policy.max_cpus,
        "account": account,
        "qos": qos,
    })
}

fn driver_settings(manager: &Manager) -> Value {
    match &manager.driver {
        Driver::Local(local) => {
            json!({ "slots": local.slots, "memory_bytes": local.memory, "resources": amounts(&local.resources) })
        }
        Driver::Batch(batch) => batch_settings(batch),
    }
}

fn batch_settings(batch: &Batch) -> Value {
    let mut settings = match &batch.system {
        System::Slurm { memory_per_cpu } => json!({ "memory_per_cpu": memory_per_cpu }),
        System::GridEngine(names) => json!({
            "parallel_environment": names.parallel_environment,
            "memory_resource": names.memory_resource,
            "gpu_resource": names.gpu_resource,
        }),
        System::Script(script) => json!({ "script": script }),
        System::HtCondor | System::Pbs => json!({}),
    };
    for (locator, value) in &batch.locators {
        settings[locator.setting] = json!(value);
    }
    settings["commands"] = json!(batch.commands);
    settings["poll_seconds"] = json!(batch.poll.as_secs_f64());
    settings["command_timeout_seconds"] = json!(batch.command_timeout.as_secs_f64());
    settings["grace_seconds"] = json!(batch.grace.as_secs_f64());
    settings["max_array"] = json!(batch.max_array);
    settings
}

fn site_fields(site: &SiteFile) -> Fields {
    let mut fields = Fields::default();
    fields
        .add("site", [&site.site])
        .add("listen", [format!("{} ({})", site.listen, strings(&site.transports).join(", "))]);
    fields
        .add("addresses", &site.addresses)
        .add("api", site.api.as_ref())
        .add("spool", site.spool.as_ref().map(|spool| spool.display()));
    add_settings(&mut fields, "", &storage_json(&site.storage));
    add_settings(&mut fields, "export ", &export_json(&site.export));
    fields.add("manager", site.managers.is_empty().then_some("none: the site only submits"));
    for manager in &site.managers {
        fields.add("manager", [format!("{} ({})", manager.name, manager.kind())]);
        add_settings(&mut fields, "  ", &driver_settings(manager));
        let every_queue = manager.shares.is_empty().then(|| ("every queue".to_owned(), &manager.defaults));
        for (queue, share) in
            manager.shares.iter().map(|(queue, share)| (queue.to_string(), share)).chain(every_queue)
        {
            fields.add("  share", [queue]);
            add_settings(&mut fields, "    ", &share_json(share));
        }
    }
    fields
}

fn add_settings(fields: &mut Fields, indent: &str, settings: &Value) {
    for (name, value) in settings.as_object().into_iter().flatten() {
        let text = |value: &Value| match (name.rsplit('_').next(), value.as_u64()) {
            (Some("bytes"), Some(bytes)) => ByteSize(bytes).to_string(),
            (Some("seconds"), Some(seconds)) if seconds > 0 && seconds % 86_400 == 0 => {
                format!("{}d", seconds / 86_400)
            }
            (Some("seconds"), _) if value.is_number() => format!("{value}s"),
            _ => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        };
        let name = name.trim_end_matches("_bytes").trim_end_matches("_seconds");
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let stated = values.iter().filter(|value| !value.is_null() && **value != json!({}));
        fields.add(&format!("{indent}{}", name.replace('_', " ")), stated.map(text));
    }
}
