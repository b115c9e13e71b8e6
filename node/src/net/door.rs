//! The door: where a site that is not known here redeems an invitation or shows its certificate.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use futures::StreamExt;
use gridmoot_config::site::{Address, SiteFile};
use gridmoot_discovery::card::Fact;
use gridmoot_protocol::{
    charter::Decree,
    codec::{self, MIB},
    enveloped,
    ids::{SiteId, SiteName},
    membership::{Certificate, Invitation, JoinRefusal, Member, OtherVersion},
    signed::SiteKey,
    time::Now,
};
use libp2p::{
    PeerId,
    swarm::{SwarmEvent, dial_opts::DialOpts},
};
use libp2p_stream::Control;
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{Channel, DOOR, addresses, frames, open, pipes::Pipes, transport, versions};
use crate::{
    daemon::{Core, Node},
    lock,
    site_dir::{Membership, SiteDir},
};

const PATIENCE: Duration = Duration::from_secs(10);
const PAPERS_MAX: usize = 4096;
/// Each costs a check of a signature, and anyone may knock.
const REFUSED_PAPERS_MAX: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
enum Knock {
    Join {
        invitation: Invitation,
        name: SiteName,
    },
    /// With the facts that bear the certificate and the caller's key out.
    Introduce(Certificate, #[serde(deserialize_with = "codec::at_most::<PAPERS_MAX, _, _>")] Vec<Fact>),
}

enveloped!(Knock, Knock, version 1, max MIB);

#[derive(Debug, Serialize, Deserialize)]
enum Answer {
    Joined(Membership),
    NotJoined(JoinRefusal),
    Recognised,
    /// With the facts that say why, for a caller that an admin once admitted.
    NotRecognised(#[serde(deserialize_with = "codec::at_most::<PAPERS_MAX, _, _>")] Vec<Fact>),
}

enveloped!(Answer, KnockAnswer, version 1, max 32 * MIB);

pub(super) async fn answer(node: Arc<Node>, peer: PeerId, mut channel: Channel) -> io::Result<()> {
    // The transport has proved that the caller holds this key.
    let caller = transport::site_id(peer).ok_or(io::ErrorKind::PermissionDenied)?;
    if let Err(version) = timeout(PATIENCE, versions::exchange(&mut channel)).await?? {
        node.net.peers.site(peer).into_iter().for_each(|site| note_version(&node, site, version.clone()));
        return channel.shutdown().await;
    }
    let answer = match timeout(PATIENCE, frames::read(&mut channel)).await?? {
        Knock::Join { invitation, name } => {
            let applicant = Member { id: caller, name };
            let decided =
                node.engine.change(move |core, now| core.redeem(&applicant, &invitation, now)).await?;
            decided.map_or_else(Answer::NotJoined, Answer::Joined)
        }
        Knock::Introduce(certificate, papers) => {
            let judge = move |core: &Core, ()| recognise(core, caller, &certificate);
            node.engine.change_then_read(|core, now| take_papers(core, papers, now), judge).await
        }
    };
    timeout(PATIENCE, frames::write(&mut channel, &answer)).await??;
    channel.shutdown().await
}

fn take_papers(core: &mut Core, papers: Vec<Fact>, now: Now) {
    // It bears on no site's standing, and a former member could make any number.
    let is_revocation = |fact: &Fact| matches!(fact, Fact::Decree(signed) if matches!(signed.peek(), Ok(Decree::RevokeUser(_))));
    let papers = papers.into_iter().take_while(|fact| !is_revocation(fact));
    let refused = papers.filter_map(|fact| core.overlay.publish(fact, now.moment).err());
    refused.take(REFUSED_PAPERS_MAX).for_each(drop);
    core.overlay.brief(&mut core.site, now);
}

fn recognise(core: &Core, key: SiteId, certificate: &Certificate) -> Answer {
    let charter = core.charter();
    let site = certificate.verify(charter.federation()).ok().map(|member| member.id);
    match site.filter(|site| charter.has_governed(certificate.signer()) && charter.has_had(*site, key)) {
        Some(site) if core.roster().member(site).is_some_and(|entry| entry.key == key) => Answer::Recognised,
        site => Answer::NotRecognised(site.map(|site| papers(core, site)).unwrap_or_default()),
    }
}

fn papers(core: &Core, site: SiteId) -> Vec<Fact> {
    core.roster().papers(site).into_iter().take(PAPERS_MAX).collect()
}

/// Shows this site's certificate to a member that serves it nothing. An error is in words for `sites`.
pub(super) async fn introduce(node: &Arc<Node>, site: SiteId, peer: PeerId) -> io::Result<()> {
    let (me, certificate) = (node.identity.me.id, node.identity.membership.certificate.clone());
    let introduction = Knock::Introduce(certificate, node.engine.read(move |core| papers(core, me)).await);
    let answer = knock(&node.net.door, peer, &introduction).await?.map_err(|version| {
        note_version(node, site, version.clone());
        io::Error::other(version)
    })?;
    node.net.forget_version(site);
    match answer {
        Answer::Recognised => return Ok(()),
        Answer::NotRecognised(papers) => node.engine.change(|core, now| take_papers(core, papers, now)).await,
        _ => {}
    }
    Err(io::Error::other("it does not take this site as a member"))
}

/// Logs it once, and not at every try.
fn note_version(node: &Arc<Node>, site: SiteId, version: OtherVersion) {
    if lock(&node.net.other_versions).insert(site, version.clone()).as_ref() != Some(&version) {
        let engine = node.engine.clone();
        tokio::spawn(async move {
            let name = engine.read(move |core| Some(core.roster().get(site)?.member.name.to_string())).await;
            tracing::warn!(site = name, "{version}");
        });
    }
}

/// Redeems an invitation at its issuer. The same key may ask again if the answer is lost.
/// With the membership comes the address at which the issuer answered.
pub async fn join(
    dir: &SiteDir,
    key: &SiteKey,
    settings: &SiteFile,
    invitation: Invitation,
) -> anyhow::Result<(Membership, Option<Address>)> {
    let terms = invitation.terms()?;
    let issuer = transport::peer_id(invitation.0.signer()).context("the invitation names no site")?;
    let behaviour = libp2p_stream::Behaviour::new();
    let control = behaviour.new_control();
    let mut swarm = transport::swarm(key, Pipes::of(dir, settings)?, behaviour);
    let unreachable = |why: String| {
        anyhow!(
            "cannot reach the inviting site at {}. Its node must be running (`gridmoot node`), and its port open to this machine or its --proxy. Behind a forwarded port, its `addresses` must name the outside one\n  {why}",
            terms.addresses.join(" or ")
        )
    };
    let mut reached = None;
    let connect = async |routes| {
        let dialling = swarm.dial(DialOpts::peer_id(issuer).addresses(routes).build());
        dialling.map_err(|error| transport::in_words(&error))?;
        loop {
            match swarm.select_next_some().await {
                SwarmEvent::ConnectionEstablished { endpoint, .. } => {
                    reached = addresses::parts_of(endpoint.get_remote_address()).map(|(address, _)| address);
                    return Ok(());
                }
                SwarmEvent::OutgoingConnectionError { error, .. } => return Err(transport::in_words(&error)),
                _ => {}
            }
        }
    };
    addresses::routes(&terms.addresses, settings).await.try_with(connect).await.map_err(unreachable)?;
    let request = Knock::Join { invitation, name: settings.site.clone() };
    let answer = tokio::select! {
        answer = knock(&control, issuer, &request) => answer.context("the inviting site did not answer: try again")?.context("cannot join through the inviting site")?,
        () = swarm.by_ref().for_each(async |_| {}) => unreachable!("a swarm never ends"),
    };
    match answer {
        Answer::Joined(membership) if membership.founding.id() == terms.federation => {
            Ok((membership, reached))
        }
        Answer::NotJoined(refusal) => Err(refusal.into()),
        _ => Err(anyhow!("the inviting site answered for another federation")),
    }
}

async fn knock(control: &Control, peer: PeerId, knock: &Knock) -> io::Result<Result<Answer, OtherVersion>> {
    timeout(PATIENCE, async {
        let mut channel = open(control, peer, DOOR).await?;
        if let Err(version) = versions::exchange(&mut channel).await? {
            return Ok(Err(version));
        }
        frames::write(&mut channel, knock).await?;
        frames::read(&mut channel).await.map(Ok)
    })
    .await?
}
