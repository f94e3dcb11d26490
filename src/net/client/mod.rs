//! The HTTP client settings that the push and the commands share.

#[cfg(feature = "cli")]
mod blocking;
mod tls;

use std::{fmt, net::IpAddr};

use reqwest::{Url, redirect};

#[cfg(feature = "cli")]
pub(crate) use blocking::{Client, FetchError};
pub(crate) use tls::{PemFile, SettingError, Tls, TlsFiles};

pub(crate) const USER_AGENT: &str = concat!("inferometer/", env!("CARGO_PKG_VERSION"));

pub(crate) fn builder(server: &Url, tls: Tls) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls.http)
        .user_agent(USER_AGENT)
        // A redirect would carry a secret to another host, or pass a login page as success.
        .redirect(redirect::Policy::none());
    if is_loopback(server) {
        builder.no_proxy()
    } else {
        builder
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or("").trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// A URL without the login and the query, either of which may hold a secret.
pub(crate) struct Shown<'a>(pub(crate) &'a Url);

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.0.path().trim_end_matches('/');
        write!(f, "{}{path}", self.0.origin().ascii_serialization())
    }
}
