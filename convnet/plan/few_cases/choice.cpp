#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "convnet/plan/few_cases/layouts.h"
#include "convnet/plan/long_rows.h"
#include "convnet/plan/ragged_strips.h"
#include "cudaconv/fused_conv.h"
#include "cudaconv/sm90/boxes.h"

namespace convnet::few_cases {
namespace {

using cudaconv::sm90::kSectorCases;

// What small kernels reach on an H100. Only their ratios matter.
constexpr double kSecondsPerLaunch = 3e-6;
constexpr double kBytesPerSecond = 2.5e12;
constexpr double kFlopsPerSecond = 4e14;

constexpr Index kPackCases = 8;

// Convolutions are slower on rows that are not whole sectors.
constexpr double kSplitSectors = 1.1;

// Those that are worth trying.
std::vector<std::function<bool(Program&)>> rewrites_for(Index cases, bool only_predicts) {
  if (cases >= kPackCases) return {};
  if (only_predicts) return {pack_channels};
  std::vector<std::function<bool(Program&)>> rewrites;
  const auto filling = [&](Index lanes) { return lanes / std::gcd(cases, lanes); };
  // Fewer strips than fill the lanes leave some empty, but divide the rows of more layers.
  const auto fitting = [&](Index lanes) { return static_cast<Index>(std::bit_floor<std::uint64_t>(lanes / cases)); };
  for (const Index strips :
       std::set{filling(kPackCases), filling(kSectorCases), fitting(kPackCases), fitting(kSectorCases)}) {
    if (strips == 1) continue;
    rewrites.emplace_back([strips](Program& program) { return fold_into_strips(program, static_cast<int>(strips)); });
  }
  return rewrites;
}

// Of a fused program, in a rough way that serves to compare its layouts. Padding is moved and multiplied like the rest.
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
      if (cudaconv::sm90::splits_sectors(info.cols)) slowness = kSplitSectors;
    }
    seconds +=
        kSecondsPerLaunch + bytes / kBytesPerSecond + op.flops(program.tensors) * padding * slowness / kFlopsPerSecond;
  }
  return seconds;
}

}  // namespace

Program fused_in_best_layout(const std::function<Program()>& make, Index cases, bool only_predicts, Fusion fusion,
                             Backend backend) {
  Program best = make();
  if (backend == Backend::kSm90 && fusion > Fusion::kExact && lengthen_rows(best)) {
    fuse(best, fusion, backend);
    if (takes_long_rows(best)) return best;
    best = make();
  }
  fuse(best, fusion, backend);
  if (!cudaconv::has_tensor_cores(backend) || fusion <= Fusion::kExact) return best;
  if (backend == Backend::kSm90 && cases >= kPackCases) {
    move_to_strips(best, {best_strip_count(best, cases, backend), static_cast<int>(cases)}, backend);
    align_input_of_stem(best);
  }
  for (const auto& rewrite : rewrites_for(cases, only_predicts)) {
    Program other = make();
    if (!rewrite(other)) continue;
    fuse(other, fusion, backend);
    if (estimated_seconds(other) < estimated_seconds(best)) best = std::move(other);
  }
  return best;
}

}  // namespace convnet::few_cases
