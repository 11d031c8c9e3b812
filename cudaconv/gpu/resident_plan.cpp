#include "cudaconv/gpu/resident_plan.h"

#include <algorithm>

#include "nvmatrix/gpu.h"

namespace cudaconv::resident {
namespace {

using nvmatrix::ceil_div;
using nvmatrix::round_up;

constexpr int kReservedBytes = 1024;  // by CUDA, for each block

// As many blocks as can have two stages each, and then as many stages as those have room for.
void add_if_it_fits(std::vector<Plan>& plans, Plan plan, int resident_warpgroups, Backend backend, Index shared_bytes) {
  const int most_bytes = (backend == Backend::kSm90 ? 227 : 99) * 1024;
  if (plan.shared_bytes() > most_bytes) return;
  const int most_blocks = static_cast<int>(std::clamp<Index>(shared_bytes / (plan.shared_bytes() + kReservedBytes), 1,
                                                             resident_warpgroups / plan.warpgroups));
  for (plan.blocks = most_blocks; plan.blocks >= 1; --plan.blocks) {
    const Index room = std::min<Index>(most_bytes, shared_bytes / plan.blocks - kReservedBytes);
    plan.stages = static_cast<int>(
        std::clamp<Index>(plan.stages + (room - plan.shared_bytes()) / plan.stage_bytes, 2, kMostStages));
    plans.push_back(plan);
  }
}

}  // namespace

Index multiprocessor_bytes(nvmatrix::Device device) {
  return static_cast<Index>(nvmatrix::gpu_info(device).shared_bytes) + kReservedBytes;
}

int padded_filters(const ConvShape& shape) { return *std::ranges::lower_bound(kFilterCounts, shape.output.channels); }

// A stage has a box of x for each warpgroup. Each keeps a box of weights for every box of x, and one for its results.
std::vector<Plan> forward_plans(Backend backend, const ConvShape& shape, Index shared_bytes) {
  constexpr int kMostChannels = 4096;
  const int channels = shape.input.channels, filters = shape.output.channels;
  std::vector<Plan> plans;
  // Two warpgroups fetch x half as often, which counts only if it has many channels.
  const int best = filters > kGroupRows && channels > kGroupRows ? 2 : 1;
  for (const int warpgroups : {best, 3 - best}) {
    if (channels > kMostChannels || filters <= (warpgroups - 1) * kGroupRows) continue;
    const int boxes = round_up(ceil_div(channels, kGroupRows), warpgroups);
    const int rows = warpgroups * kGroupRows;
    add_if_it_fits(plans,
                   {warpgroups, ceil_div(filters, rows), rows, warpgroups * (boxes + 1) * kBoxBytes,
                    warpgroups * kBoxBytes, channels * kFactorBytes},
                   kResidentForwardWarpgroups, backend, shared_bytes);
  }
  return plans;
}

std::vector<Plan> backward_plans(Backend backend, const ConvShape& shape, bool through_norm, bool has_dw,
                                 Index shared_bytes) {
  if (shape.output.channels > kFilterCounts.back()) return {};
  const int channels = shape.input.channels;
  const int filters = padded_filters(shape);
  const int resident = resident_backward_warpgroups(filters, has_dw);
  std::vector<Plan> plans;
  for (int warpgroups = 1; warpgroups <= resident; ++warpgroups) {
    const int tiles = ceil_div(channels, warpgroups * kGroupRows);
    const int rows = round_up(ceil_div(channels, tiles), kWarpRows);
    if (ceil_div(rows, kGroupRows) < warpgroups) continue;
    const int lines = filters + (through_norm ? round_up(shape.output.channels, 8) : 0) + rows;
    add_if_it_fits(plans,
                   {warpgroups, tiles, rows, warpgroups * ceil_div(filters, kGroupRows) * kBoxBytes, lines * kLineBytes,
                    filters * kFactorBytes},
                   resident, backend, shared_bytes);
  }
  // Many warps hide each other's waits. After that, few tiles load dy fewer times.
  std::ranges::stable_sort(plans, {},
                           [](const Plan& plan) { return std::pair(-plan.blocks * plan.warpgroups, plan.tiles); });
  return plans;
}

}  // namespace cudaconv::resident
