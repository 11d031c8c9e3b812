// Barriers in shared memory. All addresses in these headers are 32-bit offsets into shared memory.
#pragma once

#include <cstdint>

namespace cudaconv::sm90::ptx {

using SharedAddress = std::uint32_t;

__device__ inline void barrier_init(SharedAddress barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Counts one arrival, and releases the caller's earlier accesses.
__device__ inline void barrier_arrive(SharedAddress barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Counts one arrival, and holds the phase open until copies of that many bytes have landed.
__device__ inline void barrier_expect(SharedAddress barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// Returns once the phase with this parity is over. On a new barrier, parity 1 counts as over.
__device__ inline void barrier_wait(SharedAddress barrier, int parity) {
  int over = 0;
  do {
    asm volatile(
        "{ .reg .pred over; mbarrier.try_wait.parity.shared::cta.b64 over, [%1], %2; selp.b32 %0, 1, 0, over; }"
        : "=r"(over)
        : "r"(barrier), "r"(parity)
        : "memory");
  } while (over == 0);
}

/// One of a block's numbered barriers, which opens once that many threads have come. Number 0 is __syncthreads()'s.
__device__ inline void wait_at(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

__device__ inline void pass_by(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/// Makes the caller's ordinary writes to shared memory visible to TMA and the tensor cores.
__device__ inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace cudaconv::sm90::ptx
