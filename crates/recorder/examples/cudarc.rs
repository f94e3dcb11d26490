//! Times a kernel and three copies of known size on GPU 0, and prints the report as JSON.
//!
//! `scripts/gpu-check` runs this under `inferometer run`, and compares the two.

#![allow(unsafe_code, reason = "launches a kernel")]

use std::{error::Error, process::ExitCode, time::Duration};

use inferometer_recorder::cuda::cudarc::driver::{LaunchConfig, PushKernelArg};
use inferometer_recorder::cuda::cudarc::{driver::sys, nvrtc::Ptx};
use inferometer_recorder::cuda::{self, TimedStream};
use inferometer_recorder::{self as recorder, EventType, Phase, Step};

/// Spins for as many nanoseconds as its argument says. The driver compiles it, so no nvcc is needed.
const SPIN: &str = "
.version 7.0
.target sm_70
.address_size 64

.visible .entry spin(.param .u64 nanos)
{
    .reg .pred %more;
    .reg .u64 %nanos, %now, %end;

    ld.param.u64 %nanos, [nanos];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %now, %nanos;
AGAIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %more, %now, %end;
    @%more bra AGAIN;
    ret;
}
";

const SPIN_NANOS: u64 = 2_000_000;
const COPY_BYTES: usize = 32 << 20;
const CONFIG: LaunchConfig = LaunchConfig {
    grid_dim: (4, 2, 1),
    block_dim: (96, 1, 1),
    shared_mem_bytes: 20_000,
};

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Box<dyn Error>> {
    recorder::enable();
    recorder::emit_nvtx();
    let context = cuda::context(0)?;
    let stream = context.new_stream()?;
    let function = context
        .load_module(Ptx::from_src(SPIN))?
        .load_function("spin")?;

    let gpu = TimedStream::new(&stream)?;
    let spin = gpu.kernel("spin", &function);
    let buffers = gpu.op("buffers", EventType::Alloc);
    let upload = gpu.op("upload", EventType::H2d);
    let duplicate = gpu.op("duplicate", EventType::D2d);
    let download = gpu.op("download", EventType::D2h);

    let launch = || {
        let _span = gpu.start_kernel(spin, CONFIG);
        // SAFETY: the kernel takes one u64, and touches no memory.
        unsafe {
            stream
                .launch_builder(&function)
                .arg(&SPIN_NANOS)
                .launch(CONFIG)
        }
        .map(drop)
    };
    // The first launch loads the kernel, which is host time that a span would include.
    launch()?;

    let mut host = vec![7u8; COPY_BYTES];
    let mut first = gpu.alloc_zeros(buffers, COPY_BYTES)?;
    let mut second = gpu.alloc_zeros(buffers, COPY_BYTES)?;
    for (phase, steps) in [(Phase::Prefill, 10), (Phase::Decode, 40)] {
        for _ in 0..steps {
            let _step = Step::start(phase, 1);
            launch()?;
        }
    }
    gpu.memcpy_htod(upload, &host, &mut *first)?;
    gpu.memcpy_dtod(duplicate, &*first, &mut *second)?;
    gpu.memcpy_dtoh(download, &*second, &mut host)?;

    // Earlier spans are still being polled, which must not break the strictest kind of capture.
    (0..20).try_for_each(|_| launch())?;
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    launch()?;
    std::thread::sleep(Duration::from_millis(50));
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    stream
        .end_capture(flags)?
        .ok_or("the capture gave no graph")?;

    stream.synchronize()?;
    if !gpu.wait(Duration::from_secs(5)) {
        return Err("the spans were not resolved within five seconds".into());
    }

    let threads = CONFIG.block_dim.0;
    let shared = CONFIG.shared_mem_bytes as usize;
    let blocks = function.occupancy_max_active_blocks_per_multiprocessor(threads, shared, None)?;
    let room = context
        .attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
    let snapshot = recorder::snapshot();
    let families = snapshot.families();
    let occupancy = families
        .iter()
        .find(|family| family.metric.name == "inferometer.kernel.occupancy")
        .and_then(|family| match family.points[0].value {
            recorder::model::Value::Number(ratio) => Some(ratio),
            _ => None,
        });
    let output = serde_json::json!({
        "report": recorder::report(),
        "occupancy": occupancy,
        "occupancy_by_driver": f64::from(blocks * threads) / f64::from(room),
    });
    println!("{output}");
    Ok(())
}
