// The parts of the fprop kernel's epilogue that only a LongEpilogue asks for: channel sums, and a ReLU's signs.
#pragma once

#include "cudaconv/fused_conv.h"
#include "cudaconv/gpu/row_sums.cuh"
#include "cudaconv/kernel/normalising.h"
#include "cudaconv/kernel/signs.h"
#include "cudaconv/kernel/texels.h"
#include "cudaconv/sm90/fprop_epilogue.cuh"
#include "cudaconv/sm90/fprop_scheduler.cuh"

namespace cudaconv::sm90 {

/// The two rows that a thread has sums of, eight apart, as channels of the whole image.
struct ThreadRows {
  int first, end;  // `end` is that of the group

  __device__ int channel(int i) const { return first + 8 * i; }
  __device__ bool has(int i) const { return channel(i) < end; }
};

/// Each warpgroup of each block has a part of every channel's sums to itself, and one thread adds each tile to it. So
/// the order is fixed, and nothing is shared.
class ChannelSums {
 public:
  ChannelSums(const NVMatrix* sums, Index cases)
      : parts_(sums != nullptr ? static_cast<float2*>(sums->bytes()) : nullptr), cases_(static_cast<int>(cases)) {}

  __device__ explicit operator bool() const { return parts_ != nullptr; }

  /// Also the parts of the blocks that the grid lacks.
  __device__ void clear(const ThreadRows& rows, int warpgroup) const {
    if (!is_keeper(rows)) return;
    for (int block = blockIdx.x; block < kConvSumParts / 2; block += gridDim.x) *part(rows, block, warpgroup) = {};
  }

  __device__ float2 load(const ThreadRows& rows, int warpgroup) const {
    return is_keeper(rows) ? *part(rows, blockIdx.x, warpgroup) : float2{};
  }

  __device__ void store(const ThreadRows& rows, int warpgroup, float2 sums) const {
    if (is_keeper(rows)) *part(rows, blockIdx.x, warpgroup) = sums;
  }

  template <int kSums>
  __device__ __forceinline__ void add(float2& so_far, const Spot* slabs, int slab_shift,
                                      const float (&values)[kSums]) const {
    constexpr int kPerRun = kLanes<nvmatrix::BFloat16> / 2;
    float2 halves[4] = {};  // two for each row, so that the additions need not wait for each other
    const unsigned exists = packs_that_exist(slabs, slab_shift);
#pragma unroll
    for (int run = 0; run < kSums / kPerRun; ++run) {
      if ((exists >> run & 1) == 0) continue;
#pragma unroll
      for (int i = run * kPerRun; i < (run + 1) * kPerRun; ++i) {
        halves[i % 4].x += values[i];
        halves[i % 4].y += values[i] * values[i];
      }
    }
    so_far = plus(so_far, over_quad({plus(halves[0], halves[1]), plus(halves[2], halves[3])}));
  }

  /// Leaves the gradients before a norm's neuron, and adds that norm's backward sums. The boxes hold its inputs.
  template <int kSums>
  __device__ __forceinline__ void add_norm_grads(float2& so_far, const Spot* slabs, int slab_shift,
                                                 const NormalisingRef::Channel (&norms)[2], const Clamp& neuron,
                                                 const Results& results, const float (&values)[kSums]) const {
    const unsigned exists = packs_that_exist(slabs, slab_shift);
    RowSums sums;
    results.leave_with(values, [&](int chunk, Texel grads, Texel x) {
      grads = neuron.pull_back(normalised_rows(norms, x), grads);
      if (const unsigned packs = exists >> 2 * chunk & 3; packs != 0) {
        if (packs == 1) grads.word[2] = grads.word[3] = x.word[2] = x.word[3] = 0;
        sums.add(grads, x);
      }
      return grads;
    });
    so_far = plus(so_far, sums.total({norms[0].mean, norms[1].mean}));
  }

 private:
  // Each lane looks at one. Those past the end of a merged row are not zeros.
  __device__ unsigned packs_that_exist(const Spot* slabs, int slab_shift) const {
    const int column = lane_index() * kLanes<nvmatrix::BFloat16>;
    const Spot slab = slabs[column >> slab_shift];
    return __ballot_sync(~0U, slab.exists && slab.first_case + (column & ((1 << slab_shift) - 1)) < cases_);
  }

  static __device__ bool is_keeper(const ThreadRows& rows) {
    return lane_index() % 4 < 2 && rows.has(lane_index() % 2);
  }
  static __device__ float2 plus(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }

  __device__ float2* part(const ThreadRows& rows, int block, int warpgroup) const {
    return parts_ + Index{rows.channel(lane_index() % 2)} * kConvSumParts + 2 * block + warpgroup;
  }

  float2* parts_;
  int cases_;
};

/// A warp goes over its results again in shared memory, where a thread takes words: 32 cases of one row of a slab. It
/// has four of them, which are two for each of its rows. In global memory a word can start at any byte.
class Signs {
 public:
  static constexpr int kWords = 4;

  /// The aligned words under a thread's own. They are put together only once they are needed, so nothing waits for
  /// them.
  struct Loaded {
    std::uint32_t low[kWords], high[kWords];
    std::uint32_t shifts;  // a byte for each
  };

  Signs(const LongEpilogue& epilogue, const ImageShape& image, Index cases)
      : bytes_(data_of<std::uint8_t>(epilogue.signs)),
        masks_(epilogue.masks_by_signs),
        height_(image.height),
        width_(image.width),
        packs_(static_cast<int>(ceil_div(cases, 8))) {}

  __device__ bool are_read() const { return bytes_ != nullptr && masks_; }
  __device__ bool are_written() const { return bytes_ != nullptr && !masks_; }

  __device__ Loaded load(const ThreadRows& rows, const Spot* slabs, int slab_shift) const {
    Loaded loaded{};
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const auto [first, count] = find(rows, slabs, slab_shift, i);
      const auto* const word = reinterpret_cast<const std::uint32_t*>(bytes_) + (first >> 2);
      const int skipped = first & 3;
      if (count > 0) loaded.low[i] = word[0];
      if (skipped + count > 4) loaded.high[i] = word[1];
      loaded.shifts |= 8 * skipped << 8 * i;
    }
    return loaded;
  }

  __device__ void store(const ThreadRows& rows, const Spot* slabs, int slab_shift,
                        const std::uint32_t (&words)[kWords]) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const auto [first, count] = find(rows, slabs, slab_shift, i);
      if (packs_ % 4 == 0) {
        if (count > 0) *reinterpret_cast<std::uint32_t*>(bytes_ + first) = words[i];
        continue;
      }
#pragma unroll
      for (int byte = 0; byte < 4; ++byte) {
        if (byte < count) bytes_[first + byte] = static_cast<std::uint8_t>(words[i] >> 8 * byte);
      }
    }
  }

  static __device__ void mask(SharedAddress boxes, int first_line, int slab_shift, int columns, const Loaded& loaded) {
    for_each_pack(boxes, first_line, slab_shift, columns,
                  [&](int i, int byte, SharedAddress address, const Texel& values) {
                    const std::uint32_t word = __funnelshift_r(loaded.low[i], loaded.high[i], loaded.shifts >> 8 * i);
                    ptx::store_shared(address, masked_by_signs(values, word >> 8 * byte));
                  });
  }

  /// `words` start as zeros.
  static __device__ void collect(SharedAddress boxes, int first_line, int slab_shift, int columns,
                                 std::uint32_t (&words)[kWords]) {
    for_each_pack(boxes, first_line, slab_shift, columns,
                  [&](int i, int byte, SharedAddress /*address*/, const Texel& values) {
                    words[i] |= signs_of(values) << 8 * byte;
                  });
  }

 private:
  static __device__ int column(int i) { return (i / 2 * 4 + lane_index() % 4) * 32; }

  // Lanes start at different packs, so that they meet different banks.
  static __device__ int pack(int j) { return j ^ (lane_index() & 2); }

  static __device__ SharedAddress address(SharedAddress boxes, int first_line, int slab_shift, int i, int j) {
    const int pack_mask = (1 << (slab_shift - 3)) - 1;
    const int line = ((column(i) >> slab_shift) * kSliceRows + first_line + i % 2 * 8) << (slab_shift + 1);
    return boxes + line + (((column(i) / 8 + pack(j)) ^ line / kLineBytes) & pack_mask) * sizeof(Texel);
  }

  template <class Visit>
  static __device__ __forceinline__ void for_each_pack(SharedAddress boxes, int first_line, int slab_shift, int columns,
                                                       const Visit& visit) {
    __syncwarp();
#pragma unroll
    for (int first = 0; first < kWords; first += 2) {
      if (column(first) >= columns) continue;
      const auto at = [&](int k) { return address(boxes, first_line, slab_shift, first + k / 4, k % 4); };
      Texel packs[8];
#pragma unroll
      for (int k = 0; k < 8; ++k) packs[k] = ptx::load_shared(at(k));
#pragma unroll
      for (int k = 0; k < 8; ++k) visit(first + k / 4, pack(k % 4), at(k), packs[k]);
    }
  }

  struct Bytes {
    Index first;
    int count;  // none exist unless it is positive
  };

  __device__ Bytes find(const ThreadRows& rows, const Spot* slabs, int slab_shift, int i) const {
    const Spot slab = slabs[column(i) >> slab_shift];
    const int first_pack = (slab.first_case + (column(i) & ((1 << slab_shift) - 1))) / 8;
    return {Index{(rows.channel(i % 2) * height_ + slab.y) * width_ + slab.x} * packs_ + first_pack,
            slab.exists && rows.has(i % 2) ? min(packs_ - first_pack, 4) : 0};
  }

  std::uint8_t* bytes_;
  bool masks_;
  int height_, width_, packs_;
};

}  // namespace cudaconv::sm90
