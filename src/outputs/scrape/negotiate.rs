//! Chooses a scrape's format and compression from its `Accept` and `Accept-Encoding` headers.

use axum::http::header::{ACCEPT, ACCEPT_ENCODING, HeaderMap, HeaderName};

use super::Format;

/// The supported format of the greatest weight, the first of equals, or else text.
pub(super) fn format(headers: &HeaderMap) -> Format {
    let supported = choices(headers, ACCEPT)
        .filter(|choice| choice.weight() > 0.0)
        .filter_map(|choice| Some((choice.format()?, choice.weight())));
    let best = supported.reduce(|best, next| if next.1 > best.1 { next } else { best });
    best.map_or(Format::Text, |(format, _)| format)
}

pub(super) fn accepts_gzip(headers: &HeaderMap) -> bool {
    let named = |name| choices(headers, ACCEPT_ENCODING).find(|choice| choice.is(name));
    (named("gzip").or_else(|| named("*"))).is_some_and(|choice| choice.weight() > 0.0)
}

fn choices(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = Choice<'_>> {
    (headers.get_all(name).into_iter())
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','))
        .map(|choice| {
            let (name, parameters) = choice.split_once(';').unwrap_or((choice, ""));
            Choice { name, parameters }
        })
}

/// One entry of a weighted list, such as `text/plain;version=0.0.4;q=0.5`.
struct Choice<'a> {
    name: &'a str,
    parameters: &'a str,
}

impl Choice<'_> {
    fn is(&self, name: &str) -> bool {
        self.name.trim().eq_ignore_ascii_case(name)
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        (self.parameters.split(';'))
            .filter_map(|parameter| parameter.split_once('='))
            .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim().trim_matches('"'))
    }

    fn weight(&self) -> f32 {
        self.parameter("q")
            .map_or(1.0, |q| q.parse().unwrap_or(0.0))
    }

    fn format(&self) -> Option<Format> {
        let allows = |version| self.parameter("version").is_none_or(|v| v == version);
        if self.is("application/vnd.google.protobuf") {
            let delimited = self.parameter("proto") == Some("io.prometheus.client.MetricFamily")
                && self.parameter("encoding") == Some("delimited");
            delimited.then_some(Format::Protobuf)
        } else if self.is("application/openmetrics-text") {
            allows("1.0.0").then_some(Format::OpenMetrics)
        } else if self.is("text/plain") {
            allows("0.0.4").then_some(Format::Text)
        } else {
            (self.is("text/*") || self.is("*/*")).then_some(Format::Text)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(name: HeaderName, lines: &str) -> HeaderMap {
        (lines.lines())
            .map(|line| (name.clone(), line.parse().unwrap()))
            .collect()
    }

    #[test]
    fn the_heaviest_supported_format_wins() {
        use Format::*;
        let protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily";
        let open = "application/openmetrics-text";
        for (accept, expected) in [
            (String::new(), Text),
            ("*/*".into(), Text),
            ("application/json".into(), Text),
            (open.into(), OpenMetrics),
            (format!("{open};q=0"), Text),
            (format!("{open};q=NaN"), Text),
            (format!("{open};version=2.0.0"), Text),
            (format!("{open};q=0.5,*/*"), Text),
            (format!("{open},text/plain"), OpenMetrics),
            (format!("text/plain;q=0.1\n{open};q=0.2"), OpenMetrics),
            (
                format!("text/plain;version=1.0.0,{open};q=0.1"),
                OpenMetrics,
            ),
            (
                r#"Application/OpenMetrics-Text ; Version="1.0.0""#.into(),
                OpenMetrics,
            ),
            (format!("{protobuf};encoding=text"), Text),
            (
                format!("{open};q=0.5, {protobuf};encoding=delimited;q=0.6"),
                Protobuf,
            ),
            (
                format!("{protobuf};encoding=delimited;q=0.4,{open};q=0.5"),
                OpenMetrics,
            ),
        ] {
            assert_eq!(format(&headers(ACCEPT, &accept)), expected, "{accept}");
        }
    }

    #[test]
    fn gzip_is_used_only_where_it_has_weight() {
        for (accept, expected) in [
            ("", false),
            ("identity", false),
            ("br, zstd", false),
            ("gzip", true),
            ("deflate, GZIP ; q=0.1", true),
            ("gzip;q=0", false),
            ("gzip; q=0.000, identity", false),
            ("*", true),
            ("*;q=0", false),
            ("*, gzip;q=0", false),
        ] {
            let headers = headers(ACCEPT_ENCODING, accept);
            assert_eq!(accepts_gzip(&headers), expected, "{accept}");
        }
    }
}
