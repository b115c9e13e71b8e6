//! Entities' ids. Every member derives the same ones for a site.

use gridmoot_protocol::{
    ids::{BASE32, Digest, FederationId, JobId, Label, ShareName, SiteId, SiteName},
    resources::Resources,
};

pub struct Ids {
    federation: String,
    site: String,
}

impl Ids {
    pub fn new(federation: FederationId, site: SiteId) -> Self {
        Self { federation: format!("urn:gridmoot:{federation}"), site: format!("urn:gridmoot:{site}") }
    }

    pub fn admin_domain(&self) -> String {
        self.site.clone()
    }

    /// The users of one site, or of all.
    pub fn user_domain(&self, site: Option<&SiteName>) -> String {
        match site {
            Some(site) => format!("{}:users:{site}", self.federation),
            None => format!("{}:users", self.federation),
        }
    }

    pub fn service(&self) -> String {
        format!("{}:service", self.site)
    }

    pub fn endpoint(&self) -> String {
        format!("{}:endpoint", self.site)
    }

    pub fn access_policy(&self) -> String {
        format!("{}:access", self.site)
    }

    pub fn share(&self, share: &ShareName) -> String {
        format!("{}:share:{}:{}", self.site, share.manager, share.queue)
    }

    pub fn mapping_policy(&self, share: &ShareName) -> String {
        format!("{}:mapping:{}:{}", self.site, share.manager, share.queue)
    }

    pub fn manager(&self, manager: &Label) -> String {
        format!("{}:manager:{manager}", self.site)
    }

    /// Like machines have no name, so they go by what they are.
    pub fn environment(&self, manager: &Label, each: &Resources) -> String {
        format!("{}:environment:{manager}:{}", self.site, fingerprint(each))
    }

    pub fn application(&self, manager: &Label, name: &str, version: &str) -> String {
        format!("{}:application:{manager}:{name}:{}", self.site, fingerprint(&version))
    }

    pub fn activity(&self, job: JobId) -> String {
        format!("{}:activity:{job}", self.site)
    }
}

/// Stands in an id for a value that may hold any text.
fn fingerprint(value: &impl serde::Serialize) -> String {
    BASE32.encode(&Digest::of(&serde_json::to_vec(value).expect("its keys are text")).0[..10])
}
