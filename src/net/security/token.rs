//! The bearer token that senders show to the ingest ports.

use std::{path::Path, sync::Arc};

use axum::http::HeaderMap;
use ring::digest::{Digest, SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use super::{credentials, file, reload::Reloaded};

const MISSING: &str = "this exporter needs a token; send the header `authorization: Bearer TOKEN`";
const WRONG: &str = "the bearer token is wrong; send the one that the exporter was given";

/// The accepted tokens. They are held as digests, so that comparing them reveals no length.
#[derive(Clone)]
pub(crate) struct Tokens(Arc<Reloaded<Vec<Digest>>>);

impl Tokens {
    pub(crate) fn fixed(token: String) -> Result<Self, String> {
        Reloaded::new(move |_| parse(&token)).map(Self)
    }

    /// Messages leave the path out: it may be a token that was given in its place.
    pub(crate) fn follow(path: &Path) -> Result<Self, String> {
        let path = path.to_owned();
        let load = move |_: Option<&_>| {
            parse(&file::read(&path).map_err(|cause| {
                format!("cannot read the token: {cause}; give the path of a file that holds it")
            })?)
        };
        Reloaded::new(load).map(Self)
    }

    /// The error is for the sender.
    pub(crate) async fn check(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let token = credentials(headers, "Bearer").ok_or(MISSING)?;
        let known = self.0.get().await;
        is_among(token, &known).then_some(()).ok_or(WRONG)
    }
}

/// One token a line, so that an old and a new one can overlap.
fn parse(text: &str) -> Result<Vec<Digest>, String> {
    let tokens: Vec<&str> = (text.lines().map(str::trim))
        .filter(|line| !line.is_empty())
        .collect();
    let is_sendable = |token: &&str| token.bytes().all(|byte| byte.is_ascii_graphic());
    if tokens.is_empty() {
        Err("the token is empty; give one, or leave the setting out to need none".into())
    } else if !tokens.iter().all(is_sendable) {
        Err("the token has a space or a character beyond ASCII; give the token alone".into())
    } else {
        Ok(tokens.into_iter().map(hash).collect())
    }
}

fn hash(token: &str) -> Digest {
    digest(&SHA256, token.as_bytes())
}

fn is_among(token: &str, known: &[Digest]) -> bool {
    let token = hash(token);
    let same = known.iter().map(|one| one.as_ref().ct_eq(token.as_ref()));
    same.fold(Choice::from(0), |any, one| any | one).into()
}
