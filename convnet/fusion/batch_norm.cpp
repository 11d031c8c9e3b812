// Rules for batch normalisation.
#include "convnet/ops/batch_norm.h"

#include <algorithm>

#include "convnet/fusion/rules.h"
#include "convnet/ops/conv.h"
#include "convnet/ops/depthwise.h"
#include "convnet/ops/pointwise.h"
#include "cudaconv/fused_conv.h"
#include "cudaconv/kernel/clamp.h"

namespace convnet::rule {
namespace {

// With fewer, the parts would be a noticeable share of the bytes moved.
constexpr Index kLeastValuesPerPart = 200;

// With fewer, the launch that its sums then need costs more than the two passes that are saved.
constexpr Index kLeastValuesOfAShortcut = Index{8} << 20;

// How the backward pass of `forward` can find the derivative of a neuron that saved this forward's result.
enum class Derivative : std::uint8_t { kNone, kFromInput, kFromSigns };

Derivative derivative_after(const op::BatchNormApply& forward, const cudaconv::Neuron& neuron) {
  const Steps& after = forward.y.after;
  if (neuron.gradient_needs_input()) return after.empty() ? Derivative::kFromInput : Derivative::kNone;
  const auto* applied = find_step<step::Neuron>(after);
  if (applied == nullptr || applied->neuron != neuron) return Derivative::kNone;
  if (after.size() == 1) return Derivative::kFromInput;
  return neuron.kind == cudaconv::Neuron::Kind::kRelu ? Derivative::kFromSigns : Derivative::kNone;
}

bool has_its_finish_next(const Tensors& tensors, Position sums) {
  const auto* finish = std::next(sums)->as<op::BatchNormFinish>();
  return finish != nullptr && tensors.overlap(finish->sums, sums->as<op::BatchNormSums>()->sums);
}

// Only rows can be shared.
void keep_shifts_in_a_column(Rewriter& program, Position op) {
  op::BatchNormSums sums = *op->as<op::BatchNormSums>();
  op::BatchNormFinish finish = *std::next(op)->as<op::BatchNormFinish>();
  sums.shifts = program.tensors().add(sums.image.channels, 1, program.tensors()[sums.sums].dtype);
  finish.shifts = Tensor(sums.shifts);
  program.replace(op, sums);
  program.replace(std::next(op), finish);
}

}  // namespace

// One kernel reads x once for both the sums and the result.
bool merge_batch_norm(Rewriter& program, Position op) {
  const auto* apply = op->as<op::BatchNormApply>();
  if (apply == nullptr) return false;
  const std::optional<Position> finished = program.writer(op, apply->by.moments);
  const auto* finish = value_at<op::BatchNormFinish>(finished);
  if (!finished || finish == nullptr || !program.is_free_between(*finished, op, finish->operands())) return false;
  const std::optional<Position> summed = program.writer(*finished, finish->sums);
  const auto* sums = value_at<op::BatchNormSums>(summed);
  if (summed && (sums == nullptr || !program.tensors().same(sums->x, apply->x) ||
                 program.is_written_between(*summed, op, apply->x)))
    return false;
  program.replace(op, op::BatchNorm{*finish, *apply});
  program.erase(*finished);
  if (summed) program.erase(*summed);
  return true;
}

// Likewise for x and dy.
bool merge_batch_norm_grad(Rewriter& program, Position op) {
  const auto* finish = op->as<op::BatchNormGradFinish>();
  if (finish == nullptr || op == program.begin()) return false;
  const auto before = std::prev(op);
  const auto after = std::next(op);
  const auto* sums = before->as<op::BatchNormGradSums>();
  const auto* apply = after != program.end() ? after->as<op::BatchNormGradApply>() : nullptr;
  if (sums == nullptr || program.sole_source(op, finish->sums) != before) return false;
  if (program.users_after(op, finish->corrections) != (apply != nullptr ? std::vector{after} : std::vector<Position>{}))
    return false;
  if (apply != nullptr && !program.tensors().same(apply->x, sums->x)) return false;
  program.replace(op, op::BatchNormGrad{sums->by, *finish, sums->x, sums->dy, apply != nullptr ? apply->dx : Result{}});
  program.erase(before);
  if (apply == nullptr) return true;
  op->label = after->label;
  program.erase(after);
  return true;
}

// The backward pass has x, and so needs neither the normalised values nor the neuron's. After a residual sum it needs
// the ReLU's signs, and keeps the masked gradient for the other branch.
bool neuron_grad_into_batch_norm(Rewriter& program, Position op) {
  const auto* pointwise = op->as<op::Pointwise>();
  const auto* grad = pointwise != nullptr ? std::get_if<step::NeuronGrad>(&pointwise->step) : nullptr;
  if (grad == nullptr || !pointwise->y.is_plain()) return false;
  const Tensors& tensors = program.tensors();
  const std::optional<Position> applied = program.writer(op, grad->saved);
  const auto* forward = value_at<op::BatchNormApply>(applied);
  if (!applied || forward == nullptr || !tensors.same(forward->y, grad->saved)) return false;
  const Derivative derivative = derivative_after(*forward, grad->neuron);
  const std::vector<Position> users = program.users_after(op, pointwise->y);
  const auto found = std::ranges::find_if(users, [&](Position user) {
    const auto* backward = user->as<op::BatchNormGrad>();
    return backward != nullptr && tensors.same(backward->by.moments, forward->by.moments) &&
           tensors.same(backward->dy, pointwise->y) && backward->dy.before.empty() && backward->dx.after.empty();
  });
  if (derivative == Derivative::kNone || found == users.end()) return false;
  const auto backward = *found;
  if (!program.is_free_between(op, backward, backward->operands())) return false;
  const step::NormNeuronGrad step{grad->neuron,
                                  derivative == Derivative::kFromSigns ? add_signs(program, *applied) : Tensor{},
                                  users.size() > 1 ? Tensor(pointwise->y) : Tensor{}};
  Source dy(pointwise->x);
  dy.before = {step};
  program.replace(backward, backward->with_source(dy));
  program.move(backward, op);
  program.erase(op);
  return true;
}

bool sums_into_epilogue(Rewriter& program, Position op) {
  const auto* sums = op->as<op::BatchNormSums>();
  const std::optional<Position> source = sums != nullptr ? program.writer(op, sums->x) : std::nullopt;
  const Result* own = source ? open_result(program, source, sums->x, {step::Sums{}}) : nullptr;
  if (!source || own == nullptr || own->accumulate) return false;
  if ((*source)->as<op::ConvFprop>() != nullptr && cudaconv::has_few_cases(program.tensors()[sums->x].cols))
    return false;
  const auto finished = std::next(op);
  const auto* found = finished->as<op::BatchNormFinish>();
  Tensors& tensors = program.tensors();
  const Index parts = (*source)->sum_parts();
  const Index values = tensors[sums->x].rows / sums->image.channels * tensors[sums->x].cols;
  if (found == nullptr || !tensors.same(found->sums, sums->sums) || values < kLeastValuesPerPart * parts ||
      (*source)->result_channels() != sums->image.channels) {
    return false;
  }
  op::BatchNormFinish finish = *found;
  finish.sums = tensors.add(sums->image.channels, 2 * parts, tensors[sums->sums].dtype);
  finish.shifts = {};
  Result result = *own;
  result.after.emplace_back(step::Sums{finish.sums});
  program.replace(*source, (*source)->with_result(result));
  program.replace(finished, finish);
  program.erase(op);
  return true;
}

bool sums_into_depthwise(Rewriter& program, Position op) {
  const auto* sums = op->as<op::BatchNormSums>();
  return sums != nullptr && value_at<op::DepthwiseFprop>(program.writer(op, sums->x)) != nullptr &&
         sums_into_epilogue(program, op);
}

// In a dense block each norm has the channels of the one before, and a few more. Only those are summed, and the sums of
// each norm are the first rows of the next one's.
bool share_sums(Rewriter& program, Position op) {
  const auto* own = op->as<op::BatchNormSums>();
  if (own == nullptr) return false;
  Tensors& tensors = program.tensors();
  const Index pixels = own->image.pixels();
  const Index known = tensors.region(own->sums).end;
  const Region x = tensors.region(own->x);
  const std::vector<Position> users = program.users_after(op, own->x);
  const auto found = std::ranges::find_if(users, [&](Position user) {
    const auto* next = user->as<op::BatchNormSums>();
    return next != nullptr && next->image.pixels() == pixels && tensors.fills_root(next->sums) &&
           tensors.region(next->x).begin == x.end - known * pixels && tensors.region(next->x).end > x.end;
  });
  if (found == users.end() || tensors[tensors.root(own->sums)].rows != known || !has_its_finish_next(tensors, op) ||
      !has_its_finish_next(tensors, *found))
    return false;
  const Tensor whole = (*found)->as<op::BatchNormSums>()->x;
  if (program.is_written_between(op, *found, tensors.add_view(whole, 0, known * pixels))) return false;
  if (tensors.fills_root(own->sums)) keep_shifts_in_a_column(program, op);
  keep_shifts_in_a_column(program, *found);
  op::BatchNormSums rest = *(*found)->as<op::BatchNormSums>();
  program.nest(tensors.root(op->as<op::BatchNormSums>()->sums), rest.sums, 0);
  program.nest(tensors.root(op->as<op::BatchNormSums>()->shifts), rest.shifts, 0);
  rest.image.channels -= static_cast<int>(known);
  rest.x = tensors.add_view(whole, known * pixels, rest.image.size());
  rest.sums = tensors.add_view(rest.sums, known, rest.image.channels);
  rest.shifts = tensors.add_view(rest.shifts, known, rest.image.channels);
  program.replace(*found, rest);
  return true;
}

// The normalised images are then never stored.
bool norm_into_prologues(Rewriter& program, Position op) {
  const auto* apply = op->as<op::BatchNormApply>();
  if (apply == nullptr || !program.tensors().in_arena(apply->y)) return false;
  Source source(apply->x);
  source.before = Steps{apply->by} + apply->y.after;
  const std::vector<Position> users = program.users_after(op, apply->y);
  const auto takes = [&](Position user) {
    const Operands operands = user->operands();
    const auto reads_y = [&](const Use& use) { return program.tensors().overlap(use.tensor, apply->y); };
    return operands.source != nullptr && operands.source->before.empty() &&
           program.tensors().same(*operands.source, apply->y) && std::ranges::count_if(operands.uses, reads_y) == 1 &&
           fit(source.before, user->prologue(program.backend())) && user->channels() == apply->by.image.channels &&
           program.is_free_between(op, user, {source});
  };
  if (users.empty() || !std::ranges::all_of(users, takes)) return false;
  for (const Position user : users) program.replace(user, user->with_source(source));
  program.erase(op);
  return true;
}

// A projected shortcut is then never stored normalised.
bool norm_into_residual_sum(Rewriter& program, Position op) {
  const auto* apply = op->as<op::BatchNormApply>();
  const auto* add = apply != nullptr ? find_step<step::Add>(apply->y.after) : nullptr;
  if (add == nullptr || apply->of_addend.moments || !program.has_tensor_cores()) return false;
  const std::optional<Position> source = program.sole_source(op, add->other);
  const auto* shortcut = value_at<op::BatchNormApply>(source);
  const auto* neuron = find_step<step::Neuron>(apply->y.after);
  const auto is_of_batch = [&](const op::BatchNormApply& norm) {
    const auto* finish = value_at<op::BatchNormFinish>(program.writer(op, norm.by.moments));
    return finish != nullptr && finish->sums;
  };
  const TensorInfo& images = program.tensors()[apply->x];
  if (!source || shortcut == nullptr || !shortcut->y.is_plain() || shortcut->by.image != apply->by.image ||
      (neuron != nullptr && !cudaconv::Clamp::is(neuron->neuron.kind)) || !is_of_batch(*apply) ||
      !is_of_batch(*shortcut) || images.rows * images.cols < kLeastValuesOfAShortcut ||
      program.tensors().overlap(shortcut->x, apply->y) ||
      !program.is_free_between(*source, op, {shortcut->x, Step(shortcut->by)}))
    return false;
  op::BatchNormApply both = *apply;
  both.y.after.front() = step::Add{shortcut->x};
  both.of_addend = shortcut->by;
  op->label = (*source)->label + '+' + op->label;
  program.replace(op, std::move(both));
  program.erase(*source);
  return true;
}

// In a test the moments do not wait for the convolution.
bool stored_norm_into_epilogue(Rewriter& program, Position op) {
  const auto* apply = op->as<op::BatchNormApply>();
  const std::optional<Position> finished = apply != nullptr ? program.writer(op, apply->by.moments) : std::nullopt;
  const auto* finish = value_at<op::BatchNormFinish>(finished);
  if (!finished || finish == nullptr || finish->sums) return false;
  const std::optional<Position> source = program.sole_source(op, apply->x);
  Result result = apply->y;
  result.after = Steps{apply->by} + result.after;
  const Result* own = open_result(program, source, apply->x, result.after);
  if (!source || own == nullptr || !own->is_plain() || (*source)->result_channels() != apply->by.image.channels ||
      !program.is_free_between(*source, op, (*source)->operands()))
    return false;
  const auto is_overwritten = [&](const Use& use) { return program.tensors().overlap(use.tensor, result); };
  if (std::ranges::any_of((*source)->operands().uses, is_overwritten)) return false;
  op->label = (*source)->label + '+' + op->label;
  program.replace(op, (*source)->with_result(result));
  program.erase(*source);
  return true;
}

// Prologues and epilogues can read the stored statistics themselves, which saves a launch.
bool stored_moments_into_steps(Rewriter& program, Position op) {
  const auto* finish = op->as<op::BatchNormFinish>();
  if (finish == nullptr || finish->sums || program.is_written_between(op, program.end(), finish->means)) return false;
  const auto reads_stored = [&](Steps& steps) {
    auto* by = steps.empty() ? nullptr : std::get_if<step::Normalise>(&steps.front());
    if (by == nullptr || !program.tensors().same(by->moments, finish->moments)) return false;
    *by = {by->image, finish->means, by->scales, by->biases, finish->variances, finish->norm.epsilon};
    return true;
  };
  std::vector<std::pair<Position, Op>> changed;
  for (const Position user : program.users_after(op, finish->moments)) {
    const Operands operands = user->operands();
    Source source = operands.source != nullptr ? *operands.source : Source();
    Result result = operands.result != nullptr ? *operands.result : Result();
    if (reads_stored(source.before)) {
      changed.emplace_back(user, user->with_source(source));
    } else if (reads_stored(result.after)) {
      changed.emplace_back(user, user->with_result(result));
    } else {
      return false;
    }
  }
  for (auto& [user, value] : changed) program.replace(user, std::move(value));
  program.erase(op);
  return true;
}

}  // namespace convnet::rule
