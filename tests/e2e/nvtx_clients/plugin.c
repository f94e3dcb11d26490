// A library with a copy of NVTX of its own. It begins a range that the program ends.

#include <nvtx3/nvToolsExt.h>

void begin(void) {
    nvtxEventAttributes_t event = {
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .messageType = NVTX_MESSAGE_TYPE_ASCII,
        .message.ascii = "plugin",
    };
    nvtxDomainRangePushEx(nvtxDomainCreateA("dömain"), &event);
}
