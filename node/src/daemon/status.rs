//! Why a site is not a member in good standing, in words.

use gridmoot_discovery::roster::{Entry, Roster};
use gridmoot_protocol::{charter::Status, ids::SiteId};

use super::Core;

/// Enough to tell two sites of one name apart.
pub const SHORT_ID: usize = 12;

/// The rest of a sentence that begins with the site.
pub fn trouble(roster: &Roster, Entry { member, status, .. }: &Entry) -> Option<String> {
    let short = |site: SiteId| format!("{site:.SHORT_ID$}");
    Some(match status {
        Status::Member => return None,
        Status::Left => "has left the federation".to_owned(),
        Status::Expelled => "has been expelled from the federation".to_owned(),
        Status::Unvouched => {
            "is not a member: the admin that admitted it was removed by one that had not heard of it"
                .to_owned()
        }
        Status::Disputed => {
            let rivals = Vec::from_iter(roster.charter().rivals(member.id).map(short)).join(" and ");
            format!(
                "({}) is shut out, because the name {} was also given to {rivals}. An admin must run \
                 `gridmoot expel ID` for the newcomer, which can then join anew under another name",
                short(member.id),
                member.name
            )
        }
    })
}

impl Core {
    /// Why this site is on its own, if it is.
    pub fn isolation(&self) -> Option<String> {
        let me = self.roster().get(self.identity.me.id)?;
        let why = match trouble(self.roster(), me) {
            Some(trouble) if me.status.is_gone() => {
                format!("{trouble}. To take part again, make a new site under another name")
            }
            Some(trouble) => trouble,
            None if self.overlay.has_stale_key() => {
                "has a key that has since been replaced. Put the `key` file \
                of a later backup in its directory; if there is none, have it expelled and join anew"
                    .to_owned()
            }
            None => return None,
        };
        Some(format!("this site {why}. Meanwhile it runs only its own users' jobs, here"))
    }

    pub fn report_isolation(&self) {
        // A node that has just replaced its key is about to restart with the new one.
        self.isolation()
            .filter(|_| !self.is_changing_key)
            .into_iter()
            .for_each(|why| tracing::error!("{why}"));
    }
}
