// Stands in for NVIDIA's driver. One GPU, whose clock moves only when it is given work.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_READY = 600, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_HANDLE = 400 };
enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901, CAPTURE_IMPLICIT = 906, RELAXED = 2 };

typedef struct { _Atomic uint64_t nanos; _Atomic int recorded, late, timed; } Event;

// The tests set and read these.
_Atomic uint64_t clock_nanos, hung, live_events, synchronisations, queries, captured_events;
_Atomic uint64_t create_error, record_error, query_error, copy_error;

static _Atomic(void *) capturing;
static _Atomic int invalidated;
static _Thread_local void *current;
static _Thread_local unsigned capture_mode;
static int context;

int cuInit(unsigned flags) { return 0; }
int cuGetErrorString(int code, const char **text) { *text = "an error of the stand-in"; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = 0; return ordinal ? INVALID_DEVICE : 0; }
int cuDevicePrimaryCtxRetain(void **out, int device) { *out = &context; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuCtxGetCurrent(void **out) { *out = current; return 0; }
int cuCtxSetCurrent(void *in) { current = in; return 0; }

int cuDeviceGetUuid(unsigned char *uuid, int device) {
  for (int i = 0; i < 16; i++) uuid[i] = 0x11 * i;
  return 0;
}

// An H100's, by the numbers in cuda.h.
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  static const int values[128] = {
      [1] = 1024, [8] = 49152,   [10] = 32,    [12] = 65536,  [39] = 2048, [75] = 9,
      [76] = 0,   [81] = 233472, [82] = 65536, [97] = 232448, [106] = 32,  [115] = 1,
  };
  *value = values[attribute];
  return 0;
}

int cuModuleLoadData(void **module, const void *image) { *module = &context; return 0; }
int cuModuleUnload(void *module) { return 0; }
int cuModuleGetFunction(void **function, void *module, const char *name) { *function = module; return 0; }

// 1,024 bytes of static shared memory, and 64 registers.
int cuFuncGetAttribute(int *value, int attribute, void *function) {
  *value = attribute == 1 ? 1024 : attribute == 4 ? 64 : 0;
  return 0;
}

// Right for the example's launch alone: 22,144 bytes a block, in 233,472.
int cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, ...) { *blocks = 10; return 0; }

// A kernel takes as many nanoseconds as its first argument says.
int cuLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, void *stream, uint64_t **arguments, void **extra) {
  if (!capturing) clock_nanos += *arguments[0];
  return 0;
}

int cuStreamCreate(void **stream, unsigned flags) { *stream = malloc(1); return 0; }
int cuStreamDestroy_v2(void *stream) { free(stream); return 0; }
int cuStreamWaitEvent(void *stream, Event *event, unsigned flags) { return 0; }
int cuStreamSynchronize(void *stream) { synchronisations++; return 0; }
int cuEventSynchronize(Event *event) { synchronisations++; return 0; }
int cuCtxSynchronize(void) { synchronisations++; return 0; }

int cuStreamBeginCapture_v2(void *stream, unsigned mode) { capturing = stream; return 0; }
int cuGraphInstantiateWithFlags(void **exec, void *graph, uint64_t flags) { *exec = graph; return 0; }
int cuGraphExecDestroy(void *exec) { return 0; }
int cuGraphDestroy(void *graph) { return 0; }

int cuStreamEndCapture(void *stream, void **graph) {
  capturing = NULL;
  *graph = &context;
  return invalidated ? CAPTURE_INVALIDATED : 0;
}

int cuStreamIsCapturing(void *stream, unsigned *status) {
  if (!current) return INVALID_CONTEXT;
  if (capturing && !stream) return CAPTURE_IMPLICIT;
  *status = capturing && stream == capturing;
  return 0;
}

int cuThreadExchangeStreamCaptureMode(unsigned *mode) {
  unsigned before = capture_mode;
  capture_mode = *mode;
  *mode = before;
  return 0;
}

int cuEventCreate(Event **out, unsigned flags) {
  if (!current) return INVALID_CONTEXT;
  if (create_error) return create_error;
  *out = calloc(1, sizeof(Event));
  (*out)->timed = !(flags & 2);
  live_events += (*out)->timed;
  return 0;
}

int cuEventDestroy_v2(Event *event) {
  live_events -= event->timed;
  free(event);
  return 0;
}

int cuEventRecord(Event *event, void *stream) {
  if (record_error) return record_error;
  if (capturing && !stream) return invalidated = CAPTURE_IMPLICIT;
  if (capturing && stream == capturing) captured_events += event->timed;
  event->nanos = clock_nanos;
  event->late = hung;
  event->recorded = 1;
  return 0;
}

// As in the driver's global capture mode, a query from a thread that is not relaxed breaks a capture.
int cuEventQuery(Event *event) {
  if (capturing && capture_mode != RELAXED) invalidated = 1;
  queries++;
  if (capturing && capture_mode != RELAXED) return CAPTURE_UNSUPPORTED;
  if (query_error) return query_error;
  return event->late && hung ? NOT_READY : 0;
}

int cuEventElapsedTime(float *millis, Event *start, Event *end) {
  if (!start->timed || !end->timed || !start->recorded || !end->recorded) return INVALID_HANDLE;
  if (end->late && hung) return NOT_READY;
  *millis = (int64_t)(end->nanos - start->nanos) / 1e6;
  return 0;
}

int cuMemAllocAsync(void **out, size_t bytes, void *stream) { return (*out = malloc(bytes)) ? 0 : 2; }
int cuMemFreeAsync(void *memory, void *stream) { free(memory); return 0; }
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream) { memset(to, value, bytes); return 0; }

// A byte a nanosecond.
static int copy(void *to, const void *from, size_t bytes) {
  if (copy_error) return copy_error;
  memcpy(to, from, bytes);
  clock_nanos += bytes;
  return 0;
}

int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes, void *stream) { return copy(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes, void *stream) { return copy(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t bytes, void *stream) { return copy(to, from, bytes); }
