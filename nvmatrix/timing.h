// Timing of work that is too short to time by itself.
#pragma once

#include <functional>

#include "nvmatrix/context.h"

namespace nvmatrix {

/// On a GPU the work is captured once, several times over, so that the host's cost of launching it is left out.
/// It must have run once before, so that its textures and handles exist.
class Timer {
 public:
  Timer(Context& context, std::function<void()> work);

  /// For one run of the work, as the mean over a few milliseconds of runs.
  double seconds();

 private:
  double seconds_for(int rounds);

  Context& context_;
  std::function<void()> work_;
  std::shared_ptr<void> graph_;
  int rounds_ = 0;
};

}  // namespace nvmatrix
