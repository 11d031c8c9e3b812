// How far a net has come through a data set.
#pragma once

#include <functional>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

struct SweepState {
  Index cases = 0;
  Index done = 0;
  std::vector<double> sums;  // of every cost layer's numbers, over the cases done
};

/// Called a few times a second with the number of cases done. It may throw to stop: only whole steps have then run.
using Poll = std::function<void(Index cases)>;

}  // namespace convnet
