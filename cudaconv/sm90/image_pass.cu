// The forward pass and the input gradient, as one implicit product. See image_plan.h for its rows and columns. Its
// depth is taps and channels of the image being read, one TapBox a step. A is weights and B is images, both with one
// line for each tap and channel. The input gradient is a convolution with turned weights, of which only the taps that
// reach a pixel are taken. Taps that lie in the padding for all of a tile's slabs are skipped.
//
// Each multiprocessor runs one block, which takes tile after tile. One thread loads, two warpgroups multiply, and
// three warps store.
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/kernel/bias.h"
#include "cudaconv/sm90/image_store.cuh"
#include "cudaconv/sm90/passes.h"
#include "cudaconv/sm90/tensor_maps.h"

namespace cudaconv::sm90 {
namespace {

constexpr int kMultiplyingWarps = 2 * kGroupWarps;
constexpr int kStoringWarps = 3;  // with one more, threads would have too few registers for 256 columns
constexpr int kThreads = (kMultiplyingWarps + kStoringWarps + 1) * kWarpSize;

struct Range {
  int begin, end;

  __device__ int size() const { return max(end - begin, 0); }
};

// What a pixel that is being written reads along one axis.
struct Axis {
  // Box i of `count` starts at pixel `source + i` and at tap `tap + i * tap_step()`.
  struct Reach {
    int source, tap, count;
  };

  Divisor stride;
  int padding, kernel, source_length;
  int boxes;  // 1 if one holds all taps
  bool backward;

  __device__ int tap_step() const { return backward ? stride.value() : 1; }

  __device__ Reach reach(int pixel) const {
    if (!backward) return {pixel * stride.value() - padding, 0, boxes};
    const ReachingTaps taps = reaching_taps(pixel + padding, kernel, stride);
    return {taps.output - taps.count + 1, kernel - 1 - taps.first - (taps.count - 1) * stride.value(),
            min(taps.count, boxes)};
  }

  // The boxes that touch the source for some pixel from `first` to `last`.
  __device__ Range useful(int first, int last) const {
    const Reach near = reach(first);
    if (boxes == 1) return {0, near.count};
    return {max(0, -reach(last).source), min(near.count, source_length - near.source)};
  }
};

struct Work {
  int pixel_tile, group;
  int first_row;  // a channel of the image being written
  Strips::Slab first_slab;
  Range down, across;
  int steps;
};

struct ImagePass {
  CUtensorMap weight_map, image_map;
  Strips strips;
  Axis down, across;
  ImageStore store;
  BiasRef<float> bias;
  ImageRows conv_output;
  Divisor row_tiles, groups;
  int tiles, group_rows;
  bool local, pooled, slides, bias_follows_pixels;

  // From the plan.
  int strip_count, width, slices, stages, box_lines, box_channels, channel_boxes;
  int stage_bytes, loaded_bytes, weight_box_bytes, image_box_bytes, image_loads, result_bytes;
  std::uint64_t image_layout;

  __device__ int row_boxes() const { return 3 - strip_count; }
  __device__ int slab_line_bytes() const { return sizeof(BFloat16) << store.slab_shift; }
  __device__ int images_offset() const { return row_boxes() * weight_box_bytes; }

  __device__ Work work(int wave) const {
 const auto [outer, row_tile] = row_tiles.divide(tile_of(blockIdx.x, wave, gridDim.x));
    const auto [pixel_tile, group] = groups.divide(outer);
    const Strips::Strip last_strip = strips.strip(pixel_tile, strip_count - 1);
    const Strips::Slab first = strips.slab(strips.strip(pixel_tile, 0), 0);
    const Strips::Slab last = strips.slab(last_strip, last_strip.slabs - 1);
    const Range ys = down.useful(first.y, last.y);
    const Range xs = first.y == last.y ? across.useful(first.x, last.x) : Range{0, across.reach(first.x).count};
    // A box of weights starts at a whole pack. Turned weights hold each group apart.
    const int group_start = down.backward ? group * group_rows : group * group_rows / kPackLength * kPackLength;
    return {pixel_tile, group, group_start + row_tile * row_boxes() * kSliceRows, first,
            ys,         xs,    ys.size() * xs.size() * channel_boxes};
  }

  __device__ Strips::Strip strip_of(const Work& work, int warpgroup) const {
    return strips.strip(work.pixel_tile, strip_count == 2 ? warpgroup : 0);
  }

  __device__ WarpRows rows_of(const Work& work, int warp) const {
    return {work.first_row + (strip_count == 2 ? warp % kGroupWarps : warp) * kRowsPerWarp, work.group * group_rows,
            (work.group + 1) * group_rows};
  }

  // Of the upper or lower one of a multiplying thread's two rows.
  __device__ float bias_at(const WarpRows& rows, int half, int pixel) const {
    const int row = lane_index() / 4 + 8 * half;
    return rows.stores(row) ? bias.get(rows.first + row, conv_output.row(rows.first + row, 0, pixel)) : 0;
  }

  __device__ bool has_tile(int wave) const { return tile_of(blockIdx.x, wave, gridDim.x) < tiles; }
};

// The stages, and then for each multiplying warp a ring of one place, for its results.
struct Space : SharedSpace {
  const ImagePass& pass;

  __device__ explicit Space(const ImagePass& of) : pass(of) {}

  __device__ Ring stages() const { return {barriers, pass.stages}; }
  __device__ SharedAddress stage(int i) const { return boxes + i * pass.stage_bytes; }
  __device__ Ring handover(int warp) const { return {barriers + (kMaxStages + warp) * Ring::kBytesPerStage, 1}; }
  __device__ SharedAddress results(int warp) const {
    return stage(pass.stages) + warp * (pass.result_bytes / kGroupWarps);
  }
};

// Where a box has fewer lines than the depth that is multiplied, the rest are zeroed once; no load touches them.
__device__ void zero_spare_lines(const ImagePass& pass, const Space& space, int warp) {
  const int spare = pass.slices * kSliceDepth - pass.box_lines;
  if (spare == 0) return;
  for (int box = warp; box < pass.row_boxes() + pass.image_loads; box += kThreads / kWarpSize) {
    const int image = box - pass.row_boxes();
    const int line_bytes = image < 0 ? kLineBytes : pass.slab_line_bytes();
    const int start = image < 0 ? box * pass.weight_box_bytes : pass.images_offset() + image * pass.image_box_bytes;
    for (int byte = lane_index() * sizeof(Texel); byte < spare * line_bytes; byte += kWarpSize * sizeof(Texel)) {
      for (int i = 0; i < pass.stages; ++i) {
        ptx::zero_shared(space.stage(i) + start + pass.box_lines * line_bytes + byte);
      }
    }
  }
}

__device__ __forceinline__ void load_tile(const ImagePass& pass, const Space& space, Ring& ring, const Work& work) {
  int first_case[kMaxImageLoads], top[kMaxImageLoads], left[kMaxImageLoads];
#pragma unroll
  for (int i = 0; i < kMaxImageLoads; ++i) {
    if (i >= pass.image_loads) break;
    const int which = pass.slides ? i : i >= pass.width ? 1 : 0;
    const Strips::Slab slab =
        pass.strips.slab(pass.strips.strip(work.pixel_tile, which), pass.slides ? 0 : i - which * pass.width);
    first_case[i] = slab.index << pass.store.slab_shift;
    top[i] = pass.down.reach(slab.y).source;
    left[i] = pass.across.reach(slab.x).source;
  }
  const bool turned = pass.down.backward;
  const int first_column = work.first_row - (turned ? work.group * pass.group_rows : 0);
  const int first_tap_y = pass.down.reach(work.first_slab.y).tap;
  const int first_tap_x = pass.across.reach(work.first_slab.x).tap;
  for (int y = work.down.begin; y < work.down.end; ++y) {
    for (int x = work.across.begin; x < work.across.end; ++x) {
      int plane = 0;
      if (pass.local) {
        plane = turned ? pass.conv_output.row(0, top[0] + y, left[0] + x)
                       : pass.conv_output.row(0, work.first_slab.y, work.first_slab.x);
      }
      if (turned) plane = plane * pass.groups.value() + work.group;
      const int tap_y = first_tap_y + y * pass.down.tap_step();
      const int tap_x = first_tap_x + x * pass.across.tap_step();
#pragma unroll 1
      for (int channel = 0; channel < pass.channel_boxes * pass.box_channels; channel += pass.box_channels) {
        const int stage = ring.wait_until_free();
        const SharedAddress filled = ring.filled(stage);
        ptx::barrier_expect(filled, pass.loaded_bytes);
#pragma unroll
        for (int i = 0; i < kMaxImageLoads; ++i) {
          if (i >= pass.image_loads) break;
          ptx::load_box(space.stage(stage) + pass.images_offset() + i * pass.image_box_bytes, pass.image_map, filled,
                        first_case[i], channel, left[i] + x, top[i] + y, work.group);
        }
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if (i >= pass.row_boxes()) break;
          ptx::load_box(space.stage(stage) + i * pass.weight_box_bytes, pass.weight_map, filled,
                        first_column + i * kSliceRows, channel, tap_x, tap_y, plane);
        }
      }
    }
  }
}

__device__ __forceinline__ void load(const ImagePass& pass, const Space& space) {
  Ring ring = space.stages();
  for (int wave = 0; pass.has_tile(wave); ++wave) load_tile(pass, space, ring, pass.work(wave));
}

template <int kSlices, int kSums>
__device__ __forceinline__ void multiply_tile(const ImagePass& pass, const Space& space, Ring& ring, int warpgroup,
                                              int steps, float (&sums)[kSums]) {
  const bool own_strip = pass.strip_count == 2;
  const int strip_bytes = pass.image_loads / 2 * pass.image_box_bytes;
  const std::uint64_t weights = ptx::operand_after(ptx::operand_layout(kLineBytes, kSwizzleAlignment),
                                                   space.boxes + (own_strip ? 0 : warpgroup * pass.weight_box_bytes));
  const std::uint64_t images = ptx::operand_after(
      pass.image_layout, space.boxes + pass.images_offset() + (own_strip ? warpgroup * strip_bytes : 0));
  int previous = 0;
  ptx::pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int stage = ring.wait_until_full();
    start_slices<kSlices, true>(sums, ptx::operand_after(weights, stage * pass.stage_bytes), kSliceDepth * kLineBytes,
                                ptx::operand_after(images, stage * pass.stage_bytes),
                                kSliceDepth * pass.slab_line_bytes());
    ptx::wgmma_wait<1>();
    if (step > 0) ring.release(previous);
    previous = stage;
  }
  ptx::wgmma_wait<0>();
  ptx::pin(sums);
  if (steps > 0) ring.release(previous);
}

template <int kSums>
__device__ __forceinline__ void add_pixel_biases(const ImagePass& pass, const Strips::Strip& strip,
                                                 const WarpRows& rows, float (&sums)[kSums]) {
  constexpr int kShortestSlab = 16;
  constexpr int kSumsPerRun = kShortestSlab / 2;
  const Strips::Slab slab = pass.strips.slab(strip, lane_index() * kShortestSlab >> pass.store.slab_shift);
  const int own_pixel = slab.valid ? pass.conv_output.row(0, slab.y, slab.x) : 0;
#pragma unroll
  for (int run = 0; run < kSums / kSumsPerRun; ++run) {
    const int pixel = __shfl_sync(~0U, own_pixel, run);
    const float biases[] = {pass.bias_at(rows, 0, pixel), pass.bias_at(rows, 1, pixel)};
#pragma unroll
    for (int i = 0; i < kSumsPerRun; ++i) sums[run * kSumsPerRun + i] += biases[i / 2 % 2];
  }
}

__device__ __forceinline__ void multiply(const ImagePass& pass, const Space& space, int warp) {
  Ring ring = space.stages();
  Ring handover = space.handover(warp);
  for (int wave = 0; pass.has_tile(wave); ++wave) {
 const Work work = pass.work(wave);
    const Strips::Strip strip = pass.strip_of(work, warp / kGroupWarps);
    const WarpRows rows = pass.rows_of(work, warp);
    const int pixel = pass.local ? pass.conv_output.row(0, work.first_slab.y, work.first_slab.x) : 0;
    const float upper = pass.bias_follows_pixels ? 0 : pass.bias_at(rows, 0, pixel);
    const float lower = pass.bias_follows_pixels ? 0 : pass.bias_at(rows, 1, pixel);
    const int columns = nvmatrix::round_up(strip.slabs << pass.store.slab_shift, kColumnStep);
    with_constant<kColumnStep, kMaxColumns>(columns, [&]<int kColumns>() {
      float sums[kColumns / 2] = {};
      with_constant<1, kMaxSlices>(pass.slices, [&]<int kSlices>() {
        multiply_tile<kSlices>(pass, space, ring, warp / kGroupWarps, work.steps, sums);
      });
      if (pass.bias_follows_pixels) add_pixel_biases(pass, strip, rows, sums);
      handover.wait_until_free();
      leave_results(space.results(warp), sums, upper, lower);
    });
    ptx::barrier_arrive(handover.filled(0));
 }
}

__device__ __forceinline__ void store(const ImagePass& pass, const Space& space, int first_warp) {
  for (int wave = 0; pass.has_tile(wave); ++wave) {
    const Work work = pass.work(wave);
    const auto wait_for = [&](int warp) { ptx::barrier_wait(space.handover(warp).filled(0), wave % 2); };
    const auto release = [&](int warp) { ptx::barrier_arrive(space.handover(warp).emptied(0)); };
#pragma unroll 1
    for (int warp = first_warp; warp < (pass.pooled ? kGroupWarps : kMultiplyingWarps); warp += kStoringWarps) {
      const Strips::Strip strip = pass.strip_of(work, warp / kGroupWarps);
      const WarpRows rows = pass.rows_of(work, warp);
      if (pass.pooled) {
        const int below = warp + kGroupWarps;
        wait_for(warp);
        wait_for(below);
        pass.store.store_pooled(pass.strips, strip, rows, space.results(warp), space.results(below));
        release(below);
      } else {
        pass.store.store(pass.strips, strip, rows, space.results(warp), [&] { wait_for(warp); });
      }
      release(warp);
    }
  }
}

__global__ void __launch_bounds__(kThreads, 1) image_kernel(const __grid_constant__ ImagePass pass) {
  const Space space(pass);
  const int warp = warp_index();
  if (warp < kMultiplyingWarps) space.handover(warp).init_barriers(kWarpSize, kWarpSize);
  if (warp == kMultiplyingWarps) space.stages().init_barriers(1, kMultiplyingWarps);
  if (threadIdx.x == kThreads - 1) {
    ptx::prefetch_map(pass.weight_map);
    ptx::prefetch_map(pass.image_map);
  }
  zero_spare_lines(pass, space, warp);
  ptx::fence_async_proxy();
  __syncthreads();
  await_earlier_kernels();
  if (warp < kMultiplyingWarps) {
    multiply(pass, space, warp);
  } else if (warp < kMultiplyingWarps + kStoringWarps) {
    store(pass, space, warp - kMultiplyingWarps);
  } else if (ptx::elect_one()) {
    load(pass, space);
  }
}

}  // namespace

void image_pass(const ConvCall& call, const ImageProblem& problem, const ImageOperands& operands, const Output& out) {
  const ConvShape& shape = problem.shape;
  const int multiprocessors = nvmatrix::gpu_info(call.context.device()).multiprocessors;
  const ImagePlan plan = choose(image_plans(problem, multiprocessors), call.tile);
  const Strips strips(problem, plan);
  const ImageShape& target = problem.target();
  const ImageShape source{problem.source().channels / shape.groups, problem.source().height, problem.source().width};
  const int row_tiles = nvmatrix::ceil_div(problem.group_rows(), plan.row_boxes() * kSliceRows);
  const int shrink = problem.pooled ? 2 : 1;
  const auto address = [](const NVMatrix* matrix) { return matrix != nullptr ? matrix->bytes() : nullptr; };
  const int slab_bytes = plan.slides ? kSliceDepth * plan.slab_line_bytes() : plan.image_box_bytes();
  const ImagePass pass{
      .weight_map = tensor_map(operands.weights, {source.channels, shape.kernel.y, shape.kernel.x},
                               {kLineLength, plan.box.channels, plan.box.taps}),
      .image_map = tensor_map(operands.images, source,
                              {plan.slab_cases, plan.box.channels, {plan.box.taps.y, plan.image_pixels_across()}}),
      .strips = strips,
      .down = {Divisor(shape.stride.y), shape.padding.y, shape.kernel.y, source.height, plan.box.grid.y,
               problem.backward},
      .across = {Divisor(shape.stride.x), shape.padding.x, shape.kernel.x, source.width, plan.box.grid.x,
                 problem.backward},
      .store = {.target = static_cast<std::uint16_t*>(out.matrix.bytes()),
                .gate = static_cast<const std::uint16_t*>(address(out.epilogue.gate)),
                .winners = static_cast<std::uint8_t*>(address(operands.winners)),
                .stride = out.matrix.stride(),
                .winner_stride = operands.winners != nullptr ? operands.winners->stride() : 0,
                .image = ImageRows({target.channels, target.height / shrink, target.width / shrink}),
                .cases = static_cast<int>(problem.cases),
                .slab_shift = std::countr_zero(static_cast<unsigned>(plan.slab_cases)),
                .accumulate = out.epilogue.accumulate,
                .rectify = out.epilogue.rectify},
      .bias = BiasRef<float>(operands.bias, shape),
      .conv_output = ImageRows(shape.output),
      .row_tiles = Divisor(row_tiles),
      .groups = Divisor(shape.groups),
      .tiles = checked_count(strips.tiles() * shape.groups * row_tiles),
      .group_rows = target.channels / shape.groups,
      .local = shape.local,
      .pooled = problem.pooled,
      .slides = plan.slides,
      .bias_follows_pixels = !shape.local && operands.bias != nullptr && operands.bias->size() != target.channels,
      .strip_count = plan.strips,
      .width = plan.width,
      .slices = plan.slices(),
      .stages = plan.stages(),
      .box_lines = plan.box.lines(),
      .box_channels = plan.box.channels,
      .channel_boxes = plan.box.channel_boxes,
      .stage_bytes = plan.stage_bytes(),
      .loaded_bytes = plan.loaded_bytes(),
      .weight_box_bytes = plan.weight_box_bytes(),
      .image_box_bytes = plan.image_box_bytes(),
      .image_loads = plan.image_loads(),
      .result_bytes = plan.result_bytes(),
      .image_layout = ptx::operand_layout(plan.slab_line_bytes(), slab_bytes)};
  start(call.context, image_kernel,
        {static_cast<unsigned>(std::min(pass.tiles, multiprocessors)), kThreads,
         SharedSpace::bytes_for(plan.stages() * plan.stage_bytes() + 2 * plan.result_bytes())},
        pass);
}

}  // namespace cudaconv::sm90
