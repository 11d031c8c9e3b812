// The blocks of a cluster, from capability 9.0 on. For earlier ones these do nothing, and no kernel may come to them.
// All threads of each block arrive, and then wait.
#pragma once

#include <cstdint>

namespace cudaconv::cluster {

inline constexpr int kFirstCapability = 90;

__device__ inline void arrive() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}

/// Arrives, and releases earlier writes to the block's own shared memory. Older toolkits can only release all.
__device__ inline void publish_shared_memory() {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  arrive();
#elif __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
}

__device__ inline void wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}

/// From that address in another block's shared memory, which must be aligned for them all or for four.
template <int kCount>
__device__ inline void load([[maybe_unused]] std::uint32_t address, [[maybe_unused]] int block,
                            [[maybe_unused]] float (&values)[kCount]) {
#if __CUDA_ARCH__ >= 900
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  if constexpr (kCount == 2) {
    asm volatile("ld.shared::cluster.v2.f32 {%0, %1}, [%2];"
                 : "=f"(values[0]), "=f"(values[1])
                 : "r"(address)
                 : "memory");
  } else {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(values[i]), "=f"(values[i + 1]), "=f"(values[i + 2]), "=f"(values[i + 3])
                   : "r"(address + 4 * i)
                   : "memory");
    }
  }
#endif
}

}  // namespace cudaconv::cluster
