//! The tables in docs/metrics.md follow from the catalogue and the grids.

use std::{env, fs};

use inferometer_model::Layout;
use inferometer_model::catalogue::{self, prometheus_label};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/metrics.md");

fn metrics() -> String {
    let rows = catalogue::ALL.iter().map(|metric| {
        let labels: Vec<_> = (metric.labels.iter())
            .map(|label| format!("`{}`", prometheus_label(label)))
            .collect();
        format!(
            "| `{}` | {} | {} | {} | `{}` (`{}`) |\n",
            metric.prometheus_name(),
            format!("{:?}", metric.kind).to_lowercase(),
            labels.join(", "),
            metric.help,
            metric.name,
            metric.unit,
        )
    });
    "| Prometheus name | type | labels | meaning | OTLP name (unit) |\n\
     | --- | --- | --- | --- | --- |\n"
        .to_owned()
        + &rows.collect::<String>()
}

fn buckets() -> String {
    let rows = [
        ("ops", Layout::Op),
        ("steps", Layout::Step),
        ("stages", Layout::Stage),
        ("inter-token latency, time per output token", Layout::Token),
        ("time to first token", Layout::FirstToken),
        ("requests", Layout::Request),
        ("prompt and reply lengths, in tokens", Layout::Length),
    ]
    .map(|(name, layout)| {
        let grid = layout.grid();
        let bounds: Vec<_> = grid.bounds().iter().map(f64::to_string).collect();
        format!("| {name} | {} | {} |\n", grid.scale(), bounds.join(" "))
    });
    "| histogram | schema | classic bounds in seconds |\n| --- | --- | --- |\n".to_owned()
        + &rows.concat()
}

fn with_table(page: &str, name: &str, table: &str) -> String {
    let (start, end) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
    let (before, rest) = page.split_once(&start).expect(&start);
    let (_, after) = rest.split_once(&end).expect(&end);
    [before, &start, "\n", table, "\n", &end, after].concat()
}

#[test]
fn the_reference_lists_every_metric_and_bucket() {
    let page = fs::read_to_string(PAGE).unwrap();
    let expected = with_table(&page, "metrics", &metrics());
    let expected = with_table(&expected, "buckets", &buckets());
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &expected).unwrap();
    }
    assert!(
        fs::read_to_string(PAGE).unwrap() == expected,
        "docs/metrics.md is out of date; run `UPDATE_DOCS=1 cargo test --test integration scrape_reference`"
    );
}
