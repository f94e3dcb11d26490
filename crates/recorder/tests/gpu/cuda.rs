//! Device spans, copies and allocations, through the real cudarc and `libcuda.c`.

#![allow(unsafe_code, reason = "reaches into the stand-in driver")]

use std::ffi::CStr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, os::unix::fs::symlink, thread};

use inferometer_analysis::report::OpRow;
use inferometer_model::Gauge;
use inferometer_recorder::cuda::cudarc::driver::{CudaStream, LaunchConfig, sys};
use inferometer_recorder::cuda::{self, TimedStream, cudarc::nvrtc::Ptx};
use inferometer_recorder::{self as recorder, Clock, EventType, Gpu, Launch, Op, Phase, Step};

use crate::{add_profiler, compile, in_child};

const PATIENCE: Duration = Duration::from_secs(30);
const UUID: &str = "GPU-00112233-4455-6677-8899-aabbccddeeff";

fn add_driver(folder: &Path, command: &mut Command) {
    let library = compile("libcuda.c", folder.join("libcuda.so.1"));
    symlink(library, folder.join("libcuda.so")).unwrap();
    command.env("LD_LIBRARY_PATH", folder);
}

fn open() -> (Arc<CudaStream>, TimedStream, Op) {
    let stream = cuda::context(0).unwrap().new_stream().unwrap();
    let gpu = TimedStream::new(&stream).unwrap();
    let op = gpu.op("work", EventType::Kernel);
    (stream, gpu, op)
}

fn on_gpu(test: impl FnOnce(&Arc<CudaStream>, TimedStream, Op)) {
    in_child(add_driver, || {
        let (stream, gpu, op) = open();
        test(&stream, gpu, op);
    });
}

fn driver(variable: &CStr) -> &'static AtomicU64 {
    // SAFETY: each variable of the stand-in is an atomic u64, and it is never unloaded.
    unsafe {
        let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        let variable = libc::dlsym(library, variable.as_ptr());
        variable.cast::<AtomicU64>().as_ref().unwrap()
    }
}

fn work(gpu: &TimedStream, op: Op, nanos: u64) {
    let _span = gpu.start(op);
    driver(c"clock_nanos").fetch_add(nanos, SeqCst);
}

fn eventually(is_true: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < PATIENCE);
        thread::yield_now();
    }
}

fn ops(gpu: &TimedStream) -> Vec<OpRow> {
    assert!(gpu.wait(PATIENCE));
    recorder::report().ops
}

fn dropped() -> Vec<(String, u64)> {
    recorder::report().dropped.into_iter().collect()
}

fn begin_capture(stream: &CudaStream) {
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    stream.begin_capture(mode).unwrap();
}

fn end_capture(stream: &Arc<CudaStream>) {
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    stream.end_capture(flags).expect("the capture is intact");
    assert_eq!(driver(c"captured_events").load(SeqCst), 0);
}

#[test]
fn a_span_has_the_devices_time_and_uuid_and_the_phase_of_its_launch() {
    on_gpu(|_, gpu, op| {
        let synchronisations = driver(c"synchronisations").load(SeqCst);
        driver(c"hung").store(1, SeqCst);
        {
            let _step = Step::start(Phase::Prefill, 1);
            work(&gpu, op, 250_000);
            work(&gpu, op, 500_000);
        }
        let _step = Step::start(Phase::Decode, 1);
        driver(c"hung").store(0, SeqCst);

        let [row] = &ops(&gpu)[..] else { panic!() };
        assert_eq!(
            (row.phase, row.labels.clock),
            (Phase::Prefill, Clock::Device)
        );
        assert_eq!(
            (row.duration.count, row.duration.total_seconds),
            (2, 750e-6)
        );
        assert_eq!(row.labels.device.gpu, Gpu::Index(0));
        assert_eq!(row.labels.device.uuid.as_deref(), Some(UUID));
        assert_eq!(driver(c"synchronisations").load(SeqCst), synchronisations);
    });
}

#[test]
fn events_are_reused_and_destroyed_with_the_stream() {
    on_gpu(|_, gpu, op| {
        for _ in 0..5 {
            work(&gpu, op, 1000);
            assert!(gpu.wait(PATIENCE));
        }
        assert_eq!(driver(c"live_events").load(SeqCst), 2);

        work(&gpu, op, 1000);
        drop(gpu);
        eventually(|| driver(c"live_events").load(SeqCst) == 0);
        assert_eq!(recorder::report().ops[0].duration.count, 6);
    });
}

#[test]
fn a_hung_stream_blocks_nobody_and_holds_a_bounded_number_of_events() {
    on_gpu(|stream, gpu, op| {
        driver(c"hung").store(1, SeqCst);
        (0..10_000).for_each(|_| work(&gpu, op, 1000));
        assert!(!gpu.wait(Duration::ZERO));
        assert_eq!(driver(c"live_events").load(SeqCst), 2 * 8192);
        assert_eq!(dropped(), [("device_backlog".into(), 10_000 - 8192)]);

        driver(c"hung").store(0, SeqCst);
        assert!(gpu.wait(PATIENCE));
        work(&TimedStream::new(stream).unwrap(), op, 1000);
        work(&gpu, op, 1000);
        eventually(|| recorder::report().ops[0].duration.count == 8192 + 2);
    });
}

#[test]
fn a_program_exits_past_a_hung_stream_and_counts_what_was_left() {
    extern "C" fn print_drops() {
        eprint!("{:?}", dropped());
    }
    let stderr = in_child(add_driver, || {
        // SAFETY: it is a plain function. Registered first, it runs last.
        unsafe { libc::atexit(print_drops) };
        let (_stream, gpu, op) = open();
        driver(c"hung").store(1, SeqCst);
        (0..3).for_each(|_| work(&gpu, op, 1000));
    });
    stderr.inspect(|drops| assert_eq!(drops, r#"[("unfinished_at_exit", 3)]"#));
}

#[test]
fn each_failing_call_drops_its_span_and_no_other() {
    on_gpu(|_, gpu, op| {
        for call in [c"create_error", c"record_error", c"query_error"] {
            // No release of CUDA has this code.
            driver(call).store(12_345, SeqCst);
            work(&gpu, op, 1000);
            assert!(gpu.wait(PATIENCE));
            driver(call).store(0, SeqCst);
        }
        work(&gpu, op, 1000);
        assert_eq!(ops(&gpu)[0].duration.count, 1);
        assert_eq!(dropped(), [("driver_error".into(), 3)]);
        assert_eq!(driver(c"live_events").load(SeqCst), 2);
    });
}

#[test]
fn an_error_that_cudarc_put_aside_still_reaches_the_application() {
    on_gpu(|stream, gpu, op| {
        let failure = sys::CUresult::CUDA_ERROR_LAUNCH_FAILED.result();
        stream.context().record_err(failure);
        work(&gpu, op, 1000);
        assert!(gpu.wait(PATIENCE));
        assert_eq!(stream.synchronize(), failure);
    });
}

#[test]
fn spans_and_allocations_stay_out_of_a_capture() {
    on_gpu(|stream, gpu, op| {
        let legacy = TimedStream::new(&stream.context().default_stream()).unwrap();
        let straddling = gpu.start(op);
        begin_capture(stream);
        drop(straddling);
        work(&gpu, op, 1000);
        work(&legacy, op, 1000);
        let _node = gpu.alloc_zeros::<u8>(op, 64).unwrap();
        end_capture(stream);

        assert_eq!(ops(&gpu).len(), 0);
        assert_eq!(recorder::report().gpus.len(), 0);
        assert_eq!(dropped(), [("graph_capture".into(), 3)]);
    });
}

#[test]
fn polling_does_not_invalidate_another_threads_capture() {
    on_gpu(|stream, gpu, op| {
        driver(c"hung").store(1, SeqCst);
        work(&gpu, op, 1000);
        begin_capture(stream);
        let queries = driver(c"queries").load(SeqCst);
        eventually(|| driver(c"queries").load(SeqCst) > queries + 1 || gpu.wait(Duration::ZERO));
        driver(c"hung").store(0, SeqCst);
        end_capture(stream);
        assert_eq!(ops(&gpu)[0].duration.count, 1);
    });
}

#[test]
fn a_thread_that_has_never_used_cuda_can_time() {
    on_gpu(|_, gpu, op| {
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..500).for_each(|_| work(&gpu, op, 1000)));
            }
        });
        assert_eq!(ops(&gpu)[0].duration.count, 2000);
    });
}

#[test]
fn copies_arrive_and_give_their_bytes_unless_they_fail() {
    on_gpu(|stream, gpu, _| {
        let [h2d, d2d, d2h] =
            [EventType::H2d, EventType::D2d, EventType::D2h].map(|kind| gpu.op("copy", kind));
        let [mut first, mut second] = [(); 2].map(|()| stream.alloc_zeros(1000).unwrap());
        let mut back = vec![0u32; 250];
        gpu.memcpy_htod(h2d, &[7; 1000], &mut first).unwrap();
        gpu.memcpy_dtod(d2d, &first.slice(..500), &mut second)
            .unwrap();
        gpu.memcpy_dtoh(d2h, &second.slice(..250), &mut back)
            .unwrap();
        assert_eq!(back, [7; 250]);
        driver(c"copy_error").store(1, SeqCst);
        gpu.memcpy_htod(h2d, &[7; 1000], &mut first).unwrap_err();

        assert_eq!(ops(&gpu).iter().filter_map(|op| op.errors).sum::<u64>(), 1);
        let transfers = recorder::report().transfers;
        let mut seen: Vec<_> = (transfers.iter())
            .map(|it| (it.labels.event_type, it.bytes, it.total_seconds))
            .collect();
        seen.sort_by_key(|row| row.1);
        let expected = [
            (EventType::D2h, 1000, 1e-6),
            (EventType::D2d, 2000, 2e-6),
            (EventType::H2d, 4000, 4e-6),
        ];
        assert_eq!(seen, expected);
    });
}

#[test]
fn memory_is_in_use_until_it_is_dropped_even_with_recording_off() {
    on_gpu(|stream, gpu, _| {
        let op = gpu.op("cache", EventType::Alloc);
        let _kept = gpu.track(op, stream.alloc_zeros::<u8>(100).unwrap());
        let freed = gpu.alloc_zeros::<f32>(op, 1000).unwrap();
        recorder::disable();
        let unseen = gpu.alloc_zeros::<u8>(op, 7).unwrap();
        drop((freed, unseen));

        let [row] = &recorder::report().gpus[..] else {
            panic!()
        };
        assert_eq!(row.device.uuid.as_deref(), Some(UUID));
        assert_eq!(row.memory_in_use_bytes, Some(100));
        assert_eq!(row.memory_peak_bytes, Some(4100));
    });
}

#[test]
fn a_launch_gives_its_geometry_and_occupancy() {
    on_gpu(|stream, gpu, _| {
        let module = stream.context().load_module(Ptx::from_src("")).unwrap();
        let kernel = gpu.kernel("gemm", &module.load_function("gemm").unwrap());
        let config = LaunchConfig {
            grid_dim: (8, 4, 1),
            block_dim: (256, 1, 1),
            shared_mem_bytes: 2048,
        };
        drop(gpu.start_kernel(kernel, config));

        let launch = Launch::new([8, 4, 1], [256, 1, 1]);
        let launch = launch.with_shared_memory(1024 + 2048).with_registers(64);
        assert_eq!(ops(&gpu)[0].launch, Some(launch));
        // 65,536 registers at 64 a thread hold 1,024 of an SM's 2,048 threads.
        let snapshot = recorder::snapshot();
        let gauges: Vec<_> = snapshot.services[0].totals.gauges.iter().collect();
        assert!(
            matches!(gauges[..], [(Gauge::Occupancy(..), 0.5)]),
            "{gauges:?}"
        );
    });
}

#[test]
fn with_recording_off_a_span_makes_no_event() {
    on_gpu(|_, gpu, op| {
        recorder::disable();
        work(&gpu, op, 1000);
        assert_eq!(driver(c"live_events").load(SeqCst), 0);
        assert_eq!((ops(&gpu).len(), dropped().len()), (0, 0));
    });
}

#[test]
fn a_profiler_sees_device_spans() {
    let prepare = |folder: &Path, command: &mut Command| {
        add_driver(folder, command);
        add_profiler(folder, command);
    };
    let calls = in_child(prepare, || {
        recorder::emit_nvtx();
        let (_stream, gpu, op) = open();
        work(&gpu, op, 1000);
    });
    calls.inspect(|calls| assert_eq!(calls, "push inferometer:work\npop inferometer\n"));
}

#[test]
fn a_driver_that_cannot_be_loaded_is_an_error() {
    // An empty file ends the loader's search, on a machine with a real driver too.
    let hide_driver = |folder: &Path, command: &mut Command| {
        fs::write(folder.join("libcuda.so.1"), "").unwrap();
        command.env("LD_LIBRARY_PATH", folder);
    };
    in_child(hide_driver, || {
        let error = cuda::context(0).unwrap_err().to_string();
        assert!(
            error.starts_with("NVIDIA's driver cannot be loaded"),
            "{error}"
        );
    });
}

#[test]
fn a_gpu_that_is_not_there_is_an_error() {
    in_child(add_driver, || {
        let error = cuda::context(3).unwrap_err().to_string();
        assert!(
            error.starts_with("opening GPU 3 gave CUDA error 101"),
            "{error}"
        );
    });
}

#[test]
fn beside_sampled_capture_a_span_is_no_kernel_and_so_is_divided_by_all_steps() {
    let under_capture = |folder: &Path, command: &mut Command| {
        add_driver(folder, command);
        command.env(
            "CUDA_INJECTION64_PATH",
            folder.join("libinferometer_capture.so"),
        );
    };
    in_child(under_capture, || {
        let (_, gpu, op) = open();
        work(&gpu, op, 1000);
        assert_eq!(ops(&gpu)[0].labels.event_type, EventType::Op);
    });
}
