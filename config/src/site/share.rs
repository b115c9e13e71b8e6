//! The settings of a share. A `[[manager]]` gives them for all its shares, and a `[[manager.share]]` for one.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use gridmoot_protocol::{
    host::SharePolicy,
    ids::{Label, User},
    share::Isolation,
};

use super::words::IsolationKind;

/// Each is in the site's advert, which has a size limit.
pub(super) const USERS_MAX: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    pub policy: SharePolicy,
    /// Directories that sandboxed jobs may read, beside the system's.
    pub expose: Vec<PathBuf>,
    /// What jobs can use here without a module.
    pub software: Vec<String>,
    pub data: BTreeMap<Label, PathBuf>,
    /// What the batch system charges the jobs to.
    pub account: Option<Label>,
    pub qos: Option<Label>,
}

/// Declares a table that has a share's settings beside its own. serde's `flatten` would lose the
/// lines of errors, and let unknown settings pass.
macro_rules! with_share_settings {
    ($visibility:vis struct $name:ident { $($own:tt)* }) => {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        $visibility struct $name {
            $($own)*
            #[serde(alias = "partition")]
            pub queue: Option<crate::source::Parsed<gridmoot_protocol::ids::Label>>,
            lend: Option<crate::source::Parsed<crate::units::Percent>>,
            users: Option<crate::source::List<gridmoot_protocol::ids::Users>>,
            isolation: Option<crate::source::Parsed<super::words::IsolationKind>>,
            trusted_users: Option<crate::source::List<gridmoot_protocol::ids::User>>,
            mapped_accounts: Option<crate::source::List<super::words::Mapping>>,
            pool_accounts: Option<crate::source::List<gridmoot_protocol::ids::UserName>>,
            expose: Option<crate::source::List<super::words::AbsolutePath>>,
            software: Option<crate::source::List<super::software::SoftwareName>>,
            data: Option<
                std::collections::BTreeMap<
                    gridmoot_protocol::ids::Label,
                    crate::source::Parsed<super::words::AbsolutePath>,
                >,
            >,
            gpu_vendor: Option<crate::source::Parsed<super::words::GpuName>>,
            gpu_model: Option<crate::source::Parsed<super::words::GpuName>>,
            gpu_memory: Option<crate::source::Parsed<crate::units::Size>>,
            scratch: Option<crate::source::Parsed<crate::units::Size>>,
            features: Option<crate::source::List<gridmoot_protocol::ids::Label>>,
            max_time: Option<crate::source::Parsed<crate::units::Span>>,
            max_cpus: Option<crate::source::Parsed<crate::units::Count>>,
            account: Option<crate::source::Parsed<gridmoot_protocol::ids::Label>>,
            qos: Option<crate::source::Parsed<gridmoot_protocol::ids::Label>>,
        }

        impl $name {
            /// `inherited`, with what is written here in place of its own.
            pub(super) fn share_settings(&self, inherited: &super::Share) -> Result<super::Share, String> {
                use super::value;
                let mut share = inherited.clone();
                let policy = &mut share.policy;
                policy.lend_percent = value(&self.lend).map_or(policy.lend_percent, |lend| lend.0);
                policy.max_seconds = value(&self.max_time).map(|span| span.seconds()).or(policy.max_seconds);
                policy.max_cpus = value(&self.max_cpus).map(|count| count.0).or(policy.max_cpus);
                if let Some(users) = &self.users {
                    if !(1..=super::share::USERS_MAX).contains(&users.0.len()) {
                        return Err(format!(
                            "`users` has 1 to {} entries: write *@site for all of a site's, or leave it out for all",
                            super::share::USERS_MAX
                        ));
                    }
                    policy.users = users.0.clone();
                }
                let trusted = self.trusted_users.as_ref().map(|users| users.0.as_slice());
                policy.isolation = super::share::isolation(value(&self.isolation), trusted, &policy.isolation)?;
                if let Some(mapped) = &self.mapped_accounts {
                    policy.mapped = mapped.0.iter().map(|pair| (pair.0.clone(), pair.1.clone())).collect();
                    if policy.mapped.len() < mapped.0.len() {
                        return Err("`mapped_accounts` names a user twice".to_owned());
                    }
                }
                if let Some(pool) = &self.pool_accounts {
                    policy.pool = pool.0.clone();
                }
                let names_accounts = self.mapped_accounts.is_some() || self.pool_accounts.is_some();
                if names_accounts && policy.isolation != gridmoot_protocol::share::Isolation::Account {
                    return Err(r#"`mapped_accounts` and `pool_accounts` need isolation = "account""#.to_owned());
                }
                let has = &mut policy.provides.hardware;
                has.gpu_vendor = value(&self.gpu_vendor).map(|name| name.0).or(has.gpu_vendor.take());
                has.gpu_model = value(&self.gpu_model).map(|name| name.0).or(has.gpu_model.take());
                has.gpu_memory_bytes = value(&self.gpu_memory).map(|size| size.0).or(has.gpu_memory_bytes);
                has.scratch_bytes = value(&self.scratch).map(|size| size.0).or(has.scratch_bytes);
                if let Some(features) = &self.features {
                    has.features = features.0.iter().map(|word| word.as_str().to_ascii_lowercase()).collect();
                }
                if let Some(software) = &self.software {
                    share.software = software.0.iter().map(|name| name.0.clone()).collect();
                }
                if let Some(data) = &self.data {
                    share.data = super::software::data_sets(data)?;
                }
                if let Some(expose) = &self.expose {
                    share.expose = expose.0.iter().map(|path| path.0.clone()).collect();
                }
                share.account = value(&self.account).or(share.account);
                share.qos = value(&self.qos).or(share.qos);
                Ok(share)
            }
        }
    };
}
pub(super) use with_share_settings;

with_share_settings! {
    pub(super) struct WrittenShare {}
}

pub(super) fn isolation(
    kind: Option<IsolationKind>,
    trusted: Option<&[User]>,
    inherited: &Isolation,
) -> Result<Isolation, String> {
    let users: BTreeSet<User> = trusted.into_iter().flatten().cloned().collect();
    match (kind, inherited) {
        (None, _) | (Some(IsolationKind::Trusted), Isolation::Trusted(_)) if trusted.is_none() => {
            Ok(inherited.clone())
        }
        (Some(IsolationKind::Trusted), _) | (None, Isolation::Trusted(_)) => match users.len() {
            1..=USERS_MAX => Ok(Isolation::Trusted(users)),
            _ => Err(format!(
                r#"trusted jobs run unconfined, so name their users, at most {USERS_MAX}: trusted_users = ["name@site"]"#
            )),
        },
        _ if !users.is_empty() => Err(r#"`trusted_users` needs isolation = "trusted""#.to_owned()),
        (Some(IsolationKind::Sandbox), _) => Ok(Isolation::Sandbox),
        (Some(IsolationKind::Account), _) => Ok(Isolation::Account),
        (None, _) => Ok(inherited.clone()),
    }
}
