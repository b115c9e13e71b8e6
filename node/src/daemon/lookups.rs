//! Searches of the federation that a user waits for.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use gridmoot_discovery::{note::Question, overlay::Found};
use tokio::sync::{Semaphore, oneshot};

use super::Node;
use crate::lock;

const AT_ONCE_MAX: usize = 8;

pub struct Lookups {
    sees_all: AtomicBool,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Found>>>,
    /// Callers queue here, where one that gives up leaves nothing behind.
    turns: Semaphore,
}

impl Default for Lookups {
    fn default() -> Self {
        Self { sees_all: true.into(), waiting: Mutex::default(), turns: Semaphore::new(AT_ONCE_MAX) }
    }
}

impl Lookups {
    /// Whether the directory has all that a search could find.
    pub fn sees_all(&self) -> bool {
        self.sees_all.load(Ordering::Relaxed)
    }

    pub(super) fn set_sees_all(&self, sees_all: bool) {
        self.sees_all.store(sees_all, Ordering::Relaxed);
    }

    pub(super) fn finish(&self, search: u64, found: Found) {
        if let Some(waiting) = lock(&self.waiting).remove(&search) {
            drop(waiting.send(found));
        }
    }
}

pub async fn search(node: &Arc<Node>, question: Question) -> Found {
    let _turn = node.lookups.turns.acquire().await;
    let ((sender, found), asker) = (oneshot::channel(), node.clone());
    let begin = move |core: &mut super::Core, now: gridmoot_protocol::time::Now| {
        lock(&asker.lookups.waiting).insert(core.overlay.search(question, now.moment), sender);
    };
    node.engine.change(begin).await;
    found.await.expect("every search ends")
}
