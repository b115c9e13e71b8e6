//! Limits on TLS connections. Each is a stranger's until a request on it shows a good token.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use gridmoot_protocol::ids::User;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::ApiError;
use crate::lock;

/// With `USERS_SEATS_MAX`, this leaves the node room under the usual limit of 1,024 open files.
const STRANGERS_MAX: usize = 64;
const USERS_SEATS_MAX: usize = 512;
/// Another site can make up any number of users.
const SEATS_OPEN_TO_VISITORS: usize = 384;
const SEATS_PER_USER_MAX: usize = 128;
const STRANGER_STAY: Duration = Duration::from_secs(15);
/// Idle strangers must not keep users waiting, but a client on a swamped login node can take seconds.
const STRANGER_STAY_IN_A_CROWD: Duration = Duration::from_secs(6);
const CROWD_CHECK_EVERY: Duration = Duration::from_millis(100);

pub struct Seats {
    strangers: Arc<Semaphore>,
    users: Mutex<BTreeMap<User, usize>>,
}

pub struct Seat {
    seats: Arc<Seats>,
    holder: Mutex<Holder>,
}

enum Holder {
    Stranger { _place: OwnedSemaphorePermit },
    User(User),
}

impl Seats {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { strangers: Arc::new(Semaphore::new(STRANGERS_MAX)), users: Mutex::default() })
    }

    /// Waits until there is room for one more stranger.
    pub async fn next(self: &Arc<Self>) -> Arc<Seat> {
        let place = self.strangers.clone().acquire_owned().await.expect("it is never closed");
        Arc::new(Seat { seats: self.clone(), holder: Mutex::new(Holder::Stranger { _place: place }) })
    }
}

impl Seat {
    /// The connection counts against the first user who is known on it.
    pub fn give_to(&self, user: &User, is_visitor: bool) -> Result<(), ApiError> {
        let mut holder = lock(&self.holder);
        if matches!(*holder, Holder::User(_)) {
            return Ok(());
        }
        let mut users = lock(&self.seats.users);
        if users.get(user).is_some_and(|held| *held >= SEATS_PER_USER_MAX) {
            let message = format!(
                "you have {SEATS_PER_USER_MAX} connections to the node, which is the most: end some commands, or give one `gridmoot wait` many ids"
            );
            return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        if users.values().sum::<usize>() >= if is_visitor { SEATS_OPEN_TO_VISITORS } else { USERS_SEATS_MAX }
        {
            let message =
                "the node has all the connections that it takes from other machines: try again later";
            return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        *users.entry(user.clone()).or_default() += 1;
        *holder = Holder::User(user.clone());
        Ok(())
    }

    /// Returns when a stranger's time is up, and never for a user.
    pub async fn overstayed(&self) {
        let began = Instant::now();
        tokio::time::sleep(STRANGER_STAY_IN_A_CROWD).await;
        while matches!(*lock(&self.holder), Holder::Stranger { .. }) {
            if began.elapsed() > STRANGER_STAY || self.seats.strangers.available_permits() == 0 {
                return;
            }
            tokio::time::sleep(CROWD_CHECK_EVERY).await;
        }
        std::future::pending().await
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if let Holder::User(user) = &*lock(&self.holder) {
            let mut users = lock(&self.seats.users);
            users.entry(user.clone()).and_modify(|held| *held -= 1);
            users.retain(|_, held| *held > 0);
        }
    }
}
