#include "convnet/kernels/clock.h"

#include "convnet/kernels/common.h"

namespace convnet {
namespace {

struct AdvanceClock {
  Clock* clock;
  Index cases, steps;

  NVMATRIX_HD void operator()(Index /*row*/, Index /*col*/) const {
    clock->state.cursor += cases;
    clock->state.step += steps;
    clock->rate_row += steps;
  }
};

struct HaltUnlessFinite {
  Clock* clock;
  const double* cost;

  NVMATRIX_HD void operator()(Index /*row*/, Index /*col*/) const {
    if (!clock->halt && !std::isfinite(*cost)) clock->halt = {clock->state.step, clock->state.cursor};
  }
};

}  // namespace

void advance_clock(Context& context, const NVMatrix& clock, Index cases, bool count_step) {
  launch(context, 1, 1, AdvanceClock{static_cast<Clock*>(clock.bytes()), cases, count_step ? 1 : 0});
}

void halt_unless_finite(Context& context, const NVMatrix& clock, const NVMatrix& cost_sums) {
  launch(context, 1, 1, HaltUnlessFinite{static_cast<Clock*>(clock.bytes()), cost_sums.data<double>()});
}

}  // namespace convnet
