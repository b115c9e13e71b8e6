//! The first words at the door. Every version, past and future, must say and read them as this does.
//!
//! Each end sends one line of at most 128 bytes of ASCII, `gridmoot PROTOCOL RELEASE`, without waiting
//! for the other's. Further words are ignored. Nothing follows if the protocols differ.

use std::io;

use gridmoot_protocol::{VERSION, membership::OtherVersion};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const LINE_BYTES_MAX: usize = 128;

pub(super) async fn exchange(
    channel: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Result<(), OtherVersion>> {
    channel.write_all(format!("gridmoot {VERSION} {}\n", crate::VERSION).as_bytes()).await?;
    channel.flush().await?;
    let garbled = || io::Error::new(io::ErrorKind::InvalidData, "it does not greet as gridmoot does");
    let mut line = String::new();
    loop {
        match channel.read_u8().await? {
            b'\n' => break,
            byte @ b' '..=b'~' if line.len() + 1 < LINE_BYTES_MAX => line.push(byte.into()),
            _ => return Err(garbled()),
        }
    }
    let mut words = line.strip_prefix("gridmoot ").ok_or_else(garbled)?.split(' ');
    Ok(match words.next().and_then(|word| word.parse().ok()).ok_or_else(garbled)? {
        VERSION => Ok(()),
        theirs => Err(OtherVersion { theirs, release: words.next().map(str::to_owned) }),
    })
}
