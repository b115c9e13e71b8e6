//! Who has lent what. An admin sees all of it, and a user the lines of their own jobs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    num::NonZeroU64,
    sync::Arc,
};

use axum::{
    Json,
    body::Body,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use gridmoot_protocol::{
    ids::{SiteId, User},
    ledger::{Account, Balance, Book, Correction, Period, Side, Statement, Totals, Unit},
    record::{Key, Records, Table},
};
use serde::{Deserialize, Serialize};

use super::{
    admin::Admin,
    caller::Caller,
    error::{ApiError, JsonBody, Parameters, field},
    members::Members,
    status::json_time,
};
use crate::{
    blocking,
    daemon::{Core, Node},
    ledger::Export,
};

const REASON_BYTES_MAX: usize = 256;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BalanceQuery {
    pub period: Option<String>,
    /// Any of `site`, `user` and `project`, with commas.
    pub by: Option<String>,
}

/// What is not grouped by is null.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Group {
    pub site: Option<String>,
    pub user: Option<String>,
    pub project: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BalanceLine {
    #[serde(flatten)]
    pub group: Group,
    pub unit: Unit,
    pub lent: Totals,
    pub borrowed: Totals,
    /// What is lent less what is borrowed.
    pub balance: i64,
    /// Lent, and in no period until its origin has answered.
    pub unanswered: Totals,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PeriodStatus {
    pub period: String,
    pub closed: Option<jiff::Timestamp>,
    /// For admins.
    #[serde(flatten)]
    pub summary: Option<Summary>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub entries: u64,
    pub hash: String,
    pub lent: Totals,
    pub borrowed: Totals,
}

impl From<&Statement> for PeriodStatus {
    fn from(&Statement { period, entries, hash, lent, borrowed, closed, .. }: &Statement) -> Self {
        let summary = Some(Summary { entries, hash: hash.to_string(), lent, borrowed });
        Self { period: period.to_string(), closed: closed.map(json_time), summary }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Closing {
    pub force: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CorrectionRequest {
    pub attempt: String,
    pub amount: i64,
    pub reason: String,
}

fn only_user(caller: Caller) -> Option<User> {
    (!caller.is_admin()).then_some(caller.user)
}

async fn stored_balances(node: &Node, prefix: Key) -> io::Result<Vec<Balance>> {
    let store = node.store.clone();
    blocking(move || store.all(&prefix)).await
}

pub async fn balances(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Parameters(query): Parameters<BalanceQuery>,
) -> Result<Json<Vec<BalanceLine>>, ApiError> {
    let period: Option<Period> = query.period.map(|period| field("period", &period)).transpose()?;
    let by = Vec::from_iter(query.by.as_deref().unwrap_or("site").split(',').map(str::trim));
    if let Some(word) = by.iter().find(|word| !["site", "user", "project"].contains(word)) {
        return Err(ApiError::invalid(format!("by: {word:?} is not one of site, user and project")));
    }
    let me = node.identity.me.id;
    // These first: one that is answered meanwhile may show twice, but is never missed.
    let unanswered = node.engine.read(move |core| {
        let all = core.site.ledger().unanswered();
        let wanted = all.filter(|it| period.is_none_or(|period| period == Period::of(it.issued)));
        Vec::from_iter(
            wanted.map(|it| Balance { account: Account::of(it, me), totals: Totals::of(it, None) }),
        )
    });
    let unanswered = unanswered.await;
    let booked = stored_balances(&node, period.map_or(Table::Balances.key(), Balance::prefix)).await?;
    let sites = BTreeSet::from_iter(booked.iter().chain(&unanswered).map(|balance| balance.account.site));
    let name = |core: &Core, site: SiteId| {
        core.roster().get(site).map_or(site.to_string(), |it| it.member.name.to_string())
    };
    let names = node
        .engine
        .read(move |core| BTreeMap::from_iter(sites.into_iter().map(|site| (site, name(core, site)))));
    let (names, user) = (names.await, only_user(caller));

    let mut groups: BTreeMap<Group, [Totals; 3]> = BTreeMap::new();
    let all = booked.into_iter().map(|it| (it, true)).chain(unanswered.into_iter().map(|it| (it, false)));
    for (Balance { account, totals }, is_booked) in all {
        if user.as_ref().is_some_and(|user| *user != account.user) {
            continue;
        }
        let group = Group {
            site: by.contains(&"site").then(|| names[&account.site].clone()),
            user: by.contains(&"user").then(|| account.user.to_string()),
            project: account.project.filter(|_| by.contains(&"project")).map(|it| it.to_string()),
        };
        let [lent, borrowed, unanswered] = groups.entry(group).or_default();
        match account.side {
            Side::Lent if is_booked => lent.add(totals),
            Side::Lent => unanswered.add(totals),
            Side::Borrowed => borrowed.add(totals),
        }
    }
    let line = |(group, [lent, borrowed, unanswered]): (Group, [Totals; 3])| {
        let balance = lent.amount.saturating_sub(borrowed.amount);
        BalanceLine { group, unit: Unit::Credits, lent, borrowed, balance, unanswered }
    };
    Ok(Json(groups.into_iter().map(line).collect()))
}

pub async fn periods(State(node): State<Arc<Node>>, caller: Caller) -> Json<Vec<PeriodStatus>> {
    let is_admin = caller.is_admin();
    let status = move |book: &Book| {
        let status = PeriodStatus::from(&book.statement);
        PeriodStatus { summary: status.summary.filter(|_| is_admin), ..status }
    };
    Json(node.engine.read(move |core| core.site.ledger().books().values().map(status).collect()).await)
}

pub async fn export(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path(period): Path<String>,
) -> Result<Response, ApiError> {
    let (period, me, user): (Period, _, _) =
        (field("period", &period)?, node.identity.me.clone(), only_user(caller));
    let book = node.engine.read(move |core| core.site.ledger().books().get(&period).cloned()).await;
    let book = book.unwrap_or(Book { statement: Statement::empty(me.clone(), period, None), seal: None });
    let accounts = stored_balances(&node, Balance::prefix(period)).await?.into_iter().map(|it| it.account);
    let shown = accounts.filter(|account| user.as_ref().is_none_or(|user| *user == account.user));
    let sites = BTreeSet::from_iter(shown.map(|account| account.site).chain([me.id]));
    let members = node.engine.read(move |core| Members::papers_of(sites, core.roster())).await;

    let export = Export::new(node.store.clone(), node.identity.clone(), book, user, members);
    let pieces = futures::stream::try_unfold(export, |mut export| {
        blocking(move || {
            let piece = export
                .next_piece()
                .inspect_err(|error| tracing::error!("the ledger cannot be read: {error}"));
            io::Result::Ok(piece?.map(|piece| (piece, export)))
        })
    });
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], Body::from_stream(pieces)).into_response())
}

pub async fn close(
    State(node): State<Arc<Node>>,
    Admin(admin): Admin,
    Path(period): Path<String>,
    JsonBody(Closing { force }): JsonBody<Closing>,
) -> Result<Json<PeriodStatus>, ApiError> {
    let period: Period = field("period", &period)?;
    let closed = node.engine.change(move |core, now| core.site.close_period(period, force, now)).await;
    let statement =
        closed.map_err(|why| ApiError::new(StatusCode::CONFLICT, format!("{period} stays open: {why}")))?;
    tracing::info!(by = %admin.user, "closed the ledger's period {period}");
    Ok(Json((&statement).into()))
}

/// Answers once the correction is on disk. It counts when its origin has countersigned it.
pub async fn correct(
    State(node): State<Arc<Node>>,
    Admin(admin): Admin,
    JsonBody(request): JsonBody<CorrectionRequest>,
) -> Result<Json<CorrectionRequest>, ApiError> {
    let (attempt, amount, store) = (field("attempt", &request.attempt)?, request.amount, node.store.clone());
    if amount == 0 || !(1..=REASON_BYTES_MAX).contains(&request.reason.trim().len()) {
        return Err(ApiError::invalid(format!(
            "a correction has an amount other than 0, and a reason of 1 to {REASON_BYTES_MAX} bytes"
        )));
    }
    let id = NonZeroU64::new(u64::from_le_bytes(crate::random_bytes())).unwrap_or(NonZeroU64::MIN);
    let correction = Correction { id, reason: request.reason.trim().to_owned() };
    let made =
        node.engine.change(move |core, now| core.site.correct(attempt, (amount, correction), &store, now));
    made.await?.map_err(|why| ApiError::invalid(format!("{attempt} is not corrected: {why}")))?;
    tracing::info!(by = %admin.user, "corrected the amount of {attempt} by {amount}");
    Ok(Json(request))
}
