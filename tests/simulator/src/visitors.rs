//! A user who submits at any site, and whose own is never heard from but for its revocations.

use std::sync::LazyLock;

use gridmoot_protocol::{
    charter::{Charter, Decree},
    codec,
    host::{Hosted, HostedPhase},
    ids::FederationId,
    login::{Grant, Instruction, Login, Pass, UserRevocation},
    membership::{Certificate, Founding, Member},
    signed::SiteKey,
    spec::Spec,
    step::Event,
    time::Timestamp,
};

use crate::World;

pub(crate) const VISITOR: &str = "cy";
const VISITORS_SEED: [u8; 32] = [200; 32];

/// The visitor's site, which founded the federation.
struct Abroad {
    key: SiteKey,
    founding: Founding,
    certificate: Certificate,
}

static ABROAD: LazyLock<Abroad> = LazyLock::new(|| {
    let key = SiteKey::from_seed([201; 32]);
    let member = Member { id: key.id(), name: "abroad".parse().expect("a name") };
    let founding =
        Founding { founder: member.name.clone(), admins: [member.id].into(), founded: Timestamp(0) };
    Abroad { certificate: founding.certify(&key, &member), key, founding }
});

pub(crate) static FEDERATION: LazyLock<FederationId> = LazyLock::new(|| ABROAD.founding.id());

pub(crate) fn first_charter() -> Charter {
    Charter::new(ABROAD.founding.clone(), [])
}

/// How many of the visitor's revocations a site knows of.
#[derive(Clone, Copy, Default)]
pub(crate) struct Revocations {
    heard: u64,
    /// As of its last write, since one step may hold an award and then a revocation.
    binding: u64,
}

impl World {
    /// With a login that is newer than every revocation so far.
    pub(crate) fn sign_as_visitor(&self, origin: usize, mut spec: Spec) -> Spec {
        spec.owner.site = ABROAD.founding.founder.clone();
        let grant = Grant {
            user: spec.owner.clone(),
            key: SiteKey::from_seed(VISITORS_SEED).id(),
            revocations: self.revocations,
            expires: Timestamp(u64::MAX),
            roams: true,
        };
        let grant = ABROAD.key.sign(*FEDERATION, &grant).expect("it is small");
        let pass = Pass { certificate: ABROAD.certificate.clone(), grant };
        let login = Login { federation: *FEDERATION, seed: VISITORS_SEED, pass, entrances: Vec::new() };
        let (origin, (only, except)) = (self.nodes[origin].member.name.clone(), Default::default());
        spec.mandate = login
            .mandate(&Instruction {
                origin,
                job: spec.as_asked(),
                only,
                except,
                at: spec.submitted,
                directory: None,
            })
            .ok();
        spec
    }

    pub(crate) fn revoke_visitor(&mut self) {
        self.revocations += 1;
        for job in self.audit.jobs.values_mut().filter(|job| job.plan.user == VISITOR) {
            job.cancelled = (0..job.plan.elements).collect();
        }
        for site in 0..self.nodes.len() {
            self.after(0..=10_000, move |world| {
                world.nodes[site].revocations.heard = world.revocations;
                world.tell_charter(site);
            });
        }
    }

    pub(crate) fn tell_charter(&mut self, site: usize) {
        let (mut charter, count) = (first_charter(), self.nodes[site].revocations.heard);
        if count > 0 {
            let (certificate, name) = (ABROAD.certificate.clone(), VISITOR.parse().expect("a name"));
            let decree = Decree::RevokeUser(UserRevocation { certificate, name, count, at: Timestamp(0) });
            charter.enact(&ABROAD.key.sign(*FEDERATION, &decree).expect("it is small"));
        }
        self.tell(site, Event::Charter(charter.into()));
    }

    /// Checks the attempts that a site's write has on record for the first time.
    pub(crate) fn check_admissions(&mut self, site: usize, records: Vec<Vec<u8>>) {
        let known = self.nodes[site].revocations;
        for record in records {
            let Hosted { assignment, phase, doubted, .. } = codec::decode(&record).expect("it was encoded");
            let spec = assignment.spec.peek().expect("it was encoded");
            let is_taken = !doubted && !matches!(phase, HostedPhase::Ended(_) | HostedPhase::Released);
            if let Some(mandate) = spec.mandate.filter(|_| is_taken) {
                let stands = mandate.pass.grant.peek().expect("it was encoded").revocations >= known.binding;
                assert!(
                    stands && assignment.guest,
                    "a revoked visitor, or one as no guest: {}",
                    assignment.attempt
                );
                self.audit.totals.count("attempts of a visitor");
            }
        }
        self.nodes[site].revocations.binding = known.heard;
    }
}
