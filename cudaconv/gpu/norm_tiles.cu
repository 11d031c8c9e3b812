// A block takes all the channels of a few packs, and sums its windows in shared memory. A thread takes two
// neighbouring channels, whose windows have all but one term in common. Each window is summed afresh: a running sum
// would keep the rounding error of a large value after that value has left the window.
#include "cudaconv/gpu/norm_tiles.h"

#include <algorithm>
#include <ranges>

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/pool_geometry.h"
#include "nvmatrix/kernel/reader.h"
#include "nvmatrix/kernel/start.cuh"

namespace cudaconv {
namespace {

constexpr int kMostThreads = 512;
constexpr int kPoolSide = 3;
constexpr int kPoolStride = 2;

// The kernels wait for their instructions, and have a tenth fewer if the window's size is a constant.
constexpr int kAnySize = 0;

template <class Body>
void with_size(const CrossMapNorm& norm, const Body& body) {
  if (norm.size == 5) return body.template operator()<5>();
  norm.size == 9 ? body.template operator()<9>() : body.template operator()<kAnySize>();
}

// The special function unit, without the care for denormal numbers that the denominators do not need.
__device__ inline float log2_of(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float exp2_of(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// What a thread holds of its two channels.
template <class Value>
struct Both {
  Value of[2];
};

// A block is `packs` by half the channels. A sheet in shared memory has a texel for each pack and channel: the even
// channels and then the odd ones, each between margins of zeros.
struct Tile {
  static constexpr int kMostPacks = 8;

  Tile(const CrossMapNorm& norm, Index pixel_count, Index packs_per_row, int most_packs = kMostPacks)
      : row_packs(checked_count(packs_per_row)),
        items(checked_count(pixel_count * packs_per_row)),
        channels(norm.image.channels),
        packs(std::min(most_packs, channels <= 128   ? kMostPacks
                                   : channels <= 256 ? 4
                                                     : 2)),
        size(norm.size),
        margin((size / 2 + 1) / 2 * packs),
        half_sheet(ceil_div(channels, 2) * packs + margin),
        scale(static_cast<float>(norm.scale)),
        power(static_cast<float>(norm.power)),
        min_div(static_cast<float>(norm.min_div)) {}

  Blocks blocks(int sheets) const {
    return {static_cast<unsigned>(ceil_div(items, packs)), dim3(packs, ceil_div(channels, 2)),
            sheets * sheet_texels() * static_cast<int>(sizeof(Texel))};
  }

  __host__ __device__ int sheet_texels() const { return 2 * half_sheet + margin; }

  __device__ int size_or(int constant) const { return constant == kAnySize ? size : constant; }
  __device__ int rank() const { return threadIdx.y * packs + threadIdx.x; }
  __device__ int channel(int i) const { return 2 * threadIdx.y + i; }
  __device__ bool has(int i) const { return blockIdx.x * packs + threadIdx.x < items && channel(i) < channels; }
  __device__ Divisor::Result pixel_and_pack() const { return row_packs.divide(blockIdx.x * packs + threadIdx.x); }

  __device__ Texel* own(int sheet) const {
    extern __shared__ Texel sheets[];
    return sheets + sheet * sheet_texels() + margin + rank();
  }

  __device__ void zero_margins(int sheets) const {
#pragma unroll 1
    for (int i = 0; rank() + i < margin; i += blockDim.x * blockDim.y) {
      for (int sheet = 0; sheet < sheets; ++sheet) {
        for (int part = 0; part < 3; ++part) own(sheet)[part * half_sheet + i - margin] = {};
      }
    }
  }

  __device__ void put(int sheet, const Both<Texel>& values) const {
    own(sheet)[0] = values.of[0];
    own(sheet)[half_sheet] = values.of[1];
  }

  __device__ Both<Texel> get(int sheet) const { return {{own(sheet)[0], own(sheet)[half_sheet]}}; }

  // The windows that start `before` channels ahead. add(sum, texel) adds a term.
  template <class T, int kSize, class Add>
  __device__ __forceinline__ Both<Pack<T>> sum_windows(int sheet, int before, const Add& add) const {
    const Texel* first = own(sheet) + (-before >> 1) * packs + (before & 1) * half_sheet;
    int step = before & 1 ? packs - half_sheet : half_sheet;
    const Texel* term = first + step;
    Pack<T> shared{};
#pragma unroll(kSize == kAnySize ? 2 : 4)
    for (int i = 1; i < size_or(kSize); ++i) {
      add(shared, *term);
      step = packs - step;
      term += step;
    }
    Both<Pack<T>> sums{{shared, shared}};
    add(sums.of[0], *first);
    add(sums.of[1], *term);
    return sums;
  }

  /// log2 of the denominators, from a sheet of the input.
  template <class T, int kSize>
  __device__ __forceinline__ Both<Pack<T>> logarithms(int sheet) const {
    Both<Pack<T>> result = sum_windows<T, kSize>(sheet, size_or(kSize) / 2, [](Pack<T>& sum, const Texel& texel) {
      const Pack<T> values = widen<T>(texel);
      for (int i = 0; i < kLanes<T>; ++i) sum[i] = fmaf(values[i], values[i], sum[i]);
    });
    for (Pack<T>& pack : result.of) {
      for (float& value : pack.lane) value = log2_of(fmaf(scale, value, min_div));
    }
    return result;
  }

  template <class T, int kSize>
  __device__ __forceinline__ Both<Pack<T>> normalised(int sheet, const Both<Texel>& x) const {
    Both<Pack<T>> result = logarithms<T, kSize>(sheet);
    for (int i = 0; i < 2; ++i) {
      const Pack<T> values = widen<T>(x.of[i]);
      for (int lane = 0; lane < kLanes<T>; ++lane)
        result.of[i][lane] = values[lane] * exp2_of(-power * result.of[i][lane]);
    }
    return result;
  }

  __device__ Both<Texel> load(const RestrictReader& images, int pixels, int pixel, int pack) const {
    Both<Texel> values{};
    for (int i = 0; i < 2; ++i) {
      if (has(i)) values.of[i] = images(channel(i) * pixels + pixel, pack);
    }
    return values;
  }

  Divisor row_packs;
  int items, channels, packs, size, margin, half_sheet;
  float scale, power, min_div;
};

template <class T>
__global__ void __launch_bounds__(kMostThreads)
    forward(const Tile tile, int pixels, const RestrictReader x, const Sink<T> y) {
  const auto [pixel, pack] = tile.pixel_and_pack();
  tile.zero_margins(1);
  await_earlier_kernels();
  const Both<Texel> values = tile.load(x, pixels, pixel, pack);
  tile.put(0, values);
  __syncthreads();
  const Both<Pack<T>> result = tile.normalised<T, kAnySize>(0, values);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (tile.has(i)) y.store(tile.channel(i) * pixels + pixel, pack, result.of[i]);
  }
}

// A pixel of the tile is a run of `run_length` pooled ones, down a column. Two sheets are used in turn, for one pixel
// of the windows after another. Each further sheet keeps a pixel of the row that a window shares with the next.
constexpr int kPooledSheets = 2 + kPoolSide;

// A pixel outside the image is replaced by the nearest inside.
template <int kSize>
__global__ void __launch_bounds__(kMostThreads, 2)
    pooled_forward(const Tile tile, const PoolGeometry g, int run_length, const RestrictReader x,
                   const Sink<BFloat16> y, const ArgmaxRef<BFloat16> argmax) {
  const auto [run, pack] = tile.pixel_and_pack();
  const ImageCoord first = g.output.place(run);
  const Extent origin{g.down.origin(first.y * run_length), g.across.origin(first.x)};
  const auto row_at = [&](int down) { return min(max(origin.y + down, 0), g.input.height() - 1); };
  const auto column_at = [&](int across) { return min(max(origin.x + across, 0), g.input.width() - 1); };
  const auto place_of = [&](int down, int across) {  // in the first window
    return (row_at(down) - origin.y) * kPoolSide + column_at(across) - origin.x;
  };
  Both<Texel> next{};
  int next_place = 0;
  const auto load = [&, pack = pack](int down, int across) {
    const int row = g.input.row(tile.channel(0), row_at(down), column_at(across));
    next.of[0] = x(row, pack);
    if (tile.channel(1) < tile.channels) next.of[1] = x(row + g.input.row(1, 0, 0), pack);
    next_place = place_of(down, across);
  };
  tile.zero_margins(2);
  await_earlier_kernels();
  load(0, 0);
#pragma unroll 1
  for (int top = 0, down = 0, across = 0, sheet = 0; top < kPoolStride * run_length; top += kPoolStride) {
    const PackedMax empty = PackedMax::empty(place_of(top, 0) - top * kPoolSide);
    Both<PackedMax> maxima{{empty, empty}};
    const auto offer = [&](const Both<Texel>& values, int place) {
      for (int i = 0; i < 2; ++i) maxima.of[i].offer(values.of[i], place - top * kPoolSide);
    };
#pragma unroll 1
    for (int i = 0; top > 0 && i < kPoolSide; ++i) offer(tile.get(2 + i), place_of(top, i));
#pragma unroll 1
    for (; down < top + kPoolSide; sheet ^= 1) {
      const Both<Texel> values = next;
      const int place = next_place, kept = 2 + across;
      tile.put(sheet, values);
      across = across + 1 == kPoolSide ? 0 : across + 1;
      down += across == 0 ? 1 : 0;
      if (down <= kPoolStride * run_length) load(down, across);
      __syncthreads();
      const Both<Pack<BFloat16>> result = tile.normalised<BFloat16, kSize>(sheet, values);
      const Both<Texel> rounded{{narrow(result.of[0]), narrow(result.of[1])}};
      tile.put(kept, rounded);
      offer(rounded, place);
    }
    const int out_y = first.y * run_length + top / kPoolStride;
    int own_pack = pack;
    asm volatile("" : "+r"(own_pack));  // or the address of each case would be worked out before the loop, and spilt
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (!tile.has(i) || out_y >= g.output.height()) continue;
      const int row = g.output.row(tile.channel(i), out_y, first.x);
      y.store(row, own_pack, widen<BFloat16>(maxima.of[i].best()));
      argmax.store_bytes(row, own_pack, maxima.of[i].places());
    }
  }
}

// Older GPUs have too little shared memory for the sheets of the widest tiles.
Tile tile_of_runs(const CrossMapNorm& norm, const PoolShape& pool, Index packs, int run_length,
                  const nvmatrix::GpuInfo& gpu) {
  const Index runs = Index{ceil_div(pool.outputs.y, run_length)} * pool.outputs.x;
  Tile tile(norm, runs, packs);
  while (tile.packs > 1 && tile.blocks(kPooledSheets).shared_bytes > gpu.shared_bytes)
    tile = Tile(norm, runs, packs, tile.packs / 2);
  return tile;
}

// Longer runs normalise fewer rows twice, but share out less evenly.
int best_run_length(const CrossMapNorm& norm, const PoolShape& pool, Index packs, const nvmatrix::GpuInfo& gpu) {
  constexpr int kLongest = 8;
  constexpr Index kLeastBlocks = 2;  // on a multiprocessor, so that one hides the other's waits
  const auto rows_of_a_multiprocessor = [&](int length) {
    const Tile tile = tile_of_runs(norm, pool, packs, length, gpu);
    return std::max<Index>(ceil_div(ceil_div(tile.items, tile.packs), gpu.multiprocessors), kLeastBlocks) *
           (kPoolStride * length + 1);
  };
  return std::ranges::min(std::views::iota(1, kLongest + 1), {}, rows_of_a_multiprocessor);
}

struct PlainGradient {
  RestrictReader dy;

  __device__ Both<Texel> load(const Tile& tile, int pixels, int pixel, int pack) const {
    return tile.load(dy, pixels, pixel, pack);
  }
};

// The packs of an aligned matrix, counted in an int.
template <class Pack>
struct Packs {
  explicit Packs(const NVMatrix& matrix)
      : data(static_cast<const Pack*>(matrix.bytes())), stride(checked_count(matrix.stride() / kLanes<BFloat16>)) {
    checked_count(matrix.rows() * stride);
  }

  __device__ Pack load(int row, int pack) const { return load_aligned<Pack>(data + (row * stride + pack)); }

  const Pack* data;
  int stride;
};

struct UnpooledGradient {
  PoolGeometry g;
  Packs<Texel> dy;
  Packs<PlaceBytes> argmax;

  __device__ Both<Texel> load(const Tile& tile, int /*pixels*/, int pixel, int pack) const {
    const ImageCoord in = g.input.place(pixel);
    // The windows over a pixel are the last that starts by it and, if the pixel is that one's first, the one before.
    const Extent offset{in.y - g.down.origin(0), in.x - g.across.origin(0)};
    const Extent last{offset.y >> 1, offset.x >> 1}, within{offset.y & 1, offset.x & 1};
    static_assert(kPoolSide == 3 && kPoolStride == 2);
    const auto exists = [](int output, int outputs) {
      return static_cast<unsigned>(output) < static_cast<unsigned>(outputs);
    };
    const bool has_column[2] = {within.x == 0 && exists(last.x - 1, g.output.width()),
                                exists(last.x, g.output.width())};
    Both<Pack<BFloat16>> sums{};
#pragma unroll 1
    for (int back = 1 - within.y; back >= 0; --back) {
      if (!exists(last.y - back, g.output.height())) continue;
      // What does not exist is loaded from nearby, which takes fewer instructions than to ask.
      Texel gradients[4];
      PlaceBytes places[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = g.output.row(min(tile.channel(i % 2), tile.channels - 1), last.y - back,
                                     min(max(last.x - 1 + i / 2, 0), g.output.width() - 1));
        gradients[i] = dy.load(row, pack);
        places[i] = argmax.load(row, pack);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (!has_column[i / 2]) continue;
        const int place = (within.y + back * kPoolStride) * kPoolSide + within.x + (1 - i / 2) * kPoolStride;
        const auto share = widen<BFloat16>(won_by(gradients[i], places[i], place));
        for (int lane = 0; lane < kLanes<BFloat16>; ++lane) sums.of[i % 2][lane] += share[lane];
      }
    }
    return {{narrow(sums.of[0]), narrow(sums.of[1])}};
  }
};

// dx = direct - 2 * scale * power * x * (the sum of pull over the windows that hold the channel),
// where direct = dy * D ^ -power and pull = direct * x / D. The second sheet holds the pulls, rounded to T.
template <class T, int kSize, class Gradient>
__global__ void __launch_bounds__(kMostThreads, 2) backward(const Tile tile, int pixels, const RestrictReader x,
                                                            const Gradient dy, const Sink<T> dx, bool masked_by_x) {
  const auto [pixel, pack] = tile.pixel_and_pack();
  tile.zero_margins(2);
  await_earlier_kernels();
  const Both<Texel> values = tile.load(x, pixels, pixel, pack);
  const Both<Texel> gradients = dy.load(tile, pixels, pixel, pack);
  tile.put(0, values);
  __syncthreads();
  Both<Pack<T>> direct = tile.logarithms<T, kSize>(0);
  Both<Texel> pulls{};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const Pack<T> grads = widen<T>(gradients.of[i]);
    Pack<T> pull = widen<T>(values.of[i]);
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const float logarithm = direct.of[i][lane];
      direct.of[i][lane] = grads[lane] * exp2_of(-tile.power * logarithm);
      pull[lane] *= direct.of[i][lane] * exp2_of(-logarithm);
    }
    if (tile.has(i)) pulls.of[i] = narrow(pull);
  }
  tile.put(1, pulls);
  __syncthreads();
  const Both<Pack<T>> sums =
      tile.sum_windows<T, kSize>(1, (tile.size_or(kSize) - 1) / 2, [](Pack<T>& sum, const Texel& texel) {
        const Pack<T> terms = widen<T>(texel);
        for (int i = 0; i < kLanes<T>; ++i) sum[i] += terms[i];
      });
  const float factor = -2 * tile.scale * tile.power;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    Pack<T> result = widen<T>(values.of[i]);
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const float value = result[lane];
      result[lane] = masked_by_x && !(value > 0) ? 0 : fmaf(factor * value, sums.of[i][lane], direct.of[i][lane]);
    }
    if (tile.has(i)) dx.store(tile.channel(i) * pixels + pixel, pack, result);
  }
}

// After a ReLU the mask is the input, which is at hand.
template <class T, int kSize = kAnySize, class Gradient>
void start_backward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const Gradient& dy, Output dx) {
  const NVMatrix* mask = dx.epilogue.mask();
  const bool masked_by_x =
      mask != nullptr && mask->bytes() == x.bytes() && mask->stride() == x.stride() && !dx.epilogue.accumulate;
  if (masked_by_x) dx.epilogue.gate = nullptr;
  const Tile tile(norm, norm.image.pixels(), pack_count(x));
  if (tile.items == 0) return;
  start(context, backward<T, kSize, Gradient>, tile.blocks(2), tile, static_cast<int>(norm.image.pixels()),
        RestrictReader(x), dy, Sink<T>(dx), masked_by_x);
}

}  // namespace

void norm_tiles_forward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const Output& y) {
  const Tile tile(norm, norm.image.pixels(), pack_count(x));
  const auto run = [&]<class T>() {
    start(context, forward<T>, tile.blocks(1), tile, static_cast<int>(norm.image.pixels()), RestrictReader(x),
          Sink<T>(y));
  };
  if (tile.items > 0) x.dtype() == DType::kFloat32 ? run.operator()<float>() : run.operator()<BFloat16>();
}

void norm_tiles_backward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const NVMatrix& dy,
                         const Output& dx) {
  const PlainGradient gradient{RestrictReader(dy)};
  x.dtype() == DType::kFloat32 ? start_backward<float>(context, norm, x, gradient, dx)
                               : start_backward<BFloat16>(context, norm, x, gradient, dx);
}

void norm_tiles_pooled_forward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                               const Output& y, const NVMatrix* argmax) {
  const nvmatrix::GpuInfo& gpu = nvmatrix::gpu_info(context.device());
  const int run_length = best_run_length(norm, pool, pack_count(x), gpu);
  const Tile tile = tile_of_runs(norm, pool, pack_count(x), run_length, gpu);
  if (tile.items == 0) return;
  with_size(norm, [&]<int kSize>() {
    start(context, pooled_forward<kSize>, tile.blocks(kPooledSheets), tile, PoolGeometry(pool), run_length,
          RestrictReader(x), Sink<BFloat16>(y), ArgmaxRef<BFloat16>(argmax));
  });
}

void norm_tiles_pooled_backward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                                const NVMatrix& dy, const NVMatrix& argmax, const Output& dx) {
  const UnpooledGradient gradient{PoolGeometry(pool), Packs<Texel>(dy), Packs<PlaceBytes>(argmax)};
  with_size(norm, [&]<int kSize>() { start_backward<BFloat16, kSize>(context, norm, x, gradient, dx); });
}

}  // namespace cudaconv
