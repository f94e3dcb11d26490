//! What stands between a port and its routes: the token, and the choice of protocol.

use std::sync::Arc;

use axum::extract::Request;
use axum::{Router, middleware, middleware::Next};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use super::{grpc, refuse};
use crate::net::Tokens;
use crate::sources::ingest::{Ingest, body::Incoming, refusal::Reason};

/// Refuses a request without a token, and neither waits for its body nor holds any of it.
pub(crate) fn with_token(routes: Router, tokens: Tokens, ingest: Arc<Ingest>) -> Router {
    routes.layer(middleware::from_fn(move |request: Request, next: Next| {
        let (tokens, ingest) = (tokens.clone(), Arc::clone(&ingest));
        async move {
            let Err(message) = tokens.check(request.headers()).await else {
                return next.run(request).await;
            };
            let (head, body) = request.into_parts();
            drop(Incoming::new(body, &ingest.budget));
            refuse(
                &ingest,
                &head.headers,
                Reason::Unauthenticated.because(message),
            )
        }
    }))
}

/// Both transports on one port.
pub(crate) fn grpc_or_http(grpc: Router, http: Router) -> Router {
    Router::new().fallback(async move |request: Request| {
        let is_grpc = grpc::is_grpc(request.headers());
        let routes = if is_grpc { grpc } else { http };
        TowerToHyperService::new(routes).call(request).await
    })
}
