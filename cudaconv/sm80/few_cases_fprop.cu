// The forward pass and the input gradient for so few cases that a pack is mostly padding. A warp's columns are pixels
// as well as cases, and it gathers its operands from global memory straight into registers. The depth is the rows of
// the filter bank. It is split among the warps of a block, and from capability 9.0 on among the blocks of a cluster;
// the parts are added in a fixed order.
//
// So few warps run that the time is the length of one warp's instructions. All else follows from keeping that short.
#include <cooperative_groups.h>

#include "cudaconv/gpu/cluster.cuh"
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/image_rows.h"
#include "cudaconv/sm80/kernels.h"
#include "cudaconv/sm80/pack_epilogue.cuh"

namespace cudaconv::sm80 {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kMostInACluster = 8;

// A warp's tile, and the depth of one step.
constexpr int kFilters = 64;
constexpr int kColumns = 32;
constexpr int kDepth = 16;
constexpr int kTileSums = kFilters * kColumns;
constexpr int kOwnFilters = kFilters / 8;  // of a thread, side by side

// A set of taps has a bit for each row of the filter, and from here on one for each column.
constexpr int kColumnBits = 16;
constexpr unsigned kNoTap = 1U << 31;
static_assert(kMostTapsForFewCases < kColumnBits);

struct Shared {
  float4 parts[kWarps][kTileSums / 4];
  float4 from_cluster[kTileSums / 4];  // each block's part of this one's filters
  float2 norms[kWarps][kFilters];
};

// Only the first kCases lanes of a pack count.
template <int kCases>
struct Columns {
  static constexpr int kPixels = kColumns / kCases;
  static constexpr int kOwnPixels = kPixels / 8;  // of a thread, 8 apart

  using Cases = Words<(kCases + 1) / 2>;
  using Sums = float[kOwnFilters / 2][kOwnPixels][kCases][4];

  struct alignas(4 * kCases) PixelSums {
    float of[kCases];
  };

  /// Within a filter's sums in shared memory. The swizzle keeps a warp's threads in different banks.
  static __device__ int place(int filter, int pixel) { return pixel * kCases ^ filter / kOwnFilters % 4 * 8; }
};

// Tap t of target pixel p reads source pixel (p * step + origin + t * dilation) / stride, where that divides. It is
// then the sum of start(p) and offset(t).
struct GatherAxis {
  GatherAxis(const FpropProblem& problem, int Extent::* side, int source_length)
      : step(problem.backward ? 1 : problem.shape.stride.*side),
        dilation(problem.shape.dilation.*side),
        taps(problem.shape.kernel.*side),
        length(source_length),
        stride(problem.backward ? problem.shape.stride.*side : 1) {
    const int padding = problem.shape.padding.*side;
    const int origin = problem.backward ? padding - (taps - 1) * dilation : -padding;
    lead = ceil_div(std::max(-origin, 0), stride.value());
    led_origin = origin + lead * stride.value();
  }

  __device__ int start(int pixel) const { return stride.divide(pixel * step + led_origin).quotient - lead; }
  __device__ int offset(int tap) const { return stride.divide(tap * dilation + stride.value() - 1).quotient; }

  /// Those that read a pixel of the source.
  __device__ unsigned taps_of(int pixel) const {
    unsigned bits = 0;
#pragma unroll 1
    for (int tap = 0; tap < taps; ++tap) {
      const auto [source, rest] = stride.divide(pixel * step + led_origin + tap * dilation);
      bits |= (rest == 0 && static_cast<unsigned>(source - lead) < static_cast<unsigned>(length) ? 1U : 0U) << tap;
    }
    return bits;
  }

  int step, dilation, taps, length;
  Divisor stride;
  int lead, led_origin;  // positions count from this many pixels earlier, since a Divisor takes none below 0
};

struct Pass {
  GatherAxis down, across;
  ImageRows source, target, bank;
  Divisor pixel_tiles, filter_tiles;
  Rows images, weights;
  PackEpilogue epilogue;
  int tiles, depth, depth_channels, group_rows, target_pixels;
  int warps_a_tile, cluster, part_depth;
  bool groups_apart;
};

struct WarpShare {
  __device__ WarpShare(const Pass& pass, int tile_pixels) {
    const int parts = pass.warps_a_tile * pass.cluster, warp = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
    const int tile = warp >> (__ffs(parts) - 1);
    const auto [band, pixel_tile] = pass.pixel_tiles.divide(tile);
    const auto [own_group, filter_tile] = pass.filter_tiles.divide(band);
    exists = tile < pass.tiles;
    part = warp & (parts - 1);
    first_warp = threadIdx.x / kWarpSize & -pass.warps_a_tile;
    group = own_group;
    first_filter = filter_tile * kFilters;
    first_pixel = pixel_tile * tile_pixels;
  }

  /// Among the block's threads that work on the tile.
  __device__ int thread() const { return threadIdx.x - first_warp * kWarpSize; }

  bool exists;
  int part, first_warp, group, first_filter, first_pixel;
};

__device__ Texel zero_pack;

// What is missing is loaded too, from elsewhere: a condition on a load would keep the later ones from starting.
template <int kCases>
__device__ __forceinline__ auto cases_at(const Texel* pack, bool missing) {
  typename Columns<kCases>::Cases cases;
  const Texel* const address = missing ? &zero_pack : pack;
  if constexpr (kCases <= 2) {
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(cases.word[0]) : "l"(address));
  } else {
    asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(cases.word[0]), "=r"(cases.word[1]) : "l"(address));
  }
  return cases;
}

// One element of each of two depths.
template <int kWords>
__device__ __forceinline__ Pair pair_of(const Words<kWords>& near, const Words<kWords>& far, int element) {
  const std::uint32_t low = near.word[element / 2], high = far.word[element / 2];
  return element % 2 == 0 ? pick_bytes<0x5410>(low, high) : pick_bytes<0x7632>(low, high);
}

// Any assignment of depths and filters to an mma's places will do, so a thread takes those that it can load together.
// Each lane works out one pixel and one depth, and gets the others that it needs from its neighbours.
template <int kCases>
__device__ __forceinline__ void multiply(const Pass& pass, const WarpShare& at, typename Columns<kCases>::Sums& sums) {
  using Own = Columns<kCases>;
  const int lane = threadIdx.x % kWarpSize;
  const ImageCoord pixel = pass.target.place(min(at.first_pixel + lane, pass.target_pixels - 1));
  const int start =
      pass.source.row(at.group * pass.depth_channels, pass.down.start(pixel.y), pass.across.start(pixel.x)) *
      pass.images.packs;
  const unsigned taps = pass.down.taps_of(pixel.y) | pass.across.taps_of(pixel.x) << kColumnBits;
  int starts[Own::kOwnPixels];
  unsigned absent_taps[Own::kOwnPixels];
#pragma unroll
  for (int p = 0; p < Own::kOwnPixels; ++p) {
    starts[p] = __shfl_sync(~0U, start, 8 * p + lane / 4);
    absent_taps[p] = ~__shfl_sync(~0U, taps, 8 * p + lane / 4);
  }
  const int filter = at.first_filter + lane / 4 * kOwnFilters;
  const Texel* const weights = pinned(pass.weights.at(
      pass.groups_apart ? at.group * pass.depth : 0,
      ((filter < pass.group_rows ? filter : 0) + (pass.groups_apart ? 0 : at.group * pass.group_rows)) / kPackLanes));
  const int end = min((at.part + 1) * pass.part_depth, pass.depth);
#pragma unroll 1
  for (int first = at.part * pass.part_depth; first < end; first += kDepth) {
    Texel w[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) w[i] = weights[min(first + 4 * i + lane % 4, end - 1) * pass.weights.packs];
    const ImageCoord tap = pass.bank.place(first + lane);
    const int offset =
        pass.source.row(tap.channel, pass.down.offset(tap.y), pass.across.offset(tap.x)) * pass.images.packs;
    const unsigned bits = first + lane < end ? 1U << tap.y | 1U << kColumnBits << tap.x : kNoTap;
    typename Own::Cases x[Own::kOwnPixels][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own_offset = __shfl_sync(~0U, offset, 4 * i + lane % 4);
      const unsigned own_bits = __shfl_sync(~0U, bits, 4 * i + lane % 4);
#pragma unroll
      for (int p = 0; p < Own::kOwnPixels; ++p)
        x[p][i] = cases_at<kCases>(pass.images.data + (starts[p] + own_offset), (own_bits & absent_taps[p]) != 0);
    }
#pragma unroll
    for (int m = 0; m < kOwnFilters / 2; ++m) {
      const std::uint32_t a[4] = {pair_of(w[0], w[1], 2 * m), pair_of(w[0], w[1], 2 * m + 1),
                                  pair_of(w[2], w[3], 2 * m), pair_of(w[2], w[3], 2 * m + 1)};
#pragma unroll
      for (int p = 0; p < Own::kOwnPixels; ++p) {
#pragma unroll
        for (int c = 0; c < kCases; ++c)
          ptx::mma(sums[m][p][c], a, pair_of(x[p][0], x[p][1], c), pair_of(x[p][2], x[p][3], c));
      }
    }
  }
}

template <int kCases>
__device__ __forceinline__ void leave(const typename Columns<kCases>::Sums& sums, float4* part) {
  using Own = Columns<kCases>;
  const int lane = threadIdx.x % kWarpSize, filter = lane / 4 * kOwnFilters;
#pragma unroll
  for (int p = 0; p < 2 * Own::kOwnPixels; ++p) {
    float* const column =
        reinterpret_cast<float*>(part) + filter * kColumns + Own::place(filter, p / 2 * 8 + lane % 4 * 2 + p % 2);
#pragma unroll
    for (int f = 0; f < kOwnFilters; ++f) {
      typename Own::PixelSums pixel;
#pragma unroll
      for (int c = 0; c < kCases; ++c) pixel.of[c] = sums[f / 2][p / 2][c][f % 2 * 2 + p % 2];
      store_aligned(column + f * kColumns, pixel);
    }
  }
}

// Calls put(place, sums) for the thread's share of a tile.
template <int kParts, class Put>
__device__ __forceinline__ void add_parts(const Shared& shared, const WarpShare& at, const Put& put) {
#pragma unroll
  for (int first = 0; first < kTileSums / 4; first += kParts * kWarpSize) {
    float4 total = shared.parts[at.first_warp][first + at.thread()];
#pragma unroll
    for (int part = 1; part < kParts; ++part) {
      const float4 more = shared.parts[at.first_warp + part][first + at.thread()];
      total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
    }
    put(first + at.thread(), total);
  }
}

// Each block of a cluster is left with all their sums for its share of the filters.
__device__ __forceinline__ void exchange([[maybe_unused]] const Pass& pass, [[maybe_unused]] Shared& shared,
                                         [[maybe_unused]] const WarpShare& at) {
#if __CUDA_ARCH__ >= 900
  using Cluster = cooperative_groups::cluster_group;
  const int share_bits = __ffs(kTileSums / 4) - __ffs(pass.cluster);
  cluster::wait();  // until they have all started
  add_parts<kWarps>(shared, at, [&](int place, const float4& sums) {
    const int slot = (at.part / kWarps << share_bits) + (place & ((1 << share_bits) - 1));
    *Cluster::map_shared_rank(shared.from_cluster + slot, place >> share_bits) = sums;
  });
  Cluster::sync();
#endif
}

// through(results, their place) gives what is stored.
template <int kCases, class Through>
__device__ __forceinline__ void store(const Pass& pass, const Shared& shared, const WarpShare& at,
                                      const Through& through) {
  using Own = Columns<kCases>;
  constexpr int kAtOnce = 4;
  const PackEpilogue& out = pass.epilogue;
  const int share = kFilters >> (__ffs(pass.cluster) - 1), first = at.part / kWarps * share;
  const int end = min(first + share, pass.group_rows - at.first_filter);
  const int step = pass.warps_a_tile * (kWarpSize / Own::kPixels), pixel = threadIdx.x % Own::kPixels;
  const int first_row = (at.group * pass.group_rows + at.first_filter) * pass.target_pixels + at.first_pixel + pixel;
  const auto* const sums =
      reinterpret_cast<const float*>(pass.cluster > 1 ? shared.from_cluster : shared.parts[at.first_warp]);
  if (at.first_pixel + pixel >= pass.target_pixels) return;
#pragma unroll 1
  for (int next = first + at.thread() / Own::kPixels; next < end; next += kAtOnce * step) {
    typename Own::Cases operands[kAtOnce];
    typename Own::PixelSums totals[kAtOnce] = {};
    int filters[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      filters[i] = min(next + i * step, end - 1);
      operands[i] =
          cases_at<kCases>(out.operand.at(first_row + filters[i] * pass.target_pixels, 0), out.operand.data == nullptr);
    }
#pragma unroll 1
    for (int block = -first; block < kFilters - first; block += share) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto more = load_aligned<typename Own::PixelSums>(sums + (block + filters[i]) * kColumns +
                                                                Own::place(filters[i], pixel));
#pragma unroll
        for (int c = 0; c < kCases; ++c) totals[i].of[c] += more.of[c];
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float2 norm = shared.norms[at.first_warp][filters[i]];
      Pack<BFloat16> wide = {};
#pragma unroll
      for (int c = 0; c < kCases; ++c) wide[c] = fmaf(totals[i].of[c], norm.x, norm.y);
      const Texel operand{operands[i].word[0], kCases > 2 ? operands[i].word[(kCases - 1) / 2] : 0, 0, 0};
      const Texel values = out.finished(narrow(wide), operand);
      const Index place = out.place(first_row + filters[i] * pass.target_pixels, 0);
      if (next + i * step < end)
        out.result.data[place] = through({values.word[0], kCases > 2 ? values.word[1] : 0, 0, 0}, place);
    }
  }
}

template <int kCases>
__global__ void __launch_bounds__(kThreads, 2) few_cases_kernel(const __grid_constant__ Pass pass) {
  extern __shared__ float4 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const WarpShare at(pass, Columns<kCases>::kPixels);
  if (pass.cluster > 1) cluster::arrive();
  await_earlier_kernels();
  if (at.exists) {
    if (at.thread() / kWarpSize == pass.warps_a_tile - 1) {  // it has the least to multiply
      const auto norm = [&](int filter) {
        return pass.epilogue.gain_and_shift(at.group * pass.group_rows +
                                            min(at.first_filter + filter, pass.group_rows - 1));
      };
      const int lane = threadIdx.x % kWarpSize;
      const float2 norms[] = {norm(lane), norm(lane + kWarpSize)};
      for (int i = 0; i < kFilters / kWarpSize; ++i) shared.norms[at.first_warp][i * kWarpSize + lane] = norms[i];
    }
    typename Columns<kCases>::Sums sums = {};
    multiply<kCases>(pass, at, sums);
    leave<kCases>(sums, shared.parts[threadIdx.x / kWarpSize]);
  }
  __syncthreads();
  if (pass.cluster > 1) {
    exchange(pass, shared, at);
  } else {
    const auto put = [&](int place, const float4& sums) { shared.parts[at.first_warp][place] = sums; };
    if (at.exists && pass.warps_a_tile == 2) add_parts<2>(shared, at, put);
    if (at.exists && pass.warps_a_tile == 4) add_parts<4>(shared, at, put);
    if (pass.warps_a_tile == kWarps) add_parts<kWarps>(shared, at, put);
    __syncthreads();
  }
  const LateNeuron& neuron = pass.epilogue.neuron;
  if (!at.exists) return;
  if (!neuron) return store<kCases>(pass, shared, at, [](const Texel& values, Index /*place*/) { return values; });
  neuron.with([&](const auto& apply, auto pulls_back) {
    store<kCases>(pass, shared, at, [&](const Texel& values, Index place) {
      if (!pulls_back && neuron.inputs != nullptr) neuron.inputs[place] = values;
      const Texel results = apply(values, pulls_back ? neuron.inputs[place] : Texel{});
      return Texel{results.word[0], kCases > 2 ? results.word[1] : 0, 0, 0};
    });
  });
}

template <int kCases>
void launch(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands, const Output& out) {
  constexpr int kLeastSteps = 2;  // of a part
  const ConvShape& shape = problem.shape;
  const ImageShape& source = problem.source();
  const int channels = source.channels / shape.groups;
  const int depth = checked_count(channels * shape.kernel.area()), steps = ceil_div(depth, kDepth);
  const int pixels = checked_count(problem.target().pixels()), pixel_tiles = ceil_div(pixels, Columns<kCases>::kPixels);
  const int filter_tiles = ceil_div(problem.group_rows(), kFilters);
  const int tiles = checked_count(Index{pixel_tiles} * filter_tiles * shape.groups);
  const auto kernel = few_cases_kernel<kCases>;
  const bool has_clusters = prepare(call.context, kernel, sizeof(Shared)) >= cluster::kFirstCapability;
  const int wanted = kWarps * nvmatrix::gpu_info(call.context.device()).multiprocessors;
  int parts = 1;
  while (tiles * parts < wanted && 2 * parts * kLeastSteps <= steps &&
         parts < kWarps * (has_clusters ? kMostInACluster : 1))
    parts *= 2;
  const Pass pass{.down = {problem, &Extent::y, source.height},
                  .across = {problem, &Extent::x, source.width},
                  .source = ImageRows(source),
                  .target = ImageRows(problem.target()),
                  .bank = ImageRows({channels, shape.kernel.y, shape.kernel.x}),
                  .pixel_tiles = Divisor(pixel_tiles),
                  .filter_tiles = Divisor(filter_tiles),
                  .images = Rows(&operands.images),
                  .weights = Rows(&operands.weights),
                  .epilogue = {problem, operands, out},
                  .tiles = tiles,
                  .depth = depth,
                  .depth_channels = channels,
                  .group_rows = problem.group_rows(),
                  .target_pixels = pixels,
                  .warps_a_tile = std::min(parts, kWarps),
                  .cluster = ceil_div(parts, kWarps),
                  .part_depth = ceil_div(steps, parts) * kDepth,
                  .groups_apart = operands.weights.cols() == problem.group_rows()};
  start(call.context, kernel,
        {.count = static_cast<unsigned>(ceil_div(tiles * parts, kWarps)),
         .threads = kThreads,
         .shared_bytes = sizeof(Shared),
         .cluster = pass.cluster},
        pass);
}

}  // namespace

void few_cases_fprop(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands,
                     const Output& out) {
  (problem.cases == 1 ? launch<1> : problem.cases == 2 ? launch<2> : launch<4>)(call, problem, operands, out);
}

}  // namespace cudaconv::sm80
