//! A part of a batch system's configuration, which changes too seldom to be asked for at each poll.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

const GOOD_FOR: Duration = Duration::from_secs(300);

pub struct Cached<T>(Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Cached<T> {
    pub async fn fresh(&self, read: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Arc<T>> {
        self.no_older_than(GOOD_FOR, read).await
    }

    /// For submissions, which leave it to the polling loop to read it again.
    pub async fn last(&self, read: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Arc<T>> {
        self.no_older_than(Duration::MAX, read).await
    }

    async fn no_older_than(
        &self,
        age: Duration,
        read: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<Arc<T>> {
        let mut kept = self.0.lock().await;
        match kept.as_ref().filter(|(read_at, _)| read_at.elapsed() < age) {
            Some((_, value)) => Ok(value.clone()),
            None => {
                let value = Arc::new(read.await?);
                Ok(kept.insert((Instant::now(), value)).1.clone())
            }
        }
    }
}
