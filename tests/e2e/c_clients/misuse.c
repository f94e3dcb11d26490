// Makes the mistakes that the header calls harmless, and the calls that the example does not.

#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <inferometer.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    inferometer_request_t request;
    inferometer_step_t step;
    inferometer_stage_span_t pass;
    inferometer_span_t span;
} work;

static inferometer_op_t op(const char *name) {
    return inferometer_op(name, INFEROMETER_EVENT_OP, INFEROMETER_GPU_NONE);
}

static work begin(const char *name) {
    work begun;
    begun.request = inferometer_request_begin(inferometer_request_kind(name, NULL));
    begun.step = inferometer_step_begin(INFEROMETER_PHASE_DECODE, 1);
    begun.pass = inferometer_stage_begin(inferometer_stage(name));
    begun.span = inferometer_span_begin(op(name));
    return begun;
}

// Outermost first.
static void *end(void *argument) {
    work *begun = argument;
    inferometer_request_output_tokens(begun->request, 1);
    inferometer_request_end(begun->request);
    inferometer_step_end(begun->step);
    inferometer_stage_end(begun->pass);
    inferometer_span_set_bytes(begun->span, 1);
    inferometer_span_end(begun->span);
    return NULL;
}

static void use_made_up(uint64_t id) {
    inferometer_op_t fake = {id};
    inferometer_record_call(inferometer_op_with_peer(fake, 1), 1);
    inferometer_record_allocation(fake, 1);
    inferometer_span_end(inferometer_span_begin(fake));
    inferometer_stage_end(inferometer_stage_begin((inferometer_stage_t){id}));
    inferometer_request_end(inferometer_request_begin((inferometer_request_kind_t){id}));
    end(&(work){{id}, {id}, {id}, {id}});
}

int main(void) {
    work early = begin("early");
    assert(!inferometer_flush());
    free(inferometer_report_text());
    inferometer_start();
    inferometer_start();
    end(&early);

    for (uint64_t id = 0; id < 1000; id++) {
        use_made_up(id);
        use_made_up(~id);
        use_made_up(id * 0x9e3779b97f4a7c15);
    }

    inferometer_record_call(op(NULL), 1);
    inferometer_record_call(op("bad \xff"), 1);
    inferometer_record_call(op("negative"), (uint64_t)-5);
    inferometer_record_stage(inferometer_stage(NULL), 1);
    inferometer_request_kind_t nameless = inferometer_request_kind(NULL, NULL);
    inferometer_request_end_with_error(inferometer_request_begin(nameless), NULL);
    inferometer_request_end_with_error(inferometer_request_begin(nameless), "timeout");
    inferometer_op_t odd = inferometer_op("odd", 999, INT32_MIN);
    odd = inferometer_op_with_memory(inferometer_op_with_clock(odd, 999), 999);
    inferometer_span_end(inferometer_span_begin_detached(odd, 999));
    inferometer_record_step(999, UINT32_MAX, 1);

    work twice = begin("twice");
    end(&twice);
    end(&twice);

    work moved = begin("moved");
    pthread_t thread;
    assert(pthread_create(&thread, NULL, end, &moved) == 0 && pthread_join(thread, NULL) == 0);

    inferometer_disable();
    work off = begin("off");
    inferometer_enable();
    end(&off);

    inferometer_op_t copy = inferometer_op("copy", INFEROMETER_EVENT_P2P, 2);
    copy = inferometer_op_with_peer(inferometer_op_with_clock(copy, INFEROMETER_CLOCK_DEVICE), 3);
    inferometer_record_transfer(inferometer_op_with_memory(copy, INFEROMETER_MEMORY_DEVICE), 64, 500);
    inferometer_record_allocation(copy, 100);
    inferometer_record_free(copy, 30);
    inferometer_op_t flaky = op("flaky");
    inferometer_record_error(flaky);
    inferometer_span_t failing = inferometer_span_begin(flaky);
    inferometer_span_set_error(failing);
    inferometer_span_end(failing);

    inferometer_op_t in_child = op("child");
    work across = begin("across");
    // AddressSanitizer's allocator may stay locked in a child if the sender is using it.
    while (!inferometer_flush()) {}
    nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    pid_t child = fork();
    if (child == 0) {
        inferometer_span_t span = inferometer_span_begin(in_child);
        end(&across);
        inferometer_span_end(span);
        _exit(0);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
    end(&across);

    char *json = inferometer_report_json();
    puts(json);
    free(json);
    inferometer_reset();
    return 0;
}
