// The convolution in both kernels of a Stem. Its weights stay in registers.
#pragma once

#include <functional>

#include "cudaconv/gpu/stem_maths.cuh"
#include "cudaconv/sm90/column_sweep.cuh"

namespace cudaconv::sm90::sweep {

using namespace stem_maths;

inline constexpr int kBandSlices = Stem::kBands.depth / kSliceDepth;
inline constexpr int kWindowDepth = (Stem::kBands.count - 1) * Stem::kBands.depth + Stem::kLastBandDepth;
inline constexpr int kWindowSlices = nvmatrix::ceil_div(kWindowDepth, kSliceDepth);

/// A thread's share of one output pixel, for a Piece's cases.
template <int kCases>
using Outputs = float[kCases / 2];

/// Calls body<kCases>().
template <class Body>
__device__ __forceinline__ void with_cases(const Piece& piece, const Body& body) {
  if (piece.cases == kLineLength) return body.template operator()<kLineLength>();
  if (piece.cases == kLineLength / 2) return body.template operator()<kLineLength / 2>();
  body.template operator()<kLineLength / 4>();
}

/// A quarter of a line has only half of a pack. The compiler drops the work on the other half.
template <int kCases, int kWords>
__device__ __forceinline__ Words<kWords> only_cases(Words<kWords> pack) {
#pragma unroll
  for (int i = kWords / 2; kCases == kLineLength / 4 && i < kWords; ++i) pack.word[i] = 0;
  return pack;
}

/// Calls visit(pack) for those of a thread's Packs that have such cases.
template <int kCases, class Visit>
__device__ __forceinline__ void for_each_pack(const Visit& visit) {
#pragma unroll
  for (int pack = 0; pack < kPacks; pack += kCases == kLineLength ? 1 : 2) visit(pack);
}

template <int kSums, class Map = std::identity>
__device__ __forceinline__ Texel rounded_pack(const float (&outputs)[kSums], int pack, const Map& map = {}) {
  const float* const first = outputs + pack % 2 * 16 + pack / 2 * 2;
  Texel values{};
#pragma unroll
  for (int i = 0; i < min(kSums / 4, 4); ++i)
    values.word[i] = to_bfloat16_pair(map(first[4 * i]), map(first[4 * i + 1]));
  return values;
}

/// Lines that a band lacks are multiplied by zero, and no load touches them.
__device__ inline void zero_bands(SharedAddress columns, int bytes) {
  for (int byte = threadIdx.x * kTexelBytes; byte < bytes; byte += kThreads * kTexelBytes)
    ptx::zero_shared(columns + byte);
}

/// While one warpgroup has the tensor cores, the other works in its registers. Left alone, they would do both together.
/// They must take equally many turns.
class Turns {
 public:
  __device__ explicit Turns(int warpgroup) : own_(1 + warpgroup), other_(2 - warpgroup) {
    if (warpgroup == 1) pass();
  }

  __device__ ~Turns() {
    if (own_ == 1) take();
  }

  __device__ void take() const { ptx::wait_at(own_, kWarpgroups * kGroupThreads); }
  __device__ void pass() const { ptx::pass_by(other_, kWarpgroups * kGroupThreads); }

 private:
  int own_, other_;
};

class Filters {
 public:
  /// `signs` are flipped in the thread's two rows.
  __device__ __forceinline__ Filters(const Sweep& sweep, const Ref<BFloat16>& weights, const ThreadRows& rows,
                                     const Pair (&signs)[2]) {
    const BFloat16* const origin = weights.address(0, rows.first);
    const auto stride = static_cast<int>(weights.address(1, 0) - weights.address(0, 0));
    sweep.for_each_line<kWindowSlices * kSliceDepth>(0, [&](int i, int row) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Pair weight = row >= 0 && rows.has(half) ? origin[row * stride + 8 * half].bits : 0;
        Pair& pair = slices_[i / 8].word[i / 4 % 2 * 2 + half];
        pair = i % 2 == 0 ? weight ^ signs[half] : pair ^ weight << 16;
      }
    });
  }

  /// Starts the products for one output, whose ring of bands is at `column`.
  template <int kSums>
  __device__ __forceinline__ void convolve(const Window& window, SharedAddress column, float (&outputs)[kSums]) const {
    constexpr std::uint64_t kLayout = ptx::operand_layout(kLineBytes, kSwizzleAlignment);
    const auto lines = [&](int slice) {
      return ptx::operand_after(ptx::operand_after(kLayout, column + window.offset(slice / kBandSlices)),
                                slice % kBandSlices * kSliceDepth * kLineBytes);
    };
    ptx::wgmma_fence();
    ptx::wgmma_from_registers<true, false>(outputs, slices_[0], lines(0));
#pragma unroll
    for (int i = 1; i < kWindowSlices; ++i) ptx::wgmma_from_registers<true>(outputs, slices_[i], lines(i));
    ptx::wgmma_commit();
  }

 private:
  Texel slices_[kWindowSlices];
};

}  // namespace cudaconv::sm90::sweep
