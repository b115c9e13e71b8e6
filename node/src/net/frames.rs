//! Envelopes on a stream, each behind its length.

use std::io;

use gridmoot_protocol::codec::{self, Enveloped};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub async fn write<T: Enveloped>(stream: &mut (impl AsyncWrite + Unpin), value: &T) -> io::Result<()> {
    stream.write_all(&codec::frame(value)).await?;
    stream.flush().await
}

pub async fn read<T: Enveloped>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    Ok(codec::decode(&read_envelope::<T>(stream).await?)?)
}

/// No longer than a `T` may be. Memory grows with the bytes that arrive, not with the length that is claimed.
pub async fn read_envelope<T: Enveloped>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await? as usize;
    codec::check_size::<T>(length)?;
    let mut envelope = Vec::with_capacity(length.min(16 << 10));
    if stream.take(length as u64).read_to_end(&mut envelope).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(envelope)
}
