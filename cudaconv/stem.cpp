// The checks of stem.h's functions.
#include "cudaconv/stem.h"

#include "cudaconv/batch_norm_pool.h"
#include "cudaconv/fused_conv.h"
#include "cudaconv/sm80/kernels.h"
#include "cudaconv/sm80/stem_window.h"
#include "cudaconv/sm90/kernels.h"
#include "cudaconv/whole_images.h"

namespace cudaconv {
namespace {

bool has_bands(const ConvShape& conv) { return conv.groups == 1 && !conv.local && !conv.is_dilated(); }

void require_images(const Context& context, const ConvShape& conv, const PoolShape& pool, bool fits, const NVMatrix& x,
                    const NVMatrix& pooled, StripLayout strips = {}) {
  if (!fits) throw OperandError("no fused stem takes ", conv.kernel, " filters on ", conv.input, " with this pool");
  require_whole_rows(context, x, conv.input, x, "a stem: x");
  strips.require(pooled);
  if (strips && (strips.cases != x.cols() || pool.outputs.y % strips.count != 0))
    throw OperandError("a stem cannot pool ", x, " into ", strips.count, " strips of ", strips.cases, " cases");
  const ImageShape strip = strips.strip_of(pool.output());
  cudaconv::require_images(context, pooled, strip, strips ? pooled : x, "a stem: the pooled images");
  require_whole_rows(context, pooled, strip, pooled, "a stem: the pooled images");
}

void require_argmax(const Context& context, const NVMatrix& argmax, Index rows, Index cols) {
  nvmatrix::require(context, argmax, rows, cols, DType::kUInt8, "a stem: the argmax");
  if (!is_whole(argmax)) throw OperandError("a stem: the argmax cannot be a slice of columns");
}

void require_tails(const Context& context, const Stem& stem, const NVMatrix* tails) {
  if (tails == nullptr) return;
  const std::optional<ImageShape> image = stem.tails();
  if (!image) throw OperandError("this stem cannot take its last cases in strips");
  nvmatrix::require(context, *tails, image->size(), sm90::kLineLength, DType::kBFloat16, "a stem: the tails");
  if (!tails->is_dense()) throw OperandError("a stem: the tails cannot be a slice of columns");
}

void require_operands(const Context& context, Backend backend, const Stem& stem, const NVMatrix& x,
                      const NVMatrix& weights, const NVMatrix& pooled, const NVMatrix* argmax) {
  const ConvShape& conv = stem.conv;
  conv.validate();
  require_images(context, conv, stem.pool, stem.fits(backend), x, pooled, stem.strips);
  nvmatrix::require(context, weights, conv.weight_rows(), conv.output.channels, x.dtype(), "a stem: the weights");
  if (argmax != nullptr) require_argmax(context, *argmax, stem.pool.output().size(), Stem::argmax_cols(x.cols()));
}

}  // namespace

Bands Bands::of(const ConvShape& conv) {
  constexpr Index kSwizzledLines = sm90::kSwizzleAlignment / sm90::kLineBytes;
  const Index depth = nvmatrix::round_up(Index{conv.stride.y} * conv.kernel.x * conv.input.channels, kSwizzledLines);
  return {nvmatrix::ceil_div(conv.kernel.y, conv.stride.y), static_cast<int>(std::min(depth, kMaxRows))};
}

bool Stem::fits(Backend backend) const {
  const ImageShape& image = conv.output;
  const bool pools = pool.kind == PoolKind::kMax && pool.input == image && pool.window == Extent{3, 3} &&
                     pool.stride == Extent{2, 2} && pool.start == Extent{-1, -1} &&
                     pool.outputs == Extent{nvmatrix::ceil_div(image.height, 2), nvmatrix::ceil_div(image.width, 2)};
  if (!pools || !has_bands(conv) || !has_tensor_cores(backend)) return false;
  if (backend == Backend::kSm80) return !strips && sm80::stem::takes(conv);
  if (Bands::of(conv).count > kBands.count || Bands::of(conv).depth > kBands.depth) return false;
  return (conv.kernel.y - (kBands.count - 1) * conv.stride.y) * conv.kernel.x * conv.input.channels <= kLastBandDepth;
}

int Stem::cases_at_once(Backend backend) {
  return backend == Backend::kSm90 ? sm90::kLineLength / 2 : sm80::stem::kBlockCases;
}

Index Stem::argmax_cols(Index cases) { return nvmatrix::round_up<Index>(cases, sm90::kLineLength); }

void stem_forward(Context& context, const Stem& stem, const NVMatrix& x, const NVMatrix& weights,
                  const NVMatrix* scales, const StemResults& results, const ConvOptions& options) {
  const Backend backend = resolve_backend(options.backend, context.device(), x.dtype());
  require_operands(context, backend, stem, x, weights, results.pooled, results.argmax);
  const int filters = stem.conv.output.channels;
  if (scales != nullptr) nvmatrix::require(context, *scales, 1, filters, DType::kFloat32, "a stem: the scales");
  if (results.sums != nullptr) {
    nvmatrix::require(context, *results.sums, filters, Index{2} * kConvSumParts, DType::kFloat32, "a stem: the sums");
    if (!is_whole(*results.sums)) throw OperandError("a stem: the sums cannot be a slice of columns");
  }
  require_tails(context, stem, results.tails);
  if (results.tails != nullptr) cut_stem_tails(context, stem, x, *results.tails);
  ++context.counters()[nvmatrix::concat("conv.forward.", name_of(backend))];
  (backend == Backend::kSm90 ? sm90::stem_fprop : sm80::stem_fprop)(context, stem, x, weights, scales, results);
}

void stem_weight_grad(Context& context, const Stem& stem, const NVMatrix& x, const NVMatrix& weights,
                      const StemGradient& gradient, const NVMatrix& dw, bool accumulate, const ConvOptions& options) {
  const Backend backend = resolve_backend(options.backend, context.device(), x.dtype());
  require_operands(context, backend, stem, x, weights, gradient.dy, &gradient.argmax);
  const int filters = stem.conv.output.channels;
  if (!can_pool_before_norm(stem.pool, gradient.norm.neuron)) throw OperandError("a stem's neuron must only clamp");
  gradient.norm.require(context, filters, x.dtype());
  nvmatrix::require(context, gradient.corrections, 2, filters, DType::kFloat32, "a stem: the corrections");
  nvmatrix::require(context, dw, weights.rows(), filters, DType::kFloat32, "a stem: dw");
  require_tails(context, stem, gradient.tails);
  ++context.counters()[nvmatrix::concat("conv.weight_grad.", name_of(backend))];
  (backend == Backend::kSm90 ? sm90::stem_wgrad : sm80::stem_wgrad)(context, stem, x, weights, gradient,
                                                                    {dw, nullptr, accumulate});
}

bool can_unpool_in_wgrad(Backend backend, const ConvShape& conv, const PoolShape& pool) {
  constexpr Bands kMost{8, 128};         // which leave a ring two stages more than its window
  constexpr Index kMostRowsOnSm80 = 95;  // dy is read again for every 32
  if (!has_bands(conv) || !can_pool_in_conv(backend, conv, pool)) return false;
  if (backend == Backend::kSm80) return conv.bank_rows() <= kMostRowsOnSm80;
  const auto [count, depth] = Bands::of(conv);
  return count <= kMost.count && depth <= kMost.depth && count * depth <= sm90::kMaxColumns;
}

void pooled_weight_grad(Context& context, const ConvShape& conv, const PoolShape& pool, const NVMatrix& x,
                        const NVMatrix& dy, const NVMatrix& argmax, const NVMatrix& dw, const NVMatrix* db,
                        bool accumulate, const ConvOptions& options) {
  conv.validate();
  const Backend backend = resolve_backend(options.backend, context.device(), x.dtype());
  require_images(context, conv, pool, can_unpool_in_wgrad(backend, conv, pool), x, dy);
  require_argmax(context, argmax, dy.rows(), dy.cols());
  nvmatrix::require(context, dw, conv.weight_rows(), conv.output.channels, DType::kFloat32, "a stem: dw");
  if (db != nullptr) nvmatrix::require(context, *db, 1, conv.output.channels, DType::kFloat32, "a stem: db");
  ++context.counters()[nvmatrix::concat("conv.weight_grad.", name_of(backend))];
  (backend == Backend::kSm90 ? sm90::pooled_wgrad : sm80::pooled_wgrad)(context, conv, x, dy, argmax,
                                                                        {dw, db, accumulate});
}

}  // namespace cudaconv
