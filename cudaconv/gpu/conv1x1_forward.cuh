// conv1x1_forward(). The rows are filters. A step's channels come in several stages, and each thread normalises the
// packs that it has fetched, in place, while the stage before is multiplied.
#pragma once

#include "cudaconv/gpu/resident_lines.cuh"

namespace cudaconv::resident {

struct ForwardPass {
  Plan plan;
  Columns columns;
  Divisor tiles;
  int parts;
  Weights weights;
  const Texel* x;
  NormalisingRef before;
  Texel* y;
  Ref<float> sums;
};

template <class Products, int kWarpgroups>
class Forward {
  static constexpr int kStageLines = kWarpgroups * kGroupRows;
  static constexpr int kLineStep = kWarpgroups * kGroupThreads / kLinePacks;  // between a thread's packs
  static constexpr int kFetches = kStageLines / kLineStep;
  static constexpr bool kOnlyClamps = kWarpgroups * kGroupRows > kMostFiltersForAnyNeuron;

 public:
  __device__ Forward(const ForwardPass& pass, int part, int tile)
      : pass_(pass),
        part_(part),
        tile_(tile),
        channels_(pass.weights.rows),
        group_bytes_(pass.plan.kept_bytes / kWarpgroups),
        stages_(shared_start() + pass.plan.kept_bytes, pass.plan) {}

  __device__ __forceinline__ void run() {
    const int first_filter = tile_ * kStageLines + warp() * kWarpRows;
    const Address own = shared_start() + warp() * kWarpRows / kGroupRows * group_bytes_;
    const Address results = own + group_bytes_ - kBoxBytes + first_filter % kGroupRows * kLineBytes;
    await_earlier_kernels();
    fetch_weights(own);
#pragma unroll 1
    for (int i = 1; i < pass_.plan.stages; ++i) fetch();
#pragma unroll 2
    for (int c = threadIdx.x; c < channels_ && pass_.before; c += blockDim.x) {
      const NormalisingRef::Channel norm = pass_.before.channel(c);
      factors(c) = {norm.mean, norm.gain(), norm.bias, 0};
    }
    __syncthreads();
    RowSums channel_sums;
#pragma unroll 1
    for (int step = part_; step < pass_.columns.steps(); step += pass_.parts) {
      const int pack = step * kLinePacks + own_pack();
      float sums[32] = {};
      multiply(own, pass_.columns.case_bytes(pack), sums);
      if (first_filter >= pass_.weights.cols) continue;
      Fragments values;
      round_to_fragments(sums, values);
      if (pass_.sums) {
        for (const Texel& each : values) channel_sums.add(each, each);
      }
      turn_into_packs(results, values);
#pragma unroll
      for (int i = 0; i < kWarpFetches; ++i) {
        const int filter = first_filter + lane() / kLinePacks + i * kLinesPerFetch;
        if (filter < pass_.weights.cols && pack < pass_.columns.packs())
          pass_.y[pass_.columns.index(filter, pack)] = values[i];
      }
    }
    sm80::ptx::wait_for_copies<0>();
    if (pass_.sums)
      store_sums(pass_.sums, first_filter, pass_.weights.cols, part_, pass_.parts, channel_sums.total({}));
  }

 private:
  static __device__ int own_line() { return threadIdx.x / kLinePacks; }
  static __device__ Address place(Address stage, int fetch) {
    return stage + swizzled(own_line(), own_pack()) + fetch * kLineStep * kLineBytes;
  }

  __device__ float4& factors(int channel) const { return shared_at<float4>(stages_.end() + channel * kFactorBytes); }

  // A line for each channel, with the warpgroup's filters.
  __device__ void fetch_weights(Address own) const {
    const int pack = (tile_ * kWarpgroups + threadIdx.x / kGroupThreads) * kLinePacks + own_pack();
#pragma unroll 4
    for (int c = threadIdx.x % kGroupThreads / kLinePacks; c < round_up(channels_, kStageLines); c += kWarpRows)
      pass_.weights.fetch(own + swizzled(c, own_pack()), c, pack);
  }

  __device__ __forceinline__ void fetch() {
    stages_.fill([&](Address stage) {
      const int bytes = pass_.columns.case_bytes(next_pack_);
      const Texel* source = pass_.x + pass_.columns.index(next_channel_ + own_line(), next_pack_);
#pragma unroll
      for (int i = 0; i < kFetches; ++i, source += pass_.columns.index(kLineStep, 0))
        sm80::ptx::copy_async(place(stage, i), source,
                              next_channel_ + own_line() + i * kLineStep < channels_ ? bytes : 0);
    });
    next_channel_ += kStageLines;
    if (next_channel_ < channels_) return;
    next_channel_ = 0;
    next_pack_ += pass_.parts * kLinePacks;
  }

  // Lines past the last channel are zeros, and so are their weights.
  __device__ __forceinline__ void normalise(Address stage, int first_channel, int bytes) const {
#pragma unroll
    for (int first = 0; first < kFetches; first += 2) {
      const int channel = first_channel + own_line() + first * kLineStep;
      if (channel >= channels_) break;
      Texel packs[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float4 own = factors(min(channel + i * kLineStep, channels_ - 1));
        const NormalisingRef::Channel norm{own.x, 1, own.y, own.z};
        packs[i] = narrow(norm.normalised(widen<BFloat16>(shared_at<Texel>(place(stage, first + i)))));
      }
      pass_.before.template activate<kOnlyClamps>(packs);
      if (bytes < int{sizeof(Texel)}) [[unlikely]] {
        for (Texel& each : packs) each = masked(each, first_bytes(bytes));
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) shared_at<Texel>(place(stage, first + i)) = packs[i];
    }
  }

  __device__ __forceinline__ void multiply(Address weights, int bytes, float (&sums)[32]) {
    Products::pin(sums);
#pragma unroll 1
    for (int first = 0; first < channels_; first += kStageLines) {
      const Address stage = stages_.take();
      if (pass_.before) normalise(stage, first, bytes);
      Products::publish();
      Products::wait();
      __syncthreads();
      Products::beside([&] { fetch(); },
                       [&] {
                         Products::begin();
                         Products::template by_weights<kStageLines / kWarpRows, true>(
                             sums, weights + first * kLineBytes, stage);
                         Products::end();
                       });
    }
    Products::wait();
    Products::pin(sums);
  }

  const ForwardPass& pass_;
  const int part_, tile_, channels_, group_bytes_;
  Stages stages_;
  int next_channel_ = 0;
  int next_pack_ = part_ * kLinePacks + own_pack();
};

template <class Products, int kWarpgroups>
__global__ void __launch_bounds__(kWarpgroups* kGroupThreads, kResidentForwardWarpgroups / kWarpgroups)
    forward_kernel(const __grid_constant__ ForwardPass pass) {
  const auto [part, tile] = pass.tiles.divide(blockIdx.x);
  Forward<Products, kWarpgroups>(pass, part, tile).run();
}

template <class Products>
void forward(const ConvCall& call, const Plan& plan, const NVMatrix& x, const Normalising* before,
             const NVMatrix& weights, const NVMatrix& y, const NVMatrix* sums) {
  const Columns columns(x, call.shape.input, call.strips);
  const int parts = count_parts(call, plan, columns, call.shape.output.channels);
  start(call.context, plan.warpgroups == 1 ? forward_kernel<Products, 1> : forward_kernel<Products, 2>,
        blocks_of(plan, parts),
        ForwardPass{plan, columns, Divisor(plan.tiles), parts, Weights(weights), texels_of(&x), NormalisingRef(before),
                    texels_of(&y), optional_ref<float>(sums)});
}

}  // namespace cudaconv::resident
