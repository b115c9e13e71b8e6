//! The `[export]` table: whose jobs, and which files, may go to other sites.

use std::path::{Path, PathBuf};

use gridmoot_protocol::ids::UserName;
use serde::Deserialize;

use super::words::AbsolutePath;
use crate::source::List;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Export {
    /// `None` is everyone.
    pub users: Option<Vec<UserName>>,
    pub except_users: Vec<UserName>,
    pub except_paths: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct WrittenExport {
    users: Option<List<UserName>>,
    except_users: List<UserName>,
    except_paths: List<AbsolutePath>,
}

impl From<WrittenExport> for Export {
    fn from(written: WrittenExport) -> Self {
        Self {
            users: written.users.map(|users| users.0),
            except_users: written.except_users.0,
            except_paths: written.except_paths.0.into_iter().map(|path| path.0).collect(),
        }
    }
}

impl Export {
    pub fn lets_out(&self, user: &UserName) -> bool {
        !self.except_users.contains(user) && self.users.as_ref().is_none_or(|users| users.contains(user))
    }

    /// Why a job must stay at its site, if it must. `sources` are its inputs' real paths, if it has
    /// any inputs and says where they came from. `real` resolves links.
    pub fn objection(
        &self,
        user: &UserName,
        sources: Option<&[PathBuf]>,
        real: impl Fn(&Path) -> PathBuf,
    ) -> Option<String> {
        if !self.lets_out(user) {
            return Some(format!("{user}'s jobs may not leave this site"));
        }
        self.except_paths.iter().find_map(|kept| {
            let overlaps = |source: &PathBuf| {
                [kept.clone(), real(kept)]
                    .iter()
                    .any(|kept| source.starts_with(kept) || kept.starts_with(source))
            };
            match sources {
                None => Some(
                    "some files may not leave this site, and the job does not give its inputs' `sources`"
                        .to_owned(),
                ),
                Some(sources) => sources
                    .iter()
                    .any(overlaps)
                    .then(|| format!("files in {} may not leave this site", kept.display())),
            }
        })
    }
}
