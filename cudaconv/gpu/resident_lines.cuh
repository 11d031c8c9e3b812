// What the kernels of conv1x1.h share: images as lines in shared memory, which cp.async fetches a few steps
// ahead. See resident_plan.h. They multiply with a back end's Products, which must have
//
//   static void publish();               before a barrier, after which the products may read the caller's lines. It
//                                        waits for the caller's plain loads
//   static void begin(), end();          around some products
//   template <int kPending = 0> static void wait();      until all but that many such groups have ended
//   static void beside(fetch, multiply); calls both, in the order in which they overlap
//   static void pin(sums or packs);      they are not touched between this and the next pin(), but by products
//   template <int kSlices, bool kAlongRows> static void by_weights(float (&sums)[32], Address weights, Address lines);
//                                        sums += weights * lines, for 16 lines in each slice. The lines of the weights
//                                        run along the rows, or else along the depth, in a box for every four slices
//   static void by_lines(float (&sums)[n / 2], const Fragments& a, Address lines);      sums += a * (n lines)'
//
// All four warps of a warpgroup call them together. Each has 16 rows of the sums, held as sm80::ptx::mma() holds them.
#pragma once

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/gpu/resident_plan.h"
#include "cudaconv/gpu/row_sums.cuh"
#include "cudaconv/kernel/normalising.h"
#include "cudaconv/kernel/pack_masks.h"
#include "cudaconv/kernel/padding.h"
#include "cudaconv/kernel/signs.h"
#include "cudaconv/kernel/texels.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/start.cuh"

namespace cudaconv::resident {

using Address = std::uint32_t;

inline constexpr int kLinePacks = kLineBytes / nvmatrix::kTexelBytes;
inline constexpr int kGroupThreads = kGroupRows / kWarpRows * kWarpSize;
inline constexpr int kLinesPerFetch = kWarpSize / kLinePacks;  // of a warp
inline constexpr int kWarpFetches = kWarpRows / kLinesPerFetch;

/// A warp's 16 lines as the first operand of a product, 16 columns in each. Even words are of row lane / 4, and odd
/// ones of the row 8 further.
using Fragments = Texel[4];

__device__ inline int lane() { return threadIdx.x % kWarpSize; }
__device__ inline int warp() { return __shfl_sync(~0U, threadIdx.x / kWarpSize, 0); }
__device__ inline int own_pack() { return threadIdx.x % kLinePacks; }

/// Where a pack lies among the lines. The swizzle frees both rows and columns of conflicts.
__device__ inline int swizzled(int line, int pack) { return line * kLineBytes + (pack ^ line % 8) * sizeof(Texel); }

__device__ inline Address shared_start() {
  extern __shared__ std::byte shared[];
  return (static_cast<Address>(__cvta_generic_to_shared(shared)) + kAlignment - 1) / kAlignment * kAlignment;
}

template <class Value>
__device__ inline Value& shared_at(Address address) {
  return *static_cast<Value*>(__cvta_shared_to_generic(address));
}

/// A channel's packs.
class Columns {
 public:
  Columns(const NVMatrix& images, const ImageShape& image, StripLayout strips)
      : packs_(static_cast<int>(image.pixels() * row_packs_of(images))), padding_(images, strips) {}

  NVMATRIX_HD int packs() const { return packs_; }
  NVMATRIX_HD int steps() const { return ceil_div(packs_, kLinePacks); }

  /// Those of the pack that are cases. Only they are fetched, so padding arrives as zeros.
  __device__ int case_bytes(int pack) const { return pack < packs_ ? padding_.case_bytes(pack) : 0; }

  __device__ Index index(int channel, int pack) const { return Index{channel} * packs_ + pack; }

 private:
  int packs_;
  Padding padding_;
};

/// The stages, of which all but one are on their way.
class Stages {
 public:
  __device__ Stages(Address first, const Plan& plan)
      : first_(first), last_(first + (plan.stages - 1) * plan.stage_bytes), plan_(plan), free_(first), full_(first) {}

  __device__ Address end() const { return last_ + plan_.stage_bytes; }

  /// Calls fetch(stage). Only after a barrier that follows the last use of the stage before the newest one.
  template <class Fetch>
  __device__ __forceinline__ void fill(const Fetch& fetch) {
    fetch(free_);
    sm80::ptx::commit_copies();
    free_ = after(free_);
  }

  /// The next one, in which the caller's own packs have arrived.
  __device__ __forceinline__ Address take() {
    static_assert(kMostStages == 5);
    switch (plan_.stages) {
      case 2: sm80::ptx::wait_for_copies<0>(); break;
      case 3: sm80::ptx::wait_for_copies<1>(); break;
      case 4: sm80::ptx::wait_for_copies<2>(); break;
      default: sm80::ptx::wait_for_copies<3>();
    }
    const Address stage = full_;
    full_ = after(full_);
    return stage;
  }

 private:
  __device__ Address after(Address stage) const { return stage == last_ ? first_ : stage + plan_.stage_bytes; }

  const Address first_, last_;
  const Plan& plan_;
  Address free_, full_;
};

struct Weights {
  explicit Weights(const NVMatrix& matrix)
      : data(texels_of(&matrix)),
        row_packs(static_cast<int>(row_packs_of(matrix))),
        rows(static_cast<int>(matrix.rows())),
        cols(static_cast<int>(matrix.cols())) {}

  /// What does not exist arrives as zeros.
  __device__ void fetch(Address target, int row, int pack) const {
    const int lanes = row < rows ? max(0, min(cols - pack * kLanes<BFloat16>, kLanes<BFloat16>)) : 0;
    sm80::ptx::copy_async(target, data + Index{row} * row_packs + pack, lanes * sizeof(BFloat16));
  }

  const Texel* data;
  int row_packs, rows, cols;
};

__device__ __forceinline__ void load_fragments(Address lines, Fragments& into) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sm80::ptx::load_matrices<false>(lines + swizzled(lane() % kWarpRows, 2 * i + lane() / kWarpRows), into[i].word);
}

__device__ __forceinline__ void round_to_fragments(const float (&sums)[32], Fragments& into) {
#pragma unroll
  for (int i = 0; i < 16; ++i) into[i / 4].word[i % 4] = to_bfloat16_pair(sums[2 * i], sums[2 * i + 1]);
}

/// Through the warp's own lines. A thread then has the packs that it would fetch for them.
__device__ __forceinline__ void turn_into_packs(Address lines, Fragments& values) {
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 16; ++i)
    shared_at<Pair>(lines + swizzled(lane() / 4 + i % 2 * 8, i / 2) + lane() % 4 * sizeof(Pair)) =
        values[i / 4].word[i % 4];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kWarpFetches; ++i)
    values[i] = shared_at<Texel>(lines + swizzled(lane() / kLinePacks + i * kLinesPerFetch, own_pack()));
}

/// Stores those packs, after an addend or a mask, and then signs. Any may be null.
class Ending {
 public:
  /// Where a thread's packs go, kLinesPerFetch rows apart.
  struct Targets {
    Index first, step;
    int rows;  // that exist, from the first one's on
  };

  /// After the last barrier of a step, so that they have arrived by its end.
  struct Loaded {
    Texel others[kWarpFetches];
    unsigned signs[kWarpFetches];
  };

  Ending(const NVMatrix* result, const NVMatrix* addend, const NVMatrix* mask, const NVMatrix* signs)
      : result_(texels_of(result)),
        others_(texels_of(mask != nullptr ? mask : addend)),
        masks_(mask != nullptr),
        signs_(data_of<std::uint8_t>(signs)) {}

  __device__ explicit operator bool() const { return result_ != nullptr; }

  __device__ __forceinline__ Loaded load(Targets place) const {
    Loaded late{};
    if (others_ == nullptr && signs_ == nullptr) return late;
#pragma unroll
    for (int i = 0; i < kWarpFetches; ++i, place.first += place.step) {
      if (i * kLinesPerFetch < place.rows && others_ != nullptr) late.others[i] = others_[place.first];
      if (i * kLinesPerFetch < place.rows && signs_ != nullptr) late.signs[i] = signs_[place.first];
    }
    return late;
  }

  /// Past that many of a pack's bytes it stores zeros.
  __device__ __forceinline__ void store(Targets place, const Loaded& late, Fragments& packs, int bytes) const {
    const auto combine = [&](const auto& with) {
#pragma unroll
      for (int i = 0; i < 16; ++i)
        packs[i / 4].word[i % 4] = with(packs[i / 4].word[i % 4], late.others[i / 4].word[i % 4]);
    };
    if (masks_) {
      combine([](Pair own, Pair mask) { return own & greater_mask(mask, 0); });
    } else if (others_ != nullptr) {
      combine([](Pair own, Pair addend) { return add_pairs(own, addend); });
    }
    if (signs_ != nullptr) {
#pragma unroll
      for (int i = 0; i < kWarpFetches; ++i) packs[i] = masked_by_signs(packs[i], late.signs[i]);
    }
    if (bytes < int{sizeof(Texel)}) [[unlikely]] {
      for (Texel& each : packs) each = masked(each, first_bytes(bytes));
    }
#pragma unroll
    for (int i = 0; i < kWarpFetches; ++i, place.first += place.step) {
      if (i * kLinesPerFetch < place.rows) result_[place.first] = packs[i];
    }
  }

 private:
  Texel* result_;
  const Texel* others_;
  bool masks_;
  const std::uint8_t* signs_;
};

/// Writes the block's part of a warp's rows, and zeros for its share of the parts that the grid lacks.
__device__ inline void store_sums(const Ref<float>& sums, int first_row, int end_row, int part, int parts,
                                  float2 total) {
  const int row = first_row + lane() / 4 + lane() % 2 * 8;
  if (lane() % 4 >= 2 || row >= end_row) return;
#pragma unroll 1
  for (; 2 * part < sums.cols(); part += parts, total = {}) {
    sums.set(row, 2 * part, total.x);
    sums.set(row, 2 * part + 1, total.y);
  }
}

/// As many as fill the GPU, and as the sums have room for.
inline int count_parts(const ConvCall& call, const Plan& plan, const Columns& columns, int rows) {
  const int blocks = nvmatrix::gpu_info(call.context.device()).multiprocessors * plan.blocks;
  return std::clamp(blocks / plan.tiles, 1, std::min(columns.steps(), static_cast<int>(conv1x1_sum_parts(rows))));
}

inline Blocks blocks_of(const Plan& plan, int parts) {
  return {static_cast<unsigned>(checked_count(Index{parts} * plan.tiles)),
          static_cast<unsigned>(plan.warpgroups * kGroupThreads), plan.shared_bytes()};
}

}  // namespace cudaconv::resident
