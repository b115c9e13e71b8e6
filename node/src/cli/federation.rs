//! `admin`, `expel`, `leave` and `rotate-key`.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Subcommand;

use super::{
    client::{Client, NodeAway},
    terminal::{self, say},
};
use crate::api::federation::{Federation, FederationOrder};

const PATH: &str = "federation";
const HEARD_WITHIN: Duration = Duration::from_secs(10);
const RESTARTED_WITHIN: Duration = Duration::from_secs(60);
const ASK_EVERY: Duration = Duration::from_millis(100);

#[derive(Subcommand)]
pub enum Command {
    /// List the federation's admins, or appoint or dismiss one
    Admin {
        #[command(subcommand)]
        change: Option<Change>,
    },
    /// Put a site out of the federation, for good
    Expel {
        /// Its name, or its id
        site: String,
    },
    /// Take this site out of the federation, for good
    Leave {
        /// Even with unfinished jobs: guests' are killed, and so are this site's and its users' at other sites
        #[arg(long)]
        force: bool,
    },
    /// Replace this site's key; it keeps its id, name, jobs and office
    RotateKey {
        /// Even if no member can be told just now, or this site's users have jobs at other sites
        #[arg(long)]
        force: bool,
    },
}

#[derive(Subcommand)]
pub enum Change {
    /// Let a member invite, expel, appoint and dismiss
    Appoint { site: String },
    /// End another admin's office; it stays a member, and so do the sites that it has admitted
    Dismiss { site: String },
}

pub async fn run(command: Command, client: &Client, json: bool) -> anyhow::Result<()> {
    let order = async |order| client.post::<Federation>(PATH, &order).await;
    let (federation, news) = match command {
        Command::Admin { change } => {
            let federation = match change {
                None => client.get(PATH, &()).await?,
                Some(Change::Appoint { site }) => order(FederationOrder::Appoint { site }).await?,
                Some(Change::Dismiss { site }) => order(FederationOrder::Dismiss { site }).await?,
            };
            let news = format!("The federation's admins: {}", federation.admins.join(", "));
            (federation, news)
        }
        Command::Expel { site } => {
            let news = format!("{site} is expelled. Members that are down hear of it when they return.");
            (order(FederationOrder::Expel { site }).await?, news)
        }
        Command::Leave { force } => {
            let unheard = order(FederationOrder::Leave { force }).await?;
            match once(client, HEARD_WITHIN, |now| !now.heard_leaving.is_empty()).await? {
                Some(heard) => {
                    let news = format!(
                        "This site has left the federation. {} heard, and will tell the others.",
                        heard.heard_leaving.join(", ")
                    );
                    (heard, news)
                }
                None => {
                    let news = "This site has left the federation, but no member has heard yet. Keep its node \
                                running until `gridmoot leave` says that one has, or ask an admin to expel it.";
                    (unheard, news.to_owned())
                }
            }
        }
        Command::RotateKey { force } => {
            let old = order(FederationOrder::RotateKey { force }).await?.key;
            let federation = once(client, RESTARTED_WITHIN, |now| now.key != old).await?;
            let federation =
                federation.context("the key is replaced, but the node has not come back: start it")?;
            let news = format!(
                "This site's key is now {}. Earlier invitations, tokens and logins are void.\n\
                 Take a new backup: earlier ones hold only the old key.",
                federation.key
            );
            (federation, news)
        }
    };
    if json {
        return terminal::json(&federation);
    }
    news.lines().try_for_each(|line| {
        say!("{line}");
        Ok(())
    })
}

/// `None` if it does not come about in time.
async fn once(
    client: &Client,
    within: Duration,
    is_so: impl Fn(&Federation) -> bool,
) -> anyhow::Result<Option<Federation>> {
    let began = Instant::now();
    while began.elapsed() < within {
        match client.get(PATH, &()).await {
            Ok(federation) if is_so(&federation) => return Ok(Some(federation)),
            Err(error) if !error.is::<NodeAway>() => return Err(error),
            _ => tokio::time::sleep(ASK_EVERY).await,
        }
    }
    Ok(None)
}

/// With the node stopped nobody can tell, and it refuses the invitation when it is presented.
pub async fn check_may_invite(client: &Client) -> anyhow::Result<()> {
    let Federation { is_admin, admins, .. } = match client.get(PATH, &()).await {
        Err(error) if error.is::<NodeAway>() => return Ok(()),
        federation => federation?,
    };
    ensure!(
        is_admin,
        "only an admin of the federation can invite: ask {} to run `gridmoot invite`",
        admins.join(" or ")
    );
    Ok(())
}
