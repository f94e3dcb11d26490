// A toy engine that records through inferometer.h. It is C99, and C++ too. See docs/instrument.md.

#include <inferometer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REQUESTS = 20, PROMPT_TOKENS = 12, OUTPUT_TOKENS = 8, WIDTH = 1024 };

static inferometer_op_t upload, layer, attention;
static inferometer_stage_t forward;
static float input[WIDTH], state[WIDTH];

static void run_step(inferometer_phase_t phase) {
    inferometer_step_t step = inferometer_step_begin(phase, 1);

    inferometer_span_t copy = inferometer_span_begin(upload);
    memcpy(state, input, sizeof input);
    inferometer_span_set_bytes(copy, sizeof input);
    inferometer_span_end(copy);

    inferometer_stage_span_t pass = inferometer_stage_begin(forward);
    for (int depth = 0; depth < 4; depth++) {
        inferometer_span_t outer = inferometer_span_begin(layer);
        inferometer_span_t inner = inferometer_span_begin(attention);
        for (int i = 1; i < WIDTH; i++) state[i] += state[i - 1] / 2;
        inferometer_span_end(inner);
        inferometer_span_end(outer);
    }
    inferometer_stage_end(pass);

    inferometer_step_end(step);
}

int main(void) {
    inferometer_start();

    // Resolve names once.
    upload = inferometer_op("upload", INFEROMETER_EVENT_H2H, INFEROMETER_GPU_NONE);
    layer = inferometer_op("layer", INFEROMETER_EVENT_OP, INFEROMETER_GPU_NONE);
    attention = inferometer_op("attention", INFEROMETER_EVENT_OP, INFEROMETER_GPU_NONE);
    forward = inferometer_stage("forward");
    inferometer_request_kind_t chat = inferometer_request_kind("chat", "toy-engine");

    for (int served = 0; served < REQUESTS; served++) {
        inferometer_request_t request = inferometer_request_begin(chat);
        inferometer_request_input_tokens(request, PROMPT_TOKENS);
        for (int token = 0; token < OUTPUT_TOKENS; token++) {
            run_step(token == 0 ? INFEROMETER_PHASE_PREFILL : INFEROMETER_PHASE_DECODE);
            inferometer_request_output_tokens(request, 1);
        }
        inferometer_request_end(request);
    }

    char *report = inferometer_report_text();
    if (report) puts(report);
    free(report);
    return 0;  // The last totals are sent at exit.
}
