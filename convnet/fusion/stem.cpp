// Rules for a net's first convolution and the max pool after it.
#include "convnet/ops/stem.h"

#include "convnet/fusion/rules.h"
#include "convnet/ops/batch_norm_pool.h"
#include "convnet/ops/pool.h"
#include "cudaconv/sm90/boxes.h"

namespace convnet::rule {
namespace {

// The kernels take as long for a tile that is partly empty. Below this share of one, the separate kernels are faster.
constexpr double kLeastShare = 0.26;

double filled_share(Index count, Index tile = cudaconv::sm90::kLineLength) {
  return static_cast<double>(count) / static_cast<double>(nvmatrix::round_up(count, tile));
}

// The wgrad, if nothing else wants the gradient of the convolution's output.
std::optional<Position> only_wgrad(Rewriter& program, Position conv, Position unpool) {
  const op::ConvFprop& forward = *conv->as<op::ConvFprop>();
  const auto* grad = unpool->as<op::PoolAndNormGrad>();
  if (grad == nullptr || !program.tensors().same(grad->x, forward.y)) return std::nullopt;
  const std::vector<Position> users = program.users_after(unpool, grad->dx);
  const auto* wgrad = users.size() == 1 ? users.front()->as<op::ConvWgrad>() : nullptr;
  if (wgrad == nullptr || wgrad->dbias || !program.tensors().same(wgrad->x, forward.x) ||
      !program.tensors().same(wgrad->dy, grad->dx) || !program.tensors().in_arena(grad->dx) ||
      !program.is_free_between(conv, users.front(), {forward.x, forward.weights}) ||
      !program.is_free_between(unpool, users.front(), wgrad->dw))
    return std::nullopt;
  return users.front();
}

}  // namespace

bool fuse_stem(Rewriter& program, Position op) {
  const auto* pool = op->as<op::PoolBeforeNorm>();
  if (pool == nullptr) return false;
  Tensors& tensors = program.tensors();
  const std::optional<Position> source = program.writer(op, pool->x);
  const auto* conv = value_at<op::ConvFprop>(source);
  if (!source || conv == nullptr || conv->bias || conv->packs_channels || conv->y.accumulate ||
      !fit(conv->y.after, {Slot::kSums}) || !tensors.same(conv->y, pool->x) || !tensors.in_arena(conv->y) ||
      !program.is_free_between(*source, op, {pool->scales, pool->y}))
    return false;
  const cudaconv::Stem stem{conv->shape, pool->shape};
  const Index cases = tensors[conv->x].cols;
  const std::vector<Position> users = program.users_after(*source, conv->y);
  const double share =
      filled_share(cases, cudaconv::Stem::cases_at_once(program.backend())) * filled_share(conv->shape.output.channels);
  if (!stem.fits(program.backend()) || share < kLeastShare || users.front() != op || users.size() > 2 ||
      program.users_after(op, pool->argmax) != std::vector(users.begin() + 1, users.end()))
    return false;
  Tensor argmax;
  if (users.size() == 2) {
    const std::optional<Position> wgrad = only_wgrad(program, *source, users.back());
    if (!wgrad) return false;
    const op::PoolAndNormGrad& grad = *users.back()->as<op::PoolAndNormGrad>();
    argmax = tensors.add(tensors[pool->y].rows, cudaconv::Stem::argmax_cols(cases), DType::kUInt8);
    (*wgrad)->label = users.back()->label + '+' + (*wgrad)->label;
    program.replace(*wgrad, op::StemWgrad{stem, grad.by, grad.neuron, grad.corrections, conv->x, conv->weights, grad.dy,
                                          argmax, (*wgrad)->as<op::ConvWgrad>()->dw});
    program.move(*wgrad, users.back());
    program.erase(users.back());
  }
  const auto* sums = find_step<step::Sums>(conv->y.after);
  (*source)->label += '+' + op->label;
  program.replace(*source, op::StemFprop{stem, conv->x, conv->weights, pool->scales, pool->y, argmax,
                                         sums != nullptr ? sums->sums : Tensor{}});
  program.erase(op);
  return true;
}

bool pool_grad_into_wgrad(Rewriter& program, Position op) {
  const auto* wgrad = op->as<op::ConvWgrad>();
  if (wgrad == nullptr) return false;
  const std::optional<Position> source = program.sole_source(op, wgrad->dy);
  const auto* pool = value_at<op::PoolGrad>(source);
  if (!source || pool == nullptr || !pool->dx.is_plain() ||
      !can_unpool_in_wgrad(program.backend(), wgrad->shape, pool->shape) ||
      filled_share(program.tensors()[wgrad->x].cols) < kLeastShare ||
      !program.is_free_between(*source, op, {pool->dy, pool->argmax}))
    return false;
  op->label = (*source)->label + '+' + op->label;
  program.replace(
      op, op::PooledWgrad{wgrad->shape, pool->shape, wgrad->x, pool->dy, pool->argmax, wgrad->dw, wgrad->dbias});
  program.erase(*source);
  return true;
}

}  // namespace convnet::rule
