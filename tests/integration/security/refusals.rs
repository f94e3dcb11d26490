//! Settings that stop start-up: the message names the setting, and repeats no secret.

use super::files::{CLIENT_CERTIFICATES, Files, TLS, user};
use crate::binary::{refusal, serve};

const SECRET: &str = "hunter2";

fn refusal_of(files: &Files, yaml: &str) -> String {
    let config = files.write("web.yml", yaml);
    let message = refusal(&mut serve(&["--web-config", &config]));
    assert!(
        message.contains(&format!("--web-config: {config}")),
        "{message}"
    );
    message
}

#[test]
fn a_tls_setting_that_cannot_be_honoured_is_refused_by_name() {
    let files = Files::new();
    for (line, expected) in [
        (
            "min_version: TLS11",
            ":4: min_version: `TLS11` is not supported",
        ),
        (
            "min_version: TLS13\n  max_version: TLS12",
            "above max_version",
        ),
        (
            "client_auth_type: RequireAnyClientCert",
            "`RequireAnyClientCert` is not supported",
        ),
        (
            "client_auth_type: RequireAndVerifyClientCert",
            "give client_ca_file",
        ),
        ("client_ca_file: ca.crt", "set client_auth_type"),
        ("client_allowed_sans: [a]", "client_allowed_sans needs"),
        ("client_allowed_sans: []", "client_allowed_sans is empty"),
        ("client_allowed_sans: a", ":4: expected"),
        (
            "cipher_suites: [TLS_RSA_WITH_AES_128_CBC_SHA]",
            "`TLS_RSA_WITH_AES_128_CBC_SHA` is not",
        ),
        (
            "curve_preferences: [CurveP521]",
            "`CurveP521` is not supported",
        ),
        ("cert: text", "cert and cert_file are both given"),
        ("certfile: server.crt", ":4: `certfile` is no setting"),
        ("key_file: server.key", ":4: this key is given twice"),
    ] {
        let message = refusal_of(&files, &format!("{TLS}  {line}\n"));
        assert!(message.contains(expected), "{line}: {message}");
    }
}

#[test]
fn any_other_fault_in_the_file_is_named() {
    let files = Files::new();
    files.write("other.key", &files.authority.issue("a").key);
    let headers = |entry| format!("http_server_config: {{headers: {{{entry}}}}}");
    for (yaml, expected) in [
        (
            TLS.replace("server.key", "other.key"),
            "key_file: it does not fit",
        ),
        (
            TLS.replace("server.key", "server.crt"),
            "no unencrypted private key",
        ),
        (
            TLS.replace("server.crt", "server.key"),
            "no whole certificate",
        ),
        (
            TLS.replace("server.crt", "absent.crt"),
            ":2: cert_file: No such file",
        ),
        (TLS.replace("  key_file: server.key\n", ""), "give key_file"),
        (
            format!("tls_server_config:\n{CLIENT_CERTIFICATES}"),
            "no certificate",
        ),
        (
            "tls_server_config: {min_version: TLS13}".into(),
            "no certificate",
        ),
        (
            "rate_limit: {interval: 1s, burst: 5}".into(),
            "rate_limit is not supported",
        ),
        (
            "basic_auth_user: {}".into(),
            "`basic_auth_user` is no setting",
        ),
        (headers("Server: a"), "`Server` cannot be set"),
        (headers("X-Frame-Options: always"), "deny or sameorigin"),
        ("#".repeat(1 << 20) + "\n", "larger than 1 MiB"),
    ] {
        let message = refusal_of(&files, &yaml);
        assert!(message.contains(expected), "{expected}: {message}");
    }
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    let files = Files::new();
    let key = files.authority.issue("a").key;
    let key_line = key.lines().nth(2).unwrap();
    for yaml in [
        format!("basic_auth_users:\n  prom: {SECRET}\n"),
        format!("basic_auth_users:\n  prom:{SECRET}\n"),
        format!("basic_auth_users:\n  prom: \"{SECRET}\n"),
        format!("basic_auth_users:\n  prom: *{SECRET}\n"),
        format!("basic_auth_users:\n\tprom: {SECRET}\n"),
        format!("basic_auth_users:\nprom: {SECRET}\n"),
        format!("basic_auth_users: [prom, {SECRET}]\n"),
        format!("basic_auth_users: {{prom:{SECRET}}}\n"),
        format!("http_server_config: {{http2: {SECRET}}}\n"),
        format!("tls_server_config:\n  key_file: {key:?}\n"),
        format!("tls_server_config:\n  min_version: {key:?}\n"),
        format!("tls_server_config:\n  key: |\n{key}"),
        format!("{key_line}: a"),
        key.clone(),
    ] {
        let message = refusal_of(&files, &yaml);
        assert!(
            !message.contains(SECRET) && !message.contains(key_line),
            "{message}"
        );
    }
}

#[test]
fn a_fault_in_the_ingest_settings_names_its_flag_and_not_the_token() {
    let files = Files::new();
    let (tls, plain) = (files.write("tls.yml", TLS), files.write("plain.yml", ""));
    let users = files.write("users.yml", &format!("{TLS}{}", user("a", "b")));
    let (spaced, joined) = (format!("Bearer {SECRET}"), format!("--token={SECRET}"));
    let port = "--otlp-tls=127.0.0.1:0";
    for (flags, token, expected) in [
        (&[][..], Some(" "), "INFEROMETER_TOKEN: the token is empty"),
        (
            &[],
            Some(&spaced),
            "INFEROMETER_TOKEN: the token has a space",
        ),
        (
            &["--token-file", &plain],
            None,
            "--token-file: the token is empty",
        ),
        (&["--token-file", SECRET], None, "--token-file: cannot read"),
        (&["--token-file", &plain], Some(SECRET), "keep one"),
        (&[&joined], None, "--token-file"),
        (&[port], None, "--otlp-tls: give its certificate"),
        (&["--otlp-tls-config", &tls], None, "give its port"),
        (
            &[port, "--otlp-tls-config", &plain],
            None,
            "give tls_server_config",
        ),
        (
            &[port, "--otlp-tls-config", &users],
            None,
            "basic_auth_users is not used",
        ),
    ] {
        let message = refusal(serve(flags).envs(token.map(|token| ("INFEROMETER_TOKEN", token))));
        assert!(
            message.contains(expected) && !message.contains(SECRET),
            "{message}"
        );
    }
}
