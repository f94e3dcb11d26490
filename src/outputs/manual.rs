//! The manual at `/docs`, so that an alert's runbook opens without a copy of the repository.

use axum::{Router, response::Response, routing::get};
use pulldown_cmark::{Event, Options, Parser, Tag, html};

use super::page::{HTML, reply};

macro_rules! pages {
    ($($name:literal,)+) => {
        [$(($name, include_str!(concat!("../../docs/", $name)))),+]
    };
}

static PAGES: &[(&str, &str)] = &pages! {
    "quick-start.md",
    "concepts.md",
    "install.md",
    "engines.md",
    "gpus.md",
    "alerts.md",
    "find-a-cause.md",
    "troubleshooting.md",
    "instrument.md",
    "reference.md",
    "performance.md",
    "contributing.md",
};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<link rel="icon" href="../live/icon.svg">
<link rel="stylesheet" href="../live/page.css">
"#;

pub(super) fn routes() -> Router {
    PAGES.iter().fold(Router::new(), |router, &(name, text)| {
        router.route(&format!("/docs/{name}"), get(async move || render(text)))
    })
}

fn title(text: &str) -> &str {
    text.lines()
        .next()
        .unwrap_or_default()
        .trim_start_matches("# ")
}

fn render(text: &str) -> Response {
    let mut page = format!(
        "{HEAD}<title>{} · inferometer</title>\n<header>",
        title(text)
    );
    for (name, text) in PAGES {
        page += &format!(r#"<a href="{name}">{}</a> "#, title(text));
    }
    page += "</header>\n<article>";
    // Links and pictures that lead out of the manual, to the repository's files, are left as text.
    let mut is_outside = false;
    let events = Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter();
    let events = events.filter_map(|(mut event, place)| {
        match &mut event {
            Event::Start(Tag::Heading { id, .. }) => *id = Some(anchor(&text[place]).into()),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                is_outside = dest_url.contains('/') && !dest_url.starts_with("http");
                return (!is_outside).then_some(event);
            }
            Event::End(_) if std::mem::take(&mut is_outside) => return None,
            _ => {}
        }
        Some(event)
    });
    html::push_html(&mut page, events);
    reply(HTML, page + "</article>")
}

/// As GitHub makes it from a heading, so that one link works in both places.
fn anchor(heading: &str) -> String {
    let mut words = heading.trim_start_matches('#').trim().to_lowercase();
    words.retain(|letter| letter.is_alphanumeric() || "_- ".contains(letter));
    words.replace(' ', "-")
}
