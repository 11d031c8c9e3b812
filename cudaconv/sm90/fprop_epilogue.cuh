// The epilogue of the fprop kernel. A warpgroup finishes its sums in registers and leaves them in shared memory, one
// box of 64 rows for each slab, from where TMA stores them while the next tile is multiplied. What the
// epilogue reads from global memory has been loaded into those same boxes.
#pragma once

#include "cudaconv/kernel/packed_max.h"
#include "cudaconv/sm90/ptx/shared.cuh"
#include "cudaconv/sm90/ring.cuh"

namespace cudaconv::sm90 {

using namespace nvmatrix::kernel;

/// What the boxes hold beforehand.
enum class Operand : std::uint8_t { kNone, kAddend, kMask, kNormInputs };

class Results {
 public:
  /// `gains` and `biases` are those of the thread's two rows.
  __device__ Results(SharedAddress boxes, int slab_shift, int first_row, float2 gains, float2 biases)
      : slab_shift_(slab_shift), first_row_(first_row), gains_(gains), biases_(biases) {
    const int line = (first_row + lane_index() % kRowsPerWarp) << (slab_shift + 1);
    line_ = boxes + line;
    swizzle_ = (line / kLineBytes & pack_mask()) ^ lane_index() / kRowsPerWarp;
  }

  template <int kSums>
  __device__ __forceinline__ void leave(const float (&sums)[kSums], Operand operand, bool rectify) const {
    if (operand == Operand::kNone && rectify) {
      for_each_chunk<kSums>([&](int first) { return rounded<true>(sums, first); });
    } else if (operand == Operand::kNone) {
      for_each_chunk<kSums>([&](int first) { return rounded<false>(sums, first); });
    } else if (operand == Operand::kMask) {
      combine(sums, rectify, [](Pair own, Pair held) { return own & greater_mask(held, 0); });
    } else {
      combine(sums, rectify, [](Pair own, Pair held) { return add_pairs(own, held); });
    }
  }

  /// Leaves with(index, the chunk's results, what the boxes hold there) for each chunk of 16 columns.
  template <int kSums, class With>
  __device__ __forceinline__ void leave_with(const float (&sums)[kSums], const With& with) const {
    constexpr int kChunks = kSums / kSumsPerChunk;
    constexpr int kAhead = kChunks < 4 ? kChunks : 4;
    Texel held[kAhead];
#pragma unroll
    for (int i = 0; i < kAhead; ++i) held[i] = ptx::load_matrices(chunk(i));
    for_each_chunk<kSums>([&](int first) {
      const int index = first / kSumsPerChunk;
      const Texel values = with(index, rounded<false>(sums, first), held[index % kAhead]);
      if (index + kAhead < kChunks) held[index % kAhead] = ptx::load_matrices(chunk(index + kAhead));
      return values;
    });
  }

  /// Each four slabs are a 2x2 window, column by column. The maxima are followed by a box of argmax for each.
  template <int kSlabCases, int kSums>
  __device__ __forceinline__ void leave_pooled(const float (&sums)[kSums], SharedAddress argmax, bool rectify) const {
    constexpr int kSlabSums = kSlabCases / 2;
    const SharedAddress own_argmax = argmax + (first_row_ + lane_index() / 4) * kSlabCases + lane_index() % 4 * 2;
    for_each_chunk<kSums / 4>([&](int first) {
      const int window = first / kSlabSums;
      const int origin = first + 3 * window * kSlabSums;
      PackedMax max(rounded<false>(sums, origin), 0);
      max.offer(rounded<false>(sums, origin + 2 * kSlabSums), 1);
      max.offer(rounded<false>(sums, origin + kSlabSums), 2);
      max.offer(rounded<false>(sums, origin + 3 * kSlabSums), 3);
      const PlaceBytes places = max.places();
      Texel best = max.best();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = window * kSliceRows + i % 2 * 8;
        ptx::store_half_word(own_argmax + row * kSlabCases + first % kSlabSums * 2 + i / 2 * 8,
                             places.word[i / 2] >> i % 2 * 16);
        if (rectify) best.word[i] = rectify_pair(best.word[i]);
      }
      return best;
    });
  }

 private:
  // A chunk is a warp's 16 rows by 16 columns: four 8x8 matrices, of which a thread has one pair each.
  static constexpr int kSumsPerChunk = 8;

  __device__ int pack_mask() const { return (1 << (slab_shift_ - 3)) - 1; }

  // The row of a matrix that the lane names.
  __device__ SharedAddress chunk(int index) const {
    const int slab = index >> (slab_shift_ - 4);
    return line_ + (slab * kSliceRows << (slab_shift_ + 1)) + ((2 * index & pack_mask()) ^ swizzle_) * sizeof(Texel);
  }

  template <bool kRectify, int kSums>
  __device__ __forceinline__ Texel rounded(const float (&sums)[kSums], int first) const {
    Texel values;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float bias = i % 2 == 0 ? biases_.x : biases_.y;
      const float gain = i % 2 == 0 ? gains_.x : gains_.y;
      const float low = fmaf(sums[first + 2 * i], gain, bias);
      const float high = fmaf(sums[first + 2 * i + 1], gain, bias);
      values.word[i] = kRectify ? ptx::to_rectified_pair(low, high) : to_bfloat16_pair(low, high);
    }
    return values;
  }

  template <int kSums, class Combine>
  __device__ __forceinline__ void combine(const float (&sums)[kSums], bool rectify, const Combine& with) const {
    const Pair least = rectify ? 0 : 0xff80ff80U;  // minus infinity
    leave_with(sums, [&](int /*index*/, Texel values, const Texel& held) {
      for (int i = 0; i < 4; ++i) values.word[i] = larger_pair(with(values.word[i], held.word[i]), least);
      return values;
    });
  }

  template <int kSums, class Make>
  __device__ __forceinline__ void for_each_chunk(const Make& make) const {
#pragma unroll
    for (int first = 0; first < kSums; first += kSumsPerChunk) {
      ptx::store_matrices(chunk(first / kSumsPerChunk), make(first));
    }
  }

  SharedAddress line_;
  int slab_shift_, first_row_, swizzle_;
  float2 gains_, biases_;
};

}  // namespace cudaconv::sm90
