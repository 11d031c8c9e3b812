// Where a run stands, and the random numbers that follow from it. They depend on the seed, the step, the stream, the
// case's place in the minibatch and the element, and on nothing else.
#pragma once

#include "cudaconv/image.h"
#include "nvmatrix/kernel/philox.h"

namespace cudaconv {

/// Lives on the operation's device, so that a replayed graph sees it change.
struct StepState {
  std::uint64_t seed = 0;
  Index step = 0;
  Index cursor = 0;  // the first case of the minibatch, in its data set
};

struct StepKey {
  const StepState* state;
  std::uint32_t stream = 0;  // tells the layers apart
  Index first_case = 0;      // the place of column 0 in the whole minibatch

  NVMATRIX_HD nvmatrix::kernel::RandomWords words(Index row, Index col) const {
    return nvmatrix::kernel::random_words(state->seed, stream, state->step, row, col);
  }
};

}  // namespace cudaconv
