//! The file protocol: a request, an answer, and then raw bytes, on a stream of their own.

use std::{
    io::{self, Read, Write},
    sync::Arc,
    time::Duration,
};

use gridmoot_protocol::{
    codec::{self, KIB, MIB},
    enveloped,
    files::{Blob, FILES_MAX},
    ids::AttemptId,
    outcome::LogStream,
};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    runtime::Handle,
};
use tokio_util::sync::CancellationToken;

use super::meter::Meter;
use crate::net::Channel;

/// A transfer that moves nothing for this long is given up, and resumed later.
pub const STALL: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
pub enum FileRequest {
    /// From a host to the origin: each blob, from an offset.
    Inputs {
        attempt: AttemptId,
        #[serde(deserialize_with = "codec::at_most::<FILES_MAX, _, _>")]
        wanted: Vec<(Blob, u64)>,
    },
    Bundle {
        attempt: AttemptId,
        offset: u64,
    },
    /// What a log holds past `offset`. With `wait`, the host waits a moment for there to be any.
    Log {
        attempt: AttemptId,
        index: u32,
        stream: LogStream,
        offset: u64,
        wait: bool,
    },
}

enveloped!(FileRequest, FileRequest, version 1, max 32 * MIB);

#[derive(Debug, Serialize, Deserialize)]
pub enum FileAnswer {
    Follows {
        bytes: u64,
    },
    /// Asking again will not help.
    Refused(String),
    /// It may work later.
    Failed(String),
}

enveloped!(FileAnswer, FileAnswer, version 1, max 4 * KIB);

/// Runs disk work against a stream. Dropping the future ends the work at its next read or write.
pub async fn with_blocking<T: Send + 'static>(
    channel: Channel,
    meter: Option<Arc<Meter>>,
    work: impl FnOnce(Bridge) -> T + Send + 'static,
) -> T {
    let abandoned = CancellationToken::new();
    let bridge = Bridge { channel, meter, runtime: Handle::current(), abandoned: abandoned.clone() };
    let _on_drop = abandoned.drop_guard();
    crate::blocking(move || work(bridge)).await
}

pub struct Bridge {
    channel: Channel,
    meter: Option<Arc<Meter>>,
    runtime: Handle,
    abandoned: CancellationToken,
}

impl Bridge {
    fn wait<T>(&mut self, operation: impl AsyncFnOnce(&mut Channel) -> io::Result<T>) -> io::Result<T> {
        let guarded = self.abandoned.run_until_cancelled(operation(&mut self.channel));
        let outcome = self.runtime.block_on(async { tokio::time::timeout(STALL, guarded).await });
        outcome
            .map_err(|_| io::Error::other("the transfer stalled"))?
            .unwrap_or_else(|| Err(io::Error::other("abandoned")))
    }

    fn count(&self, bytes: usize) {
        self.meter.iter().for_each(|meter| meter.add(bytes));
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.wait(async |channel| channel.shutdown().await)
    }
}

impl Read for Bridge {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(async |channel| channel.read(buffer).await).inspect(|read| self.count(*read))
    }
}

impl Write for Bridge {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait(async |channel| channel.write_all(bytes).await)
            .map(|()| bytes.len())
            .inspect(|written| self.count(*written))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wait(async |channel| channel.flush().await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_and_answers_keep_their_bytes() {
        let attempt = AttemptId { job: gridmoot_protocol::ids::JobId([3; 10]), number: 4 };
        let log = FileRequest::Log { attempt, index: 5, stream: LogStream::Stderr, offset: 6, wait: true };
        assert_eq!(codec::encode(&log), [14, 0, 1, 0, 2, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5, 1, 6, 1]);
        assert_eq!(
            codec::encode(&FileRequest::Bundle { attempt, offset: 7 })[4..],
            [1, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, 4, 7]
        );
        assert_eq!(codec::encode(&FileAnswer::Failed("a".into())), [15, 0, 1, 0, 2, 1, b'a']);
    }
}
