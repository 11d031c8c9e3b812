// The counters that a replayed step reads and moves on, in device memory.
#pragma once

#include "convnet/errors.h"
#include "cudaconv/step_key.h"

namespace convnet {

/// Where a cost first became NaN or infinite. From then on no weights are updated.
struct Halt {
  Index step = -1;
  Index cursor = 0;

  NVMATRIX_HD explicit operator bool() const { return step >= 0; }
};

struct Clock {
  cudaconv::StepState state;
  Index rate_row = 0;  // of the rate table, which the host fills for a run of steps at a time
  Halt halt{};         // last, since plans take it as a tensor of its own
};

/// One learning rate, as a kernel finds it.
struct RateRef {
  RateRef(const NVMatrix& clock_bytes, const NVMatrix& table, Index column)
      : clock(static_cast<const Clock*>(clock_bytes.bytes())),
        first(table.data<double>() + column),
        stride(table.stride()) {}

  NVMATRIX_HD double get() const { return first[clock->rate_row * stride]; }

  NVMATRIX_HD bool halted() const { return static_cast<bool>(clock->halt); }

  const Clock* clock;
  const double* first;
  Index stride;
};

/// Moves on to the next minibatch, and with `count_step` to the next step's random numbers and rates.
void advance_clock(Context& context, const NVMatrix& clock, Index cases, bool count_step);

/// Sets the clock's halt, unless the first of the float64 `cost_sums` is finite or it is set already.
void halt_unless_finite(Context& context, const NVMatrix& clock, const NVMatrix& cost_sums);

}  // namespace convnet
