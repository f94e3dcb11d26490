//! Each sender here calls its card 0, as every container does.

use std::io::{Read, Write};
use std::net::TcpStream;

use inferometer_model::wire::{self, Batch};
use inferometer_model::{Device, Event, Gauge, Gpu};
use serde_json::json;

use super::node::{Node, Page, UUIDS};
use crate::binary::Serve;

fn post(serve: &Serve, path: &str, content_type: &str, body: &[u8]) {
    let mut stream = TcpStream::connect(serve.http()).unwrap();
    let headers = format!(
        "Content-Type: {content_type}\r\nContent-Length: {}",
        body.len()
    );
    write!(stream, "POST {path} HTTP/1.0\r\n{headers}\r\n\r\n").unwrap();
    stream.write_all(body).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
}

#[test]
fn a_span_gets_the_nodes_index_for_a_card_or_a_mig_device_and_keeps_its_own_otherwise() {
    let node = Node::new(2);
    node.write("nvml/1", &[("mig", "1 1"), ("mig3/uuid", "MIG-c0ffee")]);
    let serve = node.serve();
    Page::when(&serve, |page| page.0.contains("MIG-c0ffee"));
    let bare = UUIDS[1][4..].to_uppercase();
    for (op, sent, gpu, uuid) in [
        ("card", &*bare, 1, UUIDS[1]),
        ("part", "GPU-C0FFEE", 1, "MIG-c0ffee"),
        ("stranger", "GPU-feed", 0, "GPU-feed"),
    ] {
        let span = json!({
            "name": op, "startTimeUnixNano": "1000", "endTimeUnixNano": "2000",
            "attributes": [
                {"key": "inferometer.gpu", "value": {"intValue": 0}},
                {"key": "inferometer.gpu_uuid", "value": {"stringValue": sent}},
            ],
        });
        let body = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).to_string();
        post(&serve, "/v1/traces", "application/json", body.as_bytes());
        let labels = format!(r#"op="{op}",event_type="op",gpu="{gpu}",gpu_uuid="{uuid}""#);
        let count = format!("inferometer_op_duration_seconds_count{{{labels}");
        assert_eq!(Page::of(&serve).value(&count), Some(1.0), "{op}");
    }
}

#[test]
fn recorders_that_number_and_spell_one_card_differently_add_up_on_it() {
    let node = Node::new(2);
    let serve = node.serve();
    Page::when(&serve, |page| page.success("nvml/1").is_some());
    for (instance, index, uuid, bytes) in [(1, 0, UUIDS[1], 300.0), (2, 3, &UUIDS[1][4..], 40.0)] {
        let mut device = Device::from(Gpu::Index(index));
        device.uuid = Some(uuid.into());
        let batch = Batch {
            instance,
            sequence: 1,
            events: vec![Event::Level(Gauge::MemoryInUse(device), bytes)],
            ..Batch::default()
        };
        post(
            &serve,
            wire::PATH,
            "application/x-protobuf",
            &batch.encode(),
        );
    }
    let in_use = format!(
        r#"inferometer_memory_in_use_bytes{{gpu="1",gpu_uuid="{}""#,
        UUIDS[1]
    );
    assert_eq!(Page::of(&serve).value(&in_use), Some(340.0));
}
