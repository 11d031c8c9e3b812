// Starts a kernel. From capability 9.0 on, it may start before the kernel ahead of it in the stream has ended, which
// hides the launch and its own set-up. So each kernel calls await_earlier_kernels() before it touches global memory.
#pragma once

#include <cuda_runtime.h>

#include <cstdlib>

#include "nvmatrix/cuda/check.h"

namespace nvmatrix::kernel {

inline constexpr int kWarpSize = 32;

__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel take its place beside this one. Without this call it does so as this one's blocks end.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct Blocks {
  dim3 count;
  dim3 threads;
  int shared_bytes = 0;
};

template <class... Parameters, class... Arguments>
void start(Context& context, void (*kernel)(Parameters...), const Blocks& blocks, const Arguments&... arguments) {
  constexpr int kFirstThatAwaits = 90;
  cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization, .pad = {}, .val = {}};
  const cudaLaunchConfig_t config{blocks.count,           blocks.threads, static_cast<std::size_t>(blocks.shared_bytes),
                                  gpu::activate(context), &early,         1};
  // What counts is the code that was loaded: a new GPU can be running the PTX of an old one.
  cudaFuncAttributes loaded{};
  gpu::check(cudaFuncGetAttributes(&loaded, kernel), "loading a kernel");
  early.val.programmaticStreamSerializationAllowed = loaded.ptxVersion >= kFirstThatAwaits && !std::getenv("NO_PDL") ? 1 : 0;
  if (blocks.shared_bytes > loaded.maxDynamicSharedSizeBytes) {
    // All that there is, so that launches of other sizes from other threads cannot lower it again.
    const auto most = static_cast<int>(gpu_info(context.device()).shared_bytes - loaded.sharedSizeBytes);
    gpu::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
               "reserving shared memory");
  }
  gpu::check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

}  // namespace nvmatrix::kernel
