//! The query for everybody's jobs. Placement is better for it, and nothing depends on it.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use gridmoot_protocol::host::Outlook;

use crate::{
    blocking,
    drivers::{command::Commands, inventory::Queue},
    lock,
};

/// The node's own jobs are not polled meanwhile.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
/// After a failure, it is not tried again for this many times as long as the failure took.
const REST: u32 = 20;

pub struct Census {
    program: &'static str,
    options: &'static [&'static str],
    read: Reader,
    /// Set while it fails.
    retry_at: Mutex<Option<Instant>>,
}

type Reader = fn(&str, &[Queue]) -> anyhow::Result<Vec<Outlook>>;

impl Census {
    pub fn new(program: &'static str, options: &'static [&'static str], read: Reader) -> Self {
        Self { program, options, read, retry_at: Mutex::default() }
    }

    /// Gives the queues their outlooks, or leaves them without.
    pub async fn add_outlooks(&self, commands: &Commands, queues: Vec<Queue>) -> Vec<Queue> {
        let (began, read) = (Instant::now(), self.read);
        if lock(&self.retry_at).is_some_and(|due| began < due) {
            return queues;
        }
        let listing = commands.within(ANSWER_WITHIN).run(self.program, self.options).await;
        let (outlooks, mut queues) = blocking(move || {
            (listing.map_err(|failure| anyhow!(failure)).and_then(|listing| read(&listing, &queues)), queues)
        })
        .await;
        let retry_at = outlooks.is_err().then(|| Instant::now() + began.elapsed() * REST);
        let had_failed = std::mem::replace(&mut *lock(&self.retry_at), retry_at).is_some();
        match outlooks {
            Ok(outlooks) => queues.iter_mut().zip(outlooks).for_each(|(queue, it)| queue.outlook = Some(it)),
            Err(_) if had_failed => {}
            Err(error) => tracing::warn!(
                "{} does not show other users' jobs, so expected starts go by gridmoot's alone: {error:#}",
                self.program
            ),
        }
        queues
    }
}
