// A stand-in for a CPU's counters, to preload. The kernel's software events take their place:
// cycles are nanoseconds on a core, instructions are page faults, and the other two are lacking.
// PMU=none has no counters, PMU=denied permits none, and PMU=user permits only user space.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

static int is(const char *kind) {
    const char *given = getenv("PMU");
    return given && strcmp(given, kind) == 0;
}

static long refuse(int cause) {
    errno = cause;
    return -1;
}

long syscall(long number, ...) {
    long arguments[6];
    va_list list;
    va_start(list, number);
    for (int at = 0; at < 6; at++) arguments[at] = va_arg(list, long);
    va_end(list);

    if (number == SYS_perf_event_open) {
        struct perf_event_attr *event = (struct perf_event_attr *)arguments[0];
        if (is("denied") || (is("user") && !event->exclude_kernel)) return refuse(EACCES);
        if (is("none") || event->config > PERF_COUNT_HW_INSTRUCTIONS) return refuse(ENOENT);
        event->type = PERF_TYPE_SOFTWARE;
        event->config = event->config == PERF_COUNT_HW_CPU_CYCLES ? PERF_COUNT_SW_TASK_CLOCK
                                                                  : PERF_COUNT_SW_PAGE_FAULTS;
    }
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
                arguments[5]);
}
