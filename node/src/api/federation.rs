//! What a site's admin can do to the federation, and to the site's place in it.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::State, http::StatusCode};
use gridmoot_protocol::{
    charter::{Decree, Objection, Status},
    ids::{SiteId, SiteName},
    signed::SiteKey,
    time::Now,
};
use serde::{Deserialize, Serialize};

use super::{
    admin::Admin,
    caller::Caller,
    error::{ApiError, JsonBody, field},
};
use crate::daemon::{self, Core, Node, status::SHORT_ID, visitors};

/// Long enough for the answer, and the decree, to have left.
const RESTART_AFTER: Duration = Duration::from_millis(300);

/// A `site` is a name, or the start of an id.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "order", rename_all = "kebab-case", deny_unknown_fields)]
pub enum FederationOrder {
    Appoint {
        site: String,
    },
    Dismiss {
        site: String,
    },
    Expel {
        site: String,
    },
    Leave {
        #[serde(default)]
        force: bool,
    },
    RotateKey {
        #[serde(default)]
        force: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Federation {
    pub id: String,
    pub admins: Vec<String>,
    /// Of this site.
    pub is_admin: bool,
    /// The public key that the node is running with.
    pub key: String,
    /// Why this site is on its own, if it is.
    pub problem: Option<String>,
    /// Some of the members that have heard that it has left.
    pub heard_leaving: Vec<String>,
}

pub async fn describe(State(node): State<Arc<Node>>, _: Caller) -> Json<Federation> {
    let (me, key) = (node.identity.me.id, node.identity.key.id());
    let describe = move |core: &Core| {
        let charter = core.charter();
        let name =
            |site| core.roster().get(site).map_or(site.to_string(), |entry| entry.member.name.to_string());
        let mut admins = Vec::from_iter(charter.admins().into_iter().map(name));
        admins.sort();
        Federation {
            id: charter.federation().to_string(),
            admins,
            is_admin: charter.is_admin(me),
            key: key.to_string(),
            problem: core.isolation(),
            heard_leaving: charter.heard_departure(me).map(name).collect(),
        }
    };
    Json(node.engine.read(describe).await)
}

/// Answers once the decree is on disk here.
pub async fn order(
    State(node): State<Arc<Node>>,
    Admin(caller): Admin,
    JsonBody(order): JsonBody<FederationOrder>,
) -> Result<Json<Federation>, ApiError> {
    let (described, restarts) = (format!("{order:?}"), matches!(order, FederationOrder::RotateKey { .. }));
    let site = node.clone();
    // In a task of its own, since the restart must follow even if the client has gone.
    let obeying = tokio::spawn(async move {
        let node = site.clone();
        site.engine.change(move |core, now| obey(&node, core, order, now)).await?;
        if restarts {
            tokio::spawn(async {
                tokio::time::sleep(RESTART_AFTER).await;
                tracing::info!("restarting with the new key");
                daemon::restart();
                std::process::exit(1);
            });
        }
        Ok::<_, ApiError>(())
    });
    obeying.await.expect("a panic ends the process")?;
    tracing::info!(by = %caller.user, "ordered: {described}");
    Ok(describe(State(node), caller).await)
}

fn obey(node: &Node, core: &mut Core, order: FederationOrder, now: Now) -> Result<(), ApiError> {
    let (me, charter) = (node.identity.me.id, core.charter());
    match (&order, charter.status(me)) {
        (FederationOrder::Leave { .. }, Status::Left) => return Ok(()),
        (_, Status::Member | Status::Disputed) if !core.overlay.has_stale_key() => {}
        _ => return Err(ApiError::new(StatusCode::CONFLICT, core.isolation().unwrap_or_default())),
    }
    let decrees = match order {
        FederationOrder::Appoint { site } => Vec::from_iter(charter.appointment(me, find(core, &site)?)?),
        FederationOrder::Dismiss { site } => charter.dismissal(me, find(core, &site)?)?,
        FederationOrder::Expel { site } => match charter.expulsion(me, find(core, &site)?) {
            Err(objection @ Objection::NotAdmin(_)) => {
                let advice = format!("{objection}. To shut it out of this site alone: gridmoot ban {site}");
                return Err(ApiError::invalid(advice));
            }
            decree => vec![decree?],
        },
        FederationOrder::Leave { force } => vec![departure(node, core, force)?],
        FederationOrder::RotateKey { force } => return rotate_key(node, core, force, now),
    };
    decrees.iter().try_for_each(|decree| core.overlay.decree(decree, now.moment)).map_err(ApiError::invalid)
}

fn departure(node: &Node, core: &Core, force: bool) -> Result<Decree, ApiError> {
    let decree = core.charter().departure(&node.identity.membership.certificate, node.identity.me.id)?;
    let own = core.site.origin().unfinished_jobs().len();
    let guests = core.site.host().attempts().filter(|it| it.assignment.origin != node.identity.me.id).count();
    if force {
        return Ok(decree);
    }
    if own + guests == 0 {
        return spare_jobs_elsewhere(node, core, "leaving kills those that are unfinished").map(|()| decree);
    }
    let message = format!(
        "this site has {own} unfinished jobs, and holds {guests} attempts of other sites. Run `gridmoot drain` \
         and wait for them, or use --force, which kills its guests' jobs and its own at other sites"
    );
    Err(ApiError::new(StatusCode::CONFLICT, message))
}

/// This site is told only where its users have jobs, and not whether those have finished.
fn spare_jobs_elsewhere(node: &Node, core: &Core, harm: &str) -> Result<(), ApiError> {
    let origins = visitors::all_origins(&node.store)?;
    let origins =
        Vec::from_iter(origins.iter().filter(|name| core.charter().is_in_use(name)).map(SiteName::as_str));
    if origins.is_empty() {
        return Ok(());
    }
    let message = format!(
        "this site's users have submitted jobs at {}, and {harm}. Once they have seen those finish, use --force",
        origins.join(", ")
    );
    Err(ApiError::new(StatusCode::CONFLICT, message))
}

/// The key file is replaced first, and holds the decree, so a crash leaves all of the change or none.
fn rotate_key(node: &Node, core: &mut Core, force: bool, now: Now) -> Result<(), ApiError> {
    let (identity, roster) = (&node.identity, core.roster());
    let is_heard = roster.entries().any(|entry| core.overlay.is_linked(entry.member.id));
    if !force && !is_heard && roster.members() > 1 {
        let message = "no member is linked to this site, and two sites that change their keys unheard cannot \
                       find each other without a third. Try again when one is, or use --force";
        return Err(ApiError::new(StatusCode::CONFLICT, message));
    }
    if !force {
        spare_jobs_elsewhere(
            node,
            core,
            "a new key voids their logins, which cancels what still waits there",
        )?;
    }
    let seed = crate::random_bytes();
    let decree = core.charter().rotation(
        &identity.membership.certificate,
        identity.me.id,
        &SiteKey::from_seed(seed),
    )?;
    let signed = identity.key.sign(identity.federation, &decree)?;
    node.dir.replace_key(seed, &[&identity.rotations[..], std::slice::from_ref(&signed)].concat())?;
    core.is_changing_key = true;
    core.overlay.decree(&decree, now.moment).map_err(ApiError::invalid)
}

fn find(core: &Core, text: &str) -> Result<SiteId, ApiError> {
    let name: SiteName = field("site", text)?;
    let has_id = |site: &SiteId| text.len() >= SHORT_ID && site.to_string().starts_with(name.as_str());
    // Ids go first, or a site could take another's id for its name.
    let mut found = Vec::from_iter(core.roster().entries().map(|entry| entry.member.id).filter(has_id));
    if found.is_empty() {
        found.extend(core.charter().claimants(&name));
    }
    match found[..] {
        [site] => Ok(site),
        [] => {
            Err(ApiError::invalid(format!("the federation has no site named {name}: see `gridmoot sites`")))
        }
        _ => {
            let ids = Vec::from_iter(found.iter().map(SiteId::to_string)).join(" or ");
            Err(ApiError::invalid(format!("several sites are called {name}: give the id, {ids}")))
        }
    }
}

impl From<Objection> for ApiError {
    fn from(objection: Objection) -> Self {
        Self::invalid(objection)
    }
}
