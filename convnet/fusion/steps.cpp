// Rules that move an elementwise operation into a neighbour whose kernel has a slot for it.
#include <algorithm>

#include "convnet/fusion/rules.h"
#include "convnet/ops/pointwise.h"
#include "cudaconv/fused_conv.h"

namespace convnet::rule {
namespace {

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

// The Result with a tensor for its ReLU's signs, if its kernel can write them.
std::optional<Result> with_signs(Rewriter& program, Position op, Tensor signs) {
  const Result* own = op->operands().result;
  if (own == nullptr || own->after.empty()) return std::nullopt;
  Result result = *own;
  auto* relu = std::get_if<step::Neuron>(&result.after.back());
  if (relu == nullptr || relu->neuron.kind != cudaconv::Neuron::Kind::kRelu) return std::nullopt;
  relu->signs = signs;
  return fit(result.after, op->epilogue(program.backend())) ? std::optional(result) : std::nullopt;
}

}  // namespace

const Result* open_result(Rewriter& program, const std::optional<Position>& op, Tensor tensor, const Steps& steps) {
  if (!op) return nullptr;
  const Result* result = (*op)->operands().result;
  const bool is_open = result != nullptr && program.tensors().same(*result, tensor) &&
                       fit(result->after + steps, (*op)->epilogue(program.backend()));
  return is_open ? result : nullptr;
}

Tensor add_signs(Rewriter& program, Position op) {
  const Result& y = *op->operands().result;
  if (const Tensor known = find_step<step::Neuron>(y.after)->signs) return known;
  Tensors& tensors = program.tensors();
  const Tensor signs = tensors.add(1, tensors.padded_bytes(y) / nvmatrix::kTexelBytes, DType::kUInt8);
  if (const std::optional<Result> result = with_signs(program, op, signs))
    program.replace(op, op->with_result(*result));
  return signs;
}

// A kernel that accumulates has no room left for a mask's values, but may have for their signs.
bool mask_by_signs(Rewriter& program, Position op) {
  const auto* pointwise = op->as<op::Pointwise>();
  const auto* grad = pointwise != nullptr ? std::get_if<step::NeuronGrad>(&pointwise->step) : nullptr;
  if (grad == nullptr || grad->neuron.kind != cudaconv::Neuron::Kind::kRelu || !pointwise->y.is_plain()) return false;
  const std::optional<Position> source = program.sole_source(op, pointwise->x);
  const Result* own = open_result(program, source, pointwise->x, {step::SignMask{}});
  const std::optional<Position> relu = program.writer(op, grad->saved);
  if (!source || own == nullptr || !own->accumulate || cudaconv::has_few_cases(program.tensors()[*own].cols))
    return false;
  const std::optional<Result> rectified = relu ? with_signs(program, *relu, grad->saved) : std::nullopt;
  if (!relu || !rectified || !program.tensors().same(*rectified, grad->saved) || (*relu)->order >= (*source)->order)
    return false;
  // With no sum before the ReLU, a batch norm's backward pass finds the mask for nothing.
  if (find_step<step::Add>(rectified->after) == nullptr) return false;
  Result result = *own;
  result.after.emplace_back(step::SignMask{add_signs(program, *relu)});
  program.replace(*source, (*source)->with_result(result));
  program.replace(op, op::copy(pointwise->x, Tensor(pointwise->y)));
  return true;
}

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

// The backward pass wants the neuron's input, so the producer writes both.
bool neuron_beside_its_input(Rewriter& program, Position op) {
  const auto* pointwise = op->as<op::Pointwise>();
  const auto* neuron = pointwise != nullptr ? std::get_if<step::Neuron>(&pointwise->step) : nullptr;
  if (neuron == nullptr || !pointwise->y.is_plain()) return false;
  const Steps steps{step::Neuron{.neuron = neuron->neuron, .kept = pointwise->x}};
  const std::optional<Position> source = program.writer(op, pointwise->x);
  const Result* own = open_result(program, source, pointwise->x, steps);
  if (!source || own == nullptr || own->accumulate || program.is_touched_between(*source, op, pointwise->y))
    return false;
  const auto is_overwritten = [&](const Use& use) { return program.tensors().overlap(use.tensor, pointwise->y); };
  if (std::ranges::any_of((*source)->operands().uses, is_overwritten)) return false;
  Result result = pointwise->y;
  result.after = own->after + steps;
  program.replace(*source, (*source)->with_result(result));
  program.erase(op);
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
