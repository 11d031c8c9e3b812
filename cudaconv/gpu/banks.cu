#include "cudaconv/gpu/banks.h"

#include <bit>

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/start.cuh"

namespace cudaconv {
namespace {

constexpr int kThreads = 256;
constexpr int kPartsPerThread = 6;
constexpr int kMostThreadsPerPack = 32;

struct Sums {
  const float4* banks;
  int bank_packs, parts, weight_rows;  // a bank's biases are one more row
  Divisor row_packs;
  Sink<float> weights, biases;
};

// A bank can be tiny and the parts many, so blockDim.y threads share the sum of each pack.
__global__ void __launch_bounds__(kThreads) add_banks(const Sums sums) {
  __shared__ float4 shares[kThreads];
  const auto add = [](float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); };
  const int pack = blockIdx.x * blockDim.x + threadIdx.x;
  float4 sum{};
  await_earlier_kernels();
  for (int first = threadIdx.y; pack < sums.bank_packs && first < sums.parts; first += kPartsPerThread * blockDim.y) {
    float4 terms[kPartsPerThread];
#pragma unroll
    for (int i = 0; i < kPartsPerThread; ++i) {
      const Index part = first + i * blockDim.y;
      terms[i] = part < sums.parts ? sums.banks[part * sums.bank_packs + pack] : float4{};
    }
    for (const float4 term : terms) sum = add(sum, term);
  }
  shares[threadIdx.y * blockDim.x + threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || pack >= sums.bank_packs) return;
  for (int share = 1; share < blockDim.y; ++share) sum = add(sum, shares[share * blockDim.x + threadIdx.x]);
  const auto [row, column] = sums.row_packs.divide(pack);
  const Pack<float> total{{sum.x, sum.y, sum.z, sum.w}};
  row < sums.weight_rows ? sums.weights.store(row, column, total) : sums.biases.store(0, column, total);
}

}  // namespace

void with_banks(const ConvCall& call, int parts, const ParameterGrads& grads,
                const std::function<void(const Banks&)>& fill) {
  const NVMatrix& dw = grads.weights;
  const Index rows = call.shape.bank_rows();
  const bool has_biases = grads.biases != nullptr;
  if (call.shape.local || parts == 1) {
    return fill({dw.data<float>(), dw.stride(), rows * dw.stride(), has_biases ? grads.biases->data<float>() : nullptr,
                 parts, 1, grads.accumulate});
  }
  const Index row_packs = pack_count(dw);
  const int bank_packs = checked_count((rows + (has_biases ? 1 : 0)) * row_packs);
  auto* banks = static_cast<float*>(call.context.scratch(Index{parts} * bank_packs * nvmatrix::kTexelBytes));
  const Index stride = row_packs * kLanes<float>;
  const Index part_stride = Index{bank_packs} * kLanes<float>;
  fill({banks, stride, part_stride, has_biases ? banks + rows * stride : nullptr, 1, part_stride, false});
  const unsigned sharers = std::bit_ceil<unsigned>(std::min(ceil_div(parts, kPartsPerThread), kMostThreadsPerPack));
  const dim3 threads(kThreads / sharers, sharers);
  const Epilogue epilogue{.accumulate = grads.accumulate};
  start(call.context, add_banks, {ceil_div<unsigned>(bank_packs, threads.x), threads},
        Sums{reinterpret_cast<const float4*>(banks), bank_packs, parts, static_cast<int>(rows),
             Divisor(static_cast<int>(row_packs)), Sink<float>({dw, epilogue}),
             Sink<float>({has_biases ? *grads.biases : dw, epilogue})});
}

}  // namespace cudaconv
