//! Inputs in and outputs out.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader, Read, SeekFrom},
    sync::Arc,
};

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::TryStreamExt;
use gridmoot_protocol::{
    files::{Blob, FILES_MAX},
    ids::AttemptId,
    outcome::Span,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::{
    bodies::Portion,
    caller::Caller,
    error::{ApiError, JsonBody, field},
    jobs::element_page,
    status::Job,
    types::Content,
    visitors::Welcome,
};
use crate::{
    blocking,
    daemon::{Node, disk::Space, visitors_room},
    files::receive::{Incoming, ReceiveError, receive},
};

const LIST_BYTES_MAX: u64 = FILES_MAX as u64 * 120;
const LIST_BYTES_AT_ONCE: u64 = 64 << 10;

fn blob(content: &Content) -> Result<Blob, ApiError> {
    Ok(Blob { digest: field("digest", &content.digest)?, size: content.size })
}

/// Which of these contents the caller has yet to upload.
pub async fn missing(
    State(node): State<Arc<Node>>,
    Welcome(caller): Welcome,
    JsonBody(contents): JsonBody<Vec<Content>>,
) -> Result<Json<Vec<Content>>, ApiError> {
    super::submit::check_room(&node, &caller)?;
    let shelf = node.places.inputs_of(&caller.user);
    blocking(move || {
        let mut missing = Vec::new();
        for content in contents {
            if !shelf.renew(blob(&content)?) {
                missing.push(content);
            }
        }
        // Said now, since a refusal in the middle of an upload may not be heard.
        visitors_room::check(&node, &caller.user, visitors_room::taken_by(missing.iter().map(|it| it.size)))?;
        Ok(Json(missing))
    })
    .await
}

/// The body is one line of JSON that lists the contents, and then their bytes in that order.
pub async fn upload(
    State(node): State<Arc<Node>>,
    Welcome(caller): Welcome,
    portion: Option<Extension<Portion>>,
    body: Body,
) -> Result<StatusCode, ApiError> {
    super::submit::check_room(&node, &caller)?;
    let body = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    blocking(move || {
        let mut body = BufReader::new(body);
        let mut list = Vec::new();
        while !list.ends_with(b"\n") && (list.len() as u64) < LIST_BYTES_MAX {
            let more = body.by_ref().take(LIST_BYTES_AT_ONCE).read_until(b'\n', &mut list);
            if more.map_err(ApiError::invalid)? == 0 {
                break;
            }
            if let Some(portion) = &portion {
                portion.grow_to(list.len(), !node.is_home_of(&caller.user))?;
            }
        }
        let contents: Vec<Content> = serde_json::from_slice(&list)
            .map_err(|error| ApiError::invalid(format!("the first line must list the contents: {error}")))?;
        let blobs: Vec<Blob> = contents.iter().map(blob).collect::<Result<_, _>>()?;
        if BTreeSet::from_iter(blobs.iter().map(|blob| blob.digest)).len() < blobs.len() {
            return Err(ApiError::invalid("the list names some contents twice"));
        }
        let bytes = blobs.iter().fold(0, |sum: u64, blob| sum.saturating_add(blob.size));
        let taken = visitors_room::taken_by(blobs.iter().map(|blob| blob.size));
        let _room = visitors_room::claim(&node, &caller.user, taken)?;
        let storage = &node.settings().storage;
        Space::at(&node.places.files, storage.min_free)?.check_room(bytes)?;
        if let Some(quota) = storage.files_quota.filter(|quota| bytes > *quota / 100) {
            node.janitor.wake();
            if bytes > quota {
                let message = format!(
                    "the inputs are larger than the site's whole quota of {}",
                    bytesize::ByteSize(quota)
                );
                return Err(ApiError::new(StatusCode::INSUFFICIENT_STORAGE, message));
            }
        }
        let (shelf, drafts) =
            (node.places.inputs_of(&caller.user), tempfile::tempdir_in(node.places.uploads())?);
        let incoming = |blob: Blob| Incoming {
            blob,
            partial: drafts.path().join(blob.digest.to_string()),
            offset: 0,
            complete: shelf.path(blob),
        };
        match receive(body, &blobs.into_iter().map(incoming).collect::<Vec<_>>()) {
            Ok(()) => Ok(StatusCode::NO_CONTENT),
            Err(ReceiveError::Io(error)) if error.raw_os_error().is_some() => Err(error.into()),
            Err(error) => {
                Err(ApiError::invalid(format!("{error}. Did a file change while it was being sent?")))
            }
        }
    })
    .await
}

/// One element's outputs, as a tar archive.
pub async fn outputs(
    State(node): State<Arc<Node>>,
    caller: Caller,
    Path((job, index)): Path<(String, String)>,
) -> Result<Response, ApiError> {
    let job = Job::find(&node, &caller, &job).await?;
    let index: u32 = field("index", &index)?;
    let element =
        element_page(&node, job.id, index, 1).await?.pop().filter(|element| element.result.index == index);
    let element = element.ok_or_else(|| {
        ApiError::new(StatusCode::NOT_FOUND, format!("element {index} of job {} has not come home", job.id))
    })?;
    let span = element.result.outputs;
    let body = match span.length {
        0 => Body::empty(),
        _ => Body::from_stream(ReaderStream::with_capacity(
            read_span(&node, element.attempt, span).await?,
            span.length.min(512 << 10) as usize,
        )),
    };
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar".to_owned()),
        (header::CONTENT_LENGTH, span.length.to_string()),
    ];
    Ok((headers, body).into_response())
}

pub async fn read_span(node: &Node, attempt: AttemptId, span: Span) -> io::Result<impl AsyncRead + use<>> {
    let mut bundle = tokio::fs::File::open(node.places.bundle(attempt)).await?;
    bundle.seek(SeekFrom::Start(span.offset)).await?;
    Ok(bundle.take(span.length))
}
