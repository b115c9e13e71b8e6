//! The gridmoot node and its command line: all the IO around the state machines.

pub mod api;
mod backup;
pub mod cli;
mod daemon;
mod drivers;
mod files;
mod glue;
mod ledger;
mod login;
mod net;
mod site_dir;
pub mod store;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux always has random bytes");
    bytes
}

/// Runs disk work off the threads that serve the network.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and will drop the caller too.
        Err(_) => std::future::pending().await,
    }
}

/// A poisoned lock cannot be met, because a panic ends the process.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The idempotency key of a job whose owner has chosen none.
fn random_key() -> String {
    use gridmoot_protocol::{ids::BASE32, spec::RANDOM_KEY_MARK};
    format!("{RANDOM_KEY_MARK}{}", BASE32.encode(&random_bytes::<16>()))
}
