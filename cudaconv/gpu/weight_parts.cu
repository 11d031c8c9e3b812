#include "cudaconv/gpu/weight_parts.h"

#include "cudaconv/kernel/sink.h"
#include "nvmatrix/cuda/check.h"

namespace cudaconv {
namespace {

// A bank can be tiny and the parts many, so several threads share the sum of each pack.
constexpr int kPacksPerBlock = 32;
constexpr int kThreadsPerPack = 8;

__global__ void add_banks(const float4* __restrict__ banks, Index bank_packs, int row_packs, int parts,
                          Sink<float> dw) {
  __shared__ float4 shares[kThreadsPerPack][kPacksPerBlock];
  const auto add = [](float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); };
  const Index pack = Index{blockIdx.x} * kPacksPerBlock + threadIdx.x;
  float4 sum{};
  if (pack < bank_packs) {
#pragma unroll 8
    for (int part = threadIdx.y; part < parts; part += kThreadsPerPack) sum = add(sum, banks[part * bank_packs + pack]);
  }
  shares[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || pack >= bank_packs) return;
  for (int share = 1; share < kThreadsPerPack; ++share) sum = add(sum, shares[share][threadIdx.x]);
  dw.store(pack / row_packs, pack % row_packs, {{sum.x, sum.y, sum.z, sum.w}});
}

}  // namespace

void with_banks(const ConvCall& call, const WeightParts& parts, const NVMatrix& dw, bool accumulate,
                const std::function<void(const Banks&)>& fill) {
  const Index bank_rows = call.shape.bank_rows();
  if (call.shape.local || parts.count() == 1) return fill({dw.data<float>(), dw.stride(), bank_rows, accumulate});
  const Index row_packs = pack_count(dw);
  const Index bank_packs = bank_rows * row_packs;
  void* banks = call.context.scratch(parts.count() * bank_packs * nvmatrix::kTexelBytes);
  fill({static_cast<float*>(banks), row_packs * kLanes<float>, bank_rows, false});
  add_banks<<<checked_count(ceil_div(bank_packs, kPacksPerBlock)), dim3(kPacksPerBlock, kThreadsPerPack), 0,
              nvmatrix::gpu::activate(call.context)>>>(static_cast<const float4*>(banks), bank_packs,
                                                       static_cast<int>(row_packs), parts.count(),
                                                       Sink<float>({dw, {.accumulate = accumulate}}));
  nvmatrix::gpu::check(cudaGetLastError(), "adding up a weight gradient");
}

}  // namespace cudaconv
