//! `--web-config` on the port of `/metrics`.

use std::{net::TcpStream, thread, time::Duration};

use rustls::version::{TLS12, TLS13};
use rustls::{CipherSuite, NamedGroup};

use super::client::{Client, basic, eventually};
use super::files::{Authority, CLIENT_CERTIFICATES, Files, TLS, user};
use crate::binary::Serve;
use crate::scraper::get;

fn serve(files: &Files, yaml: &str) -> Serve {
    Serve::start(&["--web-config", &files.write("web.yml", yaml)], &[])
}

fn status_as(serve: &Serve, login: &str) -> u16 {
    get(serve.address, "/metrics", &[&basic(login)]).status
}

#[test]
fn a_file_that_sets_nothing_leaves_the_port_open_and_warns() {
    let nulls = "tls_server_config:\nhttp_server_config:\nbasic_auth_users:\n";
    let blanks = "tls_server_config: {cert_file: ''}\nrate_limit: {interval: 0, burst: 0}";
    for yaml in ["", "# later\n", nulls, blanks] {
        let serve = serve(&Files::new(), yaml);
        assert_eq!(get(serve.address, "/metrics", &[]).status, 200);
        assert!(serve.stop().contains("so the port is open"));
    }
}

#[test]
fn a_certificate_is_served_from_files_beside_the_config_or_inline() {
    let files = Files::new();
    let pair = files.authority.issue("127.0.0.1");
    let inline = format!(
        "tls_server_config:\n  cert: |\n    {}\n  key: {:?}\n",
        pair.cert.replace('\n', "\n    "),
        pair.key
    );
    let from_windows = format!("\u{feff}{}", TLS.replace('\n', "\r\n"));
    for yaml in [TLS, &inline, &from_windows] {
        let serve = serve(&files, yaml);
        let _stalled = TcpStream::connect(serve.address).unwrap();
        let client = Client::new(&files.authority, None);
        assert_eq!(client.scrape(serve.address), Some(200));
        assert!(serve.stop().contains("serving https://"));
    }
}

#[test]
fn a_client_certificate_must_come_from_the_authority() {
    let files = Files::new();
    let (own, foreign) = (files.authority.issue("a"), Authority::new().issue("a"));
    let optional =
        CLIENT_CERTIFICATES.replace("RequireAndVerifyClientCert", "VerifyClientCertIfGiven");
    for (policy, anonymous) in [(CLIENT_CERTIFICATES, None), (&optional, Some(200))] {
        let serve = serve(&files, &format!("{TLS}{policy}"));
        let scrape = |identity| Client::new(&files.authority, identity).scrape(serve.address);
        assert_eq!(scrape(Some(&own)), Some(200));
        assert_eq!(scrape(Some(&foreign)), None);
        assert_eq!(scrape(None), anonymous);
    }
}

#[test]
fn only_the_allowed_names_get_in() {
    let files = Files::new();
    let allowed = [
        "prom.test",
        "127.0.0.9",
        "::1",
        "spiffe://test/prom",
        "prom@a.test",
    ];
    let yaml = format!("{TLS}{CLIENT_CERTIFICATES}  client_allowed_sans: {allowed:?}\n");
    let serve = serve(&files, &yaml);
    let scrape = |name| {
        let identity = files.authority.issue(name);
        Client::new(&files.authority, Some(&identity)).scrape(serve.address)
    };
    for name in allowed {
        assert_eq!(scrape(name), Some(200), "{name}");
    }
    for name in [
        "a.prom.test",
        "*.test",
        "127.0.0.8",
        "spiffe://test/prom/a",
        "b@a.test",
    ] {
        assert_eq!(scrape(name), None, "{name}");
    }
    assert!(serve.stop().contains("no name in client_allowed_sans"));
}

#[test]
fn the_bounds_on_the_version_hold() {
    let files = Files::new();
    for (bound, inside, outside) in [
        ("min_version: TLS13", &TLS13, &TLS12),
        ("max_version: tls1.2", &TLS12, &TLS13),
    ] {
        let serve = serve(&files, &format!("{TLS}  {bound}\n"));
        let client = |version| Client::with_versions(&files.authority, None, &[version]);
        assert_eq!(client(inside).scrape(serve.address), Some(200));
        assert_eq!(client(outside).scrape(serve.address), None);
    }
}

#[test]
fn the_listed_cipher_curve_and_protocol_are_the_ones_agreed() {
    let files = Files::new();
    let mut client = Client::with_versions(&files.authority, None, &[&TLS12]);
    client.0.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let usual = client.connect(serve(&files, TLS).address).unwrap().conn;
    assert_eq!(usual.alpn_protocol(), Some(&b"h2"[..]));

    let yaml = format!(
        "{TLS}  cipher_suites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, TLS_AES_128_GCM_SHA256]\n  \
         curve_preferences: [CurveP384]\nhttp_server_config:\n  http2: false\n"
    );
    let agreed = client.connect(serve(&files, &yaml).address).unwrap().conn;
    assert_eq!(
        agreed.negotiated_cipher_suite().unwrap().suite(),
        CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
    );
    let curve = agreed.negotiated_key_exchange_group().unwrap();
    assert_eq!(curve.name(), NamedGroup::secp384r1);
    assert_eq!(agreed.alpn_protocol(), Some(&b"http/1.1"[..]));
}

#[test]
fn every_route_but_the_probes_needs_the_password() {
    let headers =
        "http_server_config:\n  headers:\n    X-Frame-Options: deny\n    X-XSS-Protection: 1\n";
    let serve = serve(&Files::new(), &(user("prom", "pä:ss word") + headers));
    for path in ["/", "/metrics", "/healthz/../metrics", "/nothing"] {
        let reply = get(serve.address, path, &[]);
        assert_eq!(reply.status, 401, "{path}");
        assert!(
            reply
                .header("www-authenticate")
                .unwrap()
                .starts_with("Basic")
        );
        assert_eq!(reply.header("x-frame-options"), Some("deny"));
        assert_eq!(reply.header("x-xss-protection"), Some("1"));
    }
    for path in ["/healthz", "/readyz"] {
        assert_eq!(get(serve.address, path, &[]).status, 200);
    }
    assert_eq!(status_as(&serve, "prom:pä:ss word"), 200);
    for wrong in ["prom:pä", "prom:", "prom", "other:pä:ss word", ":"] {
        assert_eq!(status_as(&serve, wrong), 401, "{wrong}");
    }
    assert!(!serve.stop().contains("ss word"));
}

#[test]
fn probes_have_a_plain_port_that_gives_nothing_else_away() {
    let files = Files::new();
    let config = files.write("web.yml", &format!("{TLS}{CLIENT_CERTIFICATES}"));
    let flags = ["--web-config", &config, "--probe-listen", "127.0.0.1:0"];
    let serve = Serve::start(&flags, &[]);
    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 404)] {
        assert_eq!(get(serve.probes(), path, &[]).status, status);
    }
}

#[test]
fn a_renewed_certificate_is_served_without_a_restart() {
    let (files, next) = (Files::new(), Authority::new());
    let serve = serve(&files, TLS);
    let client = Client::new(&next, None);
    assert_eq!(client.scrape(serve.address), None);

    files.write_server(&next);
    eventually(|| client.scrape(serve.address) == Some(200));
}

#[test]
fn a_changed_password_replaces_the_remembered_one() {
    let files = Files::new();
    let serve = serve(&files, &user("prom", "old"));
    assert_eq!(status_as(&serve, "prom:old"), 200);

    files.write("web.yml", &user("prom", "new"));
    eventually(|| status_as(&serve, "prom:new") == 200);
    assert_eq!(status_as(&serve, "prom:old"), 401);
}

#[test]
fn a_file_that_is_cut_short_never_opens_the_port() {
    let files = Files::new();
    let parts = [
        TLS,
        CLIENT_CERTIFICATES,
        "  client_allowed_sans: [a]\n",
        &user("prom", "pw"),
    ];
    let client = Client::new(&files.authority, Some(&files.authority.issue("a")));
    let started = [0, 1, 2, 3].map(|kept| {
        let name = format!("{kept}.yml");
        let serve = Serve::start(&["--web-config", &files.write(&name, &parts.concat())], &[]);
        files.write(&name, &parts[..kept].concat());
        serve
    });
    thread::sleep(Duration::from_secs(1));

    let changes = [
        "TLS on or off",
        "client_auth_type",
        "client_allowed_sans",
        "basic_auth_users",
    ];
    for (serve, change) in started.into_iter().zip(changes) {
        assert_eq!(client.scrape(serve.address), Some(401));
        assert!(serve.stop().contains(&format!("{change} takes a restart")));
    }
}
