//! A request's parents, throttle and tags.

use std::{collections::BTreeSet, sync::Arc};

use gridmoot_protocol::{
    inheritance,
    workflow::{After, Array, BadWorkflow, Condition, Dependency, PARENTS_MAX, Tag, Workflow},
};

use super::{
    caller::Caller,
    error::{ApiError, field},
    status::Job,
    types::JobRequest,
};
use crate::daemon::Node;

/// Takes the workflow out of a request, and leaves there what the spec is made of.
pub async fn take(node: &Arc<Node>, caller: &Caller, request: &mut JobRequest) -> Result<Workflow, ApiError> {
    let array: Option<Array> = request.array.as_ref().map(|array| field("array", array)).transpose()?;
    request.array = array.as_ref().map(|array| array.indices.to_string());
    let mut workflow = Workflow {
        awaited: request
            .awaited_inputs
            .iter()
            .map(|name| field("awaited_inputs", name))
            .collect::<Result<_, _>>()?,
        throttle: request.throttle.or_else(|| array.as_ref()?.throttle),
        tags: tags(request.tags.iter().map(String::as_str))?,
        ..Workflow::default()
    };
    // Each parent's prefix, its condition, and whether all its outputs are inputs.
    let mut named =
        BTreeSet::from_iter(request.inputs_from.iter().map(|prefix| (prefix.clone(), Condition::Ok, true)));
    for after in &request.after {
        let After(wanted) = field("after", after)?;
        named.extend(wanted.into_iter().map(|(condition, prefix)| (prefix, condition, false)));
    }
    if BTreeSet::from_iter(named.iter().map(|(prefix, ..)| prefix)).len() > PARENTS_MAX {
        return Err(ApiError::invalid(BadWorkflow::TooManyParents));
    }
    let states_sources = request.inputs.is_empty() || !request.sources.is_empty();
    for (prefix, condition, gives_all) in named {
        let parent = Job::find_own(node, caller, &prefix).await?;
        workflow.after.insert(Dependency { parent: parent.id, condition });
        workflow.inputs_from.extend(gives_all.then_some(parent.id));
        // For the site's rules on what may leave, an output comes from where it lands.
        if states_sources && (gives_all || !workflow.awaited.is_empty()) {
            request.sources.extend(parent.submitted.destination.map(|to| to.directory.into()));
        }
    }
    workflow.validate().map_err(ApiError::invalid)?;
    array
        .map_or(Ok(()), |array| inheritance::check_size(&workflow, &array.indices))
        .map_err(ApiError::invalid)?;
    Ok(workflow)
}

pub fn tags<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<Tag>, ApiError> {
    texts.into_iter().map(|tag| field("tags", tag)).collect()
}
