// Runs one functor on the CPU or the GPU, so that its maths is written once.
// A source that includes this goes through nvcc where there is one, and through the C++ compiler otherwise.
#pragma once

#include <algorithm>
#include <bit>

#include "nvmatrix/context.h"
#include "nvmatrix/cpu/parallel.h"

#ifdef __CUDACC__
#include "nvmatrix/kernel/launch_gpu.cuh"
#endif

namespace nvmatrix::kernel {

// Enough work for a CPU task to outweigh handing it out.
inline constexpr Index kCallsPerTask = 2048;

/// The CPU's team: one thread does all of an item's work.
struct SoloTeam {
  static constexpr NVMATRIX_HD int rank() { return 0; }
  static constexpr NVMATRIX_HD int size() { return 1; }
  template <class Value, class Combine>
  static NVMATRIX_HD Value reduce(Value value, Combine /*combine*/) {
    return value;
  }
};

/// Calls body(row, col) once for each cell of a grid. On the GPU, neighbouring columns are neighbouring threads.
template <class Body>
void launch(Context& context, Index rows, Index cols, const Body& body) {
  if (rows == 0 || cols == 0) return;
#ifdef __CUDACC__
  if (context.on_gpu()) return launch_on_gpu(context, rows, cols, body);
#else
  static_cast<void>(context);
#endif
  cpu::parallel_for(rows, ceil_div(kCallsPerTask, cols), [&](Index begin, Index end) {
    const Body local = body;  // a copy that stores cannot alias, so its fields stay in registers
    for (Index row = begin; row < end; ++row) {
      for (Index col = 0; col < cols; ++col) local(row, col);
    }
  });
}

/// Calls body(team, item) on every member of a team, for each item. The members share out about `work` steps by
/// team.rank() and team.size(), and join their results with team.reduce(), in an order that depends only on `work`.
template <class Body>
void launch_teams(Context& context, Index items, Index work, const Body& body) {
  if (items == 0) return;
#ifdef __CUDACC__
  if (context.on_gpu()) return launch_teams_on_gpu(context, items, work, body);
#else
  static_cast<void>(context);
#endif
  cpu::parallel_for(items, ceil_div(kCallsPerTask, std::max<Index>(work, 1)), [&](Index begin, Index end) {
    for (Index item = begin; item < end; ++item) body(SoloTeam{}, item);
  });
}

}  // namespace nvmatrix::kernel
