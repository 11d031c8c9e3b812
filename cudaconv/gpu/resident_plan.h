// How a block is laid out in the kernels of conv1x1.h, whose weights are resident in shared memory. Plain host code.
//
// A channel's pixels and cases are one run of columns, of which a step takes a line of 64. A warpgroup has 64 rows of
// the result, and a warp 16 of those. A block keeps its weights, and takes every so many steps: that is its part.
#pragma once

#include <array>
#include <vector>

#include "cudaconv/conv1x1.h"
#include "cudaconv/conv_backend.h"

namespace cudaconv::resident {

inline constexpr int kLineBytes = 128;
inline constexpr int kWarpRows = 16;
inline constexpr int kGroupRows = 64;
inline constexpr int kBoxBytes = kGroupRows * kLineBytes;
inline constexpr int kAlignment = 1024;  // of the swizzle
inline constexpr int kMostStages = 5;
inline constexpr int kFactorBytes = 16;  // of each line that has a prologue

/// There is a backward kernel for each of these numbers of filters, and a layer takes the first that is enough.
inline constexpr std::array kFilterCounts{32, 64, 96, 128, 160, 192, 256};
inline constexpr int kMostFiltersForAnyNeuron = 64;
inline constexpr int kMostFiltersWithoutDw = 128;  // up to here, there is a second kernel that makes only dx

/// What a multiprocessor has the registers for.
constexpr int resident_backward_warpgroups(int filters, bool has_dw) {
  return !has_dw && filters <= kMostFiltersWithoutDw ? 4 : filters <= 96 ? 3 : 2;
}
inline constexpr int kResidentForwardWarpgroups = 4;

/// Shared memory holds what stays, then the stages, and then the factors of a prologue.
struct Plan {
  int warpgroups;
  int tiles, tile_rows;  // blocks that share a part's steps, and the rows of each
  int kept_bytes, stage_bytes, factor_bytes;
  int stages = 2;
  int blocks = 1;  // on each multiprocessor

  constexpr int shared_bytes() const { return kAlignment + kept_bytes + stages * stage_bytes + factor_bytes; }
};

/// The kernel's number of filters. A stage has a line of dy for each, then those of y, if any, and then those of x.
int padded_filters(const ConvShape& shape);

/// Its shared memory.
Index multiprocessor_bytes(nvmatrix::Device device);

/// The best comes first, and none means that the layer does not fit. `shared_bytes` are a multiprocessor's.
std::vector<Plan> forward_plans(Backend backend, const ConvShape& shape, Index shared_bytes);
std::vector<Plan> backward_plans(Backend backend, const ConvShape& shape, bool through_norm, bool has_dw,
                                 Index shared_bytes);

struct Conv1x1Kernels {
  void (*forward)(const ConvCall& call, const Plan& plan, const NVMatrix& x, const Normalising* before,
                  const NVMatrix& weights, const NVMatrix& y, const NVMatrix* sums);
  void (*backward)(const ConvCall& call, const Plan& plan, const Conv1x1Grads& grads);
};

// Null if the build left the back end out.
const Conv1x1Kernels* sm80_kernels();
const Conv1x1Kernels* sm90_kernels();

}  // namespace cudaconv::resident
