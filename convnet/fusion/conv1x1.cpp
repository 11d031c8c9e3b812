// Rules that move a large 1x1 convolution to the kernels that read each image once, and the batch norms around it into
// those kernels.
#include "convnet/ops/conv1x1.h"

#include <algorithm>

#include "convnet/fusion/rules.h"
#include "convnet/ops/batch_norm.h"
#include "convnet/ops/depthwise.h"
#include "cudaconv/conv1x1.h"
#include "cudaconv/fused_conv.h"
#include "cudaconv/kernel/clamp.h"

namespace convnet::rule {
namespace {

// With fewer pixels and cases, a block would spend as long on its weights and their gradients as on the images.
constexpr Index kLeastColumns = 40'000;

// Each tile of channels loads all of dy. Past these, that and the products take longer than the passes that are saved.
constexpr int kChannelsOfOneTile = 64;
constexpr int kMostFiltersOfSeveralTiles = 128;
constexpr Index kMostWeights = Index{1} << 16;

bool pays(Rewriter& program, const cudaconv::ConvShape& shape, Tensor x) {
  const Index cases = program.tensors()[x].cols;
  const Index channels = shape.input.channels, filters = shape.output.channels;
  return !cudaconv::has_few_cases(cases) && shape.input.pixels() * cases >= kLeastColumns &&
         (channels <= kChannelsOfOneTile || filters <= kMostFiltersOfSeveralTiles) &&
         channels * filters <= kMostWeights;
}

bool is_epilogue_of_1x1(const Result& dx) {
  return fit(dx.after, {Slot::kSignMask}) || (!dx.accumulate && fit(dx.after, {Slot::kReluMask}));
}

cudaconv::Neuron neuron_of(const Steps& steps) {
  if (const auto* forward = find_step<step::Neuron>(steps)) return forward->neuron;
  const auto* backward = find_step<step::NormNeuronGrad>(steps);
  return backward != nullptr ? backward->neuron : cudaconv::Neuron{};
}

// Whether the neuron's derivative follows from the norm's input, and nothing else wants the gradient before it.
bool needs_only_its_input(const op::BatchNormGrad& norm) {
  const auto* grad = find_step<step::NormNeuronGrad>(norm.dy.before);
  return norm.dx && (grad == nullptr || (!grad->signs && !grad->kept));
}

bool is_prologue_of(const Tensors& tensors, const Source& x, const op::BatchNormGrad& norm) {
  const auto* by = find_step<step::Normalise>(x.before);
  return by != nullptr && tensors.same(by->moments, norm.by.moments) && tensors.same(x, norm.x) &&
         neuron_of(x.before) == neuron_of(norm.dy.before);
}

op::BatchNormGradFinish with_sums_in_parts(Tensors& tensors, const op::BatchNormGrad& norm, Index parts) {
  op::BatchNormGradFinish finish = norm.finish;
  finish.sums = tensors.add(norm.by.image.channels, 2 * parts, DType::kFloat32);
  return finish;
}

// The parts in which the operation would leave the norm's sums, or 0 if it cannot.
Index parts_of_grad_sums(Rewriter& program, const Op& source, const op::BatchNormGrad& norm) {
  if (const auto* depthwise = source.as<op::DepthwiseGrad>())
    return depthwise->dw && is_prologue_of(program.tensors(), depthwise->x, norm) ? source.sum_parts() : 0;
  const auto* dgrad = source.as<op::ConvDgrad>();
  const bool takes =
      dgrad != nullptr && cudaconv::Clamp::is(neuron_of(norm.dy.before).kind) && dgrad->shape.input == norm.by.image;
  return takes ? source.sum_parts() : 0;
}

}  // namespace

bool suits_1x1_grads(Rewriter& program, const cudaconv::ConvShape& shape, Tensor x) {
  return pays(program, shape, x) && has_conv1x1_backward(program.backend(), shape, program.tensors()[x].cols, false);
}

bool merge_1x1_grads(Rewriter& program, Position op) {
  const auto* wgrad = op->as<op::ConvWgrad>();
  if (wgrad == nullptr || op == program.begin() || !suits_1x1_grads(program, wgrad->shape, wgrad->x)) return false;
  const auto before = std::prev(op);
  const auto* dgrad = before->as<op::ConvDgrad>();
  const Tensors& tensors = program.tensors();
  if (dgrad == nullptr || dgrad->shape != wgrad->shape || !tensors.same(dgrad->dy, wgrad->dy) || dgrad->bias ||
      dgrad->packs_channels || dgrad->weights_are_flipped || !is_epilogue_of_1x1(dgrad->dx) ||
      tensors.overlap(dgrad->dx, wgrad->x) || tensors.overlap(dgrad->dx, wgrad->dy))
    return false;
  before->label += '+' + op->label;
  program.replace(before, op::Conv1x1Grad{dgrad->shape, Tensor(wgrad->x), dgrad->weights, dgrad->dy, dgrad->dx,
                                          wgrad->dw, wgrad->dbias});
  program.erase(op);
  return true;
}

// In training, where the backward pass can take the same prologue. A layer that widens much has little to gain.
bool norm_into_1x1(Rewriter& program, Position op) {
  const auto* apply = op->as<op::BatchNormApply>();
  if (apply == nullptr) return false;
  const std::vector<Position> users = program.users_after(op, apply->y);
  const auto* backward = users.size() == 2 ? users[1]->as<op::Conv1x1Grad>() : nullptr;
  if (backward == nullptr || !conv1x1_applies(backward->shape, neuron_of(apply->y.after).kind) ||
      2 * apply->by.image.channels < backward->shape.output.channels)
    return false;
  const auto* found = users[0]->as<op::ConvFprop>();
  if (found == nullptr || found->bias || found->packs_channels || !found->y.is_plain() ||
      !pays(program, found->shape, found->x) ||
      !has_conv1x1_forward(program.backend(), found->shape, program.tensors()[found->x].cols))
    return false;
  const op::ConvFprop conv = *found;
  program.replace(users[0], op::Conv1x1Fprop{conv.shape, Tensor(conv.x), conv.weights, conv.y});
  if (norm_into_prologues(program, op)) return true;
  program.replace(users[0], conv);
  return false;
}

// The gradient at the norm's output is made twice, for its sums and to go through it, and is never stored. That saves
// two passes over the layer's input, and costs one over its output.
bool norm_grad_into_1x1_epilogue(Rewriter& program, Position op) {
  const auto* found = op->as<op::BatchNormGrad>();
  if (found == nullptr || !needs_only_its_input(*found)) return false;
  Tensors& tensors = program.tensors();
  const std::optional<Position> source = program.sole_source(op, found->dy);
  const auto* conv = value_at<op::Conv1x1Grad>(source);
  if (!source || conv == nullptr || !conv->dx.is_plain() || conv->x_corrections || conv->after.moments ||
      !is_prologue_of(tensors, conv->x, *found) || conv->shape.input.channels < conv->shape.output.channels ||
      tensors.overlap(found->dx, conv->dy) || !program.is_free_between(*source, op, found->operands()))
    return false;
  const op::BatchNormGradFinish finish =
      with_sums_in_parts(tensors, *found, cudaconv::conv1x1_sum_parts(conv->channels()));
  op::Conv1x1Grad first = *conv, second = *conv;
  first.dx = {};
  first.x_sums = Tensor(finish.sums);
  second.dx = found->dx;
  second.dw = second.dbias = {};
  second.x_corrections = Tensor(finish.corrections);
  const auto next = std::next(*source);
  program.insert(next, finish, op->label, op->stream);
  program.insert(next, std::move(second), op->label, op->stream);
  program.replace(*source, std::move(first));
  program.erase(op);
  return true;
}

// The dgrad after the norm leaves its sums, and the 1x1 layer before it applies them as it loads. That saves two
// passes.
bool norm_grad_into_1x1_prologue(Rewriter& program, Position op) {
  const auto* found = op->as<op::BatchNormGrad>();
  if (found == nullptr || !needs_only_its_input(*found) || !found->dx.is_plain()) return false;
  const op::BatchNormGrad norm = *found;
  Tensors& tensors = program.tensors();
  const std::vector<Position> users = program.users_after(op, norm.dx);
  const auto* user = users.size() == 1 ? users[0]->as<op::Conv1x1Grad>() : nullptr;
  if (user == nullptr || user->after.moments || !tensors.same(user->dy, norm.dx) || !tensors.in_arena(norm.dx) ||
      user->shape.output != norm.by.image || tensors.overlap(user->dx, norm.dy) || tensors.overlap(user->dx, norm.x) ||
      !has_conv1x1_backward(program.backend(), user->shape, tensors[norm.x].cols, true) ||
      !program.is_free_between(op, users[0], user->operands()))
    return false;
  step::NormGradSums sums{norm.by, neuron_of(norm.dy.before), norm.x, {}};
  const std::optional<Position> source = program.sole_source(op, norm.dy);
  const Result* own = open_result(program, source, norm.dy, {sums});
  const Index parts = source && own != nullptr && own->is_plain() ? parts_of_grad_sums(program, **source, norm) : 0;
  if (!source || parts == 0 || !program.is_free_between(*source, op, {Step(sums)})) return false;

  const op::BatchNormGradFinish finish = with_sums_in_parts(tensors, norm, parts);
  sums.sums = finish.sums;
  Result result = *own;
  result.after = {sums};
  program.replace(*source, (*source)->with_result(result));
  op::Conv1x1Grad conv = *user;
  conv.dy = Tensor(norm.dy);
  conv.after = norm.by;
  conv.y = norm.x;
  conv.y_corrections = Tensor(finish.corrections);
  users[0]->label = op->label + '+' + users[0]->label;
  program.replace(users[0], std::move(conv));
  program.replace(op, finish);
  program.move(users[0], std::next(op));  // before the norm's scales are updated
  return true;
}

}  // namespace convnet::rule
