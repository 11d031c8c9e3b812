// The operations that move the clock, and that stop it.
#pragma once

#include "convnet/kernels/clock.h"
#include "convnet/ops/op.h"

namespace convnet::op {

struct AdvanceClock {
  static constexpr const char* kName = "advance_clock";

  InOut clock;
  Index cases;
  bool counts_step;

  Operands operands() const { return {clock}; }
  void run(const Launch& on) const { advance_clock(on.context, on[clock], cases, counts_step); }
};

/// The halt lies right after the clock, through which the kernel writes it.
struct HaltUnlessFinite {
  static constexpr const char* kName = "halt_unless_finite";

  Peek clock, cost_sums;
  Index column;
  InOut halt;

  Operands operands() const { return {halt, clock, cost_sums}; }
  void run(const Launch& on) const {
    halt_unless_finite(on.context, on[clock], on[cost_sums].slice_cols(column, column + 1));
  }
};

}  // namespace convnet::op
