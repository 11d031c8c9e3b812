// Rules for the work on weights and their gradients.
#include <algorithm>

#include "convnet/fusion/rules.h"
#include "convnet/ops/conv.h"
#include "convnet/ops/matrix.h"
#include "convnet/ops/update.h"
#include "cudaconv/flip_weights.h"

namespace convnet::rule {
namespace {

// Beyond this the product outweighs the memory traffic, and cuBLAS is better at it.
constexpr Index kMostCasesInAnUpdate = 384;

// sm90's convolutions leave no room beside them for such an update, which then only delays the gradients behind it.
constexpr Index kLeastWeightsOnTheMainStream = Index{8} << 20;

}  // namespace

// The weights are flipped on a side stream, as soon as they are known, and not while the backward pass waits.
bool flip_weights_early(Rewriter& program, Position op) {
  const auto* found = op->as<op::ConvDgrad>();
  if (found == nullptr || found->weights_are_flipped || !can_use_flipped_weights(program.backend(), found->shape))
    return false;
  op::ConvDgrad grad = *found;
  Tensors& tensors = program.tensors();
  const Tensor flipped =
      tensors.add(grad.shape.flipped_rows(), grad.shape.group_channels(), tensors[grad.weights].dtype);
  const std::optional<Position> update = program.writer(op, grad.weights);
  program.insert(update ? std::next(*update) : program.begin(),
                 op::FlipWeights{{grad.shape}, {grad.weights}, {flipped}}, op->label, Stream::kSums);
  grad.weights = flipped;
  grad.weights_are_flipped = true;
  program.replace(op, std::move(grad));
  return true;
}

// Each launch would hold up a convolution, which needs every multiprocessor.
bool join_flips(Rewriter& program, Position op) {
  const auto* first = op->as<op::FlipWeights>();
  if (first == nullptr) return false;
  const auto ends_search = [](const Op& other) {
    return other.stream == Stream::kMain || other.as<op::FlipWeights>() != nullptr;
  };
  const auto next = std::find_if(std::next(op), program.end(), ends_search);
  const auto* second = next != program.end() ? next->as<op::FlipWeights>() : nullptr;
  if (second == nullptr || first->shapes.size() + second->shapes.size() > cudaconv::kMostFlips ||
      !program.is_free_between(op, next, first->operands()))
    return false;
  op::FlipWeights both = *first;
  both.shapes.insert(both.shapes.end(), second->shapes.begin(), second->shapes.end());
  both.weights.insert(both.weights.end(), second->weights.begin(), second->weights.end());
  both.flipped.insert(both.flipped.end(), second->flipped.begin(), second->flipped.end());
  next->label = "flip_weights";
  program.replace(next, std::move(both));
  program.erase(op);
  return true;
}

// The update of a bias is all launch.
bool join_vector_updates(Rewriter& program, Position op) {
  const auto vectors_of = [&](const Op& some) {
    if (const auto* joined = some.as<op::SgdUpdates>()) return joined->each;
    const auto* one = some.as<op::SgdUpdate>();
    return one != nullptr && program.tensors()[one->gradient].rows == 1 ? std::vector{*one}
                                                                        : std::vector<op::SgdUpdate>{};
  };
  op::SgdUpdates all{vectors_of(*op)};
  if (all.each.empty() || program.backend() == Backend::kCpu) return false;
  const auto next = std::find_if(std::next(op), program.end(), [&](const Op& other) {
    return other.stream == op->stream && !vectors_of(other).empty();
  });
  if (next == program.end()) return false;
  const std::vector<op::SgdUpdate> more = vectors_of(*next);
  const auto is_apart = [&](const op::SgdUpdate& one) {
    return !program.tensors().overlap(one.update.values, more.front().update.values);
  };
  if (more.size() > 1 || all.each.size() == kMostVectorUpdates || !std::ranges::all_of(all.each, is_apart) ||
      !program.is_free_between(op, next, all.operands()))
    return false;
  all.each.push_back(more.front());
  next->label = "vectors.update";
  program.replace(next, std::move(all));
  program.erase(op);
  return true;
}

bool bias_grad_into_wgrad(Rewriter& program, Position op) {
  const auto* sum = op->as<op::SumRows>();
  const std::optional<Position> source = sum != nullptr ? program.writer(op, sum->x) : std::nullopt;
  if (!source) return false;
  std::optional<Position> last;
  for (const Position user : program.users_after(*source, sum->x)) {
    const auto* grad = user->as<op::ConvWgrad>();
    if (user->order < op->order && grad != nullptr && program.tensors().same(grad->dy, sum->x)) last = user;
  }
  if (!last) return false;
  op::ConvWgrad grad = *(*last)->as<op::ConvWgrad>();
  const Index biases = grad.shape.local ? grad.shape.output.size() : grad.shape.output.channels;
  if (grad.dbias || !can_sum_biases(program.backend(), grad.shape) || program.tensors()[sum->sums].cols != biases ||
      grad.dw.accumulate != sum->sums.accumulate || program.is_touched_between(*last, op, sum->sums)) {
    return false;
  }
  grad.dbias = sum->sums;
  program.replace(*last, grad);
  program.erase(op);
  return true;
}

bool product_into_update(Rewriter& program, Position op) {
  const auto* update = op->as<op::SgdUpdate>();
  if (update == nullptr || !program.has_tensor_cores()) return false;
  const std::optional<Position> source = program.sole_source(op, update->gradient);
  const auto* product = value_at<op::Gemm>(source);
  if (!source || product == nullptr || !product->transpose_b || product->parts > 1 || product->c.accumulate)
    return false;
  if (program.tensors()[product->a].cols > kMostCasesInAnUpdate ||
      !program.is_free_between(*source, op, {product->a, product->b}))
    return false;
  op->label = (*source)->label + "+update";
  const TensorInfo& weights = program.tensors()[update->update.values];
  if (program.backend() == Backend::kSm90 && weights.rows * weights.cols >= kLeastWeightsOnTheMainStream)
    op->stream = Stream::kMain;
  program.replace(op, op::SgdUpdateByProduct{update->update, product->a, product->b});
  program.erase(*source);
  return true;
}

}  // namespace convnet::rule
