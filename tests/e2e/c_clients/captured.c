// An engine on the stand-in GPU that marks its own steps, and uses NVTX as its libraries might.

#include <assert.h>
#include <inferometer.h>
#include <nvtx3/nvToolsExt.h>

int cuInit(unsigned flags);
void load_weights(void), prefill(void), decode(void), synchronize(void);

int main(void) {
    inferometer_start();
    assert(cuInit(0) == 0);
    load_weights();

    inferometer_step_t step = inferometer_step_begin(INFEROMETER_PHASE_PREFILL, 2);
    prefill();
    inferometer_step_end(step);

    for (int round = 0; round < 5; round++) {
        step = inferometer_step_begin(INFEROMETER_PHASE_DECODE, 2);
        nvtxRangePushA("scheduler.run_batch");
        nvtxRangePushA("layer");
        decode();
        nvtxRangePop();
        nvtxRangePop();
        inferometer_step_end(step);
    }
    synchronize();
    return 0;
}
