// The forward pass and the input gradient, as one implicit product. Its rows are a group's channels of the image being
// written, and its columns are packs of cases at a pixel. Its depth is the channels of the image being read, for one
// tap after another, so that a step only moves two pointers on. Taps that lie in the padding for the whole tile are
// skipped. With few channels the depth is instead the rows of the filter bank, whatever tap each belongs to.
#include "cudaconv/gpu/fprop_axis.cuh"
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/packed_max.h"
#include "cudaconv/sm80/fprop_sums.cuh"
#include "cudaconv/sm80/kernels.h"
#include "cudaconv/sm80/pack_epilogue.cuh"
#include "cudaconv/sm80/tile_sums.h"

namespace cudaconv::sm80 {
namespace {

constexpr int kMostFewChannels = 20;
constexpr int kTileForFewChannels = 2;

struct FpropPass {
  PixelTiling tiling;  // of the windows, if it is pooled
  Axis down, across;
  Divisor row_tiles, groups;
  ImageRows source, target, bank;
  Rows images, weights;
  Index image_step, weight_step;  // bytes from one of a thread's fetches to the next
  int depth_channels, bank_rows, group_rows, banks, output_width, output_pixels, cases;
  PackEpilogue epilogue;
  TileSums sums;
  Rows norm_inputs;
  std::uint8_t* argmax;
  Index argmax_stride;
  bool local, groups_apart, pooled;
};

// A thread's place, which is the same pack of the tile's columns for its loads and for its stores.
template <class Engine>
struct Work {
  static constexpr int kPacks = Engine::B::kPacks;

  __device__ explicit Work(const FpropPass& pass) {
    const auto [outer, row_tile] = pass.row_tiles.divide(blockIdx.x);
    const auto [own_tile, own_group] = pass.groups.divide(outer);
    pixel_tile = own_tile;
    group = own_group;
    first_row = row_tile * Engine::kRows;
    slab = pass.tiling.slab(pass.tiling.tile(pixel_tile), Engine::B::pack() % (pass.pooled ? kPacks / 4 : kPacks));
  }

  /// Each quarter of a pooled tile has one corner of the windows.
  __device__ Extent pixel(const FpropPass& pass) const {
    const int corner = Engine::B::pack() / (kPacks / 4);
    return pass.pooled ? Extent{2 * slab.y + corner / 2, 2 * slab.x + corner % 2} : Extent{slab.y, slab.x};
  }

  /// The thread's pack of the weights, or -1.
  __device__ int weight_pack(const FpropPass& pass) const {
    const int row = first_row + Engine::A::pack() * kPackLanes;
    return row < pass.group_rows ? (row + (pass.groups_apart ? 0 : group * pass.group_rows)) / kPackLanes : -1;
  }

  __device__ int first_weight_row(const FpropPass& pass, int bank) const {
    return (pass.groups_apart ? bank * pass.groups.value() + group : bank) * pass.bank_rows;
  }

  int pixel_tile, group, first_row;
  PixelTiling::Slab slab;
};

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

// The sums pass through shared memory, rounded, so that each thread can store whole packs.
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
