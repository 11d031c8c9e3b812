// A depthwise convolution on channel packs, by direct sums; or, with no weights, just its epilogue. A thread makes one
// pack, and a warp keeps to one octet of channels.
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/sm80/kernels.h"
#include "cudaconv/sm80/pack_epilogue.cuh"

namespace cudaconv::sm80 {
namespace {

constexpr int kThreads = 128;
constexpr int kTapsAtOnce = 9;

struct Pass {
  ImageRows source, target;
  Extent kernel, stride, padding, dilation;
  Divisor cases, octet_warps, kernel_width;
  Rows images, weights;
  PackEpilogue epilogue;
  int octets, octet_packs;
};

__device__ __forceinline__ Pack<BFloat16> convolved(const Pass& pass, const ImageCoord& at, int own_case) {
  const int taps = pass.kernel.y * pass.kernel.x;
  Pack<BFloat16> sums{};
#pragma unroll 1
  for (int first = 0; first < taps; first += kTapsAtOnce) {
    Texel values[kTapsAtOnce] = {}, weights[kTapsAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kTapsAtOnce; ++i) {
      const auto [down, across] = pass.kernel_width.divide(first + i);
      const int y = at.y * pass.stride.y - pass.padding.y + down * pass.dilation.y;
      const int x = at.x * pass.stride.x - pass.padding.x + across * pass.dilation.x;
      if (first + i < taps) weights[i] = *pass.weights.at(first + i, at.channel);
      if (first + i < taps && pass.source.contains(y, x))
        values[i] = *pass.images.at(pass.source.row(at.channel, y, x), own_case);
    }
#pragma unroll
    for (int i = 0; i < kTapsAtOnce; ++i) {
      const Pack<BFloat16> value = widen<BFloat16>(values[i]), weight = widen<BFloat16>(weights[i]);
#pragma unroll
      for (int lane = 0; lane < kPackLanes; ++lane) sums[lane] = fmaf(value[lane], weight[lane], sums[lane]);
    }
  }
  return sums;
}

__global__ void __launch_bounds__(kThreads) depthwise_on_packs_kernel(const __grid_constant__ Pass pass) {
  const PackEpilogue& out = pass.epilogue;
  const int lane = threadIdx.x % kWarpSize;
  const auto [octet, warp] = pass.octet_warps.divide(blockIdx.x * (kThreads / kWarpSize) + threadIdx.x / kWarpSize);
  const int pack = warp * kWarpSize + lane;
  const auto [pixel, own_case] = pass.cases.divide(min(pack, pass.octet_packs - 1));
  const ImageCoord place = pass.target.place(pixel), at{octet, place.y, place.x};
  const int row = pass.target.row(octet, at.y, at.x);
  await_earlier_kernels();
  if (octet >= pass.octets) return;
  const Texel operand = out.operand.data != nullptr ? *out.operand.at(row, own_case) : Texel{};
  const auto own = out.loaded_norm(octet * kPackLanes + lane % kPackLanes);
  Pack<BFloat16> wide =
      pass.weights.data != nullptr ? convolved(pass, at, own_case) : widen<BFloat16>(*pass.images.at(row, own_case));
  const float2 norm = out.gain_and_shift(own);
#pragma unroll
  for (int i = 0; i < kPackLanes; ++i)
    wide[i] = fmaf(wide[i], __shfl_sync(~0U, norm.x, i), __shfl_sync(~0U, norm.y, i));
  Texel values = out.finished(narrow(wide), operand);
  out.neuron.apply(values);
  if (pack < pass.octet_packs) *out.result.at(row, own_case) = values;
}

}  // namespace

void depthwise_on_packs(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands,
                        const Output& out) {
  const ConvShape& shape = problem.shape;
  const int octets = shape.output.channels / kPackLanes, packs = checked_count(shape.output.pixels() * problem.cases);
  const int warps = ceil_div(packs, kWarpSize);
  const Pass pass{.source = ImageRows(shape.input),
                  .target = ImageRows(shape.output),
                  .kernel = shape.kernel,
                  .stride = shape.stride,
                  .padding = shape.padding,
                  .dilation = shape.dilation,
                  .cases = Divisor(static_cast<int>(problem.cases)),
                  .octet_warps = Divisor(warps),
                  .kernel_width = Divisor(shape.kernel.x),
                  .images = Rows(&operands.images),
                  .weights = Rows(operands.weights.size() > 0 ? &operands.weights : nullptr),
                  .epilogue = {problem, operands, out},
                  .octets = octets,
                  .octet_packs = packs};
  const int blocks = ceil_div(checked_count(Index{octets} * warps), kThreads / kWarpSize);
  start(call.context, depthwise_on_packs_kernel, {.count = static_cast<unsigned>(blocks), .threads = kThreads}, pass);
}

}  // namespace cudaconv::sm80
