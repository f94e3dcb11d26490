//! The traffic: the totals of one recorder that captures the kernels of eight GPUs.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use inferometer_model::wire::{self, Batch};
use inferometer_model::{Call, Clock, Event, EventType, Gpu, Identity, OpKey, Phase, Totals};

pub const CALLS_PER_OP: usize = 100;

pub const IDENTITY: [(&str, &str); 4] = [
    ("service.name", "llm"),
    ("service.version", "1.4.2"),
    ("k8s.namespace.name", "inference"),
    ("k8s.pod.name", "llm-7d9c5b8f64-x2x7q"),
];

const KERNELS: [&str; 5] = [
    "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize",
    "flash::flash_fwd_splitkv_kernel",
    "triton_poi_fused_add_mul_silu",
    "vllm::rms_norm_kernel",
    "at::native::vectorized_elementwise_kernel",
];

/// The `n`th series: each kernel runs on every GPU, in both phases.
pub fn key(n: usize) -> OpKey {
    let (kernel, gpu) = (n / 16, n % 8);
    let name = format!("{}{kernel}x64", KERNELS[kernel % KERNELS.len()]);
    let mut key = OpKey::new(name.as_str(), EventType::Kernel, Gpu::Index(gpu as u32));
    let uuid = format!("GPU-{:032x}", Rng::with_seed(gpu as u64).u128(..));
    key.device.uuid = Some(uuid.as_str().into());
    key.clock = Clock::Device;
    key.phase = [Phase::Prefill, Phase::Decode][n / 8 % 2];
    key
}

/// Its calls, which spread over a factor of 30 as batches grow, from a floor of 2 µs to 2 ms.
pub fn calls(n: usize) -> impl Iterator<Item = Duration> {
    let mut random = Rng::with_seed(n as u64);
    let floor = 2e-6 * 1000f64.powf(random.f64());
    (0..CALLS_PER_OP).map(move |_| Duration::from_secs_f64(floor * 30f64.powf(random.f64())))
}

pub struct Recorder {
    exporter: SocketAddr,
    batch: Batch,
    /// The calls that the exporter has acknowledged.
    pub sent: usize,
}

impl Recorder {
    pub fn new(exporter: SocketAddr) -> Self {
        let identity = (IDENTITY.iter()).fold(Identity::default(), |so_far, (key, value)| {
            so_far.with(key, value)
        });
        let batch = Batch {
            instance: 1,
            identity,
            ..Batch::default()
        };
        Self {
            exporter,
            batch,
            sent: 0,
        }
    }

    /// Sends the calls of the first `ops` series.
    pub fn send(&mut self, ops: usize) {
        let now = SystemTime::now();
        for first in (0..ops).step_by(wire::MAX_SERIES) {
            let mut totals = Totals::default();
            for n in (first..ops).take(wire::MAX_SERIES) {
                let key = key(n);
                for duration in calls(n) {
                    totals.record(Event::Op(key.clone(), Call::new(duration)), now);
                }
            }
            self.batch.sequence += 1;
            self.batch.events = totals.into_events().collect();
            post(self.exporter, wire::PATH, &self.batch.encode());
        }
        self.sent += ops * CALLS_PER_OP;
    }
}

/// Returns once the exporter has taken the protobuf in `body`.
pub fn post(address: SocketAddr, path: &str, body: &[u8]) {
    let head = format!(
        "POST {path} HTTP/1.0\r\ncontent-type: application/x-protobuf\r\n\
         content-length: {}\r\n\r\n",
        body.len()
    );
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply).unwrap();
    let reply = String::from_utf8_lossy(&reply);
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
}
