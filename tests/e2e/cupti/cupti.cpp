// Stands in for libcupti. It is compiled against NVIDIA's headers, so its types, numbers and
// signatures are theirs, and it aborts on a use that they forbid.
//
// REAL_CUPTI    NVIDIA's library, to walk the buffers and name the calls
// CUPTI_FAULT   `FUNCTION STATUS` makes a function fail; `hang` makes a flush never return
// CUPTI_VERSION what it claims to be

#include "cupti.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <map>
#include <mutex>
#include <set>
#include <string>

struct Buffer {
    uint8_t *bytes = nullptr;
    size_t size = 0, used = 0;
    bool unfinished = false;
};

// It outlives static destructors, as exit handlers still call in.
static struct State {
    std::recursive_mutex mutex;
    CUpti_BuffersCallbackRequestFunc request = nullptr;
    CUpti_BuffersCallbackCompleteFunc complete = nullptr;
    std::set<CUpti_ActivityKind> kinds;
    std::set<std::pair<CUpti_ActivityKind, CUpti_CallbackId>> calls;
    std::map<CUpti_ActivityKind, size_t> sizes;
    std::vector<Buffer> buffers;
    size_t dropped = 0;
    uint32_t correlation = 0;
    pid_t owner = 0;
    bool pinned = false;
} &state = *new State;
static thread_local std::map<CUpti_ExternalCorrelationKind, std::vector<uint64_t>> external;

static const char *fault() { return getenv("CUPTI_FAULT") ?: ""; }

static int claimed_version() { return getenv("CUPTI_VERSION") ? atoi(getenv("CUPTI_VERSION")) : CUPTI_API_VERSION; }

#define ENTER                                                                   \
    assert(!state.owner || state.owner == getpid());                            \
    if (int status; sscanf(fault(), (__func__ + std::string(" %d")).c_str(), &status) == 1) \
        return (CUptiResult)status;                                             \
    std::lock_guard lock(state.mutex)

static void *real(const char *name) {
    static void *library = getenv("REAL_CUPTI") ? dlopen(getenv("REAL_CUPTI"), RTLD_NOW | RTLD_DEEPBIND) : nullptr;
    assert(library || !getenv("REAL_CUPTI"));
    return library ? dlsym(library, name) : nullptr;
}

bool enabled(CUpti_ActivityKind kind) {
    std::lock_guard lock(state.mutex);
    return state.kinds.count(kind);
}

void write_record(const void *record, size_t size, bool finished) {
    std::lock_guard lock(state.mutex);
    size_t stride = state.sizes[((CUpti_Activity *)record)->kind] = (size + 7) / 8 * 8;
    if (state.buffers.empty() || state.buffers.back().used + stride > state.buffers.back().size) {
        Buffer buffer;
        size_t limit = 1;
        state.request(&buffer.bytes, &buffer.size, &limit);
        // NVIDIA fixed this crash in CUDA 12.9.
        assert(buffer.bytes || claimed_version() >= 27);
        if (!buffer.bytes) return void(state.dropped++);
        assert(limit == 0 && (uintptr_t)buffer.bytes % ACTIVITY_RECORD_ALIGNMENT == 0);
        memset(buffer.bytes, 0, buffer.size);
        state.buffers.push_back(buffer);
    }
    Buffer &buffer = state.buffers.back();
    memcpy(buffer.bytes + buffer.used, record, size);
    buffer.used += stride;
    buffer.unfinished |= !finished;
}

uint32_t call(CUpti_ActivityKind kind, CUpti_CallbackId id, uint32_t result) {
    std::lock_guard lock(state.mutex);
    uint32_t correlation = ++state.correlation;
    if (!enabled(kind) && !state.calls.count({kind, id})) return correlation;
    for (auto &[external_kind, ids] : external) {
        if (ids.empty() || !enabled(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION)) continue;
        auto link = blank<CUpti_ActivityExternalCorrelation>(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION);
        link.externalKind = external_kind, link.externalId = ids.back(), link.correlationId = correlation;
        write_record(&link, sizeof link);
    }
    auto api = blank<CUpti_ActivityAPI>(kind);
    api.cbid = id, api.start = 1000, api.end = 4000, api.correlationId = correlation, api.returnValue = result;
    write_record(&api, sizeof api);
    return correlation;
}

extern "C" void print_state() {
    std::lock_guard lock(state.mutex);
    bool all = enabled(CUPTI_ACTIVITY_KIND_RUNTIME) || enabled(CUPTI_ACTIVITY_KIND_DRIVER);
    printf("subscribed: %s, calls recorded: %s\n", state.owner ? "yes" : "no",
           all ? "all" : state.calls.empty() ? "none" : "some");
    fflush(stdout);
}

template <class Condition> static void await(Condition holds) {
    for (;; usleep(10000)) {
        std::lock_guard lock(state.mutex);
        if (holds()) return;
    }
}

extern "C" void await_fewer_buffers(unsigned count) { await([=] { return state.buffers.size() < count; }); }
extern "C" void await_nothing_enabled() { await([] { return state.kinds.empty() && state.calls.empty(); }); }

CUptiResult cuptiGetVersion(uint32_t *version) {
    ENTER;
    *version = claimed_version();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc, void *) {
    ENTER;
    if (state.owner) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    state.owner = getpid();
    *subscriber = (CUpti_SubscriberHandle)&state;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber) {
    ENTER;
    assert(subscriber == (CUpti_SubscriberHandle)&state);
    state.owner = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    ENTER;
    state.request = request, state.complete = complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    ENTER;
    assert(state.request && kind != CUPTI_ACTIVITY_KIND_KERNEL);
    if (kind == CUPTI_ACTIVITY_KIND_MEMORY2 && !strcmp(fault(), "no allocations")) return CUPTI_ERROR_NOT_SUPPORTED;
    // Each of these stands for a crash in NVIDIA's release notes.
    assert(kind != CUPTI_ACTIVITY_KIND_GRAPH_TRACE || claimed_version() >= 24);
    assert(state.pinned || strstr(fault(), "cuptiActivitySetAttribute"));
    state.kinds.insert(kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    ENTER;
    state.kinds.erase(kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
    ENTER;
    assert(attribute == CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED && *size == sizeof(uint8_t));
    state.pinned = *(uint8_t *)value;
    return CUPTI_SUCCESS;
}

#ifdef CHOOSES_CALLS
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
    ENTER;
    if (enable) state.calls.insert({CUPTI_ACTIVITY_KIND_DRIVER, id});
    else state.calls.erase({CUPTI_ACTIVITY_KIND_DRIVER, id});
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
    ENTER;
    if (enable) state.calls.insert({CUPTI_ACTIVITY_KIND_RUNTIME, id});
    else state.calls.erase({CUPTI_ACTIVITY_KIND_RUNTIME, id});
    return CUPTI_SUCCESS;
}
#endif

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    if (auto function = (decltype(&cuptiGetCallbackName))real(__func__)) return function(domain, id, name);
#define NAME(DOMAIN, CALL) \
    if (domain == CUPTI_CB_DOMAIN_##DOMAIN##_API && id == CUPTI_##DOMAIN##_TRACE_CBID_##CALL) \
        return *name = #CALL, CUPTI_SUCCESS
    NAME(DRIVER, cuLaunchKernel);
    NAME(DRIVER, cuCtxSynchronize);
    NAME(RUNTIME, cudaLaunchKernel_v7000);
    NAME(RUNTIME, cudaGraphLaunch_v10000);
    NAME(RUNTIME, cudaMemcpyAsync_v3020);
    NAME(RUNTIME, cudaMemsetAsync_v3020);
    NAME(RUNTIME, cudaMalloc_v3020);
    NAME(RUNTIME, cudaEventQuery_v3020);
    NAME(RUNTIME, cudaStreamSynchronize_v3020);
    return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
    ENTER;
    assert(kind >= CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0 && kind < CUPTI_EXTERNAL_CORRELATION_KIND_SIZE);
    external[kind].push_back(id);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t *id) {
    ENTER;
    if (external[kind].empty()) return CUPTI_ERROR_QUEUE_EMPTY;
    if (id) *id = external[kind].back();
    external[kind].pop_back();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    while (!strcmp(fault(), "hang")) sleep(1);
    ENTER;
    std::vector<Buffer> kept;
    for (Buffer &buffer : state.buffers) {
        if (buffer.unfinished && flag != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) {
            kept.push_back(buffer);
        } else {
            state.complete(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
        }
    }
    state.buffers = kept;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t length, CUpti_Activity **record) {
    if (auto function = (decltype(&cuptiActivityGetNextRecord))real(__func__)) return function(buffer, length, record);
    uint8_t *next = *record ? (uint8_t *)*record + state.sizes.at((*record)->kind) : buffer;
    if (next >= buffer + length) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t, size_t *dropped) {
    ENTER;
    assert(!context);
    *dropped = std::exchange(state.dropped, 0);
    return CUPTI_SUCCESS;
}
