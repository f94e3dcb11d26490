use std::{fs, process::Command};

use super::node::{Node, Page, readings};
use crate::binary;

const BUSY: &str = "hw_gpu_utilization_ratio general";

fn add_card(node: &Node, name: &str, slot: &str, files: &[(&str, &str)]) {
    let device = format!("sys/class/drm/{name}/device");
    let uevent = format!("DRIVER=amdgpu\nPCI_ID=1002:74A1\nPCI_SLOT_NAME={slot}\n");
    node.write(&device, &[("uevent", &uevent)]);
    node.write(&device, files);
}

/// A file that blocks whoever opens it.
fn add_pipe(node: &Node, card: &str, name: &str) {
    let path = node.path(&format!("sys/class/drm/{card}/device/{name}"));
    assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
}

#[test]
fn an_instinct_card_gives_base_units_and_its_blocking_file_is_never_opened() {
    let node = Node::new(0);
    let files = [
        ("unique_id", "8e2c1a0f5b7d3c41\n"),
        ("product_name", "Instinct \"MI300X\"\n"),
        ("gpu_busy_percent", "100\n"),
        ("mem_busy_percent", "45\n"),
        ("mem_info_vram_total", "206141652992\n"),
        ("mem_info_vram_used", "N/A\n"),
        ("hwmon/hwmon3/power1_average", ""),
        ("hwmon/hwmon3/power1_input", "612500000\n"),
        ("hwmon/hwmon3/power1_cap", "750000000\n"),
        ("hwmon/hwmon3/temp2_input", "71500\n"),
        ("hwmon/hwmon3/temp2_label", "junction\n\0\0\0"),
        ("hwmon/hwmon3/temp2_crit", "100000\n"),
        ("hwmon/hwmon3/temp2_emergency", "110000\n"),
        ("hwmon/hwmon3/temp3_input", "-5000\n"),
        ("hwmon/hwmon3/in0_input", "850\n"),
        ("hwmon/hwmon3/in0_label", "vddgfx\n"),
        ("hwmon/hwmon3/freq1_input", "2100000000\n"),
        ("hwmon/hwmon3/freq1_label", "sclk\n"),
    ];
    add_card(&node, "card1", "0000:05:00.0", &files);
    add_pipe(&node, "card1", "pcie_bw");
    let page = Page::when(&node.serve(), |page| page.success("amdgpu/0").is_some());

    let mut card = page.card(0);
    card.retain(|name, _| !name.starts_with("inferometer_gpu_info"));
    let expected = [
        (BUSY, 1.0),
        ("inferometer_gpu_memory_activity_ratio", 0.45),
        ("hw_gpu_memory_limit_bytes", 206_141_652_992.0),
        ("hw_power_watts", 612.5),
        ("inferometer_gpu_power_limit_watts", 750.0),
        ("hw_temperature_celsius junction", 71.5),
        ("hw_temperature_celsius temp3", -5.0),
        ("hw_temperature_limit_celsius junction high.degraded", 100.0),
        ("hw_temperature_limit_celsius junction high.critical", 110.0),
        ("hw_voltage_volts vddgfx", 0.85),
        ("inferometer_gpu_clock_hertz compute", 2.1e9),
    ];
    assert_eq!(card, readings(&expected));
    assert!(
        page.0
            .contains(r#"gpu_uuid="GPU-8e2c1a0f5b7d3c41",hw_id="card1""#)
    );
    assert!(page.0.contains(r#"hw_model="Instinct \"MI300X\"""#));
}

#[test]
fn only_amdgpu_cards_are_counted_and_in_the_order_of_the_bus() {
    let node = Node::new(0);
    add_card(&node, "card2", "0000:c5:00.0", &[("gpu_busy_percent", "2")]);
    add_card(
        &node,
        "card10",
        "0000:05:00.0",
        &[("gpu_busy_percent", "10")],
    );
    add_card(&node, "card2-DP-1", "0000:01:00.0", &[]);
    add_card(&node, "renderD128", "0000:02:00.0", &[]);
    let others = [
        ("card0/device/uevent", "DRIVER=ast\n"),
        ("card1/device/uevent", "DRIVER=radeon\n"),
        ("card1/device/vendor", "0x1002\n"),
        ("card3/device/uevent", "MODALIAS=platform:amdgpu_xcp_1\n"),
    ];
    node.write("sys/class/drm", &others);
    let page = Page::when(&node.serve(), |page| {
        page.0.matches("hw_gpu_utilization_ratio{").count() == 2
    });
    assert_eq!(page.cards("amdgpu", "ok"), Some(2.0));
    assert_eq!((page.card(0)[BUSY], page.card(1)[BUSY]), (0.1, 0.02));
}

#[test]
fn a_suspended_card_is_not_touched_until_it_wakes() {
    let node = Node::new(0);
    add_card(
        &node,
        "card0",
        "0000:05:00.0",
        &[("power/runtime_status", "suspended\n")],
    );
    add_pipe(&node, "card0", "gpu_busy_percent");
    let serve = node.serve();
    let page = Page::when(&serve, |page| page.success("amdgpu/0").is_some());
    assert_eq!(page.success("amdgpu/0"), Some(1.0));
    let info = [("inferometer_gpu_info AMD 1002:74A1 0000:05:00.0", 1.0)];
    assert_eq!(page.card(0), readings(&info));

    let awake = [
        ("gpu_busy_percent", "7\n"),
        ("power/runtime_status", "active\n"),
    ];
    node.write("sys/class/drm/card0/device", &awake);
    Page::when(&serve, |page| page.card(0).get(BUSY) == Some(&0.07));
}

#[test]
fn a_card_that_hangs_or_vanishes_fails_alone() {
    let node = Node::new(0);
    add_card(&node, "card0", "0000:05:00.0", &[]);
    add_pipe(&node, "card0", "gpu_busy_percent");
    add_card(&node, "card1", "0000:06:00.0", &[("gpu_busy_percent", "1")]);
    add_card(&node, "card2", "0000:07:00.0", &[("gpu_busy_percent", "2")]);
    let serve = node.serve();
    fs::remove_dir_all(node.path("sys/class/drm/card1")).unwrap();
    let page = Page::when(&serve, |page| {
        ["amdgpu/0", "amdgpu/1", "amdgpu/2"].map(|card| page.success(card))
            == [0.0, 0.0, 1.0].map(Some)
    });
    assert_eq!((page.card(1).len(), page.card(2)[BUSY]), (0, 0.02));
    serve.stop();
}

#[test]
fn a_mistyped_root_or_interval_is_refused_and_off_reads_nothing() {
    let node = Node::new(1);
    let typo = node.path("sis");
    let refusal = |flags| binary::refusal(&mut binary::serve(flags));
    let flags = ["--sysfs-root", typo.to_str().unwrap()];
    assert!(refusal(&flags).contains("sis is no folder"));
    assert!(refusal(&["--device-interval", "5"]).contains("such as 5s"));

    let serve = binary::Serve::start(&["--sysfs-root", "OFF", "--nvml-lib", "off"], &[]);
    assert!(!Page::of(&serve).0.contains("inferometer_exporter_cards"));
}
