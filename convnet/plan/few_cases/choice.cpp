#include <algorithm>
#include <numeric>

#include "convnet/plan/few_cases/layouts.h"

namespace convnet::few_cases {
namespace {

// What small kernels reach on an H100. Only their ratios matter.
constexpr double kSecondsPerLaunch = 3e-6;
constexpr double kBytesPerSecond = 2.5e12;
constexpr double kFlopsPerSecond = 4e14;

constexpr Index kPackCases = 8;

// Convolutions are slower on rows that are not whole sectors.
constexpr Index kSectorCases = 16;
constexpr double kSplitSectors = 1.1;

}  // namespace

std::vector<Rewrite> rewrites_for(Index cases, bool only_predicts) {
  if (cases >= kPackCases) return {};
  if (only_predicts) return {pack_channels};
  const auto filling = [&](Index lanes) {
    return [strips = static_cast<int>(lanes / std::gcd(cases, lanes))](Program& program) {
      return fold_into_strips(program, strips);
    };
  };
  return {filling(kPackCases), filling(kSectorCases)};
}

// Padding is moved and multiplied like the rest.
double estimated_seconds(const Program& program) {
  double seconds = 0;
  for (const Op& op : program.ops) {
    double bytes = 0;
    double padding = 1;
    double slowness = 1;
    for (const Use& use : op.operands().uses) {
      if (use.access == Access::kPeek) continue;
      const TensorInfo& info = program.tensors[use.tensor];
      const auto padded = static_cast<double>(NVMatrix::padded_bytes(info.rows, info.cols, info.dtype));
      bytes += padded;
      if (!program.tensors.in_arena(use.tensor) || info.dtype != DType::kBFloat16) continue;
      padding = std::max(padding, padded / static_cast<double>(info.bytes()));
      if (nvmatrix::round_up(info.cols, kPackCases) % kSectorCases != 0) slowness = kSplitSectors;
    }
    seconds +=
        kSecondsPerLaunch + bytes / kBytesPerSecond + op.flops(program.tensors) * padding * slowness / kFlopsPerSecond;
  }
  return seconds;
}

}  // namespace convnet::few_cases
