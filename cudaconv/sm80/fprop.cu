// The forward pass and the input gradient, as one implicit product. Its rows are a group's channels of the image being
// written, and its columns are packs of cases at a pixel. Its depth is the channels of the image being read, for one
// tap after another, so that a step only moves two pointers on. Taps that lie in the padding for the whole tile are
// skipped. With few channels the depth is instead the rows of the filter bank, whatever tap each belongs to.
#include "cudaconv/sm80/fprop_results.cuh"
#include "cudaconv/sm80/kernels.h"

namespace cudaconv::sm80 {
namespace {

using tiled::FpropPass;
using tiled::Results;
using tiled::Work;

constexpr int kMostFewChannels = 20;
constexpr int kTileForFewChannels = 2;

template <class Engine>
class TapLoader {
  using A = typename Engine::A;
  using B = typename Engine::B;

 public:
  __device__ TapLoader(const FpropPass& pass, const Work<Engine>& work)
      : pass_(pass),
        work_(work),
        down_(pass.down.reach(work.pixel(pass).y)),
        across_(pass.across.reach(work.pixel(pass).x)),
        ys_(pass.down.useful(down_, work.slab.valid)),
        xs_(pass.across.useful(across_, work.slab.valid)),
        y_(xs_.size() > 0 ? ys_.begin : ys_.end),
        x_(xs_.begin) {
    start_tap();
  }

  __device__ int steps() const { return ys_.size() * xs_.size() * ceil_div(pass_.depth_channels, kStepDepth); }
  __device__ void inspect(std::uint32_t /*a*/) const {}

  __device__ __forceinline__ void fetch(std::uint32_t a, std::uint32_t b) {
#pragma unroll
    for (int i = 0; i < B::kFetches; ++i, image_ += pass_.image_step)
      ptx::copy_or_zero(B::place(b, i), image_, i * B::kLineStep < channels_left_ - image_line_);
#pragma unroll
    for (int i = 0; i < A::kFetches; ++i, weights_ += pass_.weight_step)
      ptx::copy_or_zero(A::place(a, i), weights_, i * A::kLineStep < channels_left_ - weight_line_);
  }

  __device__ __forceinline__ void advance() {
    channels_left_ -= kStepDepth;
    if (channels_left_ > 0) return;
    if (++x_ >= xs_.end) {
      x_ = xs_.begin;
      ++y_;
    }
    start_tap();
  }

 private:
  __device__ __forceinline__ void start_tap() {
    const FpropPass& pass = pass_;
    const int y = down_.source + y_ * pass.down.source_step.value();
    const int x = across_.source + x_ * pass.across.source_step.value();
    channels_left_ = pass.depth_channels;
    const bool has_image = y_ < ys_.end && work_.slab.valid && pass.source.contains(y, x);
    const int row = has_image ? pass.source.row(work_.group * pass.depth_channels + B::line(), y, x) : 0;
    image_ = bytes_of(pass.images.at(row, work_.slab.index));
    image_line_ = pinned(has_image ? B::line() : pass.depth_channels);
    // A local layer's tile is one pixel, and its first slab is valid.
    const int own_bank =
        pass.down.backward ? y * pass.output_width + x : work_.slab.y * pass.output_width + work_.slab.x;
    const int bank = pass.local ? __shfl_sync(~0U, own_bank, 0) : 0;
    const int tap = (down_.tap + y_ * pass.down.tap_step) * pass.bank.width() + across_.tap + x_ * pass.across.tap_step;
    const int pack = work_.weight_pack(pass);
    const bool has_weights = y_ < ys_.end && pack >= 0 && bank >= 0 && bank < pass.banks;
    weight_line_ = pinned(has_weights ? A::line() : pass.depth_channels);
    // The pixels of a class share their taps, but those of slabs past its end may not.
    weights_ = bytes_of(pass.weights.at(
        work_.first_weight_row(pass, bank) + pass.bank.row(A::line(), 0, 0) + __shfl_sync(~0U, tap, 0), pack));
  }

  const FpropPass& pass_;
  const Work<Engine>& work_;
  const Axis::Reach down_, across_;
  const Range ys_, xs_;
  int y_, x_, channels_left_;
  int image_line_, weight_line_;  // the thread's first of each step, or past the last if it has zeros
  const std::byte *image_, *weights_;
};

// Forward only, and not for a local layer.
template <class Engine>
class BankLoader {
  using A = typename Engine::A;
  using B = typename Engine::B;

 public:
  __device__ BankLoader(const FpropPass& pass, const Work<Engine>& work)
      : pass_(pass),
        work_(work),
        top_(pass.down.windows.start(work.pixel(pass).y)),
        left_(pass.across.windows.start(work.pixel(pass).x)) {}

  __device__ int steps() const { return ceil_div(pass_.bank_rows, kStepDepth); }
  __device__ void inspect(std::uint32_t /*a*/) const {}
  __device__ void advance() { first_ += kStepDepth; }

  __device__ __forceinline__ void fetch(std::uint32_t a, std::uint32_t b) const {
    const FpropPass& pass = pass_;
    if (first_ >= pass.bank_rows) return;  // there are few steps, and a fetch takes longer than one's products
#pragma unroll
    for (int i = 0; i < B::kFetches; ++i) {
      const ImageCoord tap = pass.bank.place(first_ + B::line(i));
      const int y = top_ + tap.y * pass.down.windows.dilation;
      const int x = left_ + tap.x * pass.across.windows.dilation;
      ptx::copy_or_zero(
          B::place(b, i),
          pass.images.at(pass.source.row(work_.group * pass.depth_channels + tap.channel, y, x), work_.slab.index),
          work_.slab.valid && tap.channel < pass.depth_channels && pass.source.contains(y, x));
    }
    const int pack = work_.weight_pack(pass);
#pragma unroll
    for (int i = 0; i < A::kFetches; ++i) {
      const int row = first_ + A::line(i);
      ptx::copy_or_zero(A::place(a, i), pass.weights.at(work_.first_weight_row(pass, 0) + row, pack),
                        pack >= 0 && row < pass.bank_rows);
    }
  }

 private:
  const FpropPass& pass_;
  const Work<Engine>& work_;
  const int top_, left_;
  int first_ = 0;
};

template <class Engine, template <class> class Loader>
__global__ void __launch_bounds__(Engine::kThreads, Engine::kBlocks)
    fprop_kernel(const __grid_constant__ FpropPass pass) {
  const Work<Engine> work(pass);
  Loader<Engine> loader(pass, work);
  await_earlier_kernels();
  Results<Engine>(pass, work).prefetch();
  WarpSums sums = {};
  Engine::multiply(loader.steps(), loader, sums);
  const Results<Engine> results(pass, work);
  results.leave(sums);
  if (pass.sums) results.store_sums();
  if (work.slab.valid) pass.pooled ? results.store_pooled() : results.store();
}

PixelTiling tiling_of(FpropProblem problem, const Tile& tile) {
  ImageShape& output = problem.shape.output;
  if (problem.pooled) output = {output.channels, output.height / 2, output.width / 2};
  return problem.tiling(ceil_div(problem.cases, kPackLanes), tile.columns / kPackLanes / (problem.pooled ? 4 : 1));
}

Index tile_count(const FpropProblem& problem, const Tile& tile) {
  return tiling_of(problem, tile).tiles() * problem.shape.groups * ceil_div(problem.group_rows(), tile.rows);
}

}  // namespace

void fprop(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands, const Output& out) {
  const ConvShape& shape = problem.shape;
  if (problem.packs_channels) return gathering_fprop(call, problem, operands, out);
  const ImageShape& source = problem.source();
  const int channels = source.channels / shape.groups;
  const auto taps = static_cast<int>(shape.kernel.area());
  const bool has_few = !call.tile && !problem.backward && !shape.local && channels <= kMostFewChannels && taps > 1;
  const double steps = 1.0 * taps * ceil_div(channels, kStepDepth) / problem.pixel_classes();
  const int multiprocessors = nvmatrix::gpu_info(call.context.device()).multiprocessors;
  const int chosen = has_few ? kTileForFewChannels : choose_tile(call.tile, [&](const Tile& tile) {
    return tile.cycles(tile_count(problem, tile), steps, tile.per_fprop_step, multiprocessors);
  });
  const Tile& tile = kTiles.at(chosen);
  const int shrink = problem.pooled ? 2 : 1;
  const Rows images(&operands.images), weights(&operands.weights);
  FpropPass pass{.tiling = tiling_of(problem, tile),
                 .down = {ConvAxis(shape, &Extent::y), source.height, shape.kernel.y, problem.backward},
                 .across = {ConvAxis(shape, &Extent::x), source.width, shape.kernel.x, problem.backward},
                 .row_tiles = Divisor(ceil_div(problem.group_rows(), tile.rows)),
                 .groups = Divisor(shape.groups),
                 .source = ImageRows(source),
                 .target = ImageRows({1, problem.target().height / shrink, problem.target().width / shrink}),
                 .bank = ImageRows({channels, shape.kernel.y, shape.kernel.x}),
                 .images = images,
                 .weights = weights,
                 .image_step = images.bytes(source.pixels() * tile.threads() * kPackLanes / tile.columns),
                 .weight_step = weights.bytes(Index{taps} * tile.threads() * kPackLanes / tile.rows),
                 .depth_channels = channels,
                 .bank_rows = channels * taps,
                 .group_rows = problem.group_rows(),
                 .banks = shape.local ? static_cast<int>(shape.output.pixels()) : 1,
                 .output_width = shape.output.width,
                 .output_pixels = static_cast<int>(shape.output.pixels()),
                 .cases = static_cast<int>(problem.cases),
                 .epilogue = {problem, operands, out},
                 .sums = {},
                 .norm_inputs = Rows(operands.epilogue.norm_inputs),
                 .argmax = data_of<std::uint8_t>(operands.argmax),
                 .argmax_stride = operands.argmax != nullptr ? operands.argmax->stride() : 0,
                 .local = shape.local,
                 .groups_apart = operands.weights.cols() == problem.group_rows(),
                 .pooled = problem.pooled};
  const Blocks blocks{static_cast<unsigned>(checked_count(tile_count(problem, tile))),
                      static_cast<unsigned>(tile.threads()), tile.shared_bytes()};
  // Weights that were set apart are in scratch memory.
  const Index in_scratch = shape.groups > 1 && pass.groups_apart ? weights.bytes(operands.weights.rows()) : 0;
  with_tile_sums(
      call.context, operands.epilogue.sums, checked_count(pass.tiling.tiles()), in_scratch, [&](const TileSums& sums) {
        pass.sums = sums;
        if (has_few)
          return start(call.context, fprop_kernel<Engine<kTileForFewChannels, true>, BankLoader>, blocks, pass);
        with_tile(chosen, [&]<int kTile>() {
          start(call.context, fprop_kernel<Engine<kTile, true>, TapLoader>, blocks, pass);
        });
      });
}

}  // namespace cudaconv::sm80
