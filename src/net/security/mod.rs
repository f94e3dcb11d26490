//! Who may use a port: TLS and passwords from a web config file, and a bearer token for ingest.

mod algorithms;
mod file;
mod passwords;
mod reload;
mod tls;
mod token;
mod web;

use axum::http::{HeaderMap, header::AUTHORIZATION};

pub(crate) use token::Tokens;
pub(crate) use web::WebConfig;

/// What follows `scheme` in a request's `Authorization` header.
fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    (given.eq_ignore_ascii_case(scheme)).then(|| credentials.trim())
}
