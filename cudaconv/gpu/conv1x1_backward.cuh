// conv1x1_backward(). The rows are channels, for both gradients, and all warps share a step's lines of dy. A warp has
// its lines of x to itself. It holds them as it holds their gradient, so the norm before the layer needs only
// registers.
#pragma once

#include "cudaconv/gpu/banks.h"
#include "cudaconv/gpu/resident_lines.cuh"

namespace cudaconv::resident {

struct BackwardPass {
  Plan plan;
  Columns columns;
  Divisor tiles;
  int parts;
  Weights weights;
  const Texel *x, *dy, *y;
  NormalisingRef before, after;
  Ref<float> y_corrections, x_corrections, x_sums;
  Banks banks;
  Ending dx;
};

template <class Products, int kFilters, bool kHasDw>
class Backward {
  static constexpr int kBoxes = ceil_div(kFilters, kGroupRows);  // of a warpgroup's weights
  static constexpr bool kOnlyClamps = kFilters > kMostFiltersForAnyNeuron;
  static constexpr bool kOverlapsDw = kHasDw && kFilters == 128;  // with the epilogue; others lack the registers

  using Channel = NormalisingRef::Channel;

 public:
  __device__ Backward(const BackwardPass& pass, int part, int tile)
      : pass_(pass),
        part_(part),
        first_channel_(tile * pass.plan.tile_rows + warp() * kWarpRows),
        end_channel_(min((tile + 1) * pass.plan.tile_rows, pass.weights.rows)),
        weights_(shared_start() + warp() * kWarpRows / kGroupRows * kBoxes * kBoxBytes),
        own_lines_(pass.plan.stage_bytes + (warp() * kWarpRows - pass.plan.tile_rows) * kLineBytes),
        sums_biases_(pass.banks.biases != nullptr && tile == 0 && warp() < kGroupRows / kWarpRows),
        stages_(shared_start() + pass.plan.kept_bytes, pass.plan),
        next_pack_(part * kLinePacks + own_pack()) {}

  __device__ __forceinline__ void run() {
    set_up();
    float dw[kFilters / 2] = {};
#pragma unroll 1
    for (int step = part_; step < pass_.columns.steps(); step += pass_.parts) {
      const int pack = step * kLinePacks + own_pack();
      const int bytes = pass_.columns.case_bytes(pack);
      const Address stage = stages_.take();
      if (pass_.y != nullptr) take_dy_through_norm(stage, bytes);
      Products::publish();
      __syncthreads();
      const Ending::Loaded late = pass_.dx.load(place_of(pack));
      Fragments inputs = {}, outputs, dx;
      multiply(stage, inputs, outputs, dw, dx);
      if (has_rows() && (pass_.x_sums || pass_.x_corrections)) take_dx_through_norm(stage, inputs, dx);
      if (has_rows() && pass_.dx) {
        turn_into_packs(stage + own_lines_, dx);
        pass_.dx.store(place_of(pack), late, dx, bytes);
      }
      if constexpr (kOverlapsDw) finish(outputs, dw);
    }
    sm80::ptx::wait_for_copies<0>();
    if (kHasDw && pass_.banks.data != nullptr) store_dw(dw);
    if (kHasDw && sums_biases_) store_db();
    if (pass_.x_sums)
      store_sums(pass_.x_sums, first_channel_, end_channel_, part_, pass_.parts,
                 x_sums_.total({norms_[0].mean, norms_[1].mean}));
  }

 private:
  __device__ bool has_rows() const { return first_channel_ < end_channel_; }
  __device__ int filters() const { return pass_.weights.cols; }
  __device__ int fetched_channel(int i) const { return first_channel_ + lane() / kLinePacks + i * kLinesPerFetch; }

  // The gradient before the norm is x * dy + y * the norm's input + z.
  __device__ float4& factors(int filter) const { return shared_at<float4>(stages_.end() + filter * kFactorBytes); }

  // Calls visit(line, place in a stage) for each of the thread's packs of dy before line `end`.
  template <class Visit>
  __device__ __forceinline__ void for_each_pack(int end, const Visit& visit) const {
    const int step = blockDim.x / kLinePacks;
    int place = swizzled(threadIdx.x / kLinePacks, own_pack());
#pragma unroll 2
    for (int line = threadIdx.x / kLinePacks; line < end; line += step, place += step * kLineBytes) visit(line, place);
  }

  // Calls visit(address, channel, pack of filters) for each of the thread's.
  template <class Visit>
  __device__ __forceinline__ void for_each_pack_of_weights(const Visit& visit) const {
#pragma unroll 1
    for (int i = 0; i < kWarpFetches * kBoxes; ++i) {
      const int line = lane() / kLinePacks + i % kWarpFetches * kLinesPerFetch, box = i / kWarpFetches;
      visit(weights_ + box * kBoxBytes + swizzled(warp() * kWarpRows % kGroupRows + line, own_pack()),
            first_channel_ + line, box * kLinePacks + own_pack());
    }
  }

  __device__ __forceinline__ void set_up() {
    for (Address stage = shared_start() + pass_.plan.kept_bytes; stage < stages_.end();
         stage += pass_.plan.stage_bytes) {
      for_each_pack(kFilters, [&](int line, int place) {
        if (line >= filters()) shared_at<Texel>(stage + place) = {};
      });
    }
    await_earlier_kernels();
    for_each_pack_of_weights([&](Address place, int channel, int pack) { pass_.weights.fetch(place, channel, pack); });
#pragma unroll 1
    for (int i = 1; i < pass_.plan.stages; ++i) fetch();
#pragma unroll
    for (int i = 0; i < 2 && pass_.before; ++i) {
      const int channel = min(first_channel_ + lane() / 4 + 8 * i, pass_.weights.rows - 1);
      const Channel own = pass_.before.channel(channel);
      norms_[i] = {own.mean, 1, own.gain(), own.bias};
      if (!pass_.x_corrections) continue;
      norms_[i].mean_grad = pass_.x_corrections.get(0, channel);
      norms_[i].spread_grad = pass_.x_corrections.get(1, channel);
    }
    if (!pass_.after) return;
#pragma unroll 1
    for (int filter = threadIdx.x; filter < filters(); filter += blockDim.x) {
      const Channel own = pass_.after.channel(filter);
      const float mean_grad = pass_.y != nullptr ? pass_.y_corrections.get(0, filter) : 0;
      const float spread_grad = pass_.y != nullptr ? pass_.y_corrections.get(1, filter) : 0;
      factors(filter) = {own.gain(), -own.gain() * spread_grad, own.gain() * (own.mean * spread_grad - mean_grad), 0};
    }
    __syncthreads();
    if (pass_.y == nullptr) multiply_weights_by_gains();
  }

  __device__ void multiply_weights_by_gains() const {
    sm80::ptx::wait_for_copies<0>();
    for_each_pack_of_weights([&](Address place, int /*channel*/, int pack) {
      Pack<BFloat16> values = widen<BFloat16>(shared_at<Texel>(place));
#pragma unroll
      for (int i = 0; i < kLanes<BFloat16>; ++i)
        values[i] *= factors(min(pack * kLanes<BFloat16> + i, filters() - 1)).x;
      shared_at<Texel>(place) = narrow(values);
    });
  }

  __device__ __forceinline__ void fetch() {
    stages_.fill([&](Address stage) {
      constexpr int kAtOnce = std::min(kFilters / kWarpRows, 4);
      const Columns& columns = pass_.columns;
      const int bytes = columns.case_bytes(next_pack_);
      const auto fetch_all = [&](const Texel* images, Address lines) {
        const Texel* source = images + columns.index(threadIdx.x / kLinePacks, next_pack_);
        const int step = blockDim.x / kLinePacks;
        Address place = lines + swizzled(threadIdx.x / kLinePacks, own_pack());
#pragma unroll 1
        for (int first = threadIdx.x / kLinePacks; first < filters(); first += kAtOnce * step) {
#pragma unroll
          for (int i = 0; i < kAtOnce; ++i, source += columns.index(step, 0), place += step * kLineBytes) {
            if (first + i * step < filters()) sm80::ptx::copy_async(place, source, bytes);
          }
        }
      };
      fetch_all(pass_.dy, stage);
      if (pass_.y != nullptr) fetch_all(pass_.y, stage + kFilters * kLineBytes);
      if (!has_rows()) return;
      const Texel* source = pass_.x + columns.index(fetched_channel(0), next_pack_);
#pragma unroll
      for (int i = 0; i < kWarpFetches; ++i, source += columns.index(kLinesPerFetch, 0)) {
        sm80::ptx::copy_async(stage + own_lines_ + swizzled(lane() / kLinePacks + i * kLinesPerFetch, own_pack()),
                              source, fetched_channel(i) < end_channel_ ? bytes : 0);
      }
    });
    next_pack_ += pass_.parts * kLinePacks;
  }

  __device__ Ending::Targets place_of(int pack) const {
    return {pass_.columns.index(fetched_channel(0), pack), pass_.columns.index(kLinesPerFetch, 0),
            pack < pass_.columns.packs() ? end_channel_ - fetched_channel(0) : 0};
  }

  __device__ __forceinline__ void take_dy_through_norm(Address stage, int bytes) const {
    const Texel cases = first_bytes(bytes);
    for_each_pack(filters(), [&](int line, int place) {
      const float4 own = factors(line);
      Pack<BFloat16> grads = widen<BFloat16>(shared_at<Texel>(stage + place));
      const Pack<BFloat16> values = widen<BFloat16>(shared_at<Texel>(stage + kFilters * kLineBytes + place));
#pragma unroll
      for (int i = 0; i < kLanes<BFloat16>; ++i) grads[i] = fmaf(own.x, grads[i], fmaf(own.y, values[i], own.z));
      shared_at<Texel>(stage + place) = masked(narrow(grads), cases);
    });
  }

  // `inputs` and `outputs` become those of the neuron before the layer.
  __device__ __forceinline__ void multiply(Address stage, Fragments& inputs, Fragments& outputs,
                                           float (&dw)[kFilters / 2], Fragments& dx) {
    float sums[32] = {};
    Products::pin(sums);
    Products::beside([&] { fetch(); },
                     [&] {
                       Products::begin();
                       Products::template by_weights<kFilters / kWarpRows, false>(sums, weights_, stage);
                       Products::end();
                     });
    if (has_rows()) {
      load_fragments(stage + own_lines_, inputs);
      if (pass_.before) {
        for (Texel& each : inputs) each = normalised_rows(norms_, each);
      }
    }
    if constexpr (kHasDw) {
      if (sums_biases_) add_biases(stage);
#pragma unroll
      for (int i = 0; i < 4; ++i) outputs[i] = inputs[i];
      if (pass_.before && has_rows()) pass_.before.template activate<kOnlyClamps>(outputs);
      Products::pin(outputs);
      Products::pin(dw);
      Products::begin();
      Products::by_lines(dw, outputs, stage);
      Products::end();
      if constexpr (!kOverlapsDw) finish(outputs, dw);
    }
    Products::template wait<kOverlapsDw ? 1 : 0>();
    Products::pin(sums);
    round_to_fragments(sums, dx);
  }

  static __device__ __forceinline__ void finish(Fragments& outputs, float (&dw)[kFilters / 2]) {
    Products::wait();
    Products::pin(dw);
    Products::pin(outputs);
  }

  // The first warpgroup multiplies the lines by ones. Each box of them has its own column of the result.
  __device__ __forceinline__ void add_biases(Address stage) {
#pragma unroll 1
    for (int box = 0; box * kGroupRows + warp_line() < filters(); ++box) {
      Fragments grads;
      load_fragments(stage + box * kBoxBytes + warp_line() * kLineBytes, grads);
      const Pair ones = lane() / 4 == box ? sm80::ptx::kPairOfOnes : 0;
      for (const Texel& each : grads) sm80::ptx::mma(db_, each.word, ones, ones);
    }
  }

  __device__ int warp_line() const { return first_channel_; }  // in the first tile

  __device__ __forceinline__ void take_dx_through_norm(Address stage, const Fragments& inputs, Fragments& dx) {
    pass_.before.template pull_back<kOnlyClamps>(inputs, dx);
    Fragments x;
    load_fragments(stage + own_lines_, x);
    if (pass_.x_sums) {
#pragma unroll
      for (int i = 0; i < 4; ++i) x_sums_.add(dx[i], x[i]);
    }
    if (!pass_.x_corrections) return;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      Pair& pair = dx[i / 4].word[i % 4];
      auto grads = widen<BFloat16>(Words<1>{pair});
      norms_[i % 2].pull_back(widen<BFloat16>(Words<1>{x[i / 4].word[i % 4]}), grads);
      pair = narrow(grads).word[0];
    }
  }

  __device__ __forceinline__ void store_dw(const float (&dw)[kFilters / 2]) const {
    const int first_filter = lane() % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int channel = first_channel_ + lane() / 4 + 8 * half;
      if (channel >= end_channel_) continue;
      float* const row = pass_.banks.address(part_, channel, first_filter);
#pragma unroll
      for (int j = 0; j < kFilters / 8; ++j) {
        if (first_filter + 8 * j < filters())
          *reinterpret_cast<float2*>(row + 8 * j) = {dw[4 * j + 2 * half], dw[4 * j + 2 * half + 1]};
      }
    }
  }

  __device__ void store_db() const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int filter = (lane() % 4 * 2 + i % 2) * kGroupRows + warp_line() + lane() / 4 + i / 2 * 8;
      if (filter < filters()) pass_.banks.put_bias(part_, 0, filter, db_[i]);
    }
  }

  const BackwardPass& pass_;
  const int part_;
  const int first_channel_, end_channel_;  // of the warp, and of the tile
  const Address weights_;
  const int own_lines_;  // in a stage
  const bool sums_biases_;
  Stages stages_;
  int next_pack_;
  Channel norms_[2] = {{0, 1}, {0, 1}};
  RowSums x_sums_;
  float db_[4] = {};
};

template <class Products, int kFilters, bool kHasDw>
__global__ void __launch_bounds__(resident_backward_warpgroups(kFilters, kHasDw) * kGroupThreads, 1)
    backward_kernel(const __grid_constant__ BackwardPass pass) {
  const auto [part, tile] = pass.tiles.divide(blockIdx.x);
  Backward<Products, kFilters, kHasDw>(pass, part, tile).run();
}

template <class Products, int kFilters>
auto kernel_for(bool has_dw) {
  if constexpr (kFilters <= kMostFiltersWithoutDw) {
    if (!has_dw) return backward_kernel<Products, kFilters, false>;
  }
  return backward_kernel<Products, kFilters, true>;
}

template <class Products>
void backward(const ConvCall& call, const Plan& plan, const Conv1x1Grads& grads) {
  const Columns columns(grads.x, call.shape.input, call.strips);
  // With two parts or more, the banks are scratch memory: their rows take whole pairs, and nothing is added to them.
  const int parts = std::max(count_parts(call, plan, columns, call.shape.input.channels), 2);
  const auto launch = [&](const Banks& banks) {
    const BackwardPass pass{plan,
                            columns,
                            Divisor(plan.tiles),
                            parts,
                            Weights(grads.weights),
                            texels_of(&grads.x),
                            texels_of(&grads.dy),
                            texels_of(grads.y),
                            NormalisingRef(grads.before),
                            NormalisingRef(grads.after),
                            optional_ref<float>(grads.y_corrections),
                            optional_ref<float>(grads.x_corrections),
                            optional_ref<float>(grads.x_sums),
                            banks,
                            Ending(grads.dx, grads.addend, grads.mask, grads.signs)};
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...> /*kernels*/) {
      const std::array kernels{kernel_for<Products, kFilterCounts[kIndex]>(grads.dw != nullptr)...};
      const auto index = std::ranges::find(kFilterCounts, padded_filters(call.shape)) - kFilterCounts.begin();
      start(call.context, kernels.at(index), blocks_of(plan, parts), pass);
    }(std::make_integer_sequence<int, kFilterCounts.size()>{});
  };
  if (grads.dw == nullptr) return launch({});
  with_banks(call, parts, {*grads.dw, grads.db, grads.accumulate_parameters}, launch);
}

}  // namespace cudaconv::resident
