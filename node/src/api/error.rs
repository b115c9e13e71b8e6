//! Errors as the API gives them: a status and `{"error": "..."}`.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequest, FromRequestParts, Query, Request},
    http::{StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use gridmoot_protocol::login::Refusal;
use serde::de::DeserializeOwned;

use super::{bodies, types::ErrorBody};
use crate::daemon::{Node, visitors_room::NoRoom};

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn body(self) -> ErrorBody {
        ErrorBody { error: self.message }
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        if crate::daemon::disk::is_full(&error) {
            return Self::new(
                StatusCode::INSUFFICIENT_STORAGE,
                format!("the site cannot store this: {error}. Tell its admin"),
            );
        }
        tracing::error!("a request failed: {error}");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("the node's disk failed: {error}. Tell the site's admin"),
        )
    }
}

impl From<gridmoot_protocol::codec::CodecError> for ApiError {
    fn from(error: gridmoot_protocol::codec::CodecError) -> Self {
        std::io::Error::from(error).into()
    }
}

impl From<NoRoom> for ApiError {
    fn from(refusal: NoRoom) -> Self {
        Self::new(StatusCode::INSUFFICIENT_STORAGE, refusal)
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, refusal)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self.body())).into_response()
    }
}

/// A JSON body, whatever its content type says. An empty one is `{}`.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Node>> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, node: &Arc<Node>) -> Result<Self, ApiError> {
        let body = bodies::read(request, node).await?;
        let Json(value) = Json::from_bytes(if body.is_empty() { b"{}" } else { &body })
            .map_err(|error| ApiError::invalid(error.body_text()))?;
        Ok(Self(value))
    }
}

pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(value)| Self(value))
            .map_err(|error| ApiError::invalid(error.body_text()))
    }
}

/// Parses a field of a request, naming it in the error.
pub fn field<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str, text: &str) -> Result<T, ApiError> {
    text.parse().map_err(|error| ApiError::invalid(format!("{name}: {error}")))
}
