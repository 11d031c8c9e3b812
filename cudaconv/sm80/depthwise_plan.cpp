#include "cudaconv/sm80/depthwise_plan.h"

#include <algorithm>

#include "cudaconv/depthwise.h"

namespace cudaconv {
namespace sm80 {
namespace {

using nvmatrix::ceil_div;
using nvmatrix::kernel::Divisor;

constexpr int kWarpThreads = 32;

// Several waves of a large GPU, so that the last one is a small share. It is fixed, so that the sums' order is too.
constexpr Index kWantedThreads = 400'000;

// The rows that a segment reads beyond its own stay a small share.
constexpr int kLeastRowsPerHaloRow = 7;

DepthwisePlan plan_for(const ConvShape& shape, Index cases, DepthwiseTile tile, Extent image, int row_step) {
  const auto vectors = static_cast<int>(ceil_div(cases, tile.cases));
  const int tiles = ceil_div(image.x, tile.columns);
  const Index wanted = ceil_div(kWantedThreads, Index{vectors} * tiles * shape.input.channels);
  const int least_rows = kLeastRowsPerHaloRow * (shape.kernel.y - 1) / shape.stride.y * row_step;
  const auto segments = static_cast<int>(std::clamp<Index>(image.y / least_rows, 1, wanted));
  const int rows = nvmatrix::round_up(ceil_div(image.y, segments), row_step);
  const int threads = vectors * tiles * ceil_div(image.y, rows);
  return {Divisor(vectors), Divisor(tiles), Divisor(ceil_div(threads, kWarpThreads)), threads, rows};
}

}  // namespace

int depthwise_kernel_for(const ConvShape& shape, Index cases) {
  // Bytes within a channel, and its threads, are counted in an int.
  const auto reach = [](Index input, Index output, Index side, Index padding) {
    return input + output + 4 * side + 2 * padding;
  };
  const Index height = reach(shape.input.height, shape.output.height, shape.kernel.y, shape.padding.y);
  const Index width = reach(shape.input.width, shape.output.width, shape.kernel.x, shape.padding.x);
  if (!shape.is_depthwise() || shape.is_dilated() || shape.group_filters() != 1 || cases < 1 ||
      height > kMaxRows / 2 / width / nvmatrix::round_up(cases, 8))
    return -1;
  const auto found = std::ranges::find_if(kDepthwiseKernels, [&](const DepthwiseKernel& kernel) {
    return shape.kernel == Extent{kernel.side, kernel.side} && shape.stride == Extent{kernel.stride, kernel.stride};
  });
  return found == kDepthwiseKernels.end() ? -1 : static_cast<int>(found - kDepthwiseKernels.begin());
}

DepthwisePlan DepthwisePlan::forward(const ConvShape& shape, Index cases) {
  const DepthwiseKernel& kernel = kDepthwiseKernels.at(depthwise_kernel_for(shape, cases));
  return plan_for(shape, cases, kernel.forward, {shape.output.height, shape.output.width}, 1);
}

DepthwisePlan DepthwisePlan::backward(const ConvShape& shape, Index cases) {
  const DepthwiseKernel& kernel = kDepthwiseKernels.at(depthwise_kernel_for(shape, cases));
  const Extent padding = shape.padding;
  const Extent first{padding.y / kernel.stride * kernel.stride,
                     padding.x - (padding.x + kernel.stride - kernel.phase()) % kernel.stride};
  const Extent image{padding.y + shape.input.height - first.y, padding.x + shape.input.width - first.x};
  DepthwisePlan plan = plan_for(shape, cases, kernel.backward, image, kernel.stride);
  plan.first = first;
  return plan;
}

}  // namespace sm80

bool has_fused_depthwise(Backend backend, const ConvShape& shape, Index cases) {
  return (backend == Backend::kSm80 || backend == Backend::kSm90) && sm80::depthwise_kernel_for(shape, cases) >= 0;
}

Index depthwise_sum_parts(const ConvShape& shape, Index cases) {
  return sm80::DepthwisePlan::forward(shape, cases).warps.value();
}

Index depthwise_grad_sum_parts(const ConvShape& shape, Index cases) {
  return sm80::DepthwisePlan::backward(shape, cases).warps.value();
}

}  // namespace cudaconv
