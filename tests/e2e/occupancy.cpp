// Runs NVIDIA's occupancy calculator on each line of standard input.
//
// In:  major minor threads_per_sm memory_per_sm optin_memory threads registers memory
// Out: blocks_per_sm limiting_factors, or -1 0 for a device that the calculator does not know

#include <cuda_occupancy.h>

#include <iostream>

int main() {
    cudaOccDeviceProp gpu;
    gpu.maxThreadsPerBlock = 1024;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.warpSize = 32;
    gpu.sharedMemPerBlock = 48 * 1024;
    gpu.numSms = 1;

    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = 1024;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.numBlockBarriers = 1;

    int threads;
    while (std::cin >> gpu.computeMajor >> gpu.computeMinor >> gpu.maxThreadsPerMultiprocessor >>
           gpu.sharedMemPerMultiprocessor >> gpu.sharedMemPerBlockOptin >> threads >>
           kernel.numRegs >> kernel.maxDynamicSharedSizeBytes) {
        gpu.reservedSharedMemPerBlock = gpu.sharedMemPerMultiprocessor - gpu.sharedMemPerBlockOptin;
        cudaOccDeviceState state;
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads,
                                                    kernel.maxDynamicSharedSizeBytes)) {
            std::cout << "-1 0\n";
        } else {
            std::cout << result.activeBlocksPerMultiprocessor << ' ' << result.limitingFactors << '\n';
        }
    }
}
