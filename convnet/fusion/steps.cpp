// Rules that move an elementwise operation into a neighbour whose kernel has a slot for it.
#include <algorithm>

#include "convnet/fusion/rules.h"
#include "convnet/ops/pointwise.h"

namespace convnet::rule {
namespace {

// The operation's Result, if that is just this tensor and the steps fit after those that it has.
const Result* open_result(Rewriter& program, const std::optional<Position>& op, Tensor tensor, const Steps& steps) {
  const Result* result = op ? (*op)->operands().result : nullptr;
  const bool is_open = result != nullptr && program.tensors().same(*result, tensor) &&
                       fit(result->after + steps, (*op)->epilogue(program.backend()));
  return is_open ? result : nullptr;
}

// Has `source` write its values plus `other` to where `sum` did. Either of the two moves to the other.
bool add_in(Rewriter& program, const std::optional<Position>& source, Tensor term, Tensor other, Position sum) {
  Result total = sum->as<op::Pointwise>()->y;
  const Steps steps = Steps{step::Add{other}} + total.after;
  const Result* own = open_result(program, source, term, steps);
  if (!source || own == nullptr || own->accumulate) return false;
  const bool sinks = program.is_free_between(*source, sum, (*source)->operands());
  if (!sinks && !program.is_free_between(*source, sum, sum->operands())) return false;
  // A kernel may read a value long after it has written another, and the other way round.
  const auto is_in_the_way = [&](const Use& use) {
    return use.tensor.id != own->id && (program.tensors().overlap(use.tensor, total) ||
                                        (use.writes() && program.tensors().overlap(use.tensor, other)));
  };
  if (std::ranges::any_of((*source)->operands().uses, is_in_the_way)) return false;
  total.accumulate = false;
  total.after = own->after + steps;
  program.replace(*source, (*source)->with_result(total));
  if (sinks) program.move(*source, sum);
  program.erase(sum);
  return true;
}

}  // namespace

// The producer does the step in place, and the operation is left as a copy.
bool step_into_epilogue(Rewriter& program, Position op) {
  const auto* pointwise = op->as<op::Pointwise>();
  if (pointwise == nullptr || pointwise->y.accumulate) return false;
  const Steps steps = (pointwise->is_copy() ? Steps{} : Steps{pointwise->step}) + pointwise->y.after;
  if (steps.empty()) return false;
  const std::optional<Position> source = program.sole_source(op, pointwise->x);
  const Result* own = open_result(program, source, pointwise->x, steps);
  if (!source || own == nullptr || !program.is_free_between(*source, op, {steps})) return false;
  // What the steps read must be there before the producer starts.
  for (const Use& use : Operands{steps}.uses) {
    if (program.writer(op, use.tensor) == source) return false;
  }
  Result result = *own;
  result.after = result.after + steps;
  program.replace(*source, (*source)->with_result(result));
  program.replace(op, op::copy(pointwise->x, Tensor(pointwise->y)));
  return true;
}

// y += x, where the producer of either term can add the other.
bool add_into_epilogue(Rewriter& program, Position op) {
  const auto* sum = op->as<op::Pointwise>();
  if (sum == nullptr || !sum->is_copy() || !sum->y.accumulate || program.tensors().overlap(sum->x, sum->y))
    return false;
  const Tensor x = sum->x;
  const Tensor y = sum->y;
  const std::optional<Position> start = program.writer(op, y);
  if (add_in(program, start, y, x, op)) return true;
  // A sum that starts as a copy can read the original.
  const auto* copy = value_at<op::Pointwise>(start);
  if (start && copy != nullptr && copy->is_copy() && copy->y.is_plain() && program.tensors().same(copy->y, y) &&
      program.is_free_between(*start, op, copy->operands())) {
    if (!add_in(program, program.sole_source(op, x), x, copy->x, op)) return false;
    program.erase(*start);
    return true;
  }
  return add_in(program, program.sole_source(op, x), x, y, op);
}

}  // namespace convnet::rule
