// The counters that a replayed step reads and moves on, in device memory.
#pragma once

#include "convnet/errors.h"
#include "cudaconv/step_key.h"

namespace convnet {

struct Clock {
  cudaconv::StepState state;
  Index rate_row = 0;  // of the rate table, which the host fills for a run of steps at a time
};

/// One learning rate, as a kernel finds it.
struct RateRef {
  RateRef(const NVMatrix& clock_bytes, const NVMatrix& table, Index column)
      : clock(static_cast<const Clock*>(clock_bytes.bytes())),
        first(table.data<double>() + column),
        stride(table.stride()) {}

  NVMATRIX_HD double get() const { return first[clock->rate_row * stride]; }

  const Clock* clock;
  const double* first;
  Index stride;
};

/// Moves on to the next minibatch, and with `count_step` to the next step's random numbers and rates.
void advance_clock(Context& context, const NVMatrix& clock, Index cases, bool count_step);

}  // namespace convnet
