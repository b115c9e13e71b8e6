//! The query for everybody's jobs. Placement is better for it, and nothing depends on it.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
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
/// A listing that takes this long is a burden to the batch system, and is followed by a shorter rest.
const SLOW: Duration = Duration::from_millis(500);
const REST_WHEN_SLOW: u32 = 10;

pub struct Census {
    program: &'static str,
    options: &'static [&'static str],
    read: Reader,
    rests_until: Mutex<Option<Instant>>,
    is_failing: AtomicBool,
}

type Reader = fn(&str, &[Queue]) -> anyhow::Result<Vec<Outlook>>;

impl Census {
    pub fn new(program: &'static str, options: &'static [&'static str], read: Reader) -> Self {
        Self { program, options, read, rests_until: Mutex::default(), is_failing: AtomicBool::new(false) }
    }

    /// Gives the queues their outlooks, or leaves them without. An old one would pass for the present.
    pub async fn add_outlooks(&self, commands: &Commands, queues: Vec<Queue>) -> Vec<Queue> {
        let (began, read) = (Instant::now(), self.read);
        if lock(&self.rests_until).is_some_and(|due| began < due) {
            return queues;
        }
        let listing = commands.within(ANSWER_WITHIN).run(self.program, self.options).await;
        let (outlooks, mut queues) = blocking(move || {
            (listing.map_err(|failure| anyhow!(failure)).and_then(|listing| read(&listing, &queues)), queues)
        })
        .await;
        *lock(&self.rests_until) = Some(Instant::now() + rest_after(began.elapsed(), outlooks.is_err()));
        let had_failed = self.is_failing.swap(outlooks.is_err(), Ordering::Relaxed);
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

fn rest_after(took: Duration, has_failed: bool) -> Duration {
    match has_failed {
        true => took * REST,
        false if took > SLOW => took * REST_WHEN_SLOW,
        false => Duration::ZERO,
    }
}
