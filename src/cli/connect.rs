//! What every command that reads from a server shares: its address as people type it, and the
//! flags for passwords and certificates.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs::File, time::Duration};

use percent_encoding::percent_decode_str;
use reqwest::{StatusCode, Url};

use super::running::Failure;
use crate::client::{Client, FetchError, Login, PemFile, Shown, Tls, TlsFiles};

const PASSWORD_VARIABLE: &str = "INFEROMETER_PASSWORD";
const MAX_PASSWORD_BYTES: u64 = 4096;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "For a URL")]
pub(super) struct ConnectFlags {
    /// The name for basic auth; the password is in INFEROMETER_PASSWORD or --password-file
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// A file with the password of --user
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,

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
        let has_login = login.is_some();
        let client = Client::new(&url, Tls::load(files, is_encrypted)?, login, self.timeout)?;
        Ok(Server {
            url,
            client,
            has_login,
        })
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
            (Some(path), _) => read_password(path)?,
            (None, Some(password)) => decode(password),
            (None, None) => {
                env::var(PASSWORD_VARIABLE).map_err(|_| format!("--user: {where_to}"))?
            }
        };
        Ok(Some(Login { user, password }))
    }
}

/// The error leaves the path out: it may be the password itself.
fn read_password(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    (File::open(path).and_then(|file| file.take(MAX_PASSWORD_BYTES).read_to_string(&mut text)))
        .map_err(|cause| format!("--password-file: {cause}; give the path of a text file"))?;
    Ok(text
        .trim_start_matches('\u{feff}')
        .lines()
        .next()
        .unwrap_or("")
        .into())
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
        let way_out = match &error {
            FetchError::Timeout => "raise --timeout",
            FetchError::TooLarge => "check the address",
            FetchError::Redirect(_) => "give that URL",
            FetchError::Status(StatusCode::UNAUTHORIZED) if self.has_login => {
                "check the name and the password"
            }
            FetchError::Status(StatusCode::UNAUTHORIZED) => {
                "give --user, and the password in INFEROMETER_PASSWORD or --password-file"
            }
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
        };
        format!("{}: {error}; {way_out}", Shown(&self.url)).into()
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
