//! Occupancy, worked out by hand. tests/e2e/test_occupancy.py compares it with NVIDIA's calculator.

use inferometer_model::{GpuProperties, Launch, Missing, Resource, Vendor};

fn h100() -> GpuProperties {
    let mut gpu = GpuProperties::default();
    gpu.compute_capability = Some((9, 0));
    gpu.warp_size = Some(32);
    gpu.max_threads_per_sm = Some(2048);
    gpu.registers_per_sm = Some(65_536);
    gpu.shared_memory_per_sm = Some(228 << 10);
    gpu
}

fn launch(threads: u32, registers: u32, shared_memory: u32) -> Launch {
    let launch = Launch::new([10, 3, 1], [threads, 1, 1]);
    launch
        .with_registers(registers)
        .with_shared_memory(shared_memory)
}

#[test]
fn the_scarcest_resource_sets_the_occupancy() {
    for (launch, warps, limit) in [
        (launch(256, 32, 0), 64, Resource::Warps),
        (launch(768, 16, 0), 48, Resource::Warps),
        (launch(32, 16, 0), 32, Resource::Blocks),
        // 33 registers are allocated as 40, and a quarter of the SM holds 12 such warps.
        (launch(128, 33, 0), 48, Resource::Registers),
        (launch(128, 32, 75 << 10), 12, Resource::SharedMemory),
        // With the driver's KiB, three of these no longer fit.
        (launch(128, 32, 76 << 10), 8, Resource::SharedMemory),
    ] {
        let occupancy = h100().occupancy(&launch).unwrap();
        assert_eq!(
            (occupancy.ratio * 64.0, occupancy.limited_by),
            (warps.into(), limit)
        );
    }
}

#[test]
fn what_is_missing_is_named_and_no_number_is_given() {
    let why = |change: fn(&mut GpuProperties)| {
        let mut gpu = h100();
        change(&mut gpu);
        gpu.occupancy(&launch(128, 32, 0)).unwrap_err().to_string()
    };
    assert!(why(|gpu| gpu.registers_per_sm = None).ends_with("registers per SM"));
    assert!(why(|gpu| gpu.max_threads_per_sm = Some(0)).ends_with("threads per SM"));
    assert!(why(|gpu| gpu.compute_capability = Some((6, 1))).contains("6.1 are not known"));
    assert!(why(|gpu| gpu.compute_capability = Some((11, 0))).ends_with("vendor"));
    assert!(why(|gpu| gpu.warp_size = Some(64)).contains("NVIDIA GPUs only"));
    assert!(why(|gpu| gpu.vendor = Some(Vendor::Amd)).contains("NVIDIA GPUs only"));

    let bare = h100().occupancy(&Launch::new([1; 3], [32, 1, 1]));
    assert!(
        bare.unwrap_err()
            .to_string()
            .ends_with("registers per thread")
    );
}

#[test]
fn a_launch_that_could_not_have_run_has_no_occupancy() {
    const MAX: u32 = u32::MAX;
    let vast = Launch::new([MAX; 3], [MAX; 3])
        .with_registers(MAX)
        .with_shared_memory(MAX);
    for (launch, resource) in [
        (vast, Resource::Warps),
        (launch(1024, 65, 0), Resource::Registers),
        (launch(32, MAX, 0), Resource::Registers),
        (launch(32, 1, MAX), Resource::SharedMemory),
    ] {
        assert_eq!(h100().occupancy(&launch), Err(Missing::Fit(resource)));
    }
}

#[test]
fn a_part_of_a_warp_or_wave_counts_as_a_whole_one() {
    let (mut gpu, launch) = (h100(), launch(65, 0, 0));
    assert_eq!(
        (gpu.warps_per_block(&launch), gpu.warps_in_grid(&launch)),
        (Some(3), Some(90))
    );
    gpu.warp_size = Some(64);
    assert_eq!(gpu.warps_in_grid(&launch), Some(60));
    gpu.warp_size = None;
    assert_eq!(gpu.warps_in_grid(&launch), None);
}
