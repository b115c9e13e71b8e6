//! The door: where a site that is not known here redeems an invitation or shows its certificate.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use futures::StreamExt;
use gridmoot_config::site::SiteFile;
use gridmoot_discovery::card::{Card, Fact};
use gridmoot_protocol::{
    codec::{KIB, MIB},
    enveloped,
    ids::SiteName,
    membership::{Certificate, Invitation, JoinRefusal, Member},
    signed::SiteKey,
};
use libp2p::{
    PeerId,
    swarm::{SwarmEvent, dial_opts::DialOpts},
};
use libp2p_stream::Control;
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{Channel, DOOR, addresses, frames, open, pipes::Pipes, transport};
use crate::{
    daemon::Node,
    site_dir::{Membership, SiteDir},
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
enum Knock {
    Join { invitation: Invitation, name: SiteName },
    Introduce(Certificate),
}

enveloped!(Knock, Knock, version 1, max 8 * KIB);

#[derive(Debug, Serialize, Deserialize)]
enum Answer {
    Joined(Membership),
    NotJoined(JoinRefusal),
    Recognised,
    NotRecognised,
}

enveloped!(Answer, KnockAnswer, version 1, max 32 * MIB);

pub(super) async fn answer(node: Arc<Node>, peer: PeerId, mut channel: Channel) -> io::Result<()> {
    // The transport has proved that the caller holds this key.
    let caller = transport::site_id(peer).ok_or(io::ErrorKind::PermissionDenied)?;
    let answer = match timeout(PATIENCE, frames::read(&mut channel)).await?? {
        Knock::Join { invitation, name } => {
            let applicant = Member { id: caller, name };
            let decided =
                node.engine.change(move |core, now| core.redeem(&applicant, &invitation, now)).await?;
            decided.map_or_else(Answer::NotJoined, Answer::Joined)
        }
        Knock::Introduce(certificate) => match node.identity.membership.founding.check(&certificate) {
            Some(member) if member.id == caller => {
                let card = Fact::Card(Card { certificate, contact: None });
                let recognised = node.engine.change(move |core, now| {
                    core.overlay.publish(card, now.moment).is_ok() && core.roster().member(caller).is_some()
                });
                if recognised.await { Answer::Recognised } else { Answer::NotRecognised }
            }
            _ => Answer::NotRecognised,
        },
    };
    timeout(PATIENCE, frames::write(&mut channel, &answer)).await??;
    channel.shutdown().await
}

/// Shows this site's certificate to a member that has not yet heard of it.
pub(super) async fn introduce(node: &Node, peer: PeerId) -> io::Result<()> {
    match knock(&node.net.door, peer, &Knock::Introduce(node.identity.membership.certificate.clone())).await?
    {
        Answer::Recognised => Ok(()),
        _ => Err(io::Error::other("it refused this site's certificate, which may have been revoked")),
    }
}

/// Redeems an invitation at its issuer. The same key may ask again if the answer is lost.
pub async fn join(
    dir: &SiteDir,
    key: &SiteKey,
    settings: &SiteFile,
    invitation: Invitation,
) -> anyhow::Result<Membership> {
    let terms = invitation.terms()?;
    let issuer = transport::peer_id(invitation.0.signer()).context("the invitation names no site")?;
    let behaviour = libp2p_stream::Behaviour::new();
    let control = behaviour.new_control();
    let mut swarm = transport::swarm(key, Pipes::of(dir, settings)?, behaviour);
    let unreachable = |why: String| {
        anyhow!(
            "cannot reach the inviting site at {}. Its node must be running (`gridmoot node`), and its port open to this machine or its --proxy\n  {why}",
            terms.addresses.join(" or ")
        )
    };
    let connect = async |routes| {
        let dialling = swarm.dial(DialOpts::peer_id(issuer).addresses(routes).build());
        dialling.map_err(|error| transport::in_words(&error))?;
        loop {
            match swarm.select_next_some().await {
                SwarmEvent::ConnectionEstablished { .. } => return Ok(()),
                SwarmEvent::OutgoingConnectionError { error, .. } => return Err(transport::in_words(&error)),
                _ => {}
            }
        }
    };
    addresses::routes(&terms.addresses, settings).await.try_with(connect).await.map_err(unreachable)?;
    let request = Knock::Join { invitation, name: settings.site.clone() };
    let answer = tokio::select! {
        answer = knock(&control, issuer, &request) => answer.context("the inviting site did not answer: try again")?,
        () = swarm.by_ref().for_each(async |_| {}) => unreachable!("a swarm never ends"),
    };
    match answer {
        Answer::Joined(membership) if membership.founding.id() == terms.federation => Ok(membership),
        Answer::NotJoined(refusal) => Err(refusal.into()),
        _ => Err(anyhow!("the inviting site answered for another federation")),
    }
}

async fn knock(control: &Control, peer: PeerId, knock: &Knock) -> io::Result<Answer> {
    timeout(PATIENCE, async {
        let mut channel = open(control, peer, DOOR).await?;
        frames::write(&mut channel, knock).await?;
        frames::read(&mut channel).await
    })
    .await?
}
