// Makes each call of NVTX's core once, and some wrongly. Its argument is the path of plugin.so.

#include <assert.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define EVENT(type, field, value)                                                        \
    (&(nvtxEventAttributes_t){.version = NVTX_VERSION,                                   \
                              .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,                     \
                              .messageType = NVTX_MESSAGE_TYPE_##type, .message.field = value})
#define ASCII(text) EVENT(ASCII, ascii, text)
#define WIDE(text) EVENT(UNICODE, unicode, text)
#define REGISTERED_A(text) EVENT(REGISTERED, registered, nvtxDomainRegisterStringA(domain, text))
#define REGISTERED_W(text) EVENT(REGISTERED, registered, nvtxDomainRegisterStringW(domain, text))

static void *end_range(void *id) {
    nvtxRangeEnd(*(nvtxRangeId_t *)id);
    return NULL;
}

static void default_domain(void) {
    nvtxMarkA("ascii mark");
    nvtxMarkW(L"wïde mark");
    nvtxMarkEx(ASCII("ex mark"));

    assert(nvtxRangePushA("ascii push") == 0);
    assert(nvtxRangePushW(L"wïde push") == 1);
    assert(nvtxRangePushEx(WIDE(L"ex push")) == 2);
    usleep(20000);
    for (int level = 2; level >= 0; level--) assert(nvtxRangePop() == level);

    nvtxRangeId_t id = nvtxRangeStartA("ascii start");
    nvtxRangeEnd(nvtxRangeStartW(L"wïde start"));
    nvtxRangeEnd(nvtxRangeStartEx(ASCII("ex start")));
    pthread_t thread;
    assert(pthread_create(&thread, NULL, end_range, &id) == 0);
    pthread_join(thread, NULL);
}

static void in_domain(nvtxDomainHandle_t domain, nvtxEventAttributes_t *mark,
                      nvtxEventAttributes_t *push, nvtxEventAttributes_t *start) {
    nvtxDomainMarkEx(domain, mark);
    assert(nvtxDomainRangePushEx(domain, push) == 0);
    nvtxDomainRangeEnd(domain, nvtxDomainRangeStartEx(domain, start));
    assert(nvtxDomainRangePop(domain) == 0);
}

// Both processes end the ranges that are open at the fork, and only the parent counts them.
static void across_fork(void) {
    nvtxRangePushA("across fork");
    nvtxRangeId_t id = nvtxRangeStartA("across fork");
    pid_t child = fork();
    nvtxRangeEnd(id);
    assert(nvtxRangePop() == 0);
    if (child == 0) {
        nvtxMarkA("child");
        _exit(5);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 5);
}

int main(int argc, char **argv) {
    assert(argc == 2);
    void *plugin = dlopen(argv[1], RTLD_NOW);
    ((void (*)(void))dlsym(plugin, "begin"))();
    dlclose(plugin);

    // This child shares our memory, and its exit must not pass for ours.
    if (vfork() == 0) _exit(0);
    wait(NULL);

    default_domain();
    nvtxDomainHandle_t domain = nvtxDomainCreateW(L"dömain");
    assert(nvtxDomainRangePop(domain) == 0);
    in_domain(domain, ASCII("ex mark"), ASCII("ex push"), WIDE(L"ex start"));
    in_domain(domain, REGISTERED_A("registered mark"), REGISTERED_A("registered push"),
              REGISTERED_A("registered start"));
    in_domain(domain, REGISTERED_W(L"rëgistered mark"), REGISTERED_W(L"rëgistered push"),
              REGISTERED_W(L"rëgistered start"));
    nvtxDomainDestroy(domain);
    across_fork();

    nvtxNameOsThreadA(1, "ignored");
    nvtxMarkA(NULL);
    nvtxMarkEx(NULL);
    nvtxMarkA("bad \xff");
    assert(nvtxRangePop() < 0);
    return 3;
}
