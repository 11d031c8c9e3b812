// The end of the image kernel. Each multiplying warp rounds its 16 rows of a strip and leaves them in shared memory,
// and goes on to its next tile. A storing warp takes them from there a pack at a time and runs the epilogue, so that
// the tensor cores never wait for global memory.
#pragma once

#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/kernel/packed_max.h"
#include "cudaconv/sm90/ptx/shared.cuh"
#include "cudaconv/sm90/ring.cuh"
#include "cudaconv/sm90/strips.h"

namespace cudaconv::sm90 {

using nvmatrix::BFloat16;
using namespace nvmatrix::kernel;

inline constexpr int kPackLength = kLanes<BFloat16>;
inline constexpr int kPacksPerLine = kLineLength / kPackLength;

/// Of a warp's results, each 64 columns are a box of 16 swizzled lines.
__device__ inline int result_offset(int row, int pack) {
  return pack / kPacksPerLine * kRowsPerWarp * kLineBytes + ptx::swizzled(row, pack % kPacksPerLine);
}

/// `upper` and `lower` are added to the thread's two rows.
template <int kSums>
__device__ __forceinline__ void leave_results(SharedAddress results, const float (&sums)[kSums], float upper,
                                              float lower) {
  const auto pair = [&](int i, float shift) { return to_bfloat16_pair(sums[i] + shift, sums[i + 1] + shift); };
  const int lane = lane_index();
#pragma unroll
  for (int pack = 0; pack < kSums / 4; pack += 2) {
    const int box = pack / kPacksPerLine * kPacksPerLine;
    ptx::store_matrices(results + result_offset(0, box) + ptx::swizzled(lane % 16, pack - box + lane / 16),
                        pair(4 * pack, upper), pair(4 * pack + 2, lower), pair(4 * pack + 4, upper),
                        pair(4 * pack + 6, lower));
  }
}

/// Stores the first `count` of a pack's eight elements.
template <class Element, class Whole>
__device__ inline void store_first(Element* target, Whole values, int count) {
  if (count >= kPackLength) return store_aligned(target, values);
  constexpr int kWords = sizeof(Whole) / 4;
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    target[i] = static_cast<Element>(values.word[0]);
#pragma unroll
    for (int j = 0; j < kWords; ++j) {
      values.word[j] = __funnelshift_r(values.word[j], values.word[min(j + 1, kWords - 1)], 8 * sizeof(Element));
    }
  }
}

/// The channels of a warp's 16 rows, of which only those from `begin` to `end` are to be stored.
struct WarpRows {
  int first, begin, end;

  __device__ bool stores(int row) const { return first + row >= begin && first + row < end; }
};

/// All matrices are aligned, and the gate has the target's stride.
struct ImageStore {
  static constexpr int kRowsAtOnce = kWarpSize / kPacksPerLine;
  static constexpr int kRounds = kRowsPerWarp / kRowsAtOnce;
  static constexpr int kMaxBoxes = kMaxColumns / kLineLength;

  std::uint16_t* target;
  const std::uint16_t* gate;
  std::uint8_t* winners;
  Index stride, winner_stride;
  ImageRows image;
  int cases, slab_shift;
  bool accumulate, rectify;

  struct Spot {
    int row;  // of the lane's first channel
    int first_case;
    int count;  // of cases that exist; none if not positive
  };

  // Of a lane's pack, `shrink` being 1 for pooled pixels.
  __device__ Spot spot(const Strips& strips, const Strips::Strip& strip, WarpRows rows, int box, int shrink) const {
    const int column = box * kLineLength + lane_index() % kPacksPerLine * kPackLength;
    const Strips::Slab slab = strips.slab(strip, column >> slab_shift << shrink);
    const int first_case = (slab.index << slab_shift) + (column & (1 << slab_shift) - 1);
    return {image.row(rows.first + lane_index() / kPacksPerLine, slab.y >> shrink, slab.x >> shrink), first_case,
            slab.valid ? cases - first_case : 0};
  }

  __device__ Index row_in(const Spot& spot, int round) const { return spot.row + image.row(round * kRowsAtOnce, 0, 0); }
  __device__ Index offset(const Spot& spot, int round) const { return row_in(spot, round) * stride + spot.first_case; }
  static __device__ int row_of(int round) { return round * kRowsAtOnce + lane_index() / kPacksPerLine; }

  __device__ Texel rectified(Texel values) const {
    if (rectify) {
      for (Pair& pair : values.word) pair = rectify_pair(pair);
    }
    return values;
  }

  /// What the epilogue reads is asked for before wait() is called, which returns once the results are there.
  template <class Wait>
  __device__ __forceinline__ void store(const Strips& strips, const Strips::Strip& strip, WarpRows rows,
                                        SharedAddress results, const Wait& wait) const {
    const int boxes = nvmatrix::ceil_div(strip.slabs << slab_shift, kLineLength);
    const std::uint16_t* const early = gate != nullptr ? gate : accumulate ? target : nullptr;
    Texel fetched[kMaxBoxes][kRounds] = {};
#pragma unroll
    for (int box = 0; box < kMaxBoxes; ++box) {
      if (early == nullptr || box >= boxes) break;
      const Spot at = spot(strips, strip, rows, box, 0);
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        if (at.count <= 0 || !rows.stores(row_of(i))) continue;
        fetched[box][i] = load_aligned<Texel>(early + offset(at, i));
        if (accumulate && gate != nullptr) ptx::prefetch_line(target + offset(at, i));
      }
    }
    wait();
#pragma unroll
    for (int box = 0; box < kMaxBoxes; ++box) {
      if (box >= boxes) break;
      const Spot at = spot(strips, strip, rows, box, 0);
      if (at.count <= 0) continue;
      Texel values[kRounds];
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        values[i] = ptx::load_shared(results + result_offset(0, box * kPacksPerLine) +
                                     ptx::swizzled(row_of(i), lane_index() % kPacksPerLine));
      }
      if (accumulate) {
#pragma unroll
        for (int i = 0; i < kRounds; ++i) {
          const Texel old = gate != nullptr && rows.stores(row_of(i)) ? load_aligned<Texel>(target + offset(at, i))
                                                                      : fetched[box][i];
          for (int j = 0; j < 4; ++j) values[i].word[j] = add_pairs(values[i].word[j], old.word[j]);
        }
      }
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        Texel result = rectified(values[i]);
        if (gate != nullptr) {
          for (int j = 0; j < 4; ++j) result.word[j] &= greater_mask(fetched[box][i].word[j], 0);
        }
        if (rows.stores(row_of(i))) store_first(target + offset(at, i), result, at.count);
      }
    }
  }

  /// Stores the maxima of 2x2 windows, from the results of a strip and of the one below it.
  __device__ __forceinline__ void store_pooled(const Strips& strips, const Strips::Strip& strip, WarpRows rows,
                                               SharedAddress upper, SharedAddress lower) const {
    const int slab_packs = (1 << slab_shift) / kPackLength;
    for (int box = 0; box * 2 * kLineLength < strip.slabs << slab_shift; ++box) {
      const Spot at = spot(strips, strip, rows, box, 1);
      if (at.count <= 0) continue;
      const int pack = box * kPacksPerLine + lane_index() % kPacksPerLine;
      const int left = 2 * pack - (pack & slab_packs - 1);
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        const auto pixel = [&](SharedAddress results, int x) {
          return ptx::load_shared(results + result_offset(row_of(i), left + x * slab_packs));
        };
        const Texel window[] = {pixel(upper, 0), pixel(upper, 1), pixel(lower, 0), pixel(lower, 1)};
        PackedMax max(window[0], 0);
        for (int place = 1; place < 4; ++place) max.offer(window[place], place);
        if (!rows.stores(row_of(i))) continue;
        store_first(target + offset(at, i), rectified(max.best()), at.count);
        if (winners != nullptr) {
          store_first(winners + row_in(at, i) * winner_stride + at.first_case, max.places(), at.count);
        }
      }
    }
  }
};

}  // namespace cudaconv::sm90
