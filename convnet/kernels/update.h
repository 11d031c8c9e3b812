// The weight update. Operands are whole matrices of float32 or float64, as the parameter store makes them.
#pragma once

#include <span>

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

/// With g the mean gradient and w the weights. docs/configs.md has the formulas too.
struct Optimizer {
  enum class Kind : std::uint8_t {
    kSgd,       // increments = momentum * increments - rate * (g + decay * w);  w += increments
    kNesterov,  // h = g + decay * w;  increments = momentum * increments + h;  w -= rate * (h + momentum * increments)
    kAdamW,     // the increments are the mean gradient, and the squares its mean square
    kMuon,      // as kNesterov with h = g, but the step is made nearly orthogonal, and w -= rate * decay * w
  };

  Kind kind = Kind::kSgd;
  double momentum = 0;
  double decay = 0;
  double beta2 = 0;
  int muon_rounds = 0;
  double muon_norm = 0;

  bool is_sgd() const { return kind == Kind::kSgd || kind == Kind::kNesterov; }
};

struct UpdateSettings {
  Optimizer optimizer;
  double gradient_scale;
  bool gradient_has_rate;  // its parts were scaled by add_at_rate()
  bool clears_gradient;    // for one that accumulates over several passes
};

struct UpdateStep : UpdateSettings {
  RateRef rate;
};

struct UpdateState {
  const NVMatrix& values;
  const NVMatrix& increments;
  const NVMatrix* narrow;  // if not null, gets the new values in bfloat16
};

/// For kSgd and kNesterov.
void sgd_update(Context& context, const UpdateStep& step, const NVMatrix& gradient, const UpdateState& state);

struct VectorUpdate {
  UpdateStep step;
  const NVMatrix& gradient;
  UpdateState state;
};

/// A kernel's arguments may take 4 KiB.
inline constexpr int kMostVectorUpdates = 20;

/// The same for several single rows of one type, in one launch.
void sgd_updates(Context& context, std::span<const VectorUpdate> updates);

/// The same for the gradient x * transpose(dy), which is never stored. Its factors are aligned bfloat16 matrices, on
/// a GPU that can run the sm80 or the sm90 back end.
void sgd_update_by_product(Context& context, const UpdateStep& step, const NVMatrix& x, const NVMatrix& dy,
                           const UpdateState& state);

/// The step's number, which corrects the means for their start at 0, is (step * passes + pass + 1) / period.
struct UpdateCount {
  Index passes, pass, period;
};

void adamw_update(Context& context, const UpdateStep& step, UpdateCount count, const NVMatrix& gradient,
                  const UpdateState& state, const NVMatrix& squares);

/// Memory that a Muon step works in: two matrices like the weights and two squares of their shorter side, all in the
/// type of the products, and a row of two in the weights' type.
struct MuonSpace {
  const NVMatrix &step, &next_step, &gram, &polynomial, &norms;
};

/// It spoils the gradient.
void muon_update(Context& context, const UpdateStep& step, const NVMatrix& gradient, const UpdateState& state,
                 const MuonSpace& space);

void constrain(Context& context, const Constraint& constraint, const NVMatrix& values, const NVMatrix* narrow);

/// gradient (+)= rate * part, for parts that come at different rates: from several layers, or from several steps.
void add_at_rate(Context& context, const NVMatrix& part, RateRef rate, const NVMatrix& gradient, bool accumulate);

}  // namespace convnet
