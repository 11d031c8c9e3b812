// gpu/gathering_wgrad.cuh, on wgmma. It is for layers that TMA loads badly: those whose rows cannot merge, and are
// short or start inside a sector. All threads fetch, while the tensor cores multiply an earlier stage.
#include "cudaconv/gpu/gathering_wgrad.cuh"

#include "cudaconv/sm90/kernels.h"
#include "cudaconv/sm90/ptx/shared.cuh"
#include "cudaconv/sm90/ring.cuh"

namespace cudaconv::sm90 {
namespace {

using gathered_wgrad::Pass;
using gathered_wgrad::Work;

constexpr int kThreads = 2 * kGroupThreads;
constexpr int kStepPacks = GatheringWgradTile::kStepPacks;

// A stage is a line for each row, and then for each column. The warpgroups halve the rows, or else the columns.
template <int kIndex>
struct Tile {
  static constexpr int kRows = kGatheringWgradTiles[kIndex].rows;
  static constexpr int kColumns = kGatheringWgradTiles[kIndex].columns;
  static constexpr int kStages = kGatheringWgradTiles[kIndex].stages();
  static constexpr int kStageBytes = kGatheringWgradTiles[kIndex].stage_bytes();
  static constexpr int kOwnColumns = kRows == kSliceRows ? kColumns / 2 : kColumns;

  template <int kLines>
  struct Operand {
    static constexpr int kPacks = kStepPacks;
    static constexpr int kLineStep = kThreads / kPacks;
    static constexpr int kFetches = kLines / kLineStep;

    static __device__ int pack() { return threadIdx.x % kPacks; }
    static __device__ int line(int fetch = 0) { return threadIdx.x / kPacks + fetch * kLineStep; }
    static __device__ SharedAddress place(SharedAddress first, int fetch) {
      return first + fetch * kLineStep * kLineBytes;
    }
  };

  using A = Operand<kRows>;
  using B = Operand<kColumns>;

  static __device__ int own_row() { return kRows == kSliceRows ? 0 : warp_index() / kGroupWarps * kSliceRows; }
  static __device__ int own_column() { return kRows == kSliceRows ? warp_index() / kGroupWarps * kOwnColumns : 0; }
};

// A stage is fetched again two steps after it was started, since only then is everyone known to have finished it.
template <class Tile, class Loader, int kSums>
__device__ __forceinline__ void multiply(Loader& loader, float (&sums)[kSums]) {
  constexpr int kAhead = Tile::kStages - 2;
  constexpr int kSliceBytes = kSliceDepth * sizeof(BFloat16);
  constexpr std::uint64_t kLayout = ptx::operand_layout(kLineBytes, 16);
  const SharedAddress ring = SharedSpace().boxes;
  const SharedAddress own_pack = ring + ptx::swizzled(Tile::A::line(), Tile::A::pack());
  const std::uint64_t gradients = ptx::operand_after(kLayout, ring + Tile::own_row() * kLineBytes);
  const std::uint64_t images = ptx::operand_after(kLayout, ring + (Tile::kRows + Tile::own_column()) * kLineBytes);
  const auto after = [](int stage) {
    return stage == (Tile::kStages - 1) * Tile::kStageBytes ? 0 : stage + Tile::kStageBytes;
  };
  int stage = 0, free_stage = 0;
  const auto fetch = [&] {
    loader.fetch(own_pack + free_stage, own_pack + free_stage + Tile::kRows * kLineBytes);
    sm80::ptx::commit_copies();
    loader.advance();
    free_stage = after(free_stage);
  };
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i) fetch();
  ptx::pin(sums);
#pragma unroll 1
  for (int steps = loader.steps(); steps > 0; --steps, stage = after(stage)) {
    sm80::ptx::wait_for_copies<kAhead - 1>();
    ptx::fence_async_proxy();
    __syncthreads();
    start_slices<kLineLength / kSliceDepth, false>(sums, ptx::operand_after(gradients, stage), kSliceBytes,
                                                   ptx::operand_after(images, stage), kSliceBytes);
    fetch();
    loader.inspect(own_pack + stage);
    ptx::wgmma_wait<1>();
  }
  ptx::wgmma_wait<0>();
  ptx::pin(sums);
  sm80::ptx::wait_for_copies<0>();
}

// Calls visit(place in the bank, sum) for each of the thread's sums that has one.
template <class Tile, int kSums, class Visit>
__device__ __forceinline__ void for_each_sum(const Pass& pass, const Work& work, const float (&sums)[kSums],
                                             const Visit& visit) {
  const int filter = Tile::own_row() + warp_index() % kGroupWarps * kRowsPerWarp + lane_index() / 4;
  const int first_row = work.column_tile * Tile::kColumns + Tile::own_column() + lane_index() % 4 * 2;
  float* const origin = pass.banks.address(work.part, first_row, work.first_filter + filter);
  const int rows = pass.g.bank_rows - first_row;
#pragma unroll
  for (int i = 0; i < kSums; ++i) {
    const int row = i / 4 * 8 + i % 2, further = i / 2 % 2 * 8;
    if (row < rows && filter + further < work.filters) visit(origin[row * pass.banks.stride + further], sums[i]);
  }
}

template <class Tile>
__global__ void __launch_bounds__(kThreads, 1) gathering_wgrad_kernel(const __grid_constant__ Pass pass) {
  const Work work = work_of_block(pass, Tile::kRows);
  gathered_wgrad::Loader<Tile, true> loader(pass, work);
  await_earlier_kernels();
  float sums[Tile::kOwnColumns / 2] = {};
  multiply<Tile>(loader, sums);
  loader.store_biases();
  if (pass.banks.accumulate) {
    for_each_sum<Tile>(pass, work, sums, [](float& place, float sum) { place += sum; });
  } else {
    for_each_sum<Tile>(pass, work, sums, [](float& place, float sum) { place = sum; });
  }
}

}  // namespace

void gathering_wgrad(const ConvCall& call, const GatheringWgradCut& cut, const NVMatrix& x, const NVMatrix& dy,
                     const ParameterGrads& grads) {
  const auto kernels = []<int... kIndex>(std::integer_sequence<int, kIndex...> /*tiles*/) {
    return std::array{gathering_wgrad_kernel<Tile<kIndex>>...};
  }(std::make_integer_sequence<int, kGatheringWgradTiles.size()>{});
  const GatheringWgradTile& tile = kGatheringWgradTiles.at(cut.tile);
  gathered_wgrad::launch(call, kernels.at(cut.tile),
                         {tile.rows, tile.columns, cut.parts, kStepPacks, kThreads,
                          SharedSpace::bytes_for(tile.stages() * tile.stage_bytes())},
                         x, dy, grads);
}

}  // namespace cudaconv::sm90
