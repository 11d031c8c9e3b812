#include "cudaconv/sm80/tile_sums.h"

#include "nvmatrix/kernel/start.cuh"

namespace cudaconv::sm80 {
namespace {

using nvmatrix::kernel::kWarpSize;

constexpr int kBlockParts = 8;
static_assert(kConvSumParts % kBlockParts == 0);

__global__ void __launch_bounds__(kWarpSize* kBlockParts)
    add_tile_sums(const float2* __restrict__ terms, int tiles, int channels, float2* __restrict__ parts) {
  const int channel = blockIdx.x * kWarpSize + threadIdx.x, part = blockIdx.y * kBlockParts + threadIdx.y;
  nvmatrix::kernel::await_earlier_kernels();
  if (channel >= channels) return;
  float2 sums{};
#pragma unroll 8
  for (Index tile = part; tile < tiles; tile += kConvSumParts) {
    const float2 term = terms[tile * channels + channel];
    sums = {sums.x + term.x, sums.y + term.y};
  }
  parts[Index{channel} * kConvSumParts + part] = sums;
}

}  // namespace

void with_tile_sums(Context& context, const NVMatrix* sums, int tiles, Index scratch_in_use,
                    const std::function<void(const TileSums&)>& fill) {
  if (sums == nullptr) return fill({});
  auto* const parts = static_cast<float2*>(sums->bytes());
  if (tiles <= kConvSumParts) return fill({parts, kConvSumParts, 1, tiles});
  const auto channels = static_cast<int>(sums->rows());
  const Index skipped = nvmatrix::ceil_div<Index>(scratch_in_use, sizeof(float2));
  auto* const terms =
      static_cast<float2*>(context.scratch((skipped + Index{tiles} * channels) * Index{sizeof(float2)})) + skipped;
  fill({terms, 1, channels, tiles});
  const dim3 blocks(nvmatrix::ceil_div(channels, kWarpSize), kConvSumParts / kBlockParts);
  nvmatrix::kernel::start(context, add_tile_sums, {blocks, dim3(kWarpSize, kBlockParts)}, terms, tiles, channels,
                          parts);
}

}  // namespace cudaconv::sm80
