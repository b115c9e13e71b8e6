//! TCP through an HTTP proxy, by `CONNECT` (RFC 9110, 9.3.6).

use std::{fs, io};

use anyhow::Context;
use gridmoot_config::site::{self, Address, PROXY_LOGIN_FILE};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::site_dir::SiteDir;

const ANSWER_BYTES_MAX: usize = 8 << 10;

/// It has no `Debug`, so that the login cannot reach a log.
#[derive(Clone)]
pub struct Proxy {
    address: Address,
    /// `USER:PASSWORD`.
    login: Option<Vec<u8>>,
}

impl Proxy {
    pub fn of(dir: &SiteDir, site::Proxy(address): &site::Proxy) -> anyhow::Result<Self> {
        let path = dir.0.join(PROXY_LOGIN_FILE);
        let login = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.with_context(|| format!("cannot read {}", path.display()))?),
        };
        let first_line =
            |text: Vec<u8>| text.into_iter().take_while(|byte| !b"\r\n".contains(byte)).collect();
        Ok(Self {
            address: address.clone(),
            login: login.map(first_line).filter(|login: &Vec<u8>| !login.is_empty()),
        })
    }

    pub async fn connect(&self, to: &Address) -> io::Result<TcpStream> {
        let proxy = &self.address;
        let (stream, status) =
            self.ask(to).await.map_err(|error| io::Error::other(format!("the proxy {proxy}: {error}")))?;
        let advice = match status {
            200..300 => return Ok(stream),
            401 | 407 => format!("it wants the right USER:PASSWORD, which the file {PROXY_LOGIN_FILE} holds"),
            403 if to.port != 443 => "it may allow only port 443".to_owned(),
            403 => "it forbids this address".to_owned(),
            _ => "it could not connect".to_owned(),
        };
        Err(io::Error::other(format!("the proxy {proxy} answered {status}: {advice}")))
    }

    async fn ask(&self, to: &Address) -> io::Result<(TcpStream, u16)> {
        let mut stream = TcpStream::connect((self.address.host.as_str(), self.address.port)).await?;
        let authorization = self.login.as_ref().map_or_else(String::new, |login| {
            format!("Proxy-Authorization: Basic {}\r\n", data_encoding::BASE64.encode(login))
        });
        stream
            .write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{authorization}\r\n").as_bytes())
            .await?;
        // A byte at a time, since what follows the answer belongs to the other site.
        let mut answer = Vec::new();
        while answer.len() < ANSWER_BYTES_MAX {
            answer.push(stream.read_u8().await?);
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut response = httparse::Response::new(&mut headers);
            match (response.parse(&answer), response.code) {
                (Ok(httparse::Status::Complete(_)), Some(status)) => return Ok((stream, status)),
                (Ok(_), _) => {}
                (Err(_), _) => break,
            }
        }
        Err(io::Error::other("its answer is not HTTP"))
    }
}
