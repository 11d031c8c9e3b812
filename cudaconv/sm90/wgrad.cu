// The weight gradient as an implicit product; see wgrad_plan.h. A is the output's gradient, one line a filter; B is
// images, one line for each tap and channel. Sums of lines that a box lacks are never stored. While the tensor cores
// work, the warps that wait for them add up the lines of A, which is the bias gradient. The warpgroups
// that see the same A take its steps in turn.
#include "cudaconv/gpu/banks.h"
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/sm90/kernels.h"
#include "cudaconv/sm90/merged_rows.h"
#include "cudaconv/sm90/ptx/shared.cuh"
#include "cudaconv/sm90/ring.cuh"
#include "cudaconv/sm90/tensor_maps.h"
#include "cudaconv/sm90/wgrad_plan.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv::sm90 {
namespace {

using nvmatrix::BFloat16;
using namespace nvmatrix::kernel;

constexpr int kMostBiasShares = 16;

struct Work {
  int part, group;
  int first_filter;  // in the group
  int first_box;
};

struct Run {
  int y, x, length, first_case;
};

struct Runs {
  int next, end, stride;
};

struct WgradPass {
  CUtensorMap gradient_map, image_map, tail_map;
  ConvGeometry g;
  Banks banks;
  DepthParts parts;
  ImageRows box_grid;
  Divisor tiles, row_tiles, column_tiles, slabs, pieces, height, box_channels;
  Divisor runs_per_piece;  // that come one after the other
  bool goes_down;
  int items;
  int single_items;  // the blocks below this take one item each, and the others share out the rest

  // From the plan.
  int filter_boxes, tap_boxes, run_length, slab_cases, columns, box_lines, window, stages;
  int slot_bytes, slot_load_bytes;
  RunShift shift;
  Wrap wrap;
  Extent tap_rows;  // of a bank, from one tap to the next

  __device__ int slots() const { return stages + window - 1; }

  // The first channel and tap of a box. Past the last box the channel is out of range, and so loads as zeros.
  __device__ ImageCoord corner(int box) const {
    const ImageCoord place = box_grid.place(box);
    return {place.channel * box_channels.value(), place.y, place.x};
  }

  template <class Visit>
  __device__ __forceinline__ void for_each_item(const Visit& visit) const {
    for (int item = blockIdx.x; item < items; item += gridDim.x - single_items) {
      const auto [part, tile] = tiles.divide(item);
      const auto [outer, row_tile] = row_tiles.divide(tile);
      const auto [group, column_tile] = column_tiles.divide(outer);
      visit(Work{part, group, row_tile * filter_boxes * kSliceRows, column_tile * tap_boxes});
      if (item < single_items) return;
    }
  }

  __device__ Runs runs_of(int part) const {
    if (g.local) return {part * slabs.value(), (part + 1) * slabs.value(), 1};
    return part == parts.full ? Runs{parts.shared_runs, parts.runs, 1} : Runs{part, parts.shared_runs, parts.full};
  }

  template <bool kGoesDown>
  __device__ Run run(int index) const {
    const auto [outer, first] = (kGoesDown ? height : slabs).divide(index);
    const auto [third, second] = (kGoesDown ? slabs : pieces).divide(outer);
    const int x = (kGoesDown ? third : second) * run_length;
    return {kGoesDown ? first : third, x, length_from(x), (kGoesDown ? second : first) * slab_cases};
  }

  __device__ int length_of_run(int index) const {
    return length_from(pieces.divide(runs_per_piece.divide(index).quotient).remainder * run_length);
  }

  __device__ int length_from(int x) const { return min(run_length, g.output.width() - x); }
};

// The stages of A, and then each TapBox's slots.
struct Space : SharedSpace {
  const WgradPass& pass;

  __device__ explicit Space(const WgradPass& of) : pass(of) {}

  __device__ SharedAddress gradients(int stage, int box) const {
    return boxes + (stage * pass.filter_boxes + box) * kGradientBoxBytes;
  }

  /// The window whose newest column is in that slot.
  __device__ SharedAddress window(int slot, int box) const {
    return gradients(pass.stages, 0) + (box * (pass.slots() + pass.window - 1) + slot) * pass.slot_bytes;
  }
};

// Before a run's first pixel, steps with no product load the older columns of its window.
template <bool kGoesDown>
__device__ __forceinline__ void load(const WgradPass& pass, const Space& space, Ring& ring) {
  const int older = pass.window - 1;
  int slot = 0;
  pass.for_each_item([&](const Work& work) {
    ImageCoord corners[kMaxWarpgroups];
#pragma unroll
    for (int i = 0; i < kMaxWarpgroups; ++i) corners[i] = pass.corner(work.first_box + i);
    for (Runs runs = pass.runs_of(work.part); runs.next < runs.end; runs.next += runs.stride) {
      const Run run = pass.run<kGoesDown>(runs.next);
      const Wrap::Place place = kGoesDown ? pass.wrap.place_of(run.first_case) : Wrap::Place{run.first_case, false};
#pragma unroll 1
      for (int step = -older; step < run.length; ++step) {
        const int stage = ring.wait_until_free();
        const SharedAddress filled = ring.filled(stage);
        const int copies = slot >= pass.stages ? 2 : 1;
        ptx::barrier_expect(filled, copies * pass.tap_boxes * pass.slot_load_bytes +
                                        (step >= 0 ? pass.filter_boxes * kGradientBoxBytes : 0));
#pragma unroll
        for (int i = 0; i < kMaxWarpgroups; ++i) {
          if (step < 0 || i >= pass.filter_boxes) break;
          ptx::load_box(space.gradients(stage, i), pass.gradient_map, filled, run.first_case,
                        work.first_filter + i * kSliceRows, run.x + step, run.y, work.group);
        }
#pragma unroll 1
        for (int copy = 0; copy < copies; ++copy) {
#pragma unroll
          for (int i = 0; i < kMaxWarpgroups; ++i) {
            if (i >= pass.tap_boxes) break;
            int first_case = place.column + corners[i].y * pass.shift.step - pass.shift.lead;
            int y = pass.shift.step > 0 ? 0 : pass.g.top(run.y, corners[i].y);
            if constexpr (kGoesDown) pass.wrap.follow(place.is_tail, first_case, y);
            ptx::load_box(space.window(slot + older - copy * pass.slots(), i),
                          place.is_tail ? pass.tail_map : pass.image_map, filled, first_case, corners[i].channel,
                          pass.g.left(run.x + step, corners[i].x) + older, y, work.group);
          }
        }
        slot = slot + 1 == pass.slots() ? 0 : slot + 1;
      }
    }
  });
}

struct Multiplier {
  const WgradPass& pass;
  const Space& space;
  Ring& ring;
  int filter_box, tap_box;  // in the tile
  int first_row;            // of the warp, in the box
  int slot = 0;

  // Two lanes share each of the warp's rows.
  template <int kSlices>
  __device__ float sum_gradients(int stage) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      const int place = ptx::swizzled(first_row + lane_index() % kRowsPerWarp, 2 * i + lane_index() / kRowsPerWarp);
      const auto v = widen<BFloat16>(ptx::load_shared(space.gradients(stage, filter_box) + place));
      sum += ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
    }
    return sum;
  }

  // Returns the lane's share of the bias gradient, from step `bias_wait` on; or from none, if that is negative.
  template <int kSlices, int kSums>
  __device__ __forceinline__ float multiply(int part, int bias_wait, float (&sums)[kSums]) {
    constexpr std::uint64_t kLayout = ptx::operand_layout(kLineBytes, 16);
    constexpr int kSliceBytes = kSliceDepth * sizeof(BFloat16);
    const auto next_slot = [&] { slot = slot + 1 == pass.slots() ? 0 : slot + 1; };
    float bias = 0;
    Runs runs = pass.runs_of(part);
    int previous = -1;
    int steps_left = 0;
    ptx::pin(sums);
    // One loop over all the runs, since ptxas does not keep products in flight across two.
#pragma unroll 1
    while (steps_left > 0 || runs.next < runs.end) {
      if (steps_left == 0) {
        steps_left = pass.window == 1 ? 1 : pass.length_of_run(runs.next);
        runs.next += runs.stride;
#pragma unroll 1
        for (int step = 1; step < pass.window; ++step) {
          ring.release(ring.wait_until_full());
          next_slot();
        }
      }
      const int stage = ring.wait_until_full();
      start_slices<kSlices, false>(sums, ptx::operand_after(kLayout, space.gradients(stage, filter_box)), kSliceBytes,
                                   ptx::operand_after(kLayout, space.window(slot, tap_box)), kSliceBytes);
      if (bias_wait-- == 0) {
        bias += sum_gradients<kSlices>(stage);
        bias_wait = pass.banks.bias_shares - 1;
      }
      ptx::wgmma_wait<1>();
      if (previous >= 0) ring.release(previous);
      previous = stage;
      next_slot();
      --steps_left;
    }
    ptx::wgmma_wait<0>();
    ptx::pin(sums);
    if (previous >= 0) ring.release(previous);
    return bias;
  }

  // Calls visit(place in the bank, sum) for each of the thread's sums that has one.
  template <int kSums, class Visit>
  __device__ __forceinline__ void for_each_sum(const Work& work, float (&sums)[kSums], const Visit& visit) const {
    const ConvGeometry& g = pass.g;
    const int filter = work.first_filter + filter_box * kSliceRows + first_row + lane_index() / 4;
    const ImageCoord first = pass.corner(work.first_box + tap_box);
    float* const origin = pass.banks.address(work.part, 0, work.group * g.group_filters + filter);
    const auto stride = static_cast<int>(pass.banks.stride);
#pragma unroll
    for (int lines = 0; lines < 2 * kSums; lines += kWarpSize) {
      // Each lane finds the row of one line. A box's taps are whole rows of the kernel, or just one tap, so they are
      // evenly spaced in the bank.
      const auto [tap, channel] = pass.box_channels.divide(lines + lane_index());
      const bool exists = lines + lane_index() < pass.box_lines && first.channel + channel < g.group_channels;
      const int own_row = exists ? g.bank.row(first.channel + channel, 0, 0) + first.y * pass.tap_rows.y +
                                       (first.x + tap) * pass.tap_rows.x
                                 : -1;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = __shfl_sync(~0U, own_row, i / 2 * 8 + lane_index() % 4 * 2 + i % 2);
        float* const place = origin + Index{row} * stride;
        const int upper = lines / 2 + i / 2 * 4 + i % 2;
        if (row >= 0 && filter < g.group_filters) visit(place[0], sums[upper]);
        if (row >= 0 && filter + 8 < g.group_filters) visit(place[8], sums[upper + 2]);
      }
    }
  }

  template <int kColumns>
  __device__ __forceinline__ void run() {
    pass.for_each_item([&](const Work& work) {
      const int share = work.first_box + tap_box;
      const bool sums_bias = pass.banks.biases != nullptr && share < pass.banks.bias_shares;
      float sums[kColumns / 2] = {};
      float bias = 0;
      with_constant<1, kLineLength / kSliceDepth>(pass.slab_cases / kSliceDepth, [&]<int kSlices>() {
        bias = multiply<kSlices>(work.part, sums_bias ? share : -1, sums);
      });
      if (pass.banks.accumulate) {
        for_each_sum(work, sums, [](float& place, float sum) { place += sum; });
      } else {
        for_each_sum(work, sums, [](float& place, float sum) { place = sum; });
      }
      bias += __shfl_xor_sync(~0U, bias, kRowsPerWarp);
      const int filter = work.first_filter + filter_box * kSliceRows + first_row + lane_index();
      if (sums_bias && lane_index() < kRowsPerWarp && filter < pass.g.group_filters) {
        pass.banks.put_bias(work.part, share, work.group * pass.g.group_filters + filter, bias);
      }
    });
  }
};

template <int kMostWarpgroups, int kMostColumns>
__global__ void __launch_bounds__(kMostWarpgroups* kGroupThreads + kWarpSize, 1)
    wgrad_kernel(const __grid_constant__ WgradPass pass) {
  const Space space(pass);
  Ring ring(space.barriers, pass.stages);
  const int warp = warp_index();
  const int multiplying_warps = pass.filter_boxes * pass.tap_boxes * kGroupWarps;
  if (warp == 0) ring.init_barriers(1, multiplying_warps);
  if (threadIdx.x == blockDim.x - 1) {
    ptx::prefetch_map(pass.gradient_map);
    ptx::prefetch_map(pass.image_map);
  }
  ptx::fence_async_proxy();
  __syncthreads();
  await_earlier_kernels();
  if (warp < multiplying_warps) {
    const int warpgroup = warp / kGroupWarps;
    const bool own_filters = pass.filter_boxes > 1;
    Multiplier multiplier{
        pass, space, ring, own_filters ? warpgroup : 0, own_filters ? 0 : warpgroup, warp % kGroupWarps * kRowsPerWarp};
    with_constant<kColumnStep, kMostColumns>(pass.columns, [&]<int kColumns>() { multiplier.run<kColumns>(); });
  } else if (ptx::elect_one()) {
    pass.goes_down ? load<true>(pass, space, ring) : load<false>(pass, space, ring);
  }
}

// In merged rows the padding is multiplied like cases. It may hold anything, so no other reader minds.
struct ZeroPadding {
  Ref<BFloat16> x, dy;
  Index x_rows;

  NVMATRIX_HD void operator()(Index /*row*/, Index row) const {
    const auto cases = static_cast<int>(x.cols());
    BFloat16* const end = row < x_rows ? x.address(row, nvmatrix::round_up(cases, 8))
                                       : dy.address(row - x_rows, nvmatrix::round_up(cases, 8));
    const int padding = -cases & 7;
    if (padding & 4) store_aligned(end - 4, Words<2>{});
    if (padding & 2) store_aligned(end - (padding & 6), Words<1>{});
    if (padding & 1) store_aligned(end - padding, std::uint16_t{});
  }
};

}  // namespace

void wgrad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, const NVMatrix* db,
           bool accumulate) {
  const int multiprocessors = nvmatrix::gpu_info(x.device()).multiprocessors;
  const Wrap wrap(call.shape, call.strips);
  const WgradPlan plan =
      choose(wgrad_plans(call.shape, x.cols(), is_whole(x) && is_whole(dy), multiprocessors, wrap), call.tile);
  if (plan.gathers) return gathering_wgrad(call, *plan.gathers, x, dy, {dw, db, accumulate});
  if (plan.merges_rows && !x.is_dense())
    launch(call.context, 1, x.rows() + dy.rows(), ZeroPadding{Ref<BFloat16>(x), Ref<BFloat16>(dy), x.rows()});
  const auto merged = plan.merges_rows ? MergedRows::of(call.shape, x.cols()) : std::nullopt;
  const ConvShape shape = merged ? merged->turned() : call.shape;
  const RunShift shift = merged ? merged->shift() : RunShift{};
  const bool down = wrap || goes_down(shape);
  const int row_of_taps = call.shape.kernel.x;
  const TapBox& box = plan.box;
  const int items = checked_count(Index{plan.parts.count()} * plan.tiles);
  const auto kernel = plan.warpgroups() == kMaxWarpgroups ? wgrad_kernel<kMaxWarpgroups, kMaxColumnsOfThree>
                                                          : wgrad_kernel<kMaxWarpgroups - 1, kMaxColumns>;
  const auto seen = [&](const NVMatrix& images, const ImageShape& image) {
    return merged ? MergedRows::view(images, image) : without_gap(images, call.strips);
  };
  const auto map = [&](const NVMatrix& images, const ImageShape& image, const BoxShape& box_shape) {
    return tensor_map(images, {image.channels / shape.groups, image.height, image.width}, box_shape);
  };
  const BoxShape image_box{kLineLength, box.channels, plan.slides ? Extent{1, 1} : box.taps};
  with_banks(call, plan.parts.count(),
             {dw, db, accumulate, std::min(plan.column_tiles * plan.tap_boxes, kMostBiasShares)},
             [&](const Banks& banks) {
               const WgradPass pass{
                   .gradient_map = map(seen(dy, shape.output), shape.output, {kLineLength, kSliceRows}),
                   .image_map = map(wrap.bodies(seen(x, shape.input)), shape.input, image_box),
                   .tail_map = wrap ? map(wrap.tails(seen(x, shape.input)), shape.input, image_box) : CUtensorMap{},
                   .g = ConvGeometry(shape),
                   .banks = banks,
                   .parts = plan.parts,
                   .box_grid = ImageRows({box.channel_boxes, box.grid.y, box.grid.x}),
                   .tiles = Divisor(plan.tiles),
                   .row_tiles = Divisor(plan.row_tiles),
                   .column_tiles = Divisor(plan.column_tiles),
                   .slabs = Divisor(plan.slabs),
                   .pieces = Divisor(nvmatrix::ceil_div(shape.output.width, plan.run_length)),
                   .height = Divisor(shape.output.height),
                   .box_channels = Divisor(box.channels),
                   .runs_per_piece = Divisor(plan.slabs * (down ? shape.output.height : 1)),
                   .goes_down = down,
                   .items = items,
                   .single_items = plan.parts.count() > plan.parts.full ? plan.parts.full * plan.tiles : 0,
                   .filter_boxes = plan.filter_boxes,
                   .tap_boxes = plan.tap_boxes,
                   .run_length = plan.run_length,
                   .slab_cases = plan.slab_cases,
                   .columns = plan.columns(),
                   .box_lines = box.lines(),
                   .window = plan.window(),
                   .stages = plan.stages(),
                   .slot_bytes = plan.slot_bytes(),
                   .slot_load_bytes = plan.slot_lines() * kLineBytes,
                   .shift = shift,
                   .wrap = wrap,
                   .tap_rows = {merged ? 1 : row_of_taps, merged ? row_of_taps : 1}};
               start(call.context, kernel,
                     {static_cast<unsigned>(std::min(items, multiprocessors)),
                      static_cast<unsigned>(plan.warpgroups() * kGroupThreads + kWarpSize),
                      SharedSpace::bytes_for(plan.bytes(plan.stages()))},
                     pass);
             });
}

}  // namespace cudaconv::sm90
