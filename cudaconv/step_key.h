// What makes a training step's random numbers: they depend on this key, the case's place in the minibatch and the
// element, and on nothing else.
#pragma once

#include "nvmatrix/random.h"

namespace cudaconv {

struct StepKey {
  nvmatrix::RandomKey key;
  const nvmatrix::Index* step;  // on the operation's device, so that a replayed graph draws new numbers
  nvmatrix::Index first_case = 0;  // the place of column 0 in the whole minibatch
};

}  // namespace cudaconv
