//! rocprofv3's CSV files.

use serde_json::json;

use super::{Report, folder, refusal};

const AGENTS: &str = r#""Node_Id","Logical_Node_Id","Agent_Type","Wave_Front_Size","Product_Name"
0,0,"CPU",0,"EPYC"
1,1,"CPU",0,"EPYC"
2,2,"GPU",64,"MI300X"
3,3,"GPU",64,"MI300X"
"#;

const KERNELS: &str = r#""Agent_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp","VGPR_Count","Accum_VGPR_Count","Workgroup_Size_X","Grid_Size_X"
"Agent 3","gemm",1,1234567890123001,1234567890123508,12,4,256,1000
"Agent 3","gemm",2,1234567890124003,1234567890124106,12,4,256,1000
"#;

const COUNTERS: &str =
    "Dispatch_Id,Agent_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp
1,3,gemm,SQ_WAVES,10.000000,1234567890123001,1234567890123508
2,3,gemm,SQ_WAVES,5.000000,1234567890124003,1234567890124106
1,3,gemm,L2_HIT,nan,1234567890123001,1234567890123508
1,3,gemm,SQ_WAVES,1.500000,1234567890123001,1234567890123508
";

const CALLS: &str =
    "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n";
const TOTALS: &str = "gpu count total_seconds";

fn report(files: &[(&str, &str)]) -> Report {
    Report::of(folder(files))
}

fn refused(text: &str) -> String {
    refusal(folder(&[("trace.csv", text)]))
}

#[test]
fn a_gpu_has_its_index_among_gpus_and_a_grid_in_workgroups() {
    let files = folder(&[
        ("7_agent_info.csv", AGENTS),
        ("7_kernel_trace.csv", KERNELS),
    ]);
    let report = Report::of(&files);
    assert_eq!(
        report.rows("gpus", "gpu name busy_seconds"),
        ["1 MI300X 610"]
    );
    let launch =
        "launches/0/grid launches/0/registers launches/0/warps launches/0/shared_memory_bytes";
    assert_eq!(report.rows("ops", launch), ["[4,1,1] 16 16 -"]);
    assert_eq!(Report::of(files.path().join("7_kernel_trace.csv")), report);
}

#[test]
fn without_the_agents_a_gpu_has_the_number_that_the_file_gives() {
    let bare = report(&[("k.csv", KERNELS)]);
    assert_eq!(bare.rows("ops", TOTALS), ["3 2 610"]);
    assert!(bare.notes("agent_info.csv"));
    let typed = report(&[("k.csv", &KERNELS.replace("Agent 3", "GPU 1"))]);
    assert_eq!(typed.rows("ops", TOTALS), ["1 2 610"]);
    assert!(!typed.notes("agent_info.csv"));
}

#[test]
fn a_dispatch_counts_once_however_many_rows_repeat_it() {
    let stats = "Name,Calls,TotalDurationNs\ngemm,2,610\n";
    let all = [
        ("counter_collection.csv", COUNTERS),
        ("kernel_trace.csv", KERNELS),
        ("kernel_stats.csv", stats),
    ];
    for report in [report(&all[..1]), report(&all)] {
        assert_eq!(report.rows("ops", TOTALS), ["3 2 610"]);
        assert_eq!(
            report.rows("counters", "counter dispatches sum"),
            ["SQ_WAVES 2 16.5"]
        );
        assert_eq!(report.0["dropped"], json!({"no_value": 1}));
    }
    assert!(refusal(folder(&all).path().join("kernel_stats.csv")).contains("summary"));
}

#[test]
fn each_run_in_a_folder_has_its_own_correlation_ids() {
    let calls = |step| {
        format!(
            "{CALLS}MARKER_CORE_API,{step},7,7,9,100,200\nHIP_RUNTIME_API,hipLaunchKernel,7,7,1,120,130\n"
        )
    };
    let report = report(&[
        ("1_kernel_trace.csv", KERNELS),
        ("1_hip_api_trace.csv", &calls("step[DECODE bs=1]")),
        (
            "12_kernel_trace.csv",
            &KERNELS.replace("Agent 3", "Agent 2"),
        ),
        ("12_hip_api_trace.csv", &calls("step[EXTEND bs=1]")),
    ]);
    let expected = ["2 none 103", "2 prefill 507", "3 decode 507", "3 none 103"];
    assert_eq!(report.rows("ops", "gpu phase total_seconds")[..4], expected);
}

#[test]
fn processes_that_rocpd_put_in_one_file_have_their_own_ids() {
    let report = report(&[
        (
            "out_kernel_trace.csv",
            "Guid,Agent_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\na,GPU 0,k,1,50,60\nb,GPU 1,k,1,50,60\n",
        ),
        (
            "out_regions_trace.csv",
            "Guid,Domain,Function,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\na,MARKER_CORE_RANGE_API,left,7,1,10,20\nb,MARKER_CORE_RANGE_API,right,7,1,10,20\n",
        ),
    ]);
    assert_eq!(
        report.rows("ops", "gpu launched_by/0/range")[..2],
        ["0 left", "1 right"]
    );
}

#[test]
fn copies_belong_to_their_gpu_and_have_no_size() {
    let copies = "Direction,Source_Agent_Id,Destination_Agent_Id,Start_Timestamp,End_Timestamp
MEMORY_COPY_HOST_TO_DEVICE,1,2,10,11
MEMORY_COPY_DEVICE_TO_HOST,3,0,10,12
MEMORY_COPY_DEVICE_TO_DEVICE,2,2,10,13
MEMORY_COPY_DEVICE_TO_DEVICE,2,3,10,14
MEMORY_COPY_HOST_TO_HOST,0,1,10,15
";
    let fields = "total_seconds event_type gpu";
    let listed = report(&[
        ("agent_info.csv", AGENTS),
        ("memory_copy_trace.csv", copies),
    ]);
    assert_eq!(
        listed.rows("ops", fields),
        ["1 h2d 0", "2 d2h 1", "3 d2d 0", "4 p2p 0", "5 h2h none"]
    );
    assert!(listed.rows("transfers", "bytes").is_empty() && listed.notes("no sizes"));
    assert_eq!(report(&[("c.csv", copies)]).rows("gpus", "gpu"), ["2", "3"]);
}

#[test]
fn a_free_has_the_size_and_gpu_of_its_allocation() {
    let allocations = r#"Operation,Agent_Id,Allocation_Size,Address,Start_Timestamp,End_Timestamp
MEMORY_ALLOCATION_FREE,"",0,0x00A0,30,31
MEMORY_ALLOCATION_ALLOCATE,Agent 2,500,0x00a0,10,11
MEMORY_ALLOCATION_ALLOCATE,Agent 2,300,0x00b0,20,21
MEMORY_ALLOCATION_ALLOCATE,Agent 1,9000,0x00c0,20,21
MEMORY_ALLOCATION_FREE,"",0,0x00d0,40,41
"#;
    let report = report(&[
        ("agent_info.csv", AGENTS),
        ("memory_allocation_trace.csv", allocations),
    ]);
    assert_eq!(
        report.rows("gpus", "gpu memory_peak_bytes memory_in_use_bytes")[0],
        "0 800 300"
    );
}

#[test]
fn markers_nest_unless_they_have_no_thread_and_may_hold_quotes() {
    let calls = format!(
        r#"{CALLS}"MARKER_CORE_API","say "a", "b"",7,7,1,100,200
"HSA_CORE_API","hsa_signal_wait_scacquire",7,7,2,110,140
"MARKER_CORE_API","request",7,0,3,50,400
"#
    );
    let report = report(&[("calls.csv", &calls)]);
    assert_eq!(
        report.rows("ops", "event_type total_seconds self_seconds"),
        ["op 100 70", "op 350 -", "sync 30 30"]
    );
    assert!(report.notes("errors are unknown"));
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let reversed = KERNELS
        .lines()
        .map(|line| Vec::from_iter(line.rsplit(',')).join(",") + ",x\n");
    let start = |text| KERNELS.replace("1234567890123001", text);
    let clean = report(&[("k.csv", KERNELS)]);
    for text in [
        format!("\u{feff}{}", KERNELS.replace('\n', "\r\n")),
        KERNELS.replace('\n', "\r"),
        KERNELS.replace(',', ";").replace('"', ""),
        KERNELS.replace(',', "\t").to_lowercase().replace('_', " "),
        KERNELS.replace(',', " , "),
        format!(
            "My \"run\n,,,\n{}Total,,,,,,,,\n",
            KERNELS.replace('\n', "\n,,,\n\n")
        ),
        reversed.collect(),
        start("1234567890123001.00"),
        start("\"1,234,567,890,123,001\""),
        start("1.234567890123001E+15"),
    ] {
        assert_eq!(report(&[("k.txt", &text)]), clean, "{text}");
    }
}

#[test]
fn digits_that_a_spreadsheet_lost_are_named_by_line_and_value() {
    let message = refused(
        &KERNELS
            .replace("1234567890124003", "1.23457E+15")
            .replace('\n', "\r\n\r\n"),
    );
    assert!(
        message.contains("line 5: Start_Timestamp is `1.23457E+15`, which has lost"),
        "{message}"
    );

    let rounded = ["001,", "508,", "003,", "106,"]
        .iter()
        .fold(KERNELS.to_owned(), |text, end| text.replace(end, "510,"));
    let message = refused(&rounded.replace('"', ""));
    assert!(
        message.contains("line 2: the timestamp 1234567890123510"),
        "{message}"
    );
    assert!(report(&[("k.csv", &rounded)]).notes("1234567890123510 at line 2"));
}

#[test]
fn a_table_that_is_cut_short_or_lacks_a_column_is_refused() {
    assert!(
        refused(&KERNELS[..KERNELS.len() - 20]).contains("line 3 has 5 of the header's 9 columns")
    );
    assert!(refused(&COUNTERS[..COUNTERS.len() - 3]).contains("cut short"));
    assert!(refused(&KERNELS.replace("End_", "Other_")).contains("no column End_Timestamp"));
    assert!(refused(&format!("{KERNELS}\"{}", "x".repeat(9 << 20))).contains("8 MiB"));
}
