// What the trainer's kernels share.
#pragma once

#include "convnet/errors.h"
#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/math.h"
#include "nvmatrix/kernel/pack.h"

namespace convnet {

using nvmatrix::Real;
using nvmatrix::with_float_type;
using namespace nvmatrix::kernel;

/// A gradient that is written element by element.
template <class T>
struct GradientRef {
  GradientRef(const NVMatrix& matrix, bool accumulates) : ref(matrix), accumulate(accumulates) {}

  NVMATRIX_HD void put(Index row, Index col, Real<T> value) const {
    ref.set(row, col, accumulate ? ref.get(row, col) + value : value);
  }

  Ref<T> ref;
  bool accumulate;
};

/// Joins term(row) over 0..rows-1 across a team, starting from `identity`.
template <class Team, class Value, class Combine, class Term>
NVMATRIX_HD Value over_rows(Team team, Index rows, Value identity, Combine combine, const Term& term) {
  for (Index row = team.rank(); row < rows; row += team.size())
    identity = combine(identity, static_cast<Value>(term(row)));
  return team.reduce(identity, combine);
}

/// Calls `body.operator()<R>()` with float or double.
template <class Body>
void with_real_type(DType dtype, Body&& body) {
  dtype == DType::kFloat64 ? body.template operator()<double>() : body.template operator()<float>();
}

}  // namespace convnet
