// The random numbers of an operation, which follow from the step counter on the device.
#pragma once

#include "convnet/kernels/clock.h"
#include "convnet/ops/launch.h"

namespace convnet {

struct RandomSource {
  Peek clock;
  std::uint32_t stream;
  Index first_case;

  cudaconv::StepKey key(const Launch& on) const {
    return {&static_cast<const Clock*>(on[clock].bytes())->state, stream, first_case};
  }
};

}  // namespace convnet
