// A block takes all the channels of a few packs, and sums its windows in shared memory. A thread takes two
// neighbouring channels, whose windows have all but one term in common. Each window is summed afresh: a running sum
// would keep the rounding error of a large value after that value has left the window.
#include "cudaconv/gpu/norm_tiles.h"

#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/pool_geometry.h"
#include "nvmatrix/kernel/reader.h"
#include "nvmatrix/kernel/start.cuh"

namespace cudaconv {
namespace {

constexpr int kMostThreads = 512;
constexpr int kPoolSide = 3;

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
  Tile(const CrossMapNorm& norm, Index pixel_count, Index packs_per_row)
      : row_packs(checked_count(packs_per_row)),
        items(checked_count(pixel_count * packs_per_row)),
        channels(norm.image.channels),
        packs(channels <= 128   ? 8
              : channels <= 256 ? 4
                                : 2),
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

  // The windows that start `before` channels ahead. add(sum, texel) adds a term.
  template <class T, class Add>
  __device__ __forceinline__ Both<Pack<T>> sum_windows(int sheet, int before, const Add& add) const {
    const Texel* first = own(sheet) + (-before >> 1) * packs + (before & 1) * half_sheet;
    int step = before & 1 ? packs - half_sheet : half_sheet;
    const Texel* term = first + step;
    Pack<T> shared{};
#pragma unroll 2
    for (int i = 1; i < size; ++i) {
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
  template <class T>
  __device__ __forceinline__ Both<Pack<T>> logarithms(int sheet) const {
    Both<Pack<T>> result = sum_windows<T>(sheet, size / 2, [](Pack<T>& sum, const Texel& texel) {
      const Pack<T> values = widen<T>(texel);
      for (int i = 0; i < kLanes<T>; ++i) sum[i] = fmaf(values[i], values[i], sum[i]);
    });
    for (Pack<T>& pack : result.of) {
      for (float& value : pack.lane) value = log2_of(fmaf(scale, value, min_div));
    }
    return result;
  }

  template <class T>
  __device__ __forceinline__ Both<Pack<T>> normalised(int sheet, const Both<Texel>& x) const {
    Both<Pack<T>> result = logarithms<T>(sheet);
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
  const Both<Pack<T>> result = tile.normalised<T>(0, values);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (tile.has(i)) y.store(tile.channel(i) * pixels + pixel, pack, result.of[i]);
  }
}

// The tile is of the pool's output. Two sheets are used in turn, for one pixel of the window after another.
__global__ void __launch_bounds__(kMostThreads, 2)
    pooled_forward(const Tile tile, const PoolGeometry g, const RestrictReader x, const Sink<BFloat16> y,
                   const ArgmaxRef<BFloat16> argmax) {
  const auto [pixel, pack] = tile.pixel_and_pack();
  const ImageCoord out = g.output.place(pixel);
  const auto source = [&](int i) {
    return Extent{min(max(g.down.origin(out.y) + i / kPoolSide, 0), g.input.height() - 1),
                  min(max(g.across.origin(out.x) + i % kPoolSide, 0), g.input.width() - 1)};
  };
  const auto load = [&, pack = pack](int i) {
    return tile.load(x, g.input.row(1, 0, 0), g.input.row(0, source(i).y, source(i).x), pack);
  };
  tile.zero_margins(2);
  await_earlier_kernels();
  Both<Texel> next = load(0);
  Both<PackedMax> maxima{{{{}, 0}, {{}, 0}}};
#pragma unroll 1
  for (int i = 0; i < kPoolSide * kPoolSide; ++i) {
    const Both<Texel> values = next;
    tile.put(i % 2, values);
    if (i + 1 < kPoolSide * kPoolSide) next = load(i + 1);
    __syncthreads();
    const Both<Pack<BFloat16>> result = tile.normalised<BFloat16>(i % 2, values);
    const int place = g.place(source(i).y, source(i).x, out.y, out.x);
    for (int j = 0; j < 2; ++j) {
      i == 0 ? void(maxima.of[j] = {narrow(result.of[j]), place}) : maxima.of[j].offer(narrow(result.of[j]), place);
    }
  }
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (!tile.has(i)) continue;
    const int row = g.output.row(tile.channel(i), out.y, out.x);
    y.store(row, pack, widen<BFloat16>(maxima.of[i].best()));
    argmax.store_bytes(row, pack, maxima.of[i].places());
  }
}

struct PlainGradient {
  RestrictReader dy;

  __device__ Both<Texel> load(const Tile& tile, int pixels, int pixel, int pack) const {
    return tile.load(dy, pixels, pixel, pack);
  }
};

struct UnpooledGradient {
  PoolGeometry g;
  RestrictReader dy;
  ArgmaxRef<BFloat16> argmax;

  __device__ Both<Texel> load(const Tile& tile, int /*pixels*/, int pixel, int pack) const {
    const ImageCoord in = g.input.place(pixel);
    const Interval ys = g.down.windows_over(in.y);
    const Interval xs = g.across.windows_over(in.x);
    Both<Pack<BFloat16>> sums{};
#pragma unroll 1
    for (int y = ys.begin; y < ys.end; ++y) {
      Texel gradients[4] = {};
      PlaceBytes places[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (!tile.has(i % 2) || xs.begin + i / 2 >= xs.end) continue;
        const int row = g.output.row(tile.channel(i % 2), y, xs.begin + i / 2);
        gradients[i] = dy(row, pack);
        places[i] = argmax.load_bytes(row, pack);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (xs.begin + i / 2 >= xs.end) break;
        const auto share = widen<BFloat16>(won_by(gradients[i], places[i], g.place(in.y, in.x, y, xs.begin + i / 2)));
        for (int lane = 0; lane < kLanes<BFloat16>; ++lane) sums.of[i % 2][lane] += share[lane];
      }
    }
    return {{narrow(sums.of[0]), narrow(sums.of[1])}};
  }
};

// dx = direct - 2 * scale * power * x * (the sum of pull over the windows that hold the channel),
// where direct = dy * D ^ -power and pull = direct * x / D. The second sheet holds the pulls, rounded to T.
template <class T, class Gradient>
__global__ void __launch_bounds__(kMostThreads, 2) backward(const Tile tile, int pixels, const RestrictReader x,
                                                            const Gradient dy, const Sink<T> dx, bool masked_by_x) {
  const auto [pixel, pack] = tile.pixel_and_pack();
  tile.zero_margins(2);
  await_earlier_kernels();
  const Both<Texel> values = tile.load(x, pixels, pixel, pack);
  const Both<Texel> gradients = dy.load(tile, pixels, pixel, pack);
  tile.put(0, values);
  __syncthreads();
  Both<Pack<T>> direct = tile.logarithms<T>(0);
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
  const Both<Pack<T>> sums = tile.sum_windows<T>(1, (tile.size - 1) / 2, [](Pack<T>& sum, const Texel& texel) {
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
template <class T, class Gradient>
void start_backward(Context& context, const CrossMapNorm& norm, const NVMatrix& x, const Gradient& dy, Output dx) {
  const NVMatrix* mask = dx.epilogue.mask();
  const bool masked_by_x =
      mask != nullptr && mask->bytes() == x.bytes() && mask->stride() == x.stride() && !dx.epilogue.accumulate;
  if (masked_by_x) dx.epilogue.gate = nullptr;
  const Tile tile(norm, norm.image.pixels(), pack_count(x));
  if (tile.items == 0) return;
  start(context, backward<T, Gradient>, tile.blocks(2), tile, static_cast<int>(norm.image.pixels()), RestrictReader(x),
        dy, Sink<T>(dx), masked_by_x);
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
  const Tile tile(norm, pool.outputs.area(), pack_count(x));
  if (tile.items == 0) return;
  start(context, pooled_forward, tile.blocks(2), tile, PoolGeometry(pool), RestrictReader(x), Sink<BFloat16>(y),
        ArgmaxRef<BFloat16>(argmax));
}

void norm_tiles_pooled_backward(Context& context, const CrossMapNorm& norm, const PoolShape& pool, const NVMatrix& x,
                                const NVMatrix& dy, const NVMatrix& argmax, const Output& dx) {
  start_backward<BFloat16>(context, norm, x,
                           UnpooledGradient{PoolGeometry(pool), RestrictReader(dy), ArgmaxRef<BFloat16>(&argmax)}, dx);
}

}  // namespace cudaconv
