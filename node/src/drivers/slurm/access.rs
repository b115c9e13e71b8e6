//! Which partitions an account may use. Slurm accepts some jobs that it will never start.

use std::collections::BTreeMap;

use gridmoot_config::site;
use gridmoot_protocol::ids::Label;

use crate::drivers::command::Commands;

type Settings = BTreeMap<String, String>;

pub struct Access {
    partitions: BTreeMap<String, Settings>,
    pub whole_machines: bool,
    /// With `PrivateData=jobs`, squeue leaves out other users' jobs and does not say so.
    pub sees_all_jobs: bool,
    is_root: bool,
    groups: Vec<String>,
    /// What jobs are charged to when the share names nothing.
    default_account: Option<String>,
}

impl Access {
    pub async fn read(commands: &Commands) -> anyhow::Result<Self> {
        let listing =
            commands.run("scontrol", &["--local", "--all", "--oneliner", "show", "partition"]).await?;
        let partitions = partitions(&listing);
        let mut default_account = None;
        if partitions.values().any(restricts_accounts) {
            let query =
                ["--noheader", "--parsable2", "show", "user", commands.user(), "format=DefaultAccount"];
            // Without a database there is no answer, and accounts are not enforced either.
            let printed = commands.run("sacctmgr", &query).await.unwrap_or_default();
            default_account = printed.split_whitespace().next().map(str::to_owned);
        }
        let config = commands.run("scontrol", &["--local", "show", "config"]).await?;
        let says = |name, value| config.lines().any(|line| line.starts_with(name) && line.contains(value));
        let is_root = commands.user() == "root";
        Ok(Self {
            partitions,
            whole_machines: says("SelectType ", "select/linear"),
            sees_all_jobs: is_root || !says("PrivateData ", "jobs"),
            is_root,
            groups: commands.groups().await?,
            default_account,
        })
    }

    pub fn allows(&self, queue: &Label, manager: &site::Manager) -> bool {
        self.allows_share(queue, manager.share(queue), manager.shares.contains_key(queue))
    }

    /// A hidden partition is used only if the site file names it.
    fn allows_share(&self, queue: &Label, share: &site::Share, is_named: bool) -> bool {
        let Some(partition) = self.partitions.get(queue.as_str()) else { return true };
        let is_set = |name: &str| partition.get(name).is_some_and(|value| value == "YES");
        let in_a_group = || self.groups.iter().any(|group| admits(partition, "Groups", Some(group)));
        let account = share.account.as_ref().map(Label::as_str).or(self.default_account.as_deref());
        let open_to_user =
            if self.is_root { !is_set("DisableRootJobs") } else { !is_set("RootOnly") && in_a_group() };
        open_to_user
            && (is_named || !is_set("Hidden"))
            && !is_set("ReqResv")
            && admits(partition, "Accounts", account)
            && admits(partition, "Qos", share.qos.as_ref().map(Label::as_str))
    }
}

fn partitions(listing: &str) -> BTreeMap<String, Settings> {
    let partition = |line: &str| {
        let pairs = line.split_whitespace().filter_map(|pair| pair.split_once('='));
        let settings: Settings = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Some((settings.get("PartitionName")?.clone(), settings))
    };
    listing.lines().filter_map(partition).collect()
}

fn restricts_accounts(partition: &Settings) -> bool {
    partition.contains_key("DenyAccounts") || partition.get("AllowAccounts").is_some_and(|list| list != "ALL")
}

/// By `AllowWHAT` and `DenyWHAT`. A name that is unknown gets the benefit of the doubt.
fn admits(partition: &Settings, what: &str, name: Option<&str>) -> bool {
    let Some(name) = name else { return true };
    let names_it = |list: &String| list.split(',').any(|item| item.eq_ignore_ascii_case(name));
    partition.get(&format!("Allow{what}")).is_none_or(|list| list == "ALL" || names_it(list))
        && !partition.get(&format!("Deny{what}")).is_some_and(names_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_that_shut_the_account_out_are_left_out() {
        let listing = "PartitionName=open AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL RootOnly=NO\n\
                       PartitionName=ours AllowGroups=chem,grid AllowAccounts=fed\n\
                       PartitionName=theirs AllowGroups=chem\n\
                       PartitionName=paid AllowGroups=ALL AllowAccounts=gold\n\
                       PartitionName=denied DenyAccounts=fed\n\
                       PartitionName=urgent AllowQos=high\n\
                       PartitionName=admin RootOnly=YES\n\
                       PartitionName=hidden Hidden=YES\n";
        let (groups, default_account) = (vec!["grid".to_owned()], Some("fed".to_owned()));
        let access = Access {
            partitions: partitions(listing),
            whole_machines: false,
            sees_all_jobs: true,
            is_root: false,
            groups,
            default_account,
        };
        let share = site::Share { qos: "low".parse().ok(), ..site::Share::default() };
        let allowed = |is_named| {
            let names = access.partitions.keys();
            Vec::from_iter(names.filter(|name| access.allows_share(&name.parse().unwrap(), &share, is_named)))
        };
        assert_eq!(allowed(false), ["open", "ours"]);
        assert_eq!(allowed(true), ["hidden", "open", "ours"]);
    }
}
