//! rocprofv3's JSON. serde_json sorts the keys, which puts records before the tables they refer to.

use serde_json::{Value, json};

use super::{Report, folder, refusal};

fn dispatch(start: u64, end: u64) -> Value {
    json!({
        "correlation_id": {"internal": 2}, "start_timestamp": start, "end_timestamp": end,
        "dispatch_info": {
            "agent_id": {"handle": 903}, "kernel_id": 5, "group_segment_size": 512,
            "workgroup_size": {"x": 64, "y": 2, "z": 1}, "grid_size": {"x": 640, "y": 4, "z": 1},
        },
    })
}

fn call(kind: u32, operation: u32, id: u64, [start, end]: [u64; 2], result: i64) -> Value {
    json!({
        "kind": kind, "operation": operation, "thread_id": 7, "correlation_id": {"internal": id},
        "start_timestamp": start, "end_timestamp": end, "retval": {"hipError_t_retval": result},
    })
}

fn process(buffer_records: Value) -> Value {
    let agent = |node: u32, kind: u32| json!({"id": {"handle": 900 + node}, "node_id": node, "type": kind, "wave_front_size": 64});
    json!({
        "agents": [agent(0, 1), agent(1, 1), agent(2, 2), agent(3, 2)],
        "counters": [{"id": {"handle": 1}, "name": "SQ_WAVES"}],
        "kernel_symbols": [{"kernel_id": 5, "kernel_name": "gemm.kd", "arch_vgpr_count": 24}],
        "strings": {
            "buffer_records": [
                {"kind": "HIP_RUNTIME_API_EXT", "operations": ["hipLaunchKernel", "hipEventQuery", "hipMalloc", "hipGetErrorString"]},
                {"kind": "MARKER_CORE_RANGE_API", "operations": ["roctxThreadRangeA", "roctxProcessRangeA"]},
                {"kind": "MEMORY_COPY", "operations": ["MEMORY_COPY_HOST_TO_DEVICE", "MEMORY_COPY_DEVICE_TO_DEVICE"]},
                {"kind": "MEMORY_ALLOCATION", "operations": ["MEMORY_ALLOCATION_ALLOCATE", "MEMORY_ALLOCATION_FREE"]},
            ],
            "marker_api": [{"key": 1, "value": "attention"}, {"key": 9, "value": "request"}],
        },
        "buffer_records": buffer_records,
    })
}

fn document(processes: &[Value]) -> String {
    json!({"rocprofiler-sdk-tool": processes}).to_string()
}

fn report(process: Value) -> Report {
    Report::of(folder(&[("results.json", &document(&[process]))]))
}

#[test]
fn a_kernel_has_its_name_geometry_gpu_and_range() {
    let report = report(process(json!({
        "kernel_dispatch": [dispatch(1000, 1400)],
        "hip_api": [call(0, 0, 2, [20, 30], 0)],
        "marker_api": [call(1, 0, 1, [10, 50], 0), call(1, 1, 9, [15, 90], 0)],
    })));
    let expected = [
        "attention none 30",
        "gemm 1 400",
        "hipLaunchKernel none 10",
        "request none -",
    ];
    assert_eq!(report.rows("ops", "op gpu self_seconds"), expected);
    let fields = "gpu launches/0/grid launches/0/registers launches/0/shared_memory_bytes launched_by/0/range";
    assert_eq!(report.rows("ops", fields)[0], "1 [10,2,1] 24 512 attention");
}

#[test]
fn only_an_error_code_is_an_error() {
    let calls = [
        call(0, 1, 1, [1, 2], 600),
        call(0, 2, 2, [3, 4], 2),
        call(0, 3, 3, [5, 6], -4096),
    ];
    let report = report(process(json!({"hip_api": calls})));
    assert_eq!(
        report.rows("ops", "op errors"),
        ["hipEventQuery 0", "hipGetErrorString -", "hipMalloc 1"]
    );
}

#[test]
fn copies_and_allocations_have_their_bytes() {
    let copy = |operation: u32, from: u32, to: u32, bytes: u64| {
        json!({
            "kind": 2, "operation": operation, "start_timestamp": 1, "end_timestamp": 2,
            "src_agent_id": {"handle": from}, "dst_agent_id": {"handle": to}, "bytes": bytes,
        })
    };
    let memory = |operation: u32, agent: u32, bytes: u64| {
        json!({
            "kind": 3, "operation": operation, "start_timestamp": operation, "end_timestamp": 2,
            "agent_id": {"handle": agent}, "address": "0x00007f00", "allocation_size": bytes,
        })
    };
    let report = report(process(json!({
        "memory_copy": [copy(0, 901, 902, 10), copy(1, 903, 902, 20)],
        "memory_allocation": [memory(0, 902, 4096), memory(1, 0, 0)],
    })));
    assert_eq!(
        report.rows("transfers", "event_type gpu peer_gpu bytes"),
        ["h2d 0 - 10", "p2p 1 0 20"]
    );
    assert_eq!(
        report.rows("gpus", "gpu memory_peak_bytes memory_in_use_bytes")[0],
        "0 4096 0"
    );
}

#[test]
fn a_counter_is_summed_over_the_chip_and_its_kernel_counts_once() {
    let value = |value: f64| json!({"counter_id": {"handle": 1}, "value": value});
    let counted =
        json!({"dispatch_data": dispatch(1000, 1400), "records": [value(3.0), value(4.0)]});
    for kernels in [json!([]), json!([dispatch(1000, 1400)])] {
        let mut process = process(json!({"kernel_dispatch": kernels}));
        process["callback_records"] = json!({"counter_collection": [counted]});
        let report = report(process);
        assert_eq!(report.rows("ops", "op count total_seconds"), ["gemm 1 400"]);
        assert_eq!(
            report.rows("counters", "counter dispatches sum"),
            ["SQ_WAVES 1 7.0"]
        );
    }
}

#[test]
fn a_run_that_is_there_as_csv_too_counts_once_and_another_run_adds_to_it() {
    let run = |start| process(json!({"kernel_dispatch": [dispatch(start, start + 400)]}));
    let json = document(&[run(1000), run(2000)]);
    let header = "Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp";
    for (times, expected) in [("2000,2400", "2 800"), ("5000,5001", "3 801")] {
        let csv = format!("{header}\nGPU 1,gemm,{times}\n");
        let files = folder(&[("renamed.json", &json), ("7_kernel_trace.csv", &csv)]);
        assert_eq!(
            Report::of(files).rows("ops", "count total_seconds"),
            [expected]
        );
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let json = document(&[process(json!({}))]);
    let message = refusal(folder(&[("results.json", &json[..json.len() - 2])]));
    assert!(
        message.contains("results.json: the file ends early"),
        "{message}"
    );
}
