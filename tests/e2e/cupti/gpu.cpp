// A GPU's work, as the records that CUPTI would write. Times are in microseconds. The types
// named *_RECORD are those that the release's header gives for each kind.

#include "cupti.hpp"

#include <algorithm>
#include <string>

#define RUNTIME(CALL, ...) call(CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_##CALL, ##__VA_ARGS__)
#define KIND(NAME) blank<NAME##_RECORD>(CUPTI_ACTIVITY_KIND_##NAME)
#define MEMORY(NAME) CUPTI_ACTIVITY_MEMORY_KIND_##NAME

static const uint64_t EPOCH = 1'800'000'000'000'000'000;
static uint64_t now = 0;
static std::vector<std::string> queued;

template <class Record> static void enqueue(const Record &record) {
    if (enabled(record.kind)) queued.emplace_back((const char *)&record, sizeof record);
}

template <class Record> static Record timed(Record record, uint32_t id, int start, int end, int gpu = 0) {
    record.start = EPOCH + (now + start) * 1000, record.end = EPOCH + (now + end) * 1000;
    record.correlationId = id, record.deviceId = gpu;
    return record;
}

static auto kernel(const char *name, uint32_t id, int start, int end, int registers = 32, int shared_kib = 0) {
    auto record = timed(KIND(CONCURRENT_KERNEL), id, start, end);
    record.name = name, record.registersPerThread = registers;
    record.gridX = 7, record.gridY = 5, record.gridZ = 3;
    record.blockX = 32, record.blockY = 4, record.blockZ = 2;
    record.staticSharedMemory = shared_kib * 256, record.dynamicSharedMemory = shared_kib * 768;
    return record;
}

static void copy(uint8_t direction, uint8_t from, uint8_t to, uint64_t bytes, int start, int end) {
    uint32_t id = RUNTIME(cudaMemcpyAsync_v3020);
    auto record = timed(KIND(MEMCPY), id, start, end);
    record.copyKind = direction, record.srcKind = from, record.dstKind = to, record.bytes = bytes;
    // One is tied to its call by the driver's id, and the other by the runtime's.
    record.runtimeCorrelationId = 0;
    if (direction == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH) record.runtimeCorrelationId = id, record.correlationId = 0;
    enqueue(record);
}

static void change(CUpti_ActivityMemoryOperationType type, CUpti_ActivityMemoryKind memory, uint64_t bytes) {
    auto record = KIND(MEMORY2);
    record.memoryOperationType = type, record.memoryKind = memory, record.bytes = bytes;
    record.deviceId = 0, record.timestamp = EPOCH + ++now * 1000;
    enqueue(record);
}

extern "C" {

void load_weights() {
    RUNTIME(cudaMalloc_v3020, CUDA_ERROR_OUT_OF_MEMORY);
    change(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, MEMORY(DEVICE), 6ull << 30);
    change(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, MEMORY(DEVICE), 2ull << 30);
    change(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE, MEMORY(DEVICE), 2ull << 30);
    change(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, MEMORY(DEVICE), 1ull << 30);
    change(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, MEMORY(PINNED), 4096);
    copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, MEMORY(PAGEABLE), MEMORY(DEVICE), 6ull << 30, 0, 500);
    now += 1000;
}

void prefill() {
    copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, MEMORY(PINNED), MEMORY(DEVICE), 2048, 0, 10);
    auto set = timed(KIND(MEMSET), RUNTIME(cudaMemsetAsync_v3020), 10, 15);
    set.bytes = 512, set.memoryKind = MEMORY(DEVICE);
    enqueue(set);
    enqueue(kernel("_ZN4vllm8rms_normIfEEvPT_", RUNTIME(cudaLaunchKernel_v7000), 20, 120, 128));
    uint32_t id = call(CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
    enqueue(kernel("attention", id, 100, 300, 32, 64));

    auto peer = timed(KIND(MEMCPY2), RUNTIME(cudaMemcpyAsync_v3020), 50, 90, 1);
    peer.copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, peer.srcKind = peer.dstKind = MEMORY(DEVICE);
    peer.bytes = 8192, peer.srcDeviceId = 1, peer.dstDeviceId = 0;
    enqueue(peer);
    now += 1000;
}

void decode() {
    uint32_t id = RUNTIME(cudaGraphLaunch_v10000);
    if (enabled(CUPTI_ACTIVITY_KIND_GRAPH_TRACE)) {
        enqueue(timed(KIND(GRAPH_TRACE), id, 0, 80));
    } else {
        enqueue(kernel("gemv", id, 0, 30));
        enqueue(kernel("gemv", id, 40, 80));
    }
    copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, MEMORY(DEVICE), MEMORY(PINNED), 8, 80, 82);
    RUNTIME(cudaEventQuery_v3020, CUDA_ERROR_NOT_READY);
    now += 100;
}

// The records of all the work so far come only now, and the last first.
void synchronize() {
    RUNTIME(cudaStreamSynchronize_v3020);
    for (; !queued.empty(); queued.pop_back()) write_record(queued.back().data(), queued.back().size());
}

// Kernels that never finish keep their buffers with CUPTI until a forced flush.
void launch_endless(int count) {
    auto record = kernel(nullptr, 0, 0, 0);
    record.start = record.end = CUPTI_TIMESTAMP_UNKNOWN;
    while (count--) write_record(&record, sizeof record, false);
}

void launch_many(int count) {
    for (; count--; now += 3) {
        auto record = kernel("tiny", RUNTIME(cudaLaunchKernel_v7000), 0, 2);
        write_record(&record, sizeof record);
    }
}

void launch_on(int gpu, int micros) {
    auto record = kernel("norm", RUNTIME(cudaLaunchKernel_v7000), 0, micros);
    record.deviceId = gpu;
    write_record(&record, sizeof record);
    now += micros;
}

void launch_odd() {
    enqueue(kernel(nullptr, 0, 0, 1));
    enqueue(kernel("say \"\xff\"\n", 0, 1, 2));
    enqueue(kernel("backwards", 0, 9, 3));
    auto elsewhere = kernel("elsewhere", 0, 0, 1);
    elsewhere.deviceId = 9;
    enqueue(elsewhere);
}
}
