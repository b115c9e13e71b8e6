//! Applies the site's rules on what may leave, also to the jobs that it accepted before them.

use std::{path::PathBuf, sync::Arc};

use gridmoot_config::site::SiteFile;
use gridmoot_protocol::{
    ids::UserName,
    step::{Event, OriginEvent},
    time::Now,
};

use super::{Core, Node};

/// It reads the file system, to resolve links in the rules.
pub fn objection(settings: &SiteFile, user: &UserName, sources: Option<&[PathBuf]>) -> Option<String> {
    settings.export.objection(user, sources, |path| path.canonicalize().unwrap_or(path.to_owned()))
}

pub async fn review_jobs(node: &Arc<Node>) {
    let (mut export, identity) = (node.settings().export.clone(), node.identity.clone());
    if export == Default::default() {
        return;
    }
    // Resolved here, so that the engine waits for no file system.
    let written = export.except_paths.clone();
    export.except_paths.extend(
        crate::blocking(move || Vec::from_iter(written.iter().filter_map(|path| path.canonicalize().ok())))
            .await,
    );
    let review = move |core: &mut Core, now: Now| {
        let home = [identity.me.id].into();
        let covered = core.site.origin().unfinished_jobs().filter_map(|job| {
            let mut spec = job
                .spec
                .peek()
                .ok()
                .filter(|spec| spec.permitted.only != home && spec.owner.site == identity.me.name)?;
            let rule = export.objection(&spec.owner.name, job.sources.as_deref(), ToOwned::to_owned)?;
            if !spec.permitted.allows(identity.me.id) {
                spec.permitted.except.insert(identity.me.id);
            }
            spec.permitted.only.clone_from(&home);
            let signed = identity.key.sign(identity.federation, &spec);
            let job = spec.id(identity.me.id);
            Some(match signed {
                Ok(spec) => OriginEvent::KeepHome { job, spec, rule },
                // It has grown past the size of a spec.
                Err(_) => OriginEvent::Cancel { job, indices: spec.indices() },
            })
        });
        Vec::from_iter(covered).into_iter().for_each(|event| core.handle(Event::Origin(event), now));
    };
    node.engine.change(review).await;
}
