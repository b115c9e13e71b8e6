//! Which local account runs a job, under account isolation. A pool account has one user at a time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{SharePolicy, room::Held};
use crate::{
    codec::KIB,
    enveloped,
    ids::{User, UserName},
    record::{Records, Table},
    share::Isolation,
    step::Step,
    time::{Now, Timestamp},
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenancy {
    pub account: UserName,
    pub user: User,
    pub since: Timestamp,
}

enveloped!(Tenancy, Tenancy, version 1, max KIB);

pub(super) struct Accounts(BTreeMap<UserName, Tenancy>);

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Account {
    pub name: UserName,
    pub pooled: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum NoAccount {
    AllInUse,
    Never,
}

impl Accounts {
    pub fn restore<R: Records>(records: &R) -> Result<Self, R::Error> {
        let tenancies = records.all::<Tenancy>(&Table::Tenancies.key())?;
        Ok(Self(tenancies.into_iter().map(|tenancy| (tenancy.account.clone(), tenancy)).collect()))
    }

    /// `None` where jobs run as the node. The site's own users run as themselves.
    pub fn choose(
        &self,
        policy: &SharePolicy,
        user: &User,
        guest: bool,
        held: &Held,
    ) -> Result<Option<Account>, NoAccount> {
        if policy.isolation != Isolation::Account {
            return Ok(None);
        }
        let own = (!guest && !policy.privileged.contains(&user.name)).then_some(&user.name);
        if let Some(name) = policy.mapped.get(user).or(own) {
            return Ok(Some(Account { name: name.clone(), pooled: false }));
        }
        let theirs =
            policy.pool.iter().find(|name| self.0.get(*name).is_some_and(|tenancy| tenancy.user == *user));
        let vacant = policy.pool.iter().filter(|name| !held.uses_account(name));
        match theirs.or_else(|| vacant.min_by_key(|name| self.0.get(*name).map(|tenancy| tenancy.since))) {
            Some(name) => Ok(Some(Account { name: name.clone(), pooled: true })),
            None if policy.pool.is_empty() => Err(NoAccount::Never),
            None => Err(NoAccount::AllInUse),
        }
    }

    /// Returns since when the account has been this user's.
    pub fn let_to(&mut self, account: &UserName, user: &User, now: Now, step: &mut Step) -> Timestamp {
        if let Some(tenancy) = self.0.get(account).filter(|tenancy| tenancy.user == *user) {
            return tenancy.since;
        }
        let tenancy = Tenancy { account: account.clone(), user: user.clone(), since: now.wall };
        step.batch.put(Table::Tenancies.key().account(account), &tenancy);
        self.0.insert(account.clone(), tenancy);
        now.wall
    }

    /// After a restore anyone may have had any account, so each is wiped before its next use.
    pub fn doubt(&mut self, step: &mut Step) {
        std::mem::take(&mut self.0)
            .keys()
            .for_each(|account| step.batch.remove(Table::Tenancies.key().account(account)));
    }
}

impl super::Host {
    /// Who has each pool account, or had it last.
    pub fn tenancies(&self) -> impl Iterator<Item = &Tenancy> {
        self.accounts.0.values()
    }
}
