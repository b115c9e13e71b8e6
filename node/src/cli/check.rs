//! `check`: what gridmoot understood of a file.

use std::{collections::BTreeMap, path::Path};

use bytesize::ByteSize;
use gridmoot_config::{
    Document,
    site::{Batch, Driver, Export, Manager, Oidc, Share, SiteFile, Storage, System, Translations},
};
use gridmoot_protocol::{hardware::Hardware, peering::Peering, placement::Placement, share::Isolation};
use serde_json::{Value, json};

use super::{job_report, show::Fields, terminal};
use crate::api::types::amounts;

pub fn run(path: &Path, json: bool) -> anyhow::Result<()> {
    match gridmoot_config::read(path)? {
        Document::Job(job) => job_report::show(&job, json),
        Document::Site(site) if json => terminal::json(&site_json(&site)),
        Document::Site(site) => site_fields(&site).print(),
    }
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
        "inbound": site.inbound.to_string(),
        "proxy": site.proxy.as_ref().map(ToString::to_string),
        "private_networks": strings(&site.private_networks),
        "relay_bytes_a_second": site.relay_rate,
        "api": site.api.as_ref().map(ToString::to_string),
        "visitors": site.visitors,
        "oidc": site.oidc.as_ref().map(oidc_json),
        "spool": site.spool,
        "discovery": discovery_json(site.discovery),
        "placement": placement_json(&site.placement),
        "storage": storage_json(&site.storage),
        "export": export_json(&site.export),
        "partitions": translations_json(&site.translations.partitions),
        "constraints": translations_json(&site.translations.constraints),
        "managers": site.managers.iter().map(manager_json).collect::<Vec<_>>(),
    })
}

fn discovery_json(Peering { super_peer, aggregates, link_all_up_to }: Peering) -> Value {
    json!({ "super_peer": super_peer.to_string(), "aggregates": aggregates.to_string(), "link_all_up_to": link_all_up_to })
}

fn placement_json(Placement { strategy, fan_out, broker, reciprocity }: &Placement) -> Value {
    json!({ "strategy": strategy.to_string(), "fan_out": fan_out, "broker": broker, "reciprocity": reciprocity })
}

fn storage_json(storage: &Storage) -> Value {
    json!({
        "min_keep_jobs_seconds": storage.min_keep_jobs.as_secs(),
        "keep_jobs_seconds": storage.keep_jobs.as_secs(),
        "keep_inputs_seconds": storage.keep_inputs.as_secs(),
        "keep_audit_seconds": storage.keep_audit.as_secs(),
        "files_quota_bytes": storage.files_quota,
        "visitors_quota_bytes": storage.visitors_quota,
        "quota_per_visitor_bytes": storage.quota_per_visitor,
        "cache_quota_bytes": storage.cache_quota,
        "min_free_bytes": storage.min_free,
        "max_log_bytes": storage.max_log,
        "max_outputs_bytes": storage.max_outputs,
        "max_job_disk_bytes": storage.max_job_disk,
        "max_jobs_per_user": storage.max_jobs_per_user,
    })
}

fn oidc_json(oidc: &Oidc) -> Value {
    json!({
        "issuer": oidc.issuer,
        "audience": oidc.audience,
        "claim": oidc.claim,
        "suffix": oidc.suffix,
        "users": oidc.users,
        "max_login_seconds": oidc.max_login.as_secs(),
        "ca_file": oidc.ca_file,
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
        "modules": modules_json(manager),
    })
}

fn share_json(Share { policy, expose, software, data, account, qos }: &Share) -> Value {
    let trusted = match &policy.isolation {
        Isolation::Trusted(users) => users.iter().map(ToString::to_string).collect(),
        _ => Vec::new(),
    };
    let settings = json!({
        "lend_percent": policy.lend_percent,
        "users": strings(&policy.users),
        "isolation": policy.isolation.word(),
        "trusted_users": trusted,
        "mapped_accounts": Vec::from_iter(policy.mapped.iter().map(|(user, account)| format!("{user} = {account}"))),
        "pool_accounts": policy.pool,
        "expose": expose,
        "max_time_seconds": policy.max_seconds,
        "max_cpus": policy.max_cpus,
        "software": software,
        "data": Vec::from_iter(data.iter().map(|(name, path)| format!("{name} = {}", path.display()))),
        "account": account,
        "qos": qos,
    });
    let tables = [settings, hardware_json(&policy.provides.hardware)];
    Value::Object(tables.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect())
}

fn hardware_json(hardware: &Hardware) -> Value {
    json!({
        "arch": hardware.arch,
        "gpu_vendor": hardware.gpu_vendor,
        "gpu_model": hardware.gpu_model,
        "gpu_memory_bytes": hardware.gpu_memory_bytes,
        "scratch_bytes": hardware.scratch_bytes,
        "features": hardware.features,
    })
}

fn translations_json(table: &BTreeMap<String, Hardware>) -> Value {
    table.iter().map(|(name, hardware)| (name, hardware_json(hardware))).collect()
}

fn modules_json(manager: &Manager) -> Value {
    let Some(modules) = &manager.modules else { return json!({ "modules": false }) };
    let aliases = Vec::from_iter(modules.aliases.iter().map(|(alias, module)| format!("{alias} = {module}")));
    json!({ "module_init": modules.init, "module_path": modules.path, "aliases": aliases })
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
        .add("inbound", [site.inbound])
        .add("proxy", site.proxy.as_ref())
        .add("private_networks", &site.private_networks)
        .add("relay_rate", [format!("{}/s", bytesize::ByteSize(site.relay_rate))])
        .add("api", site.api.as_ref())
        .add("spool", site.spool.as_ref().map(|spool| spool.display()));
    fields.add("visitors", [site.visitors]);
    add_settings(&mut fields, "oidc ", &site.oidc.as_ref().map(oidc_json).unwrap_or_default());
    add_settings(&mut fields, "discovery ", &discovery_json(site.discovery));
    add_settings(&mut fields, "placement ", &placement_json(&site.placement));
    add_settings(&mut fields, "", &storage_json(&site.storage));
    add_settings(&mut fields, "export ", &export_json(&site.export));
    let Translations { partitions, constraints } = &site.translations;
    for (kind, table) in [("partition", partitions), ("constraint", constraints)] {
        for (name, hardware) in table {
            add_settings(fields.add(kind, [name]), "  ", &hardware_json(hardware));
        }
    }
    fields.add("manager", site.managers.is_empty().then_some("none: the site only submits"));
    for manager in &site.managers {
        fields.add("manager", [format!("{} ({})", manager.name, manager.kind())]);
        add_settings(&mut fields, "  ", &driver_settings(manager));
        add_settings(&mut fields, "  ", &modules_json(manager));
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
