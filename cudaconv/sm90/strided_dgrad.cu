// The input gradient of a layer with a stride of 2. Each 2x2 block of its pixels comes from a 2x2 window of dy, which
// is loaded once for all the taps; fprop.cu would load it for each, and then wait for the cache. The rows are 64
// channels, whose weights stay in shared memory, and the columns are blocks and cases. A warpgroup takes one pixel of
// the blocks.
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/sm90/kernels.h"
#include "cudaconv/sm90/resident_products.cuh"

namespace cudaconv::resident {
namespace {

constexpr int kThreads = 4 * kGroupThreads;

// Along one axis, pixel p of block b is 2 b + origin + p. Through tap t it reads dy at b + first + its slot.
struct Phases {
  Phases(int kernel, int padding, int length)
      : taps(kernel),
        origin(kernel == 4 ? -(padding % 2) : 0),  // four taps fit a window only if the blocks start where filters do
        blocks(ceil_div(length - origin, 2)),
        first((origin + padding + 1) / 2 - 1),
        lead(origin + padding - 2 * first) {}

  __device__ int first_tap(int pixel) const { return (lead + pixel) % 2; }
  __device__ int slot(int pixel, int tap) const { return (lead + pixel - tap) / 2; }

  int taps, origin, blocks, first, lead;
};

struct StridedPass {
  Plan plan;
  Phases down, across;
  Divisor tiles, row_packs, blocks_across;
  int parts, packs;  // of a channel's blocks
  int filters, padded_filters;
  int strip_packs, used_packs;  // without strips, both are a row's
  Index stage_packs;            // of dy, from one stage's filters to the next's
  Weights weights;
  ImageRows source, target;
  const Texel* dy;
  Ending dx;
};

class StridedDgrad {
 public:
  __device__ StridedDgrad(const StridedPass& pass, int part, int tile)
      : pass_(pass),
        part_(part),
        tile_(tile),
        stages_(shared_start() + pass.plan.kept_bytes, pass.plan),
        next_step_(part) {}

  __device__ __forceinline__ void run() {
    const Extent pixel{warp() / 8, warp() / 4 % 2};
    const Address results = shared_start() + pass_.plan.kept_bytes - (warp() + 1) * kWarpRows * kLineBytes;
    await_earlier_kernels();
    fetch_weights();
    locate();
#pragma unroll 1
    for (int i = 1; i < pass_.plan.stages; ++i) fetch();
#pragma unroll 1
    for (int step = part_; step * kLinePacks < pass_.packs; step += pass_.parts) {
      const Ending::Place place = place_of(column_at(step), pixel);
      Ending::Loaded late;
      float sums[32] = {};
#pragma unroll 1
      for (int first = 0; first < pass_.filters; first += kStridedStageFilters) {
        const Address stage = stages_.take();
        WgmmaProducts::publish();
        __syncthreads();
        WgmmaProducts::pin(sums);
        WgmmaProducts::beside([&] { fetch(); }, [&] { multiply(stage, first, pixel, sums); });
        if (first + kStridedStageFilters >= pass_.filters) late = pass_.dx.load(place);
        WgmmaProducts::wait();
        WgmmaProducts::pin(sums);
      }
      Fragments values;
      round_to_fragments(sums, values);
      turn_into_packs(results, values);
      pass_.dx.store(place, late, values);
    }
    sm80::ptx::wait_for_copies<0>();
  }

 private:
  struct Column {
    int y, x;  // of the block
    int pack;
  };

  // Past the last one, y is out of range.
  __device__ Column column_at(int step) const {
    const auto [block, pack] = pass_.row_packs.divide(step * kLinePacks + own_pack());
    const auto [y, x] = pass_.blocks_across.divide(block);
    return {y, x, pack};
  }

  __device__ Ending::Place place_of(const Column& column, Extent pixel) const {
    const int y = 2 * column.y + pass_.down.origin + pixel.y, x = 2 * column.x + pass_.across.origin + pixel.x;
    if (!pass_.target.contains(y, x)) return {};
    const int channel = tile_ * kGroupRows + threadIdx.x % kGroupThreads / kWarpSize * kWarpRows + lane() / kLinePacks;
    const Index plane = Index{pass_.target.row(1, 0, 0)} * pass_.row_packs.value();
    return {channel * plane + Index{pass_.target.row(0, y, x)} * pass_.row_packs.value() + column.pack,
            kLinesPerFetch * plane, pass_.weights.cols - channel};
  }

  // For each tap, a line for each filter. They come flipped.
  __device__ void fetch_weights() const {
    const int taps = pass_.down.taps * pass_.across.taps;
#pragma unroll 1
    for (int tap = 0; tap < taps; ++tap) {
      for (int filter = threadIdx.x / kLinePacks; filter < pass_.padded_filters; filter += kThreads / kLinePacks) {
        pass_.weights.fetch(shared_start() + swizzled(tap * pass_.padded_filters + filter, own_pack()),
                            filter * taps + taps - 1 - tap, tile_ * kLinePacks + own_pack());
      }
    }
  }

  // Above and below a strip lie its neighbours.
  __device__ __forceinline__ void locate() {
    const Column column = column_at(next_step_);
    const int line = threadIdx.x / kLinePacks, filter = line % kStridedStageFilters;
    const int x = column.x + pass_.across.first + line / kStridedStageFilters;
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      int y = column.y + pass_.down.first + slot;
      const int strips = (y >= pass_.source.height() ? 1 : 0) - (y < 0 ? 1 : 0);
      y -= strips * pass_.source.height();
      const int pack = column.pack + strips * pass_.strip_packs;
      const bool exists = filter < pass_.filters && pass_.source.contains(y, x) && pack >= 0 && pack < pass_.used_packs;
      sources_[slot] = pass_.dy + Index{exists ? pass_.source.row(filter, y, x) : 0} * pass_.row_packs.value() + pack;
      filters_[slot] = exists ? pass_.filters - filter : 0;
    }
  }

  // A stage has some filters at each pixel of the window.
  __device__ __forceinline__ void fetch() {
    stages_.fill([&](Address stage) {
      const Address place = stage + swizzled(threadIdx.x / kLinePacks, own_pack());
#pragma unroll
      for (int slot = 0; slot < 2; ++slot) {
        sm80::ptx::copy_or_zero(place + slot * 2 * kStridedStageFilters * kLineBytes, sources_[slot],
                                next_filter_ < filters_[slot]);
        sources_[slot] += pass_.stage_packs;
      }
    });
    next_filter_ += kStridedStageFilters;
    if (next_filter_ < pass_.filters) return;
    next_filter_ = 0;
    next_step_ += pass_.parts;
    locate();
  }

  __device__ __forceinline__ void multiply(Address stage, int first_filter, Extent pixel, float (&sums)[32]) const {
    const Phases &down = pass_.down, &across = pass_.across;
#pragma unroll 1
    for (Extent tap{down.first_tap(pixel.y), across.first_tap(pixel.x)}; tap.y < down.taps;) {
      const int line = (tap.y * across.taps + tap.x) * pass_.padded_filters + first_filter;
      const int slot = 2 * down.slot(pixel.y, tap.y) + across.slot(pixel.x, tap.x);
      WgmmaProducts::begin();
      WgmmaProducts::by_weights<kStridedStageFilters / kWarpRows, true>(
          sums, shared_start() + line * kLineBytes, stage + slot * kStridedStageFilters * kLineBytes);
      WgmmaProducts::end();
      tap = tap.x + 2 < across.taps ? Extent{tap.y, tap.x + 2} : Extent{tap.y + 2, tap.x % 2};
    }
  }

  const StridedPass& pass_;
  const int part_, tile_;
  Stages stages_;
  int next_step_, next_filter_ = 0;
  const Texel* sources_[2];  // of the next fetch, in each row of the window
  int filters_[2];           // that exist from there on
};

__global__ void __launch_bounds__(kThreads, 1) strided_dgrad_kernel(const __grid_constant__ StridedPass pass) {
  const auto [part, tile] = pass.tiles.divide(blockIdx.x);
  StridedDgrad(pass, part, tile).run();
}

}  // namespace
}  // namespace cudaconv::resident

namespace cudaconv::sm90 {

void strided_dgrad(const ConvCall& call, const resident::Plan& plan, const FpropOperands& operands, const Output& out) {
  using namespace resident;
  const ConvShape& shape = call.shape;
  const Phases down(shape.kernel.y, shape.padding.y, shape.input.height);
  const Phases across(shape.kernel.x, shape.padding.x, shape.input.width);
  const auto row_packs = static_cast<int>(row_packs_of(operands.images));
  const int packs = checked_count(Index{down.blocks} * across.blocks * row_packs);
  const int parts = std::clamp(nvmatrix::gpu_info(call.context.device()).multiprocessors / plan.tiles, 1,
                               ceil_div(packs, kLinePacks));
  const int strip_packs = call.strips ? call.strips.pitch() / kLanes<BFloat16> : row_packs;
  start(call.context, strided_dgrad_kernel, blocks_of(plan, parts),
        StridedPass{plan, down, across, Divisor(plan.tiles), Divisor(row_packs), Divisor(across.blocks), parts, packs,
                    shape.output.channels, round_up(shape.output.channels, kStridedStageFilters), strip_packs,
                    call.strips.count * strip_packs, shape.output.pixels() * row_packs * kStridedStageFilters,
                    Weights(operands.weights), ImageRows(shape.output), ImageRows(shape.input),
                    texels_of(&operands.images),
                    Ending(&out.matrix, out.epilogue.accumulate ? &out.matrix : nullptr, out.epilogue.mask(),
                           operands.epilogue.signs)});
}

}  // namespace cudaconv::sm90
