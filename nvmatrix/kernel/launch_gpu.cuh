// The GPU half of launch.h.
#pragma once

#include <algorithm>
#include <bit>

#include "nvmatrix/kernel/start.cuh"

namespace nvmatrix::kernel {

inline constexpr int kBlockThreads = 256;
inline constexpr Index kMaxGridX = 0x7fffffff;
inline constexpr Index kMaxGridY = 0xffff;

/// A block of whole warps.
struct BlockTeam {
  __device__ int rank() const { return threadIdx.x; }
  __device__ int size() const { return blockDim.x; }

  /// Every member gets the result. `combine` must be commutative.
  template <class Value, class Combine>
  __device__ Value reduce(Value value, Combine combine) const {
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) value = combine(value, exchange(value, distance));
    if (size() == kWarpSize) return value;
    __shared__ Value of_warp[kBlockThreads / kWarpSize];
    __syncthreads();  // the previous reduction has been read
    if (rank() % kWarpSize == 0) of_warp[rank() / kWarpSize] = value;
    __syncthreads();
    value = of_warp[0];
    for (int warp = 1; warp < size() / kWarpSize; ++warp) value = combine(value, of_warp[warp]);
    return value;
  }

 private:
  template <class Value>
  static __device__ Value exchange(Value value, int distance) {
    struct Words {
      unsigned word[sizeof(Value) / 4];
    };
    auto words = bit_cast<Words>(value);
    for (unsigned& word : words.word) word = __shfl_xor_sync(~0U, word, distance);
    return bit_cast<Value>(words);
  }
};

template <class Body>
__global__ void __launch_bounds__(kBlockThreads)
    grid_kernel(Index first_row, Index first_col, Index rows, Index cols, const Body body) {
  const Index row = first_row + Index{blockIdx.x} * blockDim.y + threadIdx.y;
  const Index col = first_col + Index{blockIdx.y} * blockDim.x + threadIdx.x;
  await_earlier_kernels();
  if (row < rows && col < cols) body(row, col);
}

template <class Body>
__global__ void __launch_bounds__(kBlockThreads) team_kernel(Index first_item, const Body body) {
  await_earlier_kernels();
  body(BlockTeam{}, first_item + blockIdx.x);
}

inline unsigned threads_for(Index work) {
  return std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(work, 1, kBlockThreads)));
}

template <class Body>
void launch_on_gpu(Context& context, Index rows, Index cols, const Body& body) {
  const dim3 block(threads_for(cols), kBlockThreads / threads_for(cols));
  for (Index row = 0; row < rows; row += kMaxGridX * block.y) {
    for (Index col = 0; col < cols; col += kMaxGridY * block.x) {
      const dim3 grid(std::min(ceil_div(rows - row, block.y), kMaxGridX),
                      std::min(ceil_div(cols - col, block.x), kMaxGridY));
      start(context, grid_kernel<Body>, {grid, block}, row, col, rows, cols, body);
    }
  }
}

template <class Body>
void launch_teams_on_gpu(Context& context, Index items, Index work, const Body& body) {
  const unsigned threads = threads_for(std::max<Index>(work, kWarpSize));
  for (Index item = 0; item < items; item += kMaxGridX) {
    start(context, team_kernel<Body>, {static_cast<unsigned>(std::min(items - item, kMaxGridX)), threads}, item, body);
  }
}

}  // namespace nvmatrix::kernel
