//! Limits on the requests that are held in memory: each one's size and time, and the bytes of all together.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    extract::{ConnectInfo, Request, State},
    http::StatusCode,
    middleware::Next,
    response::Response,
};
use bytesize::ByteSize;
use futures::TryStreamExt;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::{
    caller::{Bearer, Connection},
    error::ApiError,
};
use crate::{daemon::Node, lock};

/// Enough for a job with as many inputs as a job may have.
pub const LARGE: Limit = Limit(192 << 20);
const USUAL: Limit = Limit(1 << 20);
/// Visitors get none of the second half.
const ALL_BYTES_MAX: usize = 2 * LARGE.0;
/// So that large requests keep nobody from cancelling a job.
const UNCOUNTED_BYTES: usize = 64 << 10;
const BODY_WITHIN: Duration = Duration::from_secs(30);
/// Each so many bytes earn a body one more second.
const BYTES_A_SECOND_MIN: usize = 128 << 10;

/// The most bytes of a route's body.
#[derive(Clone, Copy)]
pub struct Limit(pub usize);

/// One request's part of the memory for bodies. A request on the socket has none, and is not counted.
#[derive(Clone)]
pub struct Portion {
    all: Arc<Semaphore>,
    held: Arc<Mutex<Vec<OwnedSemaphorePermit>>>,
}

pub fn memory() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(ALL_BYTES_MAX))
}

/// Holds the portion until the answer, since what is parsed from a body lives that long.
pub async fn apportion(State(all): State<Arc<Semaphore>>, mut request: Request, next: Next) -> Response {
    let portion = Portion { all, held: Arc::default() };
    if request.extensions().get::<ConnectInfo<Connection>>().is_none() {
        request.extensions_mut().insert(portion.clone());
    }
    next.run(request).await
}

impl Portion {
    /// Refuses rather than waits, or bodies that are half read could wait for each other.
    pub fn grow_to(&self, bytes: usize, is_visitor: bool) -> Result<(), ApiError> {
        const STEP: usize = 256 << 10;
        let mut held = lock(&self.held);
        while UNCOUNTED_BYTES + held.len() * STEP < bytes {
            let step = self.all.clone().try_acquire_many_owned(STEP as u32).ok();
            let step = step.filter(|_| !is_visitor || self.all.available_permits() >= ALL_BYTES_MAX / 2);
            held.push(step.ok_or_else(|| {
                let message =
                    "the node is reading all the large requests that it has room for: try again later";
                ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
            })?);
        }
        Ok(())
    }
}

/// The whole body, if its sender's token is still good once it has come.
pub async fn read(request: Request, node: &Node) -> Result<Vec<u8>, ApiError> {
    let (parts, body) = request.into_parts();
    let extensions = &parts.extensions;
    let (Limit(most), portion) = (*extensions.get().unwrap_or(&USUAL), extensions.get::<Portion>());
    let caller = extensions.get().and_then(Bearer::caller);
    let is_visitor = caller.is_some_and(|caller| !node.is_home_of(&caller.user));
    let (began, mut chunks, mut bytes) = (Instant::now(), body.into_data_stream(), Vec::new());
    loop {
        let deadline = began + BODY_WITHIN + Duration::from_secs((bytes.len() / BYTES_A_SECOND_MIN) as u64);
        let chunk = match portion {
            Some(_) => timeout_at(deadline, chunks.try_next()).await.map_err(|_| {
                ApiError::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "the request's body came too slowly: send it again",
                )
            })?,
            None => chunks.try_next().await,
        };
        let Some(chunk) = chunk.map_err(ApiError::invalid)? else { break };
        if bytes.len() + chunk.len() > most {
            let message = format!("the body of this request may be {} at most", ByteSize(most as u64));
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        portion.map_or(Ok(()), |portion| portion.grow_to(bytes.len() + chunk.len(), is_visitor))?;
        bytes.extend_from_slice(&chunk);
    }
    if let Some(caller) = caller.cloned() {
        node.engine.read(move |core| caller.check_current(core)).await?;
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visitors_leave_room_for_the_largest_request_and_a_small_one_always_fits() {
        let all = memory();
        let portion = || Portion { all: all.clone(), held: Arc::default() };
        let (visitor, own) = (portion(), portion());
        assert!(visitor.grow_to(LARGE.0, true).is_ok() && portion().grow_to(1 << 20, true).is_err());
        assert!(own.grow_to(LARGE.0, false).is_ok() && portion().grow_to(1 << 20, false).is_err());
        assert!(portion().grow_to(UNCOUNTED_BYTES, true).is_ok());
        drop((visitor, own));
        assert_eq!(all.available_permits(), ALL_BYTES_MAX);
    }
}
