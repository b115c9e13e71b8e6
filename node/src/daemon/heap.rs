//! Has glibc give memory back, which by itself it seldom does.

use std::time::Duration;

use nix::libc;

const OWN_MAPPING_FROM: libc::c_int = 128 << 10;
const TRIM_EVERY: Duration = Duration::from_secs(10);

/// Once a large block has been freed, glibc puts the next ones in the heap, where all their pages count.
/// QUIC and sled take megabytes of buffers that they hardly touch.
pub fn keep_small() {
    // SAFETY: it takes two integers, and locks the heap itself.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, OWN_MAPPING_FROM) };
    tokio::spawn(keep_trimmed());
}

async fn keep_trimmed() {
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        // SAFETY: as above.
        crate::blocking(|| unsafe { libc::malloc_trim(0) }).await;
    }
}
