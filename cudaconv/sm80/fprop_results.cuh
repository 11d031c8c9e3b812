// The epilogue of the fprop kernel.
#pragma once

#include "cudaconv/kernel/packed_max.h"
#include "cudaconv/sm80/fprop_pass.cuh"
#include "cudaconv/sm80/fprop_sums.cuh"

namespace cudaconv::sm80::tiled {

/// The sums pass through shared memory, rounded, so that each thread can store whole packs.
template <class Engine>
class Results {
  static constexpr int kPacks = Engine::B::kPacks;
  static constexpr int kRowStep = Engine::kThreads / kPacks;
  static_assert(Engine::kRows * kPacks * kPackBytes <= Engine::kSharedBytes);

 public:
  __device__ Results(const FpropPass& pass, const Work<Engine>& work)
      : pass_(pass),
        out_(pass.epilogue),
        work_(work),
        first_channel_(work.group * pass.group_rows + work.first_row),
        rows_(min(pass.group_rows - work.first_row, Engine::kRows)) {}

  /// What the epilogue reads is then in the cache when it is wanted.
  __device__ __forceinline__ void prefetch() const {
    constexpr int kPacksInALine = 8;
    Rows wanted = pass_.norm_inputs.data != nullptr ? pass_.norm_inputs : out_.operand;
    if (out_.neuron.pulls_back) (wanted = out_.result).data = out_.neuron.inputs;
    if (wanted.data == nullptr || !work_.slab.valid) return;
    const int first = Engine::B::line() + threadIdx.x % kPacksInALine * kRowStep;
    for (int row = first; row < rows_; row += kPacksInALine * kRowStep)
      ptx::prefetch_to_l2(wanted.at(target_row(row), work_.slab.index));
  }

  __device__ __forceinline__ void leave(WarpSums& sums) const {
    const int lane = threadIdx.x % kWarpSize;
    const int first = Engine::warp_row() + lane / 4;
    const int first_pack = Engine::warp_column() / kPackLanes;
    const auto channel = [&](int i) { return first_channel_ + min(first + 8 * i, rows_ - 1); };
    if (pass_.norm_inputs.data != nullptr) return leave_norm_grads(sums, first, first_pack, channel);
    if (pass_.sums) BlockSums<Engine>(work_.slab, pass_.cases).add_outputs(sums);
    if (out_.bias_follows_pixels) add_pixel_biases(sums, first_pack, channel);
    float2 norms[kWarpSide / 8];
#pragma unroll
    for (int i = 0; i < kWarpSide / 8; ++i) norms[i] = out_.gain_and_shift(channel(i));
#pragma unroll
    for (int i = 0; i < kWarpSide / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpSide / kPackLanes; ++j) {
        const float* pair = &sums[i / 2][j][i % 2 * 2];
        (&place(first, first_pack + j))[i * 8 * kPacks].word[lane % 4] =
            to_bfloat16_pair(fmaf(pair[0], norms[i].x, norms[i].y), fmaf(pair[1], norms[i].x, norms[i].y));
      }
    }
    __syncthreads();
  }

  __device__ __forceinline__ void store_sums() const {
    for (int row = threadIdx.x; row < rows_; row += Engine::kThreads)
      pass_.sums.put(first_channel_ + row, work_.pixel_tile, BlockSums<Engine>::total(row));
  }

  __device__ __forceinline__ void store() const {
    constexpr int kAtOnce = 8;
    const int pack = work_.slab.index;
#pragma unroll 1
    for (int first = Engine::B::line(); first < rows_; first += kAtOnce * kRowStep) {
      const auto sign = [&](int row) { return out_.signs + out_.place(target_row(row), pack); };
      Texel operands[kAtOnce] = {};
      unsigned signs[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = min(first + i * kRowStep, rows_ - 1);
        if (out_.operand.data != nullptr) operands[i] = *out_.operand.at(target_row(row), pack);
        if (out_.masks_by_signs) signs[i] = *sign(row);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = first + i * kRowStep;
        if (row >= rows_) break;
        Texel values = out_.finished(place(row, Engine::B::pack()), operands[i]);
        if (out_.masks_by_signs) values = masked_by_signs(values, signs[i]);
        if (out_.neuron) {
          place(row, Engine::B::pack()) = values;
        } else {
          *out_.result.at(target_row(row), pack) = values;
        }
        if (out_.signs != nullptr && !out_.masks_by_signs) *sign(row) = static_cast<std::uint8_t>(signs_of(values));
      }
    }
    if (out_.neuron) store_through_neuron();
  }

  __device__ __forceinline__ void store_pooled() const {
    constexpr int kWindows = kPacks / 4;
#pragma unroll 2
    for (int row = threadIdx.x / kWindows; row < rows_; row += Engine::kThreads / kWindows) {
      PackedMax max(place(row, threadIdx.x % kWindows), 0);
#pragma unroll
      for (int corner = 1; corner < 4; ++corner)
        max.offer(place(row, corner * kWindows + threadIdx.x % kWindows), corner);
      *out_.result.at(target_row(row), work_.slab.index) = out_.finished(max.best(), {});
      if (pass_.argmax == nullptr) continue;
      store_aligned(pass_.argmax + target_row(row) * pass_.argmax_stride + work_.slab.index * kPackLanes, max.places());
    }
  }

 private:
  static __device__ Texel& place(unsigned row, unsigned pack) {
    return reinterpret_cast<Texel*>(Engine::shared())[row * kPacks + (pack ^ row % 8)];
  }

  // The gradients before a norm's neuron take the places of that norm's inputs.
  template <class Channel>
  __device__ __forceinline__ void leave_norm_grads(const WarpSums& sums, int first, int first_pack,
                                                   const Channel& channel) const {
#pragma unroll 4
    for (int row = Engine::B::line(); row < Engine::kRows; row += kRowStep) {
      ptx::copy_or_zero(static_cast<std::uint32_t>(__cvta_generic_to_shared(&place(row, Engine::B::pack()))),
                        pass_.norm_inputs.at(target_row(row), work_.slab.index), work_.slab.valid && row < rows_);
    }
    ptx::commit_copies();
    NormalisingRef::Channel norms[kWarpSide / 16][2];
#pragma unroll
    for (int i = 0; i < kWarpSide / 8; ++i) norms[i / 2][i % 2] = out_.normalise.channel(channel(i));
    const BlockSums<Engine> block(work_.slab, pass_.cases);
    ptx::wait_for_copies<0>();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kWarpSide / 16; ++i) {
      RowSums row_sums;
#pragma unroll
      for (int j = 0; j < kWarpSide / 16; ++j) {
        const auto word = [&](int k) -> Pair& {
          return (&place(first, first_pack + 2 * j + k / 2))[(16 * i + 8 * (k % 2)) * kPacks].word[threadIdx.x % 4];
        };
        Texel x, grads;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
          const float* pair = &sums[i][2 * j + k / 2][k % 2 * 2];
          x.word[k] = word(k);
          grads.word[k] = to_bfloat16_pair(pair[0], pair[1]);
        }
        grads = out_.normalise.clamp().pull_back(normalised_rows(norms[i], x), grads);
#pragma unroll
        for (int k = 0; k < 4; ++k) word(k) = grads.word[k];
        block.add_products(row_sums, j, grads, x);
      }
      block.leave(i, row_sums.total({norms[i][0].mean, norms[i][1].mean}));
    }
    __syncthreads();
  }

  __device__ __forceinline__ void store_through_neuron() const {
    constexpr int kAtOnce = 4;
    const LateNeuron& neuron = out_.neuron;
    const auto texel = [&](int row) { return out_.place(target_row(row), work_.slab.index); };
    neuron.with([&](const auto& apply, auto pulls_back) {
#pragma unroll 1
      for (int first = Engine::B::line(); first < rows_; first += kAtOnce * kRowStep) {
        Texel saved[kAtOnce] = {};
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          if (pulls_back) saved[i] = neuron.inputs[texel(min(first + i * kRowStep, rows_ - 1))];
        }
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const int row = first + i * kRowStep;
          if (row >= rows_) break;
          const Texel results = place(row, Engine::B::pack());
          if (!pulls_back && neuron.inputs != nullptr) neuron.inputs[texel(row)] = results;
          out_.result.data[texel(row)] = apply(results, saved[i]);
        }
      }
    });
  }

  __device__ int target_row(int row) const {
    return pass_.target.row(first_channel_ + row, work_.slab.y, work_.slab.x);
  }

  // Lane i of each warp has pack i of the tile.
  template <class Channel>
  __device__ __forceinline__ void add_pixel_biases(WarpSums& sums, int first_pack, const Channel& channel) const {
    const Extent own = work_.pixel(pass_);
#pragma unroll
    for (int j = 0; j < kWarpSide / kPackLanes; ++j) {
      const int pixel = __shfl_sync(~0U, work_.slab.valid ? own.y * pass_.output_width + own.x : 0, first_pack + j);
#pragma unroll
      for (int i = 0; i < kWarpSide / 8; ++i) {
        const float bias = out_.bias.get(channel(i), channel(i) * pass_.output_pixels + pixel);
        sums[i / 2][j][i % 2 * 2] += bias;
        sums[i / 2][j][i % 2 * 2 + 1] += bias;
      }
    }
  }

  const FpropPass& pass_;
  const PackEpilogue& out_;
  const Work<Engine>& work_;
  const int first_channel_, rows_;
};

}  // namespace cudaconv::sm80::tiled
