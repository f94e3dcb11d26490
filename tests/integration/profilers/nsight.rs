//! Nsight Systems' SQLite exports.

use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};
use rusqlite::Connection;
use serde_json::json;
use tempfile::{NamedTempFile, TempPath};

use super::{Report, folder, refusal};

/// A global id is `process << 24 | thread`.
const TABLES: &str = "
    CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
    INSERT INTO StringIds VALUES (1, 'gemm'), (2, 'cudaLaunchKernel_v7000'),
        (3, 'cudaEventQuery_v3020'), (4, 'cudaMalloc_v3020'), (5, 'cudaStreamSynchronize_v3020'),
        (6, 'registered'), (7, 'cuMemAlloc_v2');
    CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, globalPid, correlationId, demangledName);
    CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId, returnValue, eventClass);
    CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, text, textId, domainId);
";
const KERNEL: &str = "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (100, 350, 0, 1 << 24, 1, 1);";

fn database(sql: &str) -> TempPath {
    let path = NamedTempFile::new().unwrap().into_temp_path();
    let sql = format!("PRAGMA synchronous = OFF; {sql}");
    Connection::open(&path)
        .unwrap()
        .execute_batch(&sql)
        .unwrap();
    path
}

fn report(sql: &str) -> Report {
    Report::of(database(&format!("{TABLES}{sql}")))
}

#[test]
fn a_kernel_needs_only_its_times_and_one_without_them_is_counted_as_left_out() {
    let report = Report::of(database(
        "CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end);
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (-50, 25), (0, 0), (9, NULL);",
    ));
    assert_eq!(
        report.rows("ops", "event_type count total_seconds launch"),
        ["kernel 1 75 -"]
    );
    assert_eq!(report.0["dropped"], json!({"no_time": 2}));
}

#[test]
fn occupancy_uses_the_card_that_the_process_means_by_its_device() {
    let report = Report::of(database(
        "CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, globalPid, gridX, gridY, gridZ,
             blockX, blockY, blockZ, registersPerThread, staticSharedMemory, dynamicSharedMemory);
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (1, 2, 0, 9 << 24, 4, 2, 1, 256, 1, 1, 128, 16, 32);
         CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
         INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (1, 0, 9);
         CREATE TABLE TARGET_INFO_GPU (id, name, computeMajor, computeMinor, threadsPerWarp,
             maxWarpsPerSm, maxRegistersPerSm, maxShmemPerSm);
         INSERT INTO TARGET_INFO_GPU VALUES (0, 'T4', 7, 5, 32, 32, 65536, 65536),
             (1, 'H100', 9, 0, 32, 64, 65536, 233472);
         CREATE TABLE TARGET_INFO_GPU_METRICS (typeId, metricId, metricName);
         INSERT INTO TARGET_INFO_GPU_METRICS VALUES (256, 3, 'SMs Active'), (257, 3, 'SMs Active');
         CREATE TABLE GPU_METRICS (typeId, metricId, value);
         INSERT INTO GPU_METRICS VALUES (257, 3, 20), (257, 3, 50), (256, 3, 99);",
    ));
    assert_eq!(report.rows("gpus", "gpu name"), ["0 H100"]);
    // 65,536 registers hold two blocks of 256 × 128, which are 16 of 64 warps.
    let fields = "launches/0/grid launches/0/shared_memory_bytes launches/0/occupancy";
    assert_eq!(report.rows("ops", fields), ["[4,2,1] 48 0.25"]);
    assert_eq!(
        report.rows("counters", "gpu counter sum"),
        ["0 SMs Active 35.0"]
    );
}

#[test]
fn ranks_that_each_call_their_own_card_zero_stay_apart() {
    let report = report(
        "CREATE TABLE TARGET_INFO_CUDA_DEVICE (gpuId, cudaId, pid);
         INSERT INTO TARGET_INFO_CUDA_DEVICE VALUES (2, 0, 1), (5, 0, 2);
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (10, 20, 0, 1 << 24, 1, 1), (10, 40, 0, 2 << 24, 1, 1);",
    );
    assert_eq!(report.rows("gpus", "gpu busy_seconds"), ["2 10", "5 30"]);
}

#[test]
fn copies_have_a_direction_a_kind_of_memory_and_a_peer() {
    let report = report(
        "CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, bytes, copyKind, srcKind, dstKind,
             srcDeviceId, dstDeviceId);
         INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (1, 2, 0, 10, 1, 0, 2, NULL, NULL),
             (1, 2, 0, 20, 2, 2, 1, NULL, NULL), (1, 2, 0, 30, 8, 2, 2, NULL, NULL),
             (1, 2, 0, 40, 10, 2, 2, 0, 3), (1, 2, 0, 50, 11, NULL, NULL, NULL, NULL),
             (1, 2, 0, 60, 9, 1, 0, NULL, NULL), (1, 2, 0, 70, 3, 1, 3, NULL, NULL);
         CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (start, end, deviceId, bytes);
         INSERT INTO CUPTI_ACTIVITY_KIND_MEMSET VALUES (1, 2, 0, 80);",
    );
    let expected = [
        "10 h2d pageable -",
        "20 d2h pinned -",
        "30 d2d device -",
        "40 p2p device 3",
        "50 h2d managed -",
        "60 h2h pageable -",
        "70 h2d pinned -",
        "80 memset - -",
    ];
    assert_eq!(
        report.rows("transfers", "bytes event_type memory peer_gpu"),
        expected
    );
}

#[test]
fn a_whole_graph_is_busy_time_and_pinned_memory_is_not_the_gpus() {
    let report = report(
        "CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId);
         INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (100, 700, 1);
         CREATE TABLE CUDA_GPU_MEMORY_USAGE_EVENTS (start, deviceId, bytes, memKind, memoryOperationType);
         INSERT INTO CUDA_GPU_MEMORY_USAGE_EVENTS VALUES (4, 1, 100, 2, 0), (1, 1, 500, 2, 0),
             (2, 1, 300, 2, 0), (3, 1, 500, 2, 1), (2, 1, 9000, 1, 0);",
    );
    assert_eq!(
        report.rows("ops", "event_type clock total_seconds"),
        ["graph device 600"]
    );
    assert_eq!(
        report.rows("gpus", "gpu memory_peak_bytes memory_in_use_bytes")[0],
        "1 800 400"
    );
    assert!(report.notes("--cuda-graph-trace=node"));
}

#[test]
fn a_call_counts_once_and_a_poll_that_is_not_ready_is_no_error() {
    let waits = "CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION (start, end, globalPid);
                 INSERT INTO CUPTI_ACTIVITY_KIND_SYNCHRONIZATION VALUES (51, 59, 0);";
    let calls = "INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (10, 20, 1, 1, 3, 600, 0),
        (30, 40, 1, 2, 4, 2, 0), (30, 40, 1, 2, 4, 2, 67), (32, 38, 1, 2, 7, 0, 1), (50, 60, 1, 3, 5, 0, 0);";
    let expected = [
        "cuMemAlloc_v2 alloc 1 0",
        "cudaEventQuery api 1 0",
        "cudaMalloc alloc 1 1",
        "cudaStreamSynchronize sync 1 0",
    ];
    assert_eq!(
        report(&format!("{waits}{calls}")).rows("ops", "op event_type count errors"),
        expected
    );
    assert_eq!(
        report(waits).rows("ops", "event_type total_seconds"),
        ["sync 8"]
    );
}

#[test]
fn ranges_have_their_domain_and_only_pushed_ones_have_self_time() {
    let report = report(
        "INSERT INTO NVTX_EVENTS VALUES (10, 110, 59, 1, 'outer', NULL, 0), (20, 50, 59, 1, NULL, 6, 4),
             (30, 500, 60, 1, 'request', NULL, 0), (60, NULL, 34, 1, 'mark', NULL, 0),
             (70, NULL, 59, 1, 'open', NULL, 0), (1, NULL, 39, 1, 'a thread', NULL, 0),
             (2, NULL, 75, 2, 'NCCL', NULL, 4), (2, NULL, 75, 1 << 24, 'elsewhere', NULL, 4);",
    );
    let expected = [
        "NCCL:registered 30 30",
        "mark 0 0",
        "outer 100 70",
        "request 470 -",
    ];
    assert_eq!(
        report.rows("ops", "op total_seconds self_seconds"),
        expected
    );
    assert_eq!(report.0["dropped"], json!({"no_end": 1}));
}

#[test]
fn a_kernel_has_the_step_and_the_op_of_its_own_process() {
    let report = report(
        "INSERT INTO NVTX_EVENTS VALUES (1, NULL, 75, 1 << 24, 'my::engine', NULL, 1),
             (10, 90, 59, 1 << 24, 'step[DECODE bs=8]', NULL, 1),
             (15, 35, 59, 1 << 24, 'aten::mm, op_id = 7', NULL, 0);
         INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES (20, 30, 1 << 24, 1, 2, 0, 0), (18, 30, 2 << 24, 1, 2, 0, 0);
         INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (100, 200, 0, 1 << 24, 1, 1), (100, 200, 1, 2 << 24, 1, 1);",
    );
    assert_eq!(report.rows("steps", "phase total_seconds"), ["decode 80"]);
    assert_eq!(
        report.rows("ops", "gpu phase launched_by/0/op")[..2],
        ["0 decode aten::mm", "1 none -"]
    );
}

#[test]
fn a_database_is_read_as_it_lies_and_nothing_appears_beside_it() {
    let bytes = fs::read(database(&format!(
        "PRAGMA journal_mode = WAL; {TABLES}{KERNEL}"
    )))
    .unwrap();
    let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
    zipped.write_all(&bytes).unwrap();
    for (name, bytes) in [
        ("a b?mode=rw#%41é.txt", &bytes),
        ("zipped", &zipped.finish().unwrap()),
    ] {
        let folder = folder(&[]);
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        assert_eq!(
            Report::of(&path).rows("ops", "op total_seconds"),
            ["gemm 250"]
        );
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(&fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn rows_that_are_still_in_the_write_ahead_log_are_read() {
    let folder = folder(&[]);
    let path = folder.path().join("live.sqlite");
    let writer = Connection::open(&path).unwrap();
    writer
        .execute_batch(&format!("PRAGMA journal_mode = WAL; {TABLES}{KERNEL}"))
        .unwrap();
    assert_eq!(
        Report::of(&path).rows("ops", "op total_seconds"),
        ["gemm 250"]
    );
}

#[test]
fn other_and_damaged_databases_are_refused_with_the_way_out() {
    assert!(refusal(database("CREATE TABLE rocpd_string_0a (id);")).contains("rocpd convert"));
    assert!(refusal(database("CREATE TABLE orders (id);")).contains("nsys export"));
    let path = database(&format!("{TABLES}{KERNEL}"));
    let bytes = fs::read(&path).unwrap();
    for length in [20, 4096, bytes.len() - 4096, bytes.len() - 10] {
        fs::write(&path, &bytes[..length]).unwrap();
        assert!(refusal(&path).contains("cut short"), "{length}");
    }
}
