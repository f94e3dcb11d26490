//! What every command that reads from a server shares: its address as people type it, and the
//! flags for passwords, tokens, headers and certificates.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs::File, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{StatusCode, Url};

use super::running::Failure;
use crate::net::client::{self, Client, FetchError, PemFile, Shown, Tls, TlsFiles};

// These are sent to the server that a command queries: an exporter's metrics port, or a Prometheus.
// INFEROMETER_TOKEN is for ingest only, and must never reach those.
const PASSWORD_VARIABLE: &str = "INFEROMETER_QUERY_PASSWORD";
const TOKEN_VARIABLE: &str = "INFEROMETER_QUERY_TOKEN";
const MAX_SECRET_BYTES: u64 = 64 << 10;
/// Shorter secrets are not redacted: they would match ordinary words, and the gaps would reveal
/// them.
const MIN_HIDDEN_BYTES: usize = 6;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "For a URL")]
pub(super) struct ConnectFlags {
    /// The name for basic auth; the password is in INFEROMETER_QUERY_PASSWORD or --password-file
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// A file with the password of --user
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

    /// A file with a bearer token, in place of INFEROMETER_QUERY_TOKEN
    #[arg(long, value_name = "FILE", conflicts_with = "user")]
    bearer_token_file: Option<PathBuf>,

    /// A header such as "X-Scope-OrgID: team", or @FILE with one a line; may be repeated
    #[arg(long, value_name = "HEADER")]
    header: Vec<String>,

    /// The authority to trust in place of the system's, in PEM
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// A client certificate, in PEM
    #[arg(long, value_name = "FILE")]
    cert_file: Option<PathBuf>,

    /// The key of --cert-file, in PEM
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,

    /// How long an answer may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    pub(super) timeout: Duration,
}

/// A server, and a client that is ready to ask it.
pub(super) struct Server {
    /// It has no login in it.
    pub(super) url: Url,
    pub(super) client: Client,
    has_login: bool,
    has_token: bool,
    secrets: Vec<String>,
}

/// It has no `Debug`, so that the password cannot be logged.
struct Login {
    user: String,
    password: String,
}

/// Whether `text` is meant as an address, if no file has that name.
pub(super) fn is_address(text: &str) -> bool {
    let text = text.trim();
    let authority = text.split(['/', '?']).next().unwrap_or(text);
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| {
        !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit())
    });
    let has_login = text
        .rsplit_once('@')
        .is_some_and(|(login, _)| login.contains(':') && authority.contains(':'));
    text.contains("://") || has_port || has_login || authority.eq_ignore_ascii_case("localhost")
}

impl ConnectFlags {
    /// Reads the files that the flags name, and does not connect yet. An address with neither a
    /// scheme nor a port gets `default_port`.
    pub(super) fn server(&self, address: &str, default_port: u16) -> Result<Server, Failure> {
        let has_tls = self.ca_file.is_some() || self.cert_file.is_some() || self.key_file.is_some();
        let mut url = parse(address.trim(), has_tls, default_port)
            .ok_or("the URL is malformed; write it as http://HOST:PORT or https://HOST:PORT")?;
        let is_encrypted = url.scheme() == "https";
        if has_tls && !is_encrypted {
            return Err(format!("{}: certificates need an https:// URL", Shown(&url)).into());
        }
        let login = self.login(&url)?;
        url.set_password(None)
            .and_then(|()| url.set_username(""))
            .expect("HTTP URLs have a host");

        let files = TlsFiles {
            authority: PemFile {
                setting: "--ca-file",
                path: self.ca_file.as_deref(),
            },
            certificate: PemFile {
                setting: "--cert-file",
                path: self.cert_file.as_deref(),
            },
            key: PemFile {
                setting: "--key-file",
                path: self.key_file.as_deref(),
            },
        };
        let headers = self.headers(login.as_ref())?;
        let has_login = login.is_some();
        let has_token = !has_login && headers.contains_key(AUTHORIZATION);
        let secrets = (headers.values())
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next().map(String::from))
            .chain(login.map(|login| login.password))
            .filter(|secret| secret.len() >= MIN_HIDDEN_BYTES)
            .collect();
        let builder = client::builder(&url, Tls::load(files, is_encrypted)?);
        let client = Client::new(builder.default_headers(headers).timeout(self.timeout))?;
        Ok(Server {
            url,
            client,
            has_login,
            has_token,
            secrets,
        })
    }

    /// No error quotes a header, which may be a secret.
    fn headers(&self, login: Option<&Login>) -> Result<HeaderMap, Failure> {
        let mut headers = HeaderMap::new();
        for given in &self.header {
            let lines = match given.strip_prefix('@') {
                Some(path) => read_secrets("--header", path.as_ref())?,
                None => given.clone(),
            };
            for line in lines.lines().filter(|line| !line.trim().is_empty()) {
                let (name, value) = header(line).ok_or("--header: write it as 'Name: value'")?;
                headers.try_insert(name, value)?;
            }
        }

        let has_own = headers.contains_key(AUTHORIZATION);
        let authorization = match (login, &self.bearer_token_file, has_own) {
            (Some(Login { user, password }), None, false) => {
                let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
                sensitive(&format!("Basic {encoded}"))
            }
            (None, Some(path), false) => {
                let flag = "--bearer-token-file";
                Some(bearer(flag, &read_secrets(flag, path)?)?)
            }
            (None, None, false) => (env::var(TOKEN_VARIABLE).ok())
                .filter(|token| !token.is_empty())
                .map(|token| bearer(TOKEN_VARIABLE, &token))
                .transpose()?,
            (None, None, true) => None,
            _ => {
                return Err(
                    "give only one of a user, a bearer token and an Authorization header".into(),
                );
            }
        };
        headers.extend(authorization.map(|value| (AUTHORIZATION, value)));
        Ok(headers)
    }

    fn login(&self, url: &Url) -> Result<Option<Login>, Failure> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = Some(url.username())
            .filter(|user| !user.is_empty())
            .map(decode);
        let Some(user) = self.user.clone().or(in_url) else {
            return match self.password_file {
                Some(_) => Err("--password-file: give the name as --user".into()),
                None => Ok(None),
            };
        };
        let where_to = format!("give the password in {PASSWORD_VARIABLE} or --password-file");
        if user.contains(':') {
            return Err(format!("--user takes the name alone; {where_to}").into());
        }
        let password = match (&self.password_file, url.password()) {
            (Some(path), _) => {
                let text = read_secrets("--password-file", path)?;
                text.lines().next().unwrap_or("").into()
            }
            (None, Some(password)) => decode(password),
            (None, None) => {
                env::var(PASSWORD_VARIABLE).map_err(|_| format!("--user: {where_to}"))?
            }
        };
        Ok(Some(Login { user, password }))
    }
}

/// The error leaves the path out: it may be the secret itself.
fn read_secrets(flag: &str, path: &Path) -> Result<String, String> {
    let mut text = String::new();
    (File::open(path).and_then(|file| file.take(MAX_SECRET_BYTES + 1).read_to_string(&mut text)))
        .map_err(|cause| format!("{flag}: {cause}; give the path of a text file"))?;
    if text.len() as u64 > MAX_SECRET_BYTES {
        let limit = MAX_SECRET_BYTES >> 10;
        return Err(format!(
            "{flag}: the file is over {limit} KiB; is it the right one?"
        ));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// `Name: value` as curl takes it, or `Name=value` as OpenTelemetry does.
fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once([':', '='])?;
    Some((name.trim().parse().ok()?, sensitive(value.trim())?))
}

fn bearer(setting: &str, text: &str) -> Result<HeaderValue, String> {
    let token = match text.split_whitespace().collect::<Vec<_>>()[..] {
        [token] => Some(token),
        [scheme, token] if scheme.eq_ignore_ascii_case("bearer") => Some(token),
        _ => None,
    };
    (token.and_then(|token| sensitive(&format!("Bearer {token}"))))
        .ok_or_else(|| format!("{setting}: it must hold one token and nothing else"))
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn parse(address: &str, has_tls: bool, default_port: u16) -> Option<Url> {
    let url = if address.contains("://") {
        Url::parse(address).ok()?
    } else {
        // An unknown scheme has no default port, so a written 80 or 443 stays apart from none.
        let host = if address.starts_with(':') {
            "127.0.0.1"
        } else {
            ""
        };
        let port = Url::parse(&format!("none://{host}{address}")).ok()?.port();
        let scheme = if has_tls { "https" } else { "http" };
        let mut url = Url::parse(&format!("{scheme}://{host}{address}")).ok()?;
        url.set_port(port.or(Some(default_port))).ok()?;
        url
    };
    // A password with a slash in it spills into the path, from where errors would show it.
    let has_stray_login = url.path().contains('@');
    (matches!(url.scheme(), "http" | "https") && !has_stray_login).then_some(url)
}

impl Server {
    /// `error` as a message with the server's address and a way out.
    pub(super) fn explain(&self, error: FetchError) -> Failure {
        format!("{}: {error}; {}", Shown(&self.url), self.way_out(&error)).into()
    }

    /// Text from the server, with any of our secrets that it repeats redacted.
    pub(super) fn quote(&self, words: &str) -> String {
        (self.secrets.iter()).fold(words.into(), |words, secret| words.replace(secret, "…"))
    }

    pub(super) fn way_out(&self, error: &FetchError) -> &'static str {
        match error {
            FetchError::Timeout => "raise --timeout",
            FetchError::TooLarge => "check the address",
            FetchError::Redirect(_) => "give that URL",
            FetchError::Status(StatusCode::UNAUTHORIZED) if self.has_login => {
                "check the name and the password"
            }
            FetchError::Status(StatusCode::UNAUTHORIZED) if self.has_token => "check the token",
            FetchError::Status(StatusCode::UNAUTHORIZED) => {
                "give --user, and the password in INFEROMETER_QUERY_PASSWORD or \
                 --password-file; or --bearer-token-file or --header"
            }
            FetchError::Status(StatusCode::FORBIDDEN) => "check what the credentials may read",
            FetchError::Status(StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) => {
                "try again shortly"
            }
            FetchError::Status(_) => "check the address",
            FetchError::Unanswered(cause) if cause.contains("refused") => {
                "is it running, and on that port?"
            }
            FetchError::Unanswered(cause) if cause.contains("invalid peer certificate") => {
                "give its authority as --ca-file, and a host name that its certificate has"
            }
            FetchError::Unanswered(_) if self.url.scheme() == "https" => {
                "check that it speaks TLS, and whether it wants --cert-file and --key-file"
            }
            FetchError::Unanswered(_) => "check the address, and whether it wants https://",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_needs_neither_scheme_nor_port() {
        for (typed, has_tls, meant) in [
            ("localhost", false, "http://localhost:9464/"),
            (":9000", false, "http://127.0.0.1:9000/"),
            ("node:80/metrics", false, "http://node/metrics"),
            ("[::1]:9000", true, "https://[::1]:9000/"),
            ("HTTPS://Node/gpu/", false, "https://node/gpu/"),
        ] {
            assert!(is_address(typed), "{typed}");
            assert_eq!(parse(typed, has_tls, 9464).unwrap().as_str(), meant);
        }
    }

    #[test]
    fn the_names_of_files_are_no_addresses() {
        for name in [
            "trace.json",
            "runs/12:30/a.csv",
            "a@b.json",
            "2026-01-01T10:00:00.json",
        ] {
            assert!(!is_address(name), "{name}");
        }
    }
}
