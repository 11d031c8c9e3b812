// gpu/gathering_wgrad.cuh, on mma.sync.
#include "cudaconv/gpu/gathering_wgrad.cuh"
#include "cudaconv/sm80/kernels.h"
namespace cudaconv::sm80 {
namespace {

using gathered_wgrad::Pass;
using gathered_wgrad::Work;

constexpr int kStepPacks = kStepDepth / kPackLanes;

// Calls visit(place in the bank, sum) for each of the thread's sums that has one.
template <class Engine, class Visit>
__device__ __forceinline__ void for_each_sum(const Pass& pass, const Work& work, const WarpSums& sums,
                                             const Visit& visit) {
  const int filter = Engine::warp_row() + threadIdx.x % kWarpSize / 4;
  const int first_row = work.column_tile * Engine::kColumns + Engine::warp_column() + threadIdx.x % 4 * 2;
#pragma unroll
  for (int j = 0; j < kWarpSide / 4; ++j) {
    const int row = first_row + j / 2 * 8 + j % 2;
    if (row >= pass.g.bank_rows) break;
    float* const place = pass.banks.address(work.part, row, work.first_filter + filter);
#pragma unroll
    for (int i = 0; i < kWarpSide / 8; ++i) {
      if (filter + 8 * i < work.filters) visit(place[8 * i], sums[i / 2][j / 2][i % 2 * 2 + j % 2]);
    }
  }
}

template <class Engine, bool kRagged>
__global__ void __launch_bounds__(Engine::kThreads, Engine::kBlocks) wgrad_kernel(const __grid_constant__ Pass pass) {
  const Work work = work_of_block(pass, Engine::kRows);
  gathered_wgrad::Loader<Engine, kRagged> loader(pass, work);
  await_earlier_kernels();
  WarpSums sums = {};
  Engine::multiply(loader.steps(), loader, sums);
  loader.store_biases();
  if (pass.banks.accumulate) {
    for_each_sum<Engine>(pass, work, sums, [](float& place, float sum) { place += sum; });
  } else {
    for_each_sum<Engine>(pass, work, sums, [](float& place, float sum) { place = sum; });
  }
}

struct Cut {
  Index parts;
  double cycles;
};

// The parts fill one or two waves. More would end more evenly, but in a step other kernels fill the last.
Cut best_cut(const ConvShape& shape, Index packs, const Tile& tile, int multiprocessors) {
  constexpr int kMostWaves = 2;
  constexpr double kPerBankByte = 0.0008;
  Cut best{1, HUGE_VAL};
  const Index tiles =
      Index{shape.groups} * ceil_div(shape.group_filters(), tile.rows) * ceil_div(shape.bank_rows(), tile.columns);
  const Index steps = ceil_div(shape.output.pixels() * packs, kStepPacks);
  for (int waves = 0; waves <= kMostWaves * tile.blocks; ++waves) {
    const Index parts =
        shape.local ? shape.output.pixels() : std::clamp<Index>(waves * multiprocessors / tiles, 1, steps);
    const Index bank_bytes = parts > 1 && !shape.local ? 4 * parts * shape.bank_rows() * shape.output.channels : 0;
    // Of two blocks on a multiprocessor, a last one that is alone takes as long.
    const bool pairs = tile.blocks == 2 && tiles * parts > multiprocessors;
    const Index blocks = pairs ? round_up(tiles * parts, Index{2} * multiprocessors) : tiles * parts;
    const double cycles =
        tile.cycles(blocks, static_cast<double>(ceil_div(steps, parts)), tile.per_wgrad_step, multiprocessors) +
        static_cast<double>(bank_bytes) * kPerBankByte;
    if (cycles < best.cycles) best = {parts, cycles};
  }
  return best;
}

}  // namespace

void wgrad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, const NVMatrix* db,
           bool accumulate) {
  const ConvShape& shape = call.shape;
  const int multiprocessors = nvmatrix::gpu_info(x.device()).multiprocessors;
  const auto cut_of = [&](const Tile& tile) { return best_cut(shape, pack_count(x), tile, multiprocessors); };
  const int chosen = choose_tile(call.tile, [&](const Tile& tile) { return cut_of(tile).cycles; });
  const Tile& tile = kTiles.at(chosen);
  with_tile(chosen, [&]<int kTile>() {
    gathered_wgrad::launch(
        call,
        x.cols() % kPackLanes != 0 ? wgrad_kernel<Engine<kTile, false>, true>
                                   : wgrad_kernel<Engine<kTile, false>, false>,
        {tile.rows, tile.columns, cut_of(tile).parts, kStepPacks, tile.threads(), tile.shared_bytes()}, x, dy,
        {dw, db, accumulate});
  });
}

}  // namespace cudaconv::sm80
