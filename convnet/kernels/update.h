// The weight update. Operands are whole matrices of float32 or float64, as the parameter store makes them.
#pragma once

#include "convnet/kernels/clock.h"

namespace convnet {

/// Keeps each filter's norm in bounds after an update. A filter is one column of one bank of rows.
struct Constraint {
  Index bank_rows = 0;
  double ball = 0;  // the L2 norm; 0 for none
  bool ball_only_shrinks = false;
  double spread_min = 0;  // of norm(w - mean) / size
  double spread_max = 0;  // 0 for none

  bool active() const { return ball > 0 || spread_max > 0; }
};

struct SgdSettings {
  double momentum;
  double decay;
  double gradient_scale;
  bool gradient_has_rate;  // its parts were scaled by add_at_rate()
  bool clears_gradient;    // for one that accumulates over several passes
};

struct SgdStep : SgdSettings {
  RateRef rate;
};

struct SgdState {
  const NVMatrix& values;
  const NVMatrix& increments;
  const NVMatrix* narrow;  // if not null, gets the new values in bfloat16
};

/// increments = momentum * increments - rate * (gradient_scale * gradient + decay * values), then values += increments.
void sgd_update(Context& context, const SgdStep& step, const NVMatrix& gradient, const SgdState& state);

/// The same for the gradient x * transpose(dy), which is never stored. Its factors are aligned bfloat16 matrices, on
/// a GPU that can run the sm80 or the sm90 back end.
void sgd_update_by_product(Context& context, const SgdStep& step, const NVMatrix& x, const NVMatrix& dy,
                           const SgdState& state);

void constrain(Context& context, const Constraint& constraint, const NVMatrix& values, const NVMatrix* narrow);

/// gradient (+)= rate * part, for parts that come at different rates: from several layers, or from several steps.
void add_at_rate(Context& context, const NVMatrix& part, RateRef rate, const NVMatrix& gradient, bool accumulate);

}  // namespace convnet
