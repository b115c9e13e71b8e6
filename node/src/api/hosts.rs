//! Finding out, before a job is accepted, whether any site of a large federation could run it.

use std::sync::Arc;

use gridmoot_discovery::note::{End, Question};
use gridmoot_protocol::{
    filter::{ALTERNATIVES_MAX, Filter},
    spec::Spec,
};

use crate::daemon::{Core, Node, lookups};

/// What it means if no site in view can run a job.
#[derive(Clone, Copy, PartialEq)]
pub enum Knowledge {
    /// Every site that the job may go to is in view.
    Whole,
    /// The super-peers have none that fits.
    Searched,
    /// Some could not be asked, so the job is let wait.
    Incomplete,
}

pub async fn look_for(node: &Arc<Node>, spec: &Spec) -> Knowledge {
    if node.lookups.sees_all() {
        return Knowledge::Whole;
    }
    let spec = spec.clone();
    let question = move |core: &Core| {
        let (origin, named) = (core.site.origin(), &spec.permitted.only);
        let wish = origin.wish(&spec.needs(), &spec.permitted, core.now.moment).ok_or(Knowledge::Whole)?;
        // Those that are named are looked up whether they fit or not, to say why they do not.
        if (1..=ALTERNATIVES_MAX).contains(&named.len()) {
            let unknown = named.iter().filter(|site| core.overlay.directory().get(**site).is_none());
            let filter =
                Filter::sites(unknown.filter_map(|site| Some(&core.roster().member(*site)?.member.name)));
            return if filter.0.is_empty() { Err(Knowledge::Whole) } else { Ok(Question::Sites(filter)) };
        }
        match origin.check_feasible(&spec, core.now.moment) {
            Ok(_) => Err(Knowledge::Incomplete),
            Err(_) => Ok(Question::Hosts(wish.into())),
        }
    };
    match node.engine.read(question).await {
        Err(knowledge) => knowledge,
        Ok(Question::Sites(filter)) => {
            describe(node, filter).await;
            Knowledge::Whole
        }
        Ok(question) => match lookups::search(node, question).await.end {
            End::Whole => Knowledge::Searched,
            End::Partial | End::Failed => Knowledge::Incomplete,
        },
    }
}

/// Brings the adverts of a few sites into the directory.
pub async fn describe(node: &Arc<Node>, sites: Filter) {
    if !node.lookups.sees_all() {
        let found = lookups::search(node, Question::Sites(sites)).await;
        node.engine
            .change(move |core, now| {
                core.overlay.keep(found, now.moment);
                core.overlay.brief(&mut core.site, now);
            })
            .await;
    }
}
