// The ring of stages in shared memory under all sm90 kernels. One thread fills it by TMA, and warpgroups drain it
// with wgmma. A stage holds the boxes of both operands for one step along the depth.
#pragma once

#include "cudaconv/sm90/boxes.h"
#include "cudaconv/sm90/ptx/tma.cuh"
#include "cudaconv/sm90/ptx/wgmma.cuh"
#include "nvmatrix/kernel/start.cuh"

namespace cudaconv::sm90 {

using nvmatrix::kernel::kWarpSize;
using ptx::SharedAddress;

inline constexpr int kGroupWarps = 4;
inline constexpr int kGroupThreads = kGroupWarps * kWarpSize;
inline constexpr int kRowsPerWarp = kSliceRows / kGroupWarps;

/// A block's shared memory: the barriers, and then its boxes.
struct SharedSpace {
  static int bytes_for(int box_bytes) { return kBarrierBytes + kSwizzleAlignment + box_bytes; }

  __device__ SharedSpace() {
    extern __shared__ std::byte shared[];
    barriers = static_cast<SharedAddress>(__cvta_generic_to_shared(shared));
    boxes = (barriers + kBarrierBytes + kSwizzleAlignment - 1) / kSwizzleAlignment * kSwizzleAlignment;
  }

  SharedAddress barriers, boxes;
};

/// A value that is the same across the warp, in a way that the compiler can see.
__device__ inline int uniform(int value) { return __shfl_sync(~0U, value, 0); }

__device__ inline int warp_index() { return uniform(threadIdx.x / kWarpSize); }
__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }

/// One thread's place in a ring. The filler and the emptiers walk the same stages in the same order.
class Ring {
 public:
  static constexpr int kBytesPerStage = 16;  // of barriers

  __device__ Ring(SharedAddress barriers, int stages) : barriers_(barriers), stages_(stages) {}

  /// By the lanes of one warp. Each phase ends after that many arrivals.
  __device__ void init_barriers(int fillers, int emptiers) const {
    if (lane_index() >= stages_) return;
    ptx::barrier_init(filled(lane_index()), fillers);
    ptx::barrier_init(emptied(lane_index()), emptiers);
  }

  /// The next stage, once it is free.
  __device__ int wait_until_free() {
    ptx::barrier_wait(emptied(index_), parity_ ^ 1);
    return advance();
  }

  /// The next stage, once it is full.
  __device__ int wait_until_full() {
    ptx::barrier_wait(filled(index_), parity_);
    return advance();
  }

  /// For a warp that has finished reading the stage.
  __device__ void release(int stage) const {
    __syncwarp();
    if (lane_index() == 0) ptx::barrier_arrive(emptied(stage));
  }

  __device__ SharedAddress filled(int stage) const { return barriers_ + kBytesPerStage * stage; }
  __device__ SharedAddress emptied(int stage) const { return filled(stage) + kBytesPerStage / 2; }

 private:
  __device__ int advance() {
    const int stage = index_;
    if (++index_ == stages_) {
      index_ = 0;
      parity_ ^= 1;
    }
    return stage;
  }

  SharedAddress barriers_;
  int stages_;
  int index_ = 0;
  int parity_ = 0;
};

/// Calls body.operator()<value>() for a value among kStep, 2 * kStep and so on up to kLast.
/// Columns and slices have to be constants: ptxas runs wgmma instructions one at a time unless a step's are in one
/// straight run of code.
template <int kStep, int kLast, class Body>
__device__ __forceinline__ void with_constant(int value, const Body& body) {
  if constexpr (kLast > kStep) {
    if (value != kLast) return with_constant<kStep, kLast - kStep>(value, body);
  }
  body.template operator()<kLast>();
}

/// Starts one step's slices. Each further one is that many bytes on in its operand.
template <int kSlices, bool kAlongSides, int kSums>
__device__ __forceinline__ void start_slices(float (&sums)[kSums], std::uint64_t a, int a_bytes, std::uint64_t b,
                                             int b_bytes) {
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < kSlices; ++i) {
    ptx::wgmma<kAlongSides>(sums, ptx::operand_after(a, i * a_bytes), ptx::operand_after(b, i * b_bytes));
  }
  ptx::wgmma_commit();
}

}  // namespace cudaconv::sm90
