//! Keeps a stream from having more in flight than its reader takes in a few round trips.
//!
//! QUIC lets a sender run 10 MB ahead. At a relay's cap that is seconds of a file in front of
//! every message and ping, and two such streams would fill the window of the whole connection. A
//! yamux stream starts at 256 KiB and grows only while the round trip, not the reader, is the limit.

use std::{future::poll_fn, io, time::Duration};

use tokio::time::timeout;
use tokio_util::{
    compat::{FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt},
    io::InspectReader,
    sync::CancellationToken,
};
use yamux::{Config, Connection, Mode};

use super::{Channel, Link};

/// 40 MB a second over a round trip of 100 ms.
const IN_FLIGHT_BYTES_MAX: usize = 4 << 20;
const CLOSE_WITHIN: Duration = Duration::from_secs(10);

/// The client must write first, since that is how the server learns of the stream. It ends with the
/// link's connection, which the channel itself may not notice.
pub(super) async fn narrow(
    channel: Channel,
    link: &Link,
    mode: Mode,
    read_bytes_a_second: Option<u64>,
) -> io::Result<Channel> {
    // The window never shrinks, so one slow round trip must not open it far beyond the reader's pace.
    let paced = read_bytes_a_second.map_or(usize::MAX, |rate| (rate / 8) as usize);
    let window = paced.clamp(yamux::DEFAULT_CREDIT as usize, IN_FLIGHT_BYTES_MAX);
    let mut config = Config::default();
    config.set_max_num_streams(1).set_max_connection_receive_window(Some(window));
    let mut connection = Connection::new(channel.compat(), config, mode);
    let stream = match mode {
        Mode::Client => Some(poll_fn(|cx| connection.poll_new_outbound(cx)).await),
        Mode::Server => poll_fn(|cx| connection.poll_next_inbound(cx)).await,
    };
    let stream = stream.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?;
    let (dropped, lost) = (CancellationToken::new(), link.lost());
    let on_drop = dropped.clone().drop_guard();
    tokio::spawn(async move {
        // Waiting for a second stream, which never comes, is what moves the first one's bytes.
        tokio::select! {
            _ = poll_fn(|cx| connection.poll_next_inbound(cx)) => {}
            () = lost => {}
            () = dropped.cancelled() => drop(timeout(CLOSE_WITHIN, poll_fn(|cx| connection.poll_close(cx))).await),
        }
    });
    Ok(Box::new(InspectReader::new(stream.compat(), move |_| _ = &on_drop)))
}
