//! From the names in a request to the requirements in a spec.

use gridmoot_config::site::LocalWords;
use gridmoot_protocol::{hardware::Hardware, requirements::Requirements, resources::GPUS};

use super::{
    error::{ApiError, field},
    types::{Amount, JobRequest},
};
use crate::daemon::Node;

/// Those that mean the same at every site.
pub fn stated(request: &JobRequest) -> Result<Requirements, ApiError> {
    let tidied = |names: &[String]| {
        names.iter().map(|name| name.trim().trim_end_matches('/').to_owned()).collect::<Vec<_>>()
    };
    let stated = Hardware {
        gpu_model: request.gpu_model.clone(),
        gpu_memory_bytes: request.gpu_memory_bytes,
        scratch_bytes: request.scratch_bytes,
        ..Hardware::default()
    };
    let data = request.data.iter().map(|name| field("data", &name.to_ascii_lowercase()));
    Ok(Requirements {
        modules: tidied(&request.modules),
        software: tidied(&request.needs),
        data: data.collect::<Result<_, _>>()?,
        hardware: Vec::from_iter((stated != Hardware::default()).then(|| vec![stated])),
        launchers: request.launchers.clone(),
        ..Requirements::default()
    })
}

/// With them comes the reason why the job must stay at home, if one of its words means nothing elsewhere.
pub async fn of(node: &Node, request: &JobRequest) -> Result<(Requirements, Option<String>), ApiError> {
    let mut requirements = stated(request)?;
    if request.partitions.is_empty() && request.constraints.is_empty() {
        return Ok((requirements, None));
    }
    let counts_gpus = |(name, amount): (&String, &Amount)| {
        name.eq_ignore_ascii_case(GPUS) && matches!(amount, Amount::Quantity(1..))
    };
    let words = LocalWords {
        partitions: &request.partitions,
        constraints: &request.constraints,
        wants_gpus: request.resources.iter().any(counts_gpus),
    };
    let home = node.engine.read(|core| core.site.shares()).await;
    let unknown = node.settings().translations.apply(&words, &home, &mut requirements);
    let kept_home = (!unknown.is_empty()).then(|| {
        let site = &node.identity.me.name;
        let unheeded =
            !requirements.home_constraints.is_empty() && home.iter().any(|share| share.kind != "slurm");
        let warning = if unheeded { "; only Slurm is given such a constraint" } else { "" };
        format!(
            "the job stays at {site}, whose site file does not translate {}{warning}",
            unknown.join(" or ")
        )
    });
    Ok((requirements, kept_home))
}
