// A batch norm after a 1x1 convolution that widens its input needs neither the convolution's output nor that one's
// gradient. cudaconv/gram_norm.h has the maths. Six passes over the wide images go, and four over the narrow ones come.
#include "convnet/ops/gram_norm.h"

#include <algorithm>

#include "convnet/fusion/rules.h"
#include "convnet/ops/batch_norm.h"
#include "convnet/ops/conv1x1.h"
#include "convnet/ops/matrix.h"
#include "convnet/ops/pointwise.h"
#include "cudaconv/conv1x1.h"

namespace convnet::rule {
namespace {

// Below these, the small steps' launches or their products cost more than the passes that are saved.
constexpr Index kLeastValues = Index{12} << 20;
constexpr Index kLeastValuesPerWeight = 48;

bool pays(Rewriter& program, const op::ConvFprop& conv) {
  const cudaconv::ConvShape& shape = conv.shape;
  const Index count = shape.output.pixels() * NVMatrix::padded_stride(program.tensors()[conv.x].cols, DType::kBFloat16);
  return is_1x1(program.backend(), shape) && !conv.bias && conv.y.is_plain() &&
         shape.output.channels >= 2 * shape.input.channels && count * shape.output.channels >= kLeastValues &&
         count >= kLeastValuesPerWeight * shape.input.channels;
}

// Of the neurons, the convolution's epilogue has only the ReLU.
bool has_other_neuron(Rewriter& program, Position apply, Tensor y) {
  return std::ranges::any_of(program.users_after(apply, y), [](Position user) {
    const auto* pointwise = user->as<op::Pointwise>();
    const auto* neuron = pointwise != nullptr ? std::get_if<step::Neuron>(&pointwise->step) : nullptr;
    return neuron != nullptr && neuron->neuron.kind != cudaconv::Neuron::Kind::kRelu;
  });
}

struct Backward {
  std::optional<Position> norm, dgrad, wgrad;
};

// The operations that take the gradient from the norm through the convolution, if nothing else has a part in that.
std::optional<Backward> find_backward(Rewriter& program, const op::ConvFprop& conv, Position fprop, Position norm) {
  const Tensors& tensors = program.tensors();
  const auto* grad = norm->as<op::BatchNormGrad>();
  if (grad == nullptr || !tensors.same(grad->x, conv.y) || !grad->dy.before.empty() || !grad->dx.is_plain())
    return std::nullopt;
  Backward found{norm, {}, {}};
  for (const Position user : program.users_after(norm, grad->dx)) {
    const auto* dgrad = user->as<op::ConvDgrad>();
    const auto* wgrad = user->as<op::ConvWgrad>();
    if (dgrad != nullptr && !found.dgrad && tensors.same(dgrad->dy, grad->dx) &&
        tensors.same(dgrad->weights, conv.weights) && !program.is_written_between(norm, user, grad->dy) &&
        !tensors.overlap(dgrad->dx, grad->dy) && !tensors.overlap(dgrad->dx, conv.x)) {
      found.dgrad = user;
    } else if (wgrad != nullptr && !found.wgrad && tensors.same(wgrad->dy, grad->dx) &&
               tensors.same(wgrad->x, conv.x) && !wgrad->dbias && !program.is_touched_between(norm, user, wgrad->dw)) {
      found.wgrad = user;
    } else {
      return std::nullopt;
    }
  }
  return program.is_free_between(fprop, found.dgrad.value_or(norm), {conv.x, conv.weights}) ? std::optional(found)
                                                                                            : std::nullopt;
}

cudaconv::ConvShape square_of(cudaconv::ConvShape shape) {
  shape.output = shape.input;
  return shape;
}

void rewrite_backward(Rewriter& program, const op::ConvFprop& conv, const op::Gram& gram, Position norm,
                      const Backward& backward) {
  Tensors& tensors = program.tensors();
  const op::BatchNormGrad grad = *norm->as<op::BatchNormGrad>();
  const Index channels = conv.shape.input.channels;
  const Index filters = conv.shape.output.channels;
  const auto add = [&](Position before, Op value) {
    program.insert(before, std::move(value), norm->label, norm->stream);
  };
  const Tensor products = tensors.add(channels, filters, DType::kFloat32);
  const Tensor dy_sums = tensors.add(1, filters, DType::kFloat32);
  const Tensor flipped = tensors.add(filters, channels, DType::kBFloat16);
  const Tensor pulled = tensors.add(channels, filters, DType::kBFloat16);
  const Tensor corrections = grad.finish.corrections;
  const Result dx = backward.dgrad ? (*backward.dgrad)->as<op::ConvDgrad>()->dx : Result{};
  // The part of dx that comes from dy needs no sums, so it can be made as they are.
  const bool reads_dy_once = backward.dgrad && suits_1x1_grads(program, conv.shape, conv.x) &&
                             !program.is_touched_between(norm, *backward.dgrad, dx);
  add(norm, reads_dy_once ? Op(op::Conv1x1Grad{conv.shape, Tensor(conv.x), conv.weights, Tensor(grad.dy), dx, products,
                                               dy_sums, grad.by})
                          : Op(op::ConvWgrad{conv.shape, conv.x, Tensor(grad.dy), products, dy_sums}));
  add(norm, op::GramNormGradSums{gram, products, dy_sums, Tensor(grad.finish.sums)});
  add(norm, grad.finish);
  const Target dw = backward.wgrad ? (*backward.wgrad)->as<op::ConvWgrad>()->dw : Target{};
  add(norm, op::GramNormGrads{gram, grad.by, corrections, products, dw, flipped, pulled});
  if (backward.wgrad) program.erase(*backward.wgrad);
  if (backward.dgrad) {
    const Position dgrad = *backward.dgrad;
    const Tensor mixing = tensors.add(channels, channels, DType::kBFloat16);
    const Tensor bias = tensors.add(1, channels, DType::kFloat32);
    add(dgrad, op::Gemm{.a = pulled, .b = conv.weights, .c = mixing, .transpose_b = true});
    add(dgrad, op::GramNormBias{gram, corrections, flipped, mixing, bias});
    add(dgrad, op::ConvFprop{square_of(conv.shape), conv.x, mixing, bias, {dx, dx.accumulate || reads_dy_once}});
    if (reads_dy_once) {
      program.erase(dgrad);
    } else {
      program.replace(dgrad, op::ConvDgrad{conv.shape, Tensor(grad.dy), flipped, {dx, true}, true});
    }
  }
  program.erase(norm);
}

}  // namespace

bool norm_by_gram_matrix(Rewriter& program, Position op) {
  const auto* found_conv = op->as<op::ConvFprop>();
  if (found_conv == nullptr || !pays(program, *found_conv)) return false;
  op::ConvFprop conv = *found_conv;
  Tensors& tensors = program.tensors();
  const std::vector<Position> users = program.users_after(op, conv.y);
  if (users.size() < 2 || users.size() > 3) return false;
  const auto* sums = users[0]->as<op::BatchNormSums>();
  const auto* apply = users[1]->as<op::BatchNormApply>();
  if (sums == nullptr || apply == nullptr || !tensors.same(sums->x, conv.y) || !tensors.same(apply->x, conv.y) ||
      apply->by.image != conv.shape.output || !apply->y.is_plain() || has_other_neuron(program, users[1], apply->y) ||
      !program.is_free_between(op, users[1], {conv.x, conv.weights})) {
    return false;
  }
  const std::optional<Backward> backward = users.size() == 3 ? find_backward(program, conv, op, users[2]) : Backward{};
  if (!backward) return false;

  const Index channels = conv.shape.input.channels;
  const op::Gram gram{conv.weights, tensors.add(1, channels, DType::kFloat32),
                      tensors.add(channels, conv.shape.output.channels, DType::kFloat32),
                      conv.shape.output.pixels() * tensors[conv.x].cols};
  if (backward->norm) rewrite_backward(program, conv, gram, *backward->norm, *backward);
  const Tensor products = tensors.add(channels, channels, DType::kFloat32);
  program.insert(users[0], op::ConvWgrad{square_of(conv.shape), conv.x, conv.x, products, gram.input_sums},
                 users[0]->label, op->stream);
  program.replace(users[0], op::GramNormSums{gram, products, sums->sums, sums->shifts});
  conv.y = apply->y;
  conv.y.after = {apply->by};
  users[1]->label = op->label + '+' + users[1]->label;
  program.replace(users[1], conv);
  program.erase(op);
  return true;
}

}  // namespace convnet::rule
