// The forward pass and the input gradient, as one implicit product. See fprop_plan.h for its rows and columns. Its
// depth is taps and channels of the image being read, one TapBox a step. A is weights and B is images, both with one
// line for each tap and channel. The input gradient is a convolution with flipped weights, of which only the taps that
// reach a pixel are taken. Taps that lie in the padding for all of a tile's slabs are skipped.
//
// Each multiprocessor runs one block, which takes tile after tile. One warp schedules, one thread loads, two
// warpgroups multiply, and a thread for each of them stores.
#include "cudaconv/kernel/bias.h"
#include "cudaconv/kernel/normalising.h"
#include "cudaconv/sm90/fprop_neuron.cuh"
#include "cudaconv/sm90/kernels.h"
#include "cudaconv/sm90/merged_rows.h"
#include "cudaconv/sm90/ptx/registers.cuh"
#include "cudaconv/sm90/tensor_maps.h"

namespace cudaconv::sm90 {
namespace {

constexpr int kWarpgroups = 2;
constexpr int kMultiplyingWarps = kWarpgroups * kGroupWarps;
constexpr int kSchedulingWarp = kMultiplyingWarps;
constexpr int kLoadingWarp = kSchedulingWarp + 1;
constexpr int kFirstStoringWarp = kLoadingWarp + 1;
constexpr int kWarps = kFirstStoringWarp + kWarpgroups;
constexpr int kRecords = 4;

// Each thread starts with 168. A long epilogue needs more beside its 128 sums, and the other four warps far fewer.
constexpr int kMultiplyingRegisters = 216;
constexpr int kOtherRegisters = 72;
static_assert(kWarps == kMultiplyingWarps + kGroupWarps &&
              kWarpgroups * kMultiplyingRegisters + kOtherRegisters <= 3 * 168);
static_assert(kRecords * sizeof(TileRecord) <= kRecordBytes);

// Where a box of taps lies in the tensor maps, beside a tile's first; or a step from one box to the next.
struct TapPlace {
  int shift;  // of the cases, in merged rows
  Extent pixel, tap;
  int plane;  // of the weights

  __device__ TapPlace after(int count, const TapPlace& step) const {
    return {shift + count * step.shift,
            {pixel.y + count * step.pixel.y, pixel.x + count * step.pixel.x},
            {tap.y + count * step.tap.y, tap.x + count * step.tap.x},
            plane + count * step.plane};
  }
};

struct FpropPass {
  CUtensorMap weight_map, image_map, tail_map, target_map;
  CUtensorMap extra_map;  // the operand, or the argmax
  FpropScheduler schedule;
  BiasRef<float> bias;
  NormalisingRef normalise;
  ChannelSums sums;
  Signs signs;
  NeuronPass neuron;
  TapPlace down, across;
  int lead, planes_per_pixel;
  int group_rows, output_pixels;
  Operand operand;
  bool groups_apart, rectify, pooled, has_argmax, bias_follows_pixels;

  // From the plan.
  int slices, stages, box_lines, box_channels, depth_channels;
  int stage_bytes, loaded_bytes, weight_box_bytes, image_box_bytes, image_slice_bytes, image_loads, images_offset,
      result_bytes;
  std::uint64_t image_layout;

  __device__ bool shares_strip() const { return schedule.strip_count == 1; }
  __device__ int row_boxes() const { return shares_strip() ? 2 : 1; }
  __device__ int slab_line_bytes() const { return sizeof(nvmatrix::BFloat16) << schedule.slab_shift; }
  __device__ int argmax_offset() const { return result_bytes / 2; }

  __device__ ThreadRows rows_at(int group, int row) const {
    return {group * group_rows + row, (group + 1) * group_rows};
  }

  __device__ int first_row(const TileRecord& tile, int warpgroup) const {
    return tile.first_row + (shares_strip() ? warpgroup * kSliceRows : 0);
  }
};

// The stages, and then each warpgroup's results.
struct Space : SharedSpace {
  const FpropPass& pass;
  TileRecord* records;

  __device__ Space(const FpropPass& of, TileRecord* tiles) : pass(of), records(tiles) {}

  __device__ Ring stages() const { return {barriers, pass.stages}; }
  __device__ Ring schedule() const { return {barriers + kMaxStages * Ring::kBytesPerStage, kRecords}; }
  __device__ Ring handover(int warpgroup) const {
    return {barriers + (kMaxStages + kRecords + warpgroup) * Ring::kBytesPerStage, 1};
  }

  __device__ SharedAddress stage(int i) const { return boxes + i * pass.stage_bytes; }
  __device__ SharedAddress results(int warpgroup) const { return stage(pass.stages) + warpgroup * pass.result_bytes; }

  __device__ const TileRecord& open_record(int wave) const {
    ptx::barrier_wait(schedule().filled(wave % kRecords), wave / kRecords % 2);
    return records[wave % kRecords];
  }
  __device__ void close_record(int wave) const { ptx::barrier_arrive(schedule().emptied(wave % kRecords)); }
};

// Where a box has fewer lines than the depth that is multiplied, the rest are zeroed once; no load touches them.
__device__ void zero_spare_lines(const FpropPass& pass, const Space& space, int warp) {
  const int spare = pass.slices * kSliceDepth - pass.box_lines;
  if (spare == 0) return;
#pragma unroll 1
  for (int box = warp; box < pass.row_boxes() + pass.image_loads; box += kWarps) {
    const int image = box - pass.row_boxes();
    const int line_bytes = image < 0 ? kLineBytes : pass.slab_line_bytes();
    const int start = image < 0 ? box * pass.weight_box_bytes : pass.images_offset + image * pass.image_box_bytes;
#pragma unroll 1
    for (int byte = lane_index() * sizeof(Texel); byte < spare * line_bytes; byte += kWarpSize * sizeof(Texel)) {
#pragma unroll 1
      for (int i = 0; i < pass.stages; ++i) {
        ptx::zero_shared(space.stage(i) + start + pass.box_lines * line_bytes + byte);
      }
    }
  }
}

__device__ __forceinline__ void schedule(const FpropPass& pass, const Space& space) {
  Ring ring = space.schedule();
  for (int wave = 0; pass.schedule.has_tile(wave); ++wave) {
    const int place = ring.wait_until_free();
    pass.schedule.write(wave, space.records[place]);
    ptx::barrier_arrive(ring.filled(place));
  }
}

// Small tiles wait for this one thread, so it is kept short.
template <int kMostLoads, bool kWraps>
__device__ __forceinline__ void load_tile(const FpropPass& pass, const Space& space, Ring& ring,
                                          const TileRecord& tile) {
  Load loads[kMostLoads];
  unsigned tails = 0;
#pragma unroll
  for (int i = 0; i < kMostLoads; ++i) {
    loads[i] = tile.loads[i];
    if (kWraps && loads[i].is_tail) tails |= 1U << i;
  }
  // Read anew each time, or every load's map would be kept in registers, and spill.
  const auto is_tail = [&](int i) {
    if (kWraps) asm volatile("" : "+r"(tails));
    return (tails >> i & 1) != 0;
  };
  const int group = tile.group;
  const int first_column = tile.first_row + (pass.groups_apart ? 0 : group * pass.group_rows);
  const int rows = tile.down.size(), columns = tile.across.size();
  TapPlace row{
      -pass.lead, {0, 0}, tile.first_tap, tile.pixel * pass.planes_per_pixel + (pass.groups_apart ? group : 0)};
  row = row.after(tile.down.begin, pass.down).after(tile.across.begin, pass.across);
  await_earlier_kernels();
#pragma unroll 1
  for (int y = 0; y < rows; ++y, row = row.after(1, pass.down)) {
    if constexpr (kWraps) {
#pragma unroll
      for (int i = 0; i < kMostLoads; ++i)
        pass.schedule.wrap.follow(is_tail(i), loads[i].first_case, loads[i].y, row.pixel.y);
    }
    TapPlace at = row;
#pragma unroll 1
    for (int x = 0; x < columns; ++x, at = at.after(1, pass.across)) {
#pragma unroll 1
      for (int channel = 0; channel < pass.depth_channels; channel += pass.box_channels) {
        const int stage = ring.wait_until_free();
        const SharedAddress filled = ring.filled(stage);
        const SharedAddress start = space.stage(stage);
        ptx::barrier_expect(filled, pass.loaded_bytes);
#pragma unroll
        for (int i = 0; i < kMostLoads; ++i) {
          if (i >= pass.image_loads) break;
          ptx::load_box(start + pass.images_offset + i * pass.image_box_bytes,
                        is_tail(i) ? pass.tail_map : pass.image_map, filled, loads[i].first_case + at.shift, channel,
                        loads[i].x + at.pixel.x, loads[i].y + at.pixel.y, group);
        }
        ptx::load_box(start, pass.weight_map, filled, first_column, channel, at.tap.x, at.tap.y, at.plane);
        if (!pass.shares_strip()) continue;
        ptx::load_box(start + pass.weight_box_bytes, pass.weight_map, filled, first_column + kSliceRows, channel,
                      at.tap.x, at.tap.y, at.plane);
      }
    }
  }
}

template <bool kWraps, int kMostLoads = kMaxImageLoads>
__device__ __forceinline__ void load(const FpropPass& pass, const Space& space) {
  if constexpr (kMostLoads > 2) {
    if (pass.image_loads <= kMostLoads / 2) return load<kWraps, kMostLoads / 2>(pass, space);
  }
  Ring ring = space.stages();
  for (int wave = 0; pass.schedule.has_tile(wave); ++wave) {
    load_tile<kMostLoads, kWraps>(pass, space, ring, space.open_record(wave));
    space.close_record(wave);
  }
}

template <int kSlices, int kSums>
__device__ __forceinline__ void multiply_tile(const FpropPass& pass, Ring& ring, std::uint64_t weights,
                                              std::uint64_t images, int steps, float (&sums)[kSums]) {
  int previous = 0;
  ptx::pin(sums);
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const int stage = ring.wait_until_full();
    start_slices<kSlices, true>(sums, ptx::operand_after(weights, stage * pass.stage_bytes), kSliceDepth * kLineBytes,
                                ptx::operand_after(images, stage * pass.stage_bytes), pass.image_slice_bytes);
    ptx::wgmma_wait<1>();
    if (step > 0) ring.release(previous);
    previous = stage;
  }
  ptx::wgmma_wait<0>();
  ptx::pin(sums);
  if (steps > 0) ring.release(previous);
}

// Of a thread's two rows, of which the first is that channel of the group.
__device__ inline float2 biases_at(const FpropPass& pass, int group, int row, int pixel) {
  const auto get = [&](int in_group) {
    const int channel = group * pass.group_rows + in_group;
    return in_group < pass.group_rows ? pass.bias.get(channel, channel * pass.output_pixels + pixel) : 0.0F;
  };
  return {get(row), get(row + 8)};
}

// The norm of a thread's two rows. It is loaded before a tile is multiplied, and first looked at after.
struct RowNorms {
  NormalisingRef::Channel first, second;

  __device__ void load(const NormalisingRef& norm, const ThreadRows& rows) {
    first = norm.loaded(min(rows.channel(0), rows.end - 1));
    second = norm.loaded(min(rows.channel(1), rows.end - 1));
  }

  __device__ void finish(const NormalisingRef& norm) {
    first = norm.finished(first);
    second = norm.finished(second);
  }

  __device__ float2 gains() const { return {first.gain(), second.gain()}; }
  __device__ float2 biases() const {
    return {first.bias - first.mean * first.gain(), second.bias - second.mean * second.gain()};
  }
};

__device__ inline void clear_sums(const FpropPass& pass, int warpgroup, int line) {
#pragma unroll 1
  for (int group = 0; group < pass.schedule.groups.value(); ++group) {
#pragma unroll 1
    for (int row = line; row < pass.group_rows; row += kSliceRows) pass.sums.clear(pass.rows_at(group, row), warpgroup);
  }
}

template <int kSums>
__device__ __forceinline__ void add_pixel_biases(const FpropPass& pass, const TileRecord& tile, int warpgroup, int row,
                                                 float (&sums)[kSums]) {
  constexpr int kShortestSlab = 16;
  constexpr int kSumsPerRun = kShortestSlab / 2;
#pragma unroll
  for (int run = 0; run < kSums / kSumsPerRun; ++run) {
    const Spot slab = tile.slabs[warpgroup][run * kShortestSlab >> pass.schedule.slab_shift];
    const float2 biases =
        biases_at(pass, tile.group, row, slab.exists ? slab.y * pass.schedule.output_width + slab.x : 0);
#pragma unroll
    for (int i = 0; i < kSumsPerRun; ++i) sums[run * kSumsPerRun + i] += i / 2 % 2 == 0 ? biases.x : biases.y;
  }
}

template <bool kLong, int kSums>
__device__ __forceinline__ void leave(const FpropPass& pass, SharedAddress boxes, const Results& results,
                                      const float (&sums)[kSums]) {
  if constexpr (!kLong && kSums % 64 == 0) {
    const SharedAddress argmax = boxes + pass.argmax_offset();
    if constexpr (kSums == 128) {
      if (pass.pooled && pass.slab_line_bytes() == kLineBytes)
        return results.leave_pooled<64>(sums, argmax, pass.rectify);
    }
    if (pass.pooled) return results.leave_pooled<32>(sums, argmax, pass.rectify);
  }
  results.leave(sums, pass.operand, pass.rectify);
}

// Each has a kernel of its own, since more code would slow the short launches of small nets.
enum class Ending : std::uint8_t { kShort, kLong, kThroughNorm };

template <Ending kEnding>
__device__ __forceinline__ void multiply(const FpropPass& pass, const Space& space, int warp) {
  constexpr bool kLong = kEnding == Ending::kLong, kThroughNorm = kEnding == Ending::kThroughNorm;
  const bool has_sums = kThroughNorm || (kLong && pass.sums);
  const int warpgroup = warp / kGroupWarps;
  const int warp_row = warp % kGroupWarps * kRowsPerWarp;
  const int own_weights = pass.shares_strip() ? warpgroup * pass.weight_box_bytes : 0;
  const int own_images = pass.shares_strip() ? 0 : warpgroup * (pass.image_loads / 2) * pass.image_box_bytes;
  const std::uint64_t weights =
      ptx::operand_after(ptx::operand_layout(kLineBytes, kSwizzleAlignment), space.boxes + own_weights);
  const std::uint64_t images = ptx::operand_after(pass.image_layout, space.boxes + pass.images_offset + own_images);
  Ring ring = space.stages();
  const Ring handover = space.handover(warpgroup);
  const int line = warp_row + lane_index() / 4;
  const int slab_shift = pass.schedule.slab_shift;
  const SharedAddress boxes = space.results(warpgroup);
  await_earlier_kernels();
  if (has_sums) clear_sums(pass, warpgroup, line);
  for (int wave = 0; pass.schedule.has_tile(wave); ++wave) {
    const TileRecord& tile = space.open_record(wave);
    const int steps = uniform(tile.steps);
    const int columns = uniform(tile.columns);
    const int row = pass.first_row(tile, warpgroup) + line;
    const auto rows = [&] { return pass.rows_at(tile.group, row); };
    const float2 biases = pass.bias_follows_pixels ? float2{} : biases_at(pass, tile.group, row, tile.pixel);
    RowNorms norms{{0, 1, 1, biases.x}, {0, 1, 1, biases.y}};
    if (kThroughNorm || (kLong && pass.normalise)) norms.load(pass.normalise, rows());
    float2 channel_sums = has_sums ? pass.sums.load(rows(), warpgroup) : float2{};
    const Signs::Loaded mask =
        kLong && pass.signs.are_read() ? pass.signs.load(rows(), tile.slabs[warpgroup], slab_shift) : Signs::Loaded{};
    const auto warp_rows = [&] { return pass.rows_at(tile.group, pass.first_row(tile, warpgroup) + warp_row); };
    if (kLong && pass.neuron) pass.neuron.prefetch(warp_rows(), tile.slabs[warpgroup], columns >> slab_shift);
    with_constant<kColumnStep, kMaxColumns>(columns, [&]<int kColumns>() {
      float sums[kColumns / 2] = {};
      with_constant<1, kMaxSlices>(
          pass.slices, [&]<int kSlices>() { multiply_tile<kSlices>(pass, ring, weights, images, steps, sums); });
      if constexpr (kThroughNorm) {
        norms.finish(pass.normalise);
        ptx::barrier_wait(handover.emptied(0), wave % 2);
        return pass.sums.add_norm_grads(channel_sums, tile.slabs[warpgroup], slab_shift, {norms.first, norms.second},
                                        pass.normalise.clamp(),
                                        Results(boxes, uniform(slab_shift), warp_row, {1, 1}, {-0.0F, -0.0F}), sums);
      } else {
        if (pass.bias_follows_pixels) add_pixel_biases(pass, tile, warpgroup, row, sums);
        if (kLong && pass.sums) pass.sums.add(channel_sums, tile.slabs[warpgroup], slab_shift, sums);
        if (kLong) norms.finish(pass.normalise);
        ptx::barrier_wait(handover.emptied(0), wave % 2);
        leave<kLong>(pass, boxes,
                     Results(boxes, kLong ? slab_shift : uniform(slab_shift), warp_row,
                             kLong ? norms.gains() : float2{1, 1}, kLong ? norms.biases() : biases),
                     sums);
      }
    });
    // uniform() keeps the compiler from working out all the results' addresses before the first tile, and spilling
    // them.
    if (kLong && pass.signs.are_read()) Signs::mask(boxes, line, uniform(slab_shift), columns, mask);
    std::uint32_t signs[Signs::kWords] = {};
    if (kLong && pass.signs.are_written()) Signs::collect(boxes, line, uniform(slab_shift), columns, signs);
    if (kLong && pass.neuron)
      pass.neuron.run(warp_rows(), tile.slabs[warpgroup], boxes, warp_row, uniform(slab_shift), columns);
    ptx::fence_async_proxy();
    ptx::barrier_arrive(handover.filled(0));
    if (kLong && pass.signs.are_written()) pass.signs.store(rows(), tile.slabs[warpgroup], slab_shift, signs);
    if (has_sums) pass.sums.store(rows(), warpgroup, channel_sums);
    space.close_record(wave);
  }
}

// A box takes the next tile's operand as soon as its results have left, while the others' are still on their way.
__device__ __forceinline__ void store(const FpropPass& pass, const Space& space, int warpgroup) {
  const Ring handover = space.handover(warpgroup);
  const SharedAddress boxes = space.results(warpgroup);
  const int box_bytes = kSliceRows * pass.slab_line_bytes();
  const int shrink = pass.pooled ? 1 : 0;
  const int slabs = pass.schedule.width >> 2 * shrink;
  ptx::prefetch_map(pass.target_map);
  await_earlier_kernels();
  for (int wave = 0; pass.schedule.has_tile(wave); ++wave) {
    const TileRecord& tile = space.open_record(wave);
    const int row = pass.first_row(tile, warpgroup);
    const int group = tile.group;
    int bytes = 0;
#pragma unroll 1
    for (int i = 0; pass.operand != Operand::kNone && i < slabs; ++i) {
      const Spot slab = tile.slabs[warpgroup][i];
      if (!slab.exists || row >= pass.group_rows) continue;
      ptx::wait_until_stores_have_read(slabs - 1 - i);
      ptx::load_box(boxes + i * box_bytes, pass.extra_map, handover.emptied(0), slab.first_case, row, slab.x, slab.y,
                    group);
      bytes += box_bytes;
    }
    ptx::wait_until_stores_have_read();
    ptx::barrier_expect(handover.emptied(0), bytes);
    ptx::barrier_wait(handover.filled(0), wave % 2);
#pragma unroll 1
    for (int i = 0; i < slabs; ++i) {
      const Spot slab = tile.slabs[warpgroup][i << 2 * shrink];
      const int x = slab.x >> shrink, y = slab.y >> shrink;
      if (slab.exists && row < pass.group_rows) {
        ptx::store_box(pass.target_map, boxes + i * box_bytes, slab.first_case, row, x, y, group);
        if (pass.has_argmax)
          ptx::store_box(pass.extra_map, boxes + pass.argmax_offset() + i * box_bytes / 2, slab.first_case, row, x, y,
                         group);
      }
      ptx::commit_stores();
    }
    space.close_record(wave);
  }
  ptx::wait_until_stores_have_read();
}

template <Ending kEnding>
__global__ void __launch_bounds__(kWarps* kWarpSize, 1) fprop_kernel(const __grid_constant__ FpropPass pass) {
  __shared__ TileRecord records[kRecords];
  const Space space(pass, records);
  const int warp = warp_index();
  if (warp == 0) space.stages().init_barriers(1, kMultiplyingWarps);
  if (warp == 1) space.schedule().init_barriers(kWarpSize, kWarpgroups * kGroupThreads + 1 + kWarpgroups);
  if (warp >= kFirstStoringWarp) space.handover(warp - kFirstStoringWarp).init_barriers(kGroupThreads, 1);
  if (threadIdx.x == kLoadingWarp * kWarpSize) {
    ptx::prefetch_map(pass.weight_map);
    ptx::prefetch_map(pass.image_map);
  }
  zero_spare_lines(pass, space, warp);
  ptx::fence_async_proxy();
  __syncthreads();
  if (warp < kMultiplyingWarps) {
    if constexpr (kEnding != Ending::kShort) ptx::take_registers<kMultiplyingRegisters>();
    multiply<kEnding>(pass, space, warp);
  } else {
    if constexpr (kEnding != Ending::kShort) ptx::give_up_registers<kOtherRegisters>();
    if (warp == kSchedulingWarp) {
      schedule(pass, space);
    } else if (ptx::elect_one()) {
      if (warp != kLoadingWarp) return store(pass, space, warp - kFirstStoringWarp);
      pass.schedule.wrap ? load<true>(pass, space) : load<false>(pass, space);
    }
  }
}

ImageShape group_of(const ImageShape& image, int groups, int shrink = 1) {
  return {image.channels / groups, image.height / shrink, image.width / shrink};
}

// The padding between the pixels is then multiplied like cases, so it must not be summed.
bool may_merge_rows(const FpropProblem& problem, const FpropOperands& operands, const Output& out) {
  const NVMatrix* mask = out.epilogue.mask();
  return MergedRows::suits(operands.images) && MergedRows::suits(out.matrix) &&
         (mask == nullptr || MergedRows::suits(*mask)) &&
         (operands.bias == nullptr || operands.bias->size() == problem.target().channels) &&
         (operands.epilogue.sums == nullptr || operands.images.is_dense());
}

std::pair<Operand, const NVMatrix*> operand_of(const LongEpilogue& epilogue, const Output& out) {
  if (epilogue.norm_inputs != nullptr) return {Operand::kNormInputs, epilogue.norm_inputs};
  if (out.epilogue.mask() != nullptr) return {Operand::kMask, out.epilogue.mask()};
  const NVMatrix* addend = out.epilogue.accumulate ? &out.matrix : epilogue.addend;
  return {addend != nullptr ? Operand::kAddend : Operand::kNone, addend};
}

auto kernel_for(const LongEpilogue& epilogue) {
  if (epilogue.norm_inputs != nullptr) return fprop_kernel<Ending::kThroughNorm>;
  const bool is_long = epilogue.sums != nullptr || epilogue.normalise != nullptr || epilogue.signs != nullptr ||
                       epilogue.neuron.kind != Neuron::Kind::kIdent;
  return is_long ? fprop_kernel<Ending::kLong> : fprop_kernel<Ending::kShort>;
}

}  // namespace

void fprop(const ConvCall& call, const FpropProblem& layer, const FpropOperands& operands, const Output& out) {
  const int multiprocessors =
      std::min(nvmatrix::gpu_info(call.context.device()).multiprocessors, kConvSumParts / kWarpgroups);
  const FpropFreedom freedom{may_merge_rows(layer, operands, out), suits_gathering(layer, operands),
                             operands.epilogue.signs == nullptr, Wrap(layer.shape, call.strips, layer.backward)};
  const FpropPlan plan = choose(fprop_plans(layer, freedom, multiprocessors), call.tile);
  if (plan.gathers) return gathering_fprop(call, *plan.gathers, layer, operands, out);
  const auto merged = plan.merges_rows ? MergedRows::of(layer.shape, layer.cases) : std::nullopt;
  const FpropProblem problem = merged ? merged->problem(layer.backward) : layer;
  const ConvShape& shape = problem.shape;
  const Strips strips(problem, plan, freedom.wrap.sweep_cases());
  const ImageShape source = group_of(problem.source(), shape.groups);
  const ImageShape target = group_of(problem.target(), shape.groups, problem.pooled ? 2 : 1);
  const int row_tiles = nvmatrix::ceil_div(target.channels, plan.row_boxes() * kSliceRows);
  const auto axis = [&](int Extent::* side, int source_length) {
    return Axis(ConvAxis(shape, side), source_length, plan.box.grid.*side, problem.backward);
  };
  const LongEpilogue& epilogue = operands.epilogue;
  const auto [operand, held] = operand_of(epilogue, out);
  const NVMatrix* extra = problem.pooled ? operands.argmax : held;
  const auto map_of_results = [&](const NVMatrix& images) {
    return tensor_map(merged ? MergedRows::view(images, problem.target()) : images.view(), target,
                      {plan.slab_cases, kSliceRows});
  };
  const CUtensorMap target_map = map_of_results(out.matrix);
  const BoxShape weight_box{kLineLength, plan.box.channels, merged ? Extent{plan.box.taps.x, 1} : plan.box.taps,
                            plan.merges_rows};
  const int slice_bytes = kSliceDepth * plan.slab_line_bytes();
  const Axis down = merged ? Axis(ConvAxis(shape, &Extent::y), shape.kernel.y, shape.kernel.y, false)
                           : axis(&Extent::y, source.height);
  const Axis across = axis(&Extent::x, source.width);
  const RunShift shift = merged ? merged->shift(layer.backward) : RunShift{};
  const bool y_first = plan.pooled && plan.slides;
  const auto in_image_map = [&](Extent step) { return y_first ? Extent{step.x, step.y} : step; };
  const bool groups_apart = operands.weights.cols() == target.channels;
  const int planes_per_pixel = !shape.local ? 0 : groups_apart ? shape.groups : 1;
  const int planes_per_tap = problem.backward ? planes_per_pixel : 0;  // each reaches the pixel from another output
  const auto map_of_images = [&](const NVMatrix& images) {
    return tensor_map(images, source, {plan.slab_cases, plan.box.channels, plan.image_pixels(), y_first});
  };
  const NVMatrix images =
      merged ? MergedRows::view(operands.images, problem.source()) : without_gap(operands.images, call.strips);
  const FpropPass pass{
      .weight_map =
          tensor_map(operands.weights, {source.channels, layer.shape.kernel.y, layer.shape.kernel.x}, weight_box),
      .image_map = map_of_images(freedom.wrap.bodies(images)),
      .tail_map = freedom.wrap ? map_of_images(freedom.wrap.tails(images)) : CUtensorMap{},
      .target_map = target_map,
      .extra_map = extra != nullptr ? map_of_results(*extra) : target_map,
      .schedule = {.strips = strips,
                   .down = down,
                   .across = across,
                   .wrap = freedom.wrap,
                   .row_tiles = Divisor(row_tiles),
                   .groups = Divisor(shape.groups),
                   .tiles = checked_count(strips.tiles() * shape.groups * row_tiles),
                   .output_width = shape.output.width,
                   .strip_count = plan.strips,
                   .width = plan.width,
                   .slab_shift = std::countr_zero(static_cast<unsigned>(plan.slab_cases)),
                   .channel_boxes = plan.box.channel_boxes,
                   .slides = plan.slides,
                   .y_first = y_first},
      .bias = BiasRef<float>(operands.bias, layer.target()),
      .normalise = NormalisingRef(epilogue.normalise),
      .sums = ChannelSums(epilogue.sums, call.strips ? call.strips.used_columns() : problem.cases),
      .signs = Signs(epilogue, target, problem.cases),
      .neuron = NeuronPass(epilogue, target, problem.cases),
      .down = {shift.step,
               in_image_map({merged ? 0 : down.source_step.value(), 0}),
               {down.tap_step, 0},
               planes_per_tap * shape.output.width},
      .across = {0, in_image_map({0, across.source_step.value()}), {0, across.tap_step}, planes_per_tap},
      .lead = shift.lead,
      .planes_per_pixel = planes_per_pixel,
      .group_rows = target.channels,
      .output_pixels = static_cast<int>(shape.output.pixels()),
      .operand = operand,
      .groups_apart = groups_apart,
      .rectify = out.epilogue.rectify,
      .pooled = problem.pooled,
      .has_argmax = operands.argmax != nullptr,
      .bias_follows_pixels =
          !shape.local && operands.bias != nullptr && operands.bias->size() != problem.target().channels,
      .slices = plan.slices(),
      .stages = plan.stages(),
      .box_lines = plan.box.lines(),
      .box_channels = plan.box.channels,
      .depth_channels = plan.box.channel_boxes * plan.box.channels,
      .stage_bytes = plan.stage_bytes(),
      .loaded_bytes = plan.loaded_bytes(),
      .weight_box_bytes = plan.weight_box_bytes(),
      .image_box_bytes = plan.image_box_bytes(),
      .image_slice_bytes = slice_bytes * (plan.slides ? plan.rows() : 1),
      .image_loads = plan.image_loads(),
      .images_offset = plan.row_boxes() * plan.weight_box_bytes(),
      .result_bytes = plan.result_bytes(),
      .image_layout = ptx::operand_layout(plan.slab_line_bytes(), plan.slides ? slice_bytes : plan.image_box_bytes())};
  start(call.context, kernel_for(epilogue),
        {static_cast<unsigned>(std::min(pass.schedule.tiles, multiprocessors)), kWarps * kWarpSize,
         SharedSpace::bytes_for(plan.stages() * plan.stage_bytes() + kWarpgroups * plan.result_bytes())},
        pass);
}

}  // namespace cudaconv::sm90
