// A batch norm's two sums along each of a warp's 16 rows, on the tensor cores. The sums of products are the diagonal of
// a matrix product, which takes a tenth of the instructions that widening and adding them would.
#pragma once

#include "cudaconv/sm80/ptx.cuh"
#include "nvmatrix/kernel/pairs.h"

namespace cudaconv {

/// From each lane's sums of its two rows. Even lanes get the first row's, and odd ones the second's.
__device__ inline float2 over_quad(const float2 (&sums)[2]) {
  const auto plus_other = [](float2 own, float2 given, int distance) {
    return float2{own.x + __shfl_xor_sync(~0U, given.x, distance), own.y + __shfl_xor_sync(~0U, given.y, distance)};
  };
  const bool is_odd = threadIdx.x % 2 == 1;
  const float2 total = plus_other(is_odd ? sums[1] : sums[0], is_odd ? sums[0] : sums[1], 1);
  return plus_other(total, total, 2);
}

class RowSums {
 public:
  /// Each is 16 columns, held as the first operand of sm80::ptx::mma(). A value must be finite even if its term is 0.
  __device__ __forceinline__ void add(const nvmatrix::kernel::Texel& terms, const nvmatrix::kernel::Texel& values) {
    sm80::ptx::mma(plain_, terms.word, sm80::ptx::kPairOfOnes, sm80::ptx::kPairOfOnes);
    sm80::ptx::mma(upper_, terms.word, values.word[0], values.word[2]);
    sm80::ptx::mma(lower_, terms.word, values.word[1], values.word[3]);
  }

  /// Of the terms, and of each times its value less the mean. An even lane gets row lane / 4, and an odd one the row 8
  /// further. `means` are those two rows'.
  __device__ float2 total(float2 means) const {
    const unsigned lane = threadIdx.x % 32, row = lane / 4, holder = 4 * row + row / 2;
    const float upper = __shfl_sync(~0U, row % 2 == 0 ? upper_[0] : upper_[1], holder);
    const float lower = __shfl_sync(~0U, row % 2 == 0 ? lower_[2] : lower_[3], holder);
    return lane % 2 == 0 ? float2{plain_[0], upper - means.x * plain_[0]}
                         : float2{plain_[2], lower - means.y * plain_[2]};
  }

 private:
  float plain_[4] = {}, upper_[4] = {}, lower_[4] = {};
};

}  // namespace cudaconv
