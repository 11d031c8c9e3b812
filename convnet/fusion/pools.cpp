// Rules for max pools.
#include "convnet/fusion/rules.h"
#include "convnet/ops/conv.h"
#include "convnet/ops/pointwise.h"
#include "convnet/ops/pool.h"
#include "convnet/ops/response_norm.h"

namespace convnet::rule {
namespace {

// The fused kernel normalises each value for every window over it, which pays only if it saves a trip to memory.
constexpr Index kLeastValuesToPoolInANorm = Index{1} << 23;

bool can_pool_norm(Rewriter& program, Tensor x, const cudaconv::CrossMapNorm& norm, const cudaconv::PoolShape& pool) {
  const Device device = program.backend() == Backend::kCpu ? Device::cpu() : Device::gpu(0);  // only its kind matters
  return cudaconv::can_pool_norm(device, program.tensors()[x].dtype, norm, pool);
}

void merge(Rewriter& program, Position kept, Position erased, Op value) {
  kept->label = kept->order < erased->order ? kept->label + '+' + erased->label : erased->label + '+' + kept->label;
  program.replace(kept, std::move(value));
  program.erase(erased);
}

}  // namespace

// Only the argmax gets a gradient, and its value is the pool's output. So a mask by the pool's input can be one by its
// output, which is smaller, and the input need not be kept.
bool mask_before_pool_grad(Rewriter& program, Position op) {
  const auto* grad = op->as<op::PoolGrad>();
  if (grad == nullptr || grad->dx.accumulate || grad->dx.after.size() != 1) return false;
  const auto* mask = find_step<step::NeuronGrad>(grad->dx.after);
  const std::optional<Position> pooled = program.writer(op, grad->argmax);
  const auto* pool = value_at<op::Pool>(pooled);
  if (mask == nullptr || !pooled || pool == nullptr || pool->y.accumulate ||
      !program.tensors().same(pool->x, mask->saved))
    return false;
  if (program.is_written_between(*pooled, op, pool->x) || program.is_written_between(*pooled, op, pool->y))
    return false;
  const Tensor masked = program.tensors().add_like(grad->dy);
  program.insert(op, op::Pointwise{grad->dy, step::NeuronGrad{mask->neuron, pool->y}, masked}, op->label, op->stream);
  program.replace(op, op::PoolGrad{grad->shape, masked, grad->argmax, Tensor(grad->dx)});
  return true;
}

// A ReLU before the pool changes an argmax only where its mask stops the gradient, so it can come after.
bool pool_into_conv(Rewriter& program, Position op) {
  const auto* pool = op->as<op::Pool>();
  if (pool == nullptr || pool->y.accumulate) return false;
  const std::optional<Position> source = program.sole_source(op, pool->x);
  const auto* conv = value_at<op::ConvFprop>(source);
  if (!source || conv == nullptr || conv->y.accumulate ||
      !can_pool_in_conv(program.backend(), conv->shape, pool->shape))
    return false;
  Result y = pool->y;
  y.after = conv->y.after + y.after;
  if (!fit(y.after, op::ConvPoolFprop::epilogue(program.backend())) ||
      !program.is_free_between(*source, op, {y, pool->argmax}))
    return false;
  merge(program, *source, op,
        op::ConvPoolFprop{conv->shape, pool->shape, conv->x, conv->weights, conv->bias, y, pool->argmax});
  return true;
}

bool pool_into_response_norm(Rewriter& program, Position op) {
  const auto* pool = op->as<op::Pool>();
  if (pool == nullptr) return false;
  const std::optional<Position> source = program.sole_source(op, pool->x);
  const auto* norm = value_at<op::ResponseNorm>(source);
  if (!source || norm == nullptr || !norm->y.is_plain() || program.is_written_between(*source, op, norm->x))
    return false;
  const TensorInfo& values = program.tensors()[pool->x];
  if (values.rows * values.cols < kLeastValuesToPoolInANorm ||
      !can_pool_norm(program, pool->x, norm->norm, pool->shape))
    return false;
  merge(program, op, *source, op::ResponseNormPool{norm->norm, pool->shape, norm->x, pool->y, pool->argmax});
  return true;
}

bool pool_grad_into_response_norm(Rewriter& program, Position op) {
  const auto* grad = op->as<op::ResponseNormGrad>();
  if (grad == nullptr) return false;
  const std::optional<Position> source = program.sole_source(op, grad->dy);
  const auto* pool = value_at<op::PoolGrad>(source);
  if (!source || pool == nullptr || !pool->dx.is_plain() || program.is_written_between(*source, op, pool->dy))
    return false;
  if (program.tensors().overlap(pool->dy, grad->dx) || !can_pool_norm(program, grad->x, grad->norm, pool->shape))
    return false;
  merge(program, op, *source,
        op::ResponseNormPoolGrad{grad->norm, pool->shape, grad->x, pool->dy, pool->argmax, grad->dx});
  return true;
}

}  // namespace convnet::rule
