// The forward pass and the input gradient of a layer so small that its time is mostly waiting. A block takes one tile,
// or in a cluster one part of its depth. It gathers packs with cp.async, so no column is wasted on a short row, a
// stride or a small minibatch.
//
// Rows are channels of the image being written. A pack of the columns is eight cases at a pixel; or, where images are
// in channel packs, a column is one case at a pixel, and packs run along the depth. The depth is octets of channels,
// tap after tap. Each warp fetches one octet of a step, for both operands.
//
// So few warps run that the time is the length of one warp's instructions. Much else follows from keeping that short.
#pragma once

#include "cudaconv/gpu/cluster.cuh"
#include "cudaconv/gpu/fprop_axis.cuh"
#include "cudaconv/gpu/gathering_tile.h"
#include "cudaconv/sm80/pack_epilogue.cuh"

namespace cudaconv::gathering {

using sm80::kPackBytes;
using sm80::kPackLanes;
using sm80::pinned;
using sm80::Rows;

inline constexpr int kWarps = GatheringTile::kStepOctets;
inline constexpr int kThreads = kWarps * kWarpSize;

/// An operand in a stage is boxes of 64 lines, each of 8 packs that are swizzled by the line's number. But channel
/// packs lie as they do in memory, octet after octet, since cp.async is faster where it keeps a sector whole.
inline constexpr int kBoxSide = 64;
inline constexpr int kLineBytes = 128;
inline constexpr int kBoxBytes = kBoxSide * kLineBytes;
inline constexpr int kBoxAlignment = 1024;
inline constexpr int kRingBytes = 96 * 1024;

struct Pass {
  PixelTiling tiling;
  Axis down, across;
  Divisor parts, row_tiles, groups, octets;
  ImageRows source, target;
  Rows images, weights;
  sm80::PackEpilogue epilogue;
  int depth_channels, taps, group_rows;
  bool groups_apart;
};

template <int kTileRows, int kTileColumns, bool kPacksChannels>
struct Shape {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr bool kChannelPacks = kPacksChannels;
  static constexpr int kImagesOffset = kRows * kLineBytes;
  static constexpr int kStageBytes = (kRows + kColumns) * kLineBytes;
  static constexpr int kStages = kRingBytes / kStageBytes;

  // Each half of the block has 64 rows. They share the columns, or else the rows.
  static constexpr int kOwnColumns = kRows == kBoxSide ? kColumns / 2 : kColumns;

  /// [4 j + 2 h + i] is row 8 h + lane / 4 of the warp's 16, and column 8 j + 2 (lane % 4) + i of its half's.
  using Sums = float[kOwnColumns / 2];

  static __device__ int half_row(int warp) { return kRows == kBoxSide ? 0 : warp / (kWarps / 2) * kBoxSide; }
  static __device__ int half_column(int warp) { return kRows == kBoxSide ? warp / (kWarps / 2) * kOwnColumns : 0; }
  static __device__ int warp_row(int warp) { return half_row(warp) + warp % (kWarps / 2) * 16; }
};

__device__ inline int lane() { return threadIdx.x % kWarpSize; }

struct TileShare {
  // The shuffle tells the compiler that the warp's number is the same in all its lanes.
  __device__ TileShare(const Pass& pass, int rows) : warp(__shfl_sync(~0U, threadIdx.x / kWarpSize, 0)) {
    const auto [index, own_part] = pass.parts.divide(blockIdx.x);
    const auto [outer, row_tile] = pass.row_tiles.divide(index);
    const auto [pixel_tile, own_group] = pass.groups.divide(outer);
    tile = pass.tiling.tile(pixel_tile);
    part = own_part;
    group = own_group;
    first_row = row_tile * rows;
  }

  PixelTiling::Tile tile;
  int warp, part, group, first_row;
};

// Each lane works out one of the warp's next 32 steps, and passes it to the others in its turn.
template <class Tile>
class Loader {
  static constexpr int kRowPacks = Tile::kRows / kPackLanes;
  static constexpr int kColumnPacks = Tile::kColumns / kPackLanes;
  static constexpr int kSpots = Tile::kChannelPacks ? Tile::kColumns / kWarpSize : 1;  // that a lane reads from

 public:
  __device__ Loader(const Pass& pass, const TileShare& at)
      : pass_(pass), down_(pass.down.reach(at.tile.y)), across_(pass.across.reach(at.tile.x)) {
    const int all = ceil_div(down_.count * across_.count * pass.octets.value(), kWarps);
    const int first = pass.parts.divide(all * at.part).quotient;
    steps_ = pass.parts.divide(all * (at.part + 1)).quotient - first;
    next_octet_ = (first + lane()) * kWarps + at.warp;
    look_ahead();
    const int row = at.first_row + lane() % kRowPacks * kPackLanes, line = lane() / kRowPacks;
    const int first_weights = pass.groups_apart ? at.group * pass.depth_channels * pass.taps : 0;
    weights_ = (first_weights + line * pass.taps) * pass.weights.packs +
               (row + (pass.groups_apart ? 0 : at.group * pass.group_rows)) / kPackLanes;
    weight_line_ = pinned(row < pass.group_rows ? line : pass.depth_channels);
    to_weights_ = pinned(first_place<kRowPacks>(at.warp));
    to_images_ = pinned(Tile::kImagesOffset + (Tile::kChannelPacks ? (at.warp * Tile::kColumns + lane()) * kPackBytes
                                                                   : first_place<kColumnPacks>(at.warp)));
    const int plane =
        Tile::kChannelPacks ? at.group * pass.octets.value() : at.group * pass.depth_channels + lane() / kColumnPacks;
#pragma unroll
    for (int i = 0; i < kSpots; ++i) {
      const auto slab = pass.tiling.slab(at.tile, Tile::kChannelPacks ? i * kWarpSize + lane() : lane() % kColumnPacks);
      const Extent corner{source_of(pass.down, down_, at.tile.y, slab.y),
                          source_of(pass.across, across_, at.tile.x, slab.x)};
      corners_[i] = {pinned(slab.valid ? corner.y : pass.source.height()), pinned(corner.x)};
      images_[i] = pinned(pack_at(plane, corner.y, corner.x) + slab.index);
    }
  }

  __device__ int steps() const { return steps_; }

  /// Starts that step's copies, if there is such a step. Each must be asked for in turn.
  __device__ __forceinline__ void fetch(int step, std::uint32_t stage) const {
    if (step < steps_) {
      const auto passed = [&](auto value) { return __shfl_sync(~0U, value, step); };
      const int channels = passed(ahead_.channels), y = passed(ahead_.y), x = passed(ahead_.x);
      const unsigned images = passed(ahead_.images), weights = passed(ahead_.weights);
#pragma unroll
      for (int i = 0; i < kSpots; ++i) {
        const bool is_inside = pass_.source.contains(corners_[i].y + y, corners_[i].x + x);
        if constexpr (Tile::kChannelPacks) {
          sm80::ptx::copy_or_zero(stage + to_images_ + i * kWarpSize * kPackBytes,
                                  pass_.images.data + (images_[i] + images), is_inside);
        } else {
          fetch_lines<kColumnPacks>(stage + to_images_, pass_.images.data, images_[i] + images, pack_at(1, 0, 0),
                                    is_inside ? channels - lane() / kColumnPacks : 0);
        }
      }
      fetch_lines<kRowPacks>(stage + to_weights_, pass_.weights.data, weights_ + weights,
                             pass_.taps * pass_.weights.packs, channels - weight_line_);
    }
    sm80::ptx::commit_copies();
  }

  /// Before each 32nd step.
  __device__ __forceinline__ void look_ahead() {
    const auto [tap, octet] = pass_.octets.divide(next_octet_);
    next_octet_ += kWarpSize * kWarps;
    const auto down =
        static_cast<int>(__fdividef(static_cast<float>(tap) + 0.5F, static_cast<float>(max(across_.count, 1))));
    const int across = tap - down * across_.count;
    const bool exists = down < down_.count;
    const int own_tap = (down_.tap + down * pass_.down.tap_step) * pass_.across.windows.kernel + across_.tap +
                        across * pass_.across.tap_step;
    const int y = down * pass_.down.source_step.value(), x = across * pass_.across.source_step.value();
    ahead_ = {.channels = exists ? pass_.depth_channels - octet * kPackLanes : 0,
              .y = exists ? y : kFarOutside,
              .x = x,
              .images = pack_at(Tile::kChannelPacks ? octet : octet * kPackLanes, y, x),
              .weights = static_cast<unsigned>((octet * kPackLanes * pass_.taps + own_tap) * pass_.weights.packs)};
  }

 private:
  static constexpr int kFarOutside = 1 << 30;

  struct Step {
    int channels, y, x;
    unsigned images, weights;  // packs from the thread's first
  };

  // The pixels of a tile share their taps.
  static __device__ int source_of(const Axis& axis, const Axis::Reach& first, int first_pixel, int pixel) {
    const Divisor& stride = axis.windows.stride;
    return first.source +
           (axis.backward ? stride.divide(pixel - first_pixel).quotient : (pixel - first_pixel) * stride.value());
  }

  // Unsigned, since a window that starts far outside the image may wrap around.
  __device__ unsigned pack_at(unsigned plane, int y, int x) const {
    return ((plane * pass_.source.height() + y) * pass_.source.width() + x) * pass_.images.packs;
  }

  template <int kPacks>
  static __device__ std::uint32_t first_place(int warp) {
    const int pack = lane() % kPacks, line = lane() / kPacks;
    return pack / 8 * kBoxBytes + (8 * warp + line) * kLineBytes + (pack % 8 ^ line) * kPackBytes;
  }

  // The warp's eight lines. Those from `lines` after the lane's first are zeros.
  template <int kPacks>
  static __device__ __forceinline__ void fetch_lines(std::uint32_t to, const Texel* packs, unsigned first,
                                                     unsigned step, int lines) {
#pragma unroll
    for (int i = 0; i < 8; i += kWarpSize / kPacks)
      sm80::ptx::copy_or_zero((to ^ i * kPackBytes) + i * kLineBytes, packs + (first + i * step), i < lines);
  }

  const Pass& pass_;
  const Axis::Reach down_, across_;
  int steps_, next_octet_;
  Step ahead_;
  std::uint32_t to_weights_, to_images_;
  unsigned weights_, images_[kSpots];
  int weight_line_;  // the lane's first, or past the last if it has zeros
  Extent corners_[kSpots];
};

// The sums pass through the ring's memory, as packs of floats. The blocks of a cluster share those out, and each adds
// all the parts of its own in a fixed order.
template <class Tile>
class Results {
  static constexpr int kAcross = Tile::kChannelPacks ? Tile::kColumns : Tile::kColumns / kPackLanes;
  static constexpr int kPacks = Tile::kRows * Tile::kColumns / kPackLanes;
  static_assert(kPacks * (sizeof(Pack<BFloat16>) + kPackBytes) <= kRingBytes);

 public:
  __device__ Results(const Pass& pass, const TileShare& at, std::byte* memory)
      : pass_(pass), out_(pass.epilogue), warp_(at.warp), sums_(reinterpret_cast<float*>(memory)) {
    constexpr int kChannels = Tile::kChannelPacks ? kPackLanes : 1;  // of a plane
    first_ = (at.warp * pass.parts.value() + at.part) * kWarpSize + lane();
    const auto slab = pass.tiling.slab(at.tile, first_ % kAcross);
    end_ = pinned(slab.valid ? min(pass.group_rows - at.first_row, Tile::kRows) / kChannels * kAcross : 0);
    const int plane = (at.group * pass.group_rows + at.first_row) / kChannels + first_ / kAcross;
    row_ = pinned(pass.target.row(plane, slab.y, slab.x));
    index_ = pinned(slab.index);
  }

  __device__ __forceinline__ void fetch_operands() const {
    if (out_.operand.data == nullptr) return;
    for_each_pack([&](int pack, int row) {
      sm80::ptx::copy_or_zero(shared_address(operands() + pack), out_.operand.at(row, index_), true);
    });
    sm80::ptx::commit_copies();
  }

  __device__ __forceinline__ void leave(const typename Tile::Sums& sums) const {
    const unsigned row = Tile::warp_row(warp_) + lane() / 4, column = Tile::half_column(warp_) + lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < Tile::kOwnColumns / 2; i += 2) {
      const int down = i / 2 % 2, across = i / 4;  // in eights
      if constexpr (Tile::kChannelPacks) {
        float* const place =
            sums_ + (row / 8 * kAcross + column) * kPackLanes + row % 8 + (down * kAcross + across * 8) * kPackLanes;
        place[0] = sums[i];
        place[kPackLanes] = sums[i + 1];
      } else {
        float* const place = sums_ + (swizzled(row * kAcross + column / 8) ^ across) * kPackLanes + column % 8;
        store_aligned(place + down * 8 * kAcross * kPackLanes, float2{sums[i], sums[i + 1]});
      }
    }
  }

  __device__ __forceinline__ void store(const float2* norms) const {
    sm80::ptx::wait_for_copies<0>();
    for_each_pack([&](int pack, int row) {
      Pack<BFloat16> wide = total(pack);
#pragma unroll
      for (int i = 0; i < kPackLanes; ++i) {
        const float2 norm = norms[Tile::kChannelPacks ? pack / kAcross * kPackLanes + i : pack / kAcross];
        wide[i] = fmaf(wide[i], norm.x, norm.y);
      }
      const Index place = out_.place(row, index_);
      Texel values = out_.finished(narrow(wide), out_.operand.data != nullptr ? operands()[pack] : Texel{});
      if constexpr (Tile::kChannelPacks) {
        out_.neuron.apply(values);
      } else {
        finish_for_training(values, place);
      }
      out_.result.data[place] = values;
    });
  }

 private:
  static __device__ std::uint32_t shared_address(const void* place) {
    return static_cast<std::uint32_t>(__cvta_generic_to_shared(place));
  }

  __device__ Texel* operands() const { return reinterpret_cast<Texel*>(sums_ + kPacks * kPackLanes); }
  static __device__ unsigned swizzled(unsigned pack) { return Tile::kChannelPacks ? pack : pack ^ pack / kAcross % 4; }

  // Calls visit(pack of the tile, row of the results) for the thread's own.
  template <class Visit>
  __device__ __forceinline__ void for_each_pack(const Visit& visit) const {
    const int step = pass_.parts.value() * kThreads, row_step = pass_.target.row(step / kAcross, 0, 0);
#pragma unroll 1
    for (int pack = first_, row = row_; pack < end_; pack += step, row += row_step) visit(pack, row);
  }

  __device__ __forceinline__ void finish_for_training(Texel& values, Index place) const {
    if (out_.signs != nullptr && out_.masks_by_signs) values = masked_by_signs(values, out_.signs[place]);
    if (out_.signs != nullptr && !out_.masks_by_signs) out_.signs[place] = static_cast<std::uint8_t>(signs_of(values));
    const LateNeuron& neuron = out_.neuron;
    if (!neuron) return;
    if (!neuron.pulls_back && neuron.inputs != nullptr) neuron.inputs[place] = values;
    neuron.with([&](const auto& apply, auto pulls_back) {
      values = apply(values, pulls_back ? neuron.inputs[place] : Texel{});
    });
  }

  __device__ __forceinline__ Pack<BFloat16> total(int pack) const {
    const float* const own = sums_ + swizzled(pack) * kPackLanes;
#if __CUDA_ARCH__ >= 900
    const int parts = pass_.parts.value();
    if (parts > 4) return sum_of_parts<GatheringTile::kMostParts>(shared_address(own));
    if (parts > 2) return sum_of_parts<4>(shared_address(own));
    if (parts > 1) return sum_of_parts<2>(shared_address(own));
#endif
    const auto low = load_aligned<float4>(own), high = load_aligned<float4>(own + 4);
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  template <int kMost>
  __device__ __forceinline__ Pack<BFloat16> sum_of_parts(std::uint32_t address) const {
    Pack<BFloat16> parts[kMost] = {};
#pragma unroll
    for (int part = 0; part < kMost; ++part) {
      if (part <= kMost / 2 || part < pass_.parts.value()) cluster::load(address, part, parts[part].lane);
    }
#pragma unroll
    for (int part = 1; part < kMost; ++part) {
#pragma unroll
      for (int i = 0; i < kPackLanes; ++i) parts[0][i] += parts[part][i];
    }
    return parts[0];
  }

  const Pass& pass_;
  const sm80::PackEpilogue& out_;
  int warp_, first_, end_, row_, index_;
  float* sums_;
};

// A Product multiplies a stage: start() may return before it has, and finish() does not.
template <class Tile, template <class> class Product>
__global__ void __launch_bounds__(kThreads, 2) kernel(const __grid_constant__ Pass pass) {
  extern __shared__ std::byte memory[];
  __shared__ float2 norms[Tile::kRows];
  const auto start = static_cast<std::uint32_t>(__cvta_generic_to_shared(memory));
  const std::uint32_t ring = round_up(start, kBoxAlignment);
  const TileShare at(pass, Tile::kRows);
  Loader<Tile> loader(pass, at);
  const Product<Tile> product(ring, at.warp);
  const Results<Tile> results(pass, at, memory + (ring - start));
  const int row = threadIdx.x % Tile::kRows;
  const int channel = pinned(at.group * pass.group_rows + min(at.first_row + row, pass.group_rows - 1));
  await_earlier_kernels();
#pragma unroll 1
  for (int step = 0; step < Tile::kStages - 1; ++step) loader.fetch(step, ring + step * Tile::kStageBytes);
  const auto norm = pass.epilogue.loaded_norm(channel);
  typename Tile::Sums sums = {};
  int stage = 0, free_stage = (Tile::kStages - 1) * Tile::kStageBytes;
#pragma unroll 1
  for (int step = Tile::kStages - 1; step < loader.steps() + Tile::kStages - 1; ++step) {
    sm80::ptx::wait_for_copies<Tile::kStages - 2>();
    product.publish();
    __syncthreads();
    product.start(sums, stage);
    if (step % kWarpSize == 0) [[unlikely]]
      loader.look_ahead();
    loader.fetch(step, ring + free_stage);
    free_stage = stage;
    stage = stage == (Tile::kStages - 1) * Tile::kStageBytes ? 0 : stage + Tile::kStageBytes;
    product.finish(sums);
  }
  if (threadIdx.x < Tile::kRows) norms[row] = pass.epilogue.gain_and_shift(norm);
  __syncthreads();
  results.leave(sums);
  const bool is_split = pass.parts.value() > 1;
  if (is_split) cluster::publish_shared_memory();
  results.fetch_operands();
  is_split ? cluster::wait() : __syncthreads();
  results.store(norms);
  if (!is_split) return;
  cluster::arrive();  // its memory must last until the others have read it
  cluster::wait();
}

template <template <class> class Product, bool kChannelPacks>
void fprop(const ConvCall& call, const GatheringTile& tile, const FpropProblem& problem, const FpropOperands& operands,
           const Output& out) {
  const ConvShape& shape = problem.shape;
  const ImageShape& source = problem.source();
  const int channels = source.channels / shape.groups;
  const Pass pass{.tiling = tile.tiling(problem),
                  .down = {ConvAxis(shape, &Extent::y), source.height, shape.kernel.y, problem.backward},
                  .across = {ConvAxis(shape, &Extent::x), source.width, shape.kernel.x, problem.backward},
                  .parts = Divisor(tile.parts),
                  .row_tiles = Divisor(ceil_div(problem.group_rows(), tile.rows)),
                  .groups = Divisor(shape.groups),
                  .octets = Divisor(ceil_div(channels, kPackLanes)),
                  .source = ImageRows(source),
                  .target = ImageRows(problem.target()),
                  .images = Rows(&operands.images),
                  .weights = Rows(&operands.weights),
                  .epilogue = {problem, operands, out},
                  .depth_channels = channels,
                  .taps = static_cast<int>(shape.kernel.area()),
                  .group_rows = problem.group_rows(),
                  .groups_apart = operands.weights.cols() == problem.group_rows()};
  const auto of_columns = [&]<int kRows>() {
    return tile.columns == 64 ? kernel<Shape<kRows, 64, kChannelPacks>, Product>
                              : kernel<Shape<kRows, 128, kChannelPacks>, Product>;
  };
  start(call.context, tile.rows == 64 ? of_columns.template operator()<64>() : of_columns.template operator()<128>(),
        {.count = static_cast<unsigned>(checked_count(tile.count(problem) * tile.parts)),
         .threads = kThreads,
         .shared_bytes = kRingBytes + kBoxAlignment,
         .cluster = tile.parts},
        pass);
}

}  // namespace cudaconv::gathering
