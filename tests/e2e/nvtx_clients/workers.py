"""Works in processes that exit by themselves, and in a pool that is terminated."""

import multiprocessing
import sys

import nvtx


def work(task: int) -> None:
    for number in range(100):
        queued = nvtx.start_range("queued")
        with nvtx.annotate(f"request {100 * task + number}"):
            nvtx.push_range("layer", domain="model")
            nvtx.mark("token")
            nvtx.pop_range(domain="model")
        nvtx.end_range(queued)


def main() -> None:
    processes = [multiprocessing.Process(target=work, args=(task,)) for task in range(3)]
    for process in processes:
        process.start()
    with multiprocessing.Pool(2) as pool:
        pool.map(work, range(8), chunksize=1)
    for process in processes:
        process.join()
    print([process.exitcode for process in processes])


if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    if sys.argv[2] == "records":
        with nvtx.annotate("main"):
            main()
    else:
        main()
