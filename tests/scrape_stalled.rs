//! A scraper that stops reading a page that is larger than the socket's buffers.

mod scraper;

use std::{io::Read, net::TcpStream, time::Duration};

use inferometer::recorder::{EventType, Gpu, Op};
use scraper::{get, value};

#[test]
fn a_stalled_scraper_holds_up_neither_recording_nor_scrapes_nor_shutdown() {
    let exporter = inferometer::embed("127.0.0.1:0").unwrap();
    let address = exporter.local_addr();
    let call =
        |name: &str| Op::new(name, EventType::Op, Gpu::None).record(Duration::from_millis(1));
    (0..1500).for_each(|n| call(&format!("{n:x>250}")));

    let mut silent = TcpStream::connect(address).unwrap();
    let stalled = get(address, "/metrics", &[]);
    let resumed = get(address, "/metrics", &[]);
    call("later");

    let later = "inferometer_op_duration_seconds_count{op=\"later\"";
    let fresh = get(address, "/metrics", &[]).text();
    assert_eq!(value(&fresh, later), Some(1.0));

    let resumed = resumed.text();
    assert_eq!(value(&resumed, later), None);
    assert_eq!(resumed.matches("_seconds_count{op=\"xx").count(), 1500);

    exporter.shutdown();
    assert!(
        stalled.bytes().len() < resumed.len() - 4096,
        "it had not stalled"
    );
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}
