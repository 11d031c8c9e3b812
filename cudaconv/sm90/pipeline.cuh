// The pipeline under all three sm90 passes.
//
// Each multiprocessor runs one block, which takes tile after tile. One thread fills a ring of stages in shared memory
// by TMA; two warpgroups drain it with wgmma and then write their sums, while the ring fills for the next tile.
// A stage holds the tile's boxes of rows (operand A) and of columns (operand B) for one step along the depth.
//
// A pass supplies:
//   a_map, b_map, a_lines, b_lines   the tensor maps, and the lines in a box of each
//   tiles, slices                    the number of tiles, and of wgmma instructions in a step
//   kAlongM, kAlongN                 whether an operand's lines run along the tile's side, or else along the depth
//   work<Shape>(tile)                where a tile lies; its member `steps` may be 0
//   produce<Shape>(work, ring)       for each step, ring.acquire() and the loads
//   store(work, row box, column box, sums, staging)
#pragma once

#include "cudaconv/conv_backend.h"
#include "cudaconv/kernel/sink.h"
#include "cudaconv/sm90/ptx/tma.cuh"
#include "cudaconv/sm90/ptx/wgmma.cuh"
#include "cudaconv/sm90/tiles.h"
#include "nvmatrix/cuda/check.h"

namespace cudaconv::sm90 {

using ptx::SharedAddress;

inline constexpr int kWarpSize = 32;
inline constexpr int kConsumerWarps = 8;
inline constexpr int kThreads = (kConsumerWarps + 1) * kWarpSize;
inline constexpr int kRowsPerWarp = 16;
inline constexpr int kStagingBytes = kRowsPerWarp * kLineBytes;  // for each consumer warp
inline constexpr int kSwizzleAlignment = 1024;
inline constexpr int kSharedLimit = 227 * 1024;

using BoxSums = float[32];

template <int kTile>
struct TileShape {
  static constexpr int kRowBoxes = kTiles[kTile].row_boxes;
  static constexpr int kColBoxes = kTiles[kTile].col_boxes;
  static_assert(kRowBoxes == 1 || kRowBoxes == 2, "the two warpgroups share out either the rows or the columns");
  static constexpr int kBoxesPerWarpgroup = kRowBoxes * kColBoxes / 2;

  static constexpr int kStageBytes = (kRowBoxes + kColBoxes) * kBoxBytes;
  static constexpr int kOtherBytes = kSwizzleAlignment + kConsumerWarps * kStagingBytes + 256;  // the last for barriers
  static constexpr int kStages = std::min(8, (kSharedLimit - kOtherBytes) / kStageBytes);
  static_assert(kStages >= 3, "the ring needs three stages to hide a load: use a smaller tile");
  static constexpr int kSharedBytes = kStages * kStageBytes + kOtherBytes;
};

template <class Shape>
struct Stage {
  SharedAddress start;
  SharedAddress filled;  // the barrier on which its loads are counted

  __device__ SharedAddress a(int box) const { return start + box * kBoxBytes; }
  __device__ SharedAddress b(int box) const { return a(Shape::kRowBoxes + box); }
};

/// One thread's place in the ring. The producer and every consumer walk the same stages in the same order.
template <class Shape>
class Ring {
 public:
  __device__ Ring(SharedAddress stages, SharedAddress barriers, int stage_bytes)
      : stages_(stages), barriers_(barriers), stage_bytes_(stage_bytes) {}

  __device__ void init_barriers() const {
    for (int i = 0; i < Shape::kStages; ++i) {
      ptx::barrier_init(filled(i), 1);
      ptx::barrier_init(drained(filled(i)), kConsumerWarps);
    }
  }

  /// For the producer: the next stage, once it is free. All its boxes must then be loaded.
  __device__ Stage<Shape> acquire() {
    ptx::barrier_wait(drained(filled(index_)), parity_ ^ 1);
    ptx::barrier_expect(filled(index_), stage_bytes_);
    return advance();
  }

  /// For consumers: the next stage, once it is full.
  __device__ Stage<Shape> wait() {
    ptx::barrier_wait(filled(index_), parity_);
    return advance();
  }

  /// For consumers, once their products have finished reading the stage.
  __device__ void release(const Stage<Shape>& stage) const {
    if (threadIdx.x % kWarpSize == 0) ptx::barrier_arrive(drained(stage.filled));
  }

 private:
  __device__ SharedAddress filled(int i) const { return barriers_ + 16 * i; }
  static __device__ SharedAddress drained(SharedAddress filled) { return filled + 8; }

  __device__ Stage<Shape> advance() {
    const Stage<Shape> stage{stages_ + index_ * Shape::kStageBytes, filled(index_)};
    if (++index_ == Shape::kStages) {
      index_ = 0;
      parity_ ^= 1;
    }
    return stage;
  }

  SharedAddress stages_, barriers_;
  int stage_bytes_;
  int index_ = 0;
  int parity_ = 0;
};

/// Where a box has fewer lines than the depth that is multiplied, the rest are zeroed once; no load touches them.
__device__ inline void zero_spare_lines(std::byte* boxes, int count, int lines, int depth) {
  constexpr int kPacksPerLine = kLineBytes / sizeof(uint4);
  const int line = lines + threadIdx.x / kPacksPerLine;
  if (line >= depth) return;
  for (int box = 0; box < count; ++box) {
    reinterpret_cast<uint4*>(boxes + box * kBoxBytes + line * kLineBytes)[threadIdx.x % kPacksPerLine] = {};
  }
}

/// A warpgroup's product over a tile's whole depth. The slices are a constant because ptxas runs wgmma instructions
/// one at a time unless a step's are in one straight run of code.
template <int kSlices, class Pass, class Shape>
__device__ __forceinline__ void multiply(Ring<Shape>& ring, int steps, int row_box, int first_col_box,
                                         BoxSums (&sums)[Shape::kBoxesPerWarpgroup]) {
  // A slice is 16 lines further on where lines run along the side, and 16 elements where they run along the depth.
  constexpr int kSliceA = kSliceDepth * (Pass::kAlongM ? kLineBytes : sizeof(BFloat16));
  constexpr int kSliceB = kSliceDepth * (Pass::kAlongN ? kLineBytes : sizeof(BFloat16));
  Stage<Shape> previous{};
  ptx::pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const Stage<Shape> stage = ring.wait();
    ptx::wgmma_fence();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      ptx::wgmma<Pass::kAlongM, Pass::kAlongN>(
          sums, ptx::operand_descriptor(stage.a(row_box) + slice * kSliceA, kBoxBytes),
          ptx::operand_descriptor(stage.b(first_col_box) + slice * kSliceB, kBoxBytes));
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    if (step > 0) ring.release(previous);
    previous = stage;
  }
  ptx::wgmma_wait<0>();
  ptx::pin(sums);
  if (steps > 0) ring.release(previous);
}

template <class Shape, class Pass>
__device__ __forceinline__ void consume(const Pass& pass, Ring<Shape>& ring, int warp, std::byte* staging) {
  const int warpgroup = warp / 4;
  const int row_box = Shape::kRowBoxes == 2 ? warpgroup : 0;
  const int first_col_box = Shape::kRowBoxes == 2 ? 0 : warpgroup * Shape::kBoxesPerWarpgroup;
  for (int tile = blockIdx.x; tile < pass.tiles; tile += gridDim.x) {
    const auto work = pass.template work<Shape>(tile);
    BoxSums sums[Shape::kBoxesPerWarpgroup] = {};
    switch (pass.slices) {
      case 1: multiply<1, Pass>(ring, work.steps, row_box, first_col_box, sums); break;
      case 2: multiply<2, Pass>(ring, work.steps, row_box, first_col_box, sums); break;
      case 3: multiply<3, Pass>(ring, work.steps, row_box, first_col_box, sums); break;
      default: multiply<4, Pass>(ring, work.steps, row_box, first_col_box, sums);
    }
#pragma unroll
    for (int box = 0; box < Shape::kBoxesPerWarpgroup; ++box)
      pass.store(work, row_box, first_col_box + box, sums[box], staging);
  }
}

template <class Shape, class Pass>
__global__ void __launch_bounds__(kThreads, 1) pipeline(const __grid_constant__ Pass pass) {
  extern __shared__ std::byte shared[];
  const auto unaligned = static_cast<SharedAddress>(__cvta_generic_to_shared(shared));
  const SharedAddress stages = round_up(unaligned, kSwizzleAlignment);
  std::byte* const boxes = shared + (stages - unaligned);
  constexpr int kRingBytes = Shape::kStages * Shape::kStageBytes;
  Ring<Shape> ring(stages, stages + kRingBytes + kConsumerWarps * kStagingBytes,
                   (Shape::kRowBoxes * pass.a_lines + Shape::kColBoxes * pass.b_lines) * kLineBytes);
  if (threadIdx.x == 0) {
    ptx::prefetch_map(pass.a_map);
    ptx::prefetch_map(pass.b_map);
    ring.init_barriers();
  }
  if constexpr (Pass::kAlongM && Pass::kAlongN) {
    zero_spare_lines(boxes, kRingBytes / kBoxBytes, pass.a_lines, pass.slices * kSliceDepth);
  }
  ptx::fence_async_proxy();
  __syncthreads();

  // Through a shuffle, so that the compiler knows the branch to be the same across a warp.
  const int warp = __shfl_sync(~0U, threadIdx.x / kWarpSize, 0);
  if (warp < kConsumerWarps) {
    consume(pass, ring, warp, boxes + kRingBytes + warp * kStagingBytes);
  } else if (ptx::elect_one()) {
    for (int tile = blockIdx.x; tile < pass.tiles; tile += gridDim.x) {
      pass.template produce<Shape>(pass.template work<Shape>(tile), ring);
    }
  }
}

template <class Pass, int kTile = 0>
void launch_pipeline(Context& context, int tile, const Pass& pass) {
  if constexpr (kTile + 1 < kTiles.size()) {
    if (tile != kTile) return launch_pipeline<Pass, kTile + 1>(context, tile, pass);
  }
  using Shape = TileShape<kTile>;
  const cudaStream_t stream = nvmatrix::gpu::activate(context);
  nvmatrix::gpu::check(
      cudaFuncSetAttribute(pipeline<Shape, Pass>, cudaFuncAttributeMaxDynamicSharedMemorySize, Shape::kSharedBytes),
      "reserving shared memory for an sm90 convolution");
  const int blocks = std::min(pass.tiles, nvmatrix::gpu_info(context.device()).multiprocessors);
  pipeline<Shape><<<blocks, kThreads, Shape::kSharedBytes, stream>>>(pass);
  nvmatrix::gpu::check(cudaGetLastError(), "launching an sm90 convolution");
}

}  // namespace cudaconv::sm90
