//! Who may use each share, and so who may use the endpoint.

use std::collections::BTreeSet;

use gridmoot_protocol::{
    ids::{SiteName, Users},
    share::{Isolation, Share},
};

use super::{
    Site,
    ids::Ids,
    model::{Class, Entity, Link},
};

/// GLUE's `basic` scheme has only certificate names and virtual organisations.
const SCHEME: &str = "gridmoot";

enum Audience {
    Everyone,
    Only(BTreeSet<Users>),
}

pub fn entities(site: &Site, ids: &Ids) -> Vec<Entity> {
    let home = &site.member.name;
    let mut entities = Vec::new();
    let mut domains = BTreeSet::new();
    // A site's own users submit through it even if no share of its own takes them.
    let mut access = Audience::users_of(home);
    for share in &site.shares {
        let audience = Audience::of(share, home);
        let policy = Entity::new(Class::MappingPolicy, ids.mapping_policy(&share.name));
        entities.push(audience.state(policy.linked(Link::Share, ids.share(&share.name)), ids));
        domains.extend(audience.domains());
        access = access.joined(audience);
    }
    let policy = Entity::new(Class::AccessPolicy, ids.access_policy());
    entities.push(access.state(policy.linked(Link::Endpoint, ids.endpoint()), ids));
    domains.extend(access.domains());
    entities.extend(domains.iter().map(|site| {
        let name = site.as_ref().map_or("the federation", SiteName::as_str);
        Entity::new(Class::UserDomain, ids.user_domain(site.as_ref())).named(format!("the users of {name}"))
    }));
    entities
}

impl Audience {
    fn users_of(site: &SiteName) -> Self {
        Self::Only([Users { site: site.clone(), name: None }].into())
    }

    /// Those whom the share's list of users, its isolation and its lending all admit.
    fn of(share: &Share, home: &SiteName) -> Self {
        let lends = share.lend_percent > 0;
        let mut named: BTreeSet<Users> = match &share.isolation {
            Isolation::Trusted(trusted) => trusted
                .iter()
                .filter(|user| share.users.is_empty() || share.users.iter().any(|users| users.include(user)))
                .map(|user| Users { site: user.site.clone(), name: Some(user.name.clone()) })
                .collect(),
            _ if !share.users.is_empty() => share.users.iter().cloned().collect(),
            _ if lends => return Self::Everyone,
            _ => return Self::users_of(home),
        };
        named.retain(|users| lends || users.site == *home);
        Self::Only(named)
    }

    fn joined(self, other: Self) -> Self {
        match (self, other) {
            (Self::Only(these), Self::Only(those)) => Self::Only(these.into_iter().chain(those).collect()),
            _ => Self::Everyone,
        }
    }

    /// The sites whose users the rules speak of, where `None` is all of them.
    fn domains(&self) -> BTreeSet<Option<SiteName>> {
        match self {
            Self::Only(named) if !named.is_empty() => {
                named.iter().map(|users| Some(users.site.clone())).collect()
            }
            _ => [None].into(),
        }
    }

    fn state(&self, policy: Entity, ids: &Ids) -> Entity {
        let rules = match self {
            Self::Everyone => vec!["ALL".to_owned()],
            Self::Only(named) if named.is_empty() => vec!["NONE".to_owned()],
            Self::Only(named) => named.iter().map(ToString::to_string).collect(),
        };
        policy
            .with("Scheme", SCHEME)
            .with("Rule", rules)
            .linked_to_all(Link::UserDomain, self.domains().iter().map(|site| ids.user_domain(site.as_ref())))
    }
}
