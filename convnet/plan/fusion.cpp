#include "convnet/plan/fusion.h"

#include "convnet/plan/editor.h"
#include "convnet/plan/fuse_batch_norms.h"
#include "cudaconv/neuron.h"

namespace convnet {
namespace {

using cudaconv::Backend;
using Place = Editor::Place;

// Beyond this the product outweighs the memory traffic, and cuBLAS is better at it.
constexpr Index kMostCasesInAnUpdate = 384;

// The fused kernel normalises each value for every window over it, which pays only if it saves a trip to memory.
constexpr Index kLeastValuesToPoolInANorm = Index{1} << 23;

// Sums and their gradients start by copying, which is mostly not needed.
void drop_copies(Editor& editor) {
  editor.for_each<meaning::Copy>([&](Place copy, meaning::Copy /*meaning*/) {
    const Tensor from = copy->inputs.front();
    const Tensor to = copy->result.tensor;
    if (copy->result.accumulate || editor.writer(copy, to) || !editor.can_alias(copy, to, from)) return;
    editor.erase(copy);
    editor.rename(to, from);
  });
}

// A ReLU, forward or backward, becomes the epilogue of the operation before it.
template <class Kind>
void fold_relus(Editor& editor) {
  editor.for_each<Kind>([&](Place relu, const Kind& what) {
    if (what.neuron.kind != cudaconv::Neuron::Kind::kRelu || relu->result.accumulate || !is_plain(*relu)) return;
    const Tensor input = relu->inputs.front();
    const std::optional<Place> source = editor.sole_source(relu, input);
    if (!source || !(*source)->has_epilogue || !is_plain(**source)) return;
    if constexpr (std::is_same_v<Kind, meaning::NeuronGrad>) {
      if (Editor::written_between(*source, relu, relu->inputs.at(1))) return;
      (*source)->mask = relu->inputs.at(1);
    } else {
      (*source)->rectify = true;
    }
    editor.rename(relu->result.tensor, input);
    editor.erase(relu);
  });
}

// Only a winner gets a gradient, and its value is the pool's output. So a mask by the pool's input can be one by its
// output, which is smaller, and the input need not be kept.
void mask_before_unpooling(Editor& editor) {
  editor.for_each<meaning::Unpool>([&](Place unpool, const meaning::Unpool& what) {
    if (!unpool->mask || unpool->result.accumulate || !what.shape.selects()) return;
    const std::optional<Place> pool = editor.writer(unpool, unpool->inputs.at(1));
    if (!pool || (*pool)->inputs.front() != unpool->mask) return;
    if (Editor::written_between(*pool, unpool, (*pool)->result.tensor)) return;
    const TensorInfo& dy = editor.info(unpool->inputs.front());
    Op mask;
    mask.label = unpool->label;
    mask.meaning = meaning::NeuronGrad{{cudaconv::Neuron::Kind::kRelu}};
    mask.inputs = {unpool->inputs.front(), (*pool)->result.tensor};
    mask.result = {editor.add_tensor(dy.rows, dy.cols, dy.dtype)};
    mask.run = [](const OpCall& op) {
      cudaconv::neuron_backward(op.context, {cudaconv::Neuron::Kind::kRelu}, op.in(1), op.in(0), op.output());
    };
    unpool->inputs.front() = mask.result.tensor;
    unpool->mask = {};
    editor.insert(unpool, std::move(mask));
  });
}

// The weights are flipped on a side stream, as soon as they are known, and not while the backward pass waits.
void flip_weights_early(Editor& editor, Backend backend) {
  editor.for_each<meaning::ConvInputGrad>([&](Place grad, const meaning::ConvInputGrad& what) {
    if (!cudaconv::can_use_flipped_weights(backend, what.shape)) return;
    const Tensor weights = grad->inputs.at(1);
    Op turn;
    turn.label = grad->label;
    turn.stream = Stream::kSums;
    turn.has_epilogue = false;
    turn.inputs = {weights};
    turn.result = {
        editor.add_tensor(what.shape.flipped_rows(), what.shape.group_channels(), editor.info(weights).dtype)};
    turn.run = [what](const OpCall& op) { cudaconv::flip_weights(op.context, what.shape, op.in(0), op.out()); };
    grad->meaning = {};
    grad->inputs.at(1) = turn.result.tensor;
    grad->run = [what](const OpCall& op) {
      cudaconv::conv_flipped_input_grad(op.context, what.shape, op.in(0), op.in(1), op.output(), op.conv);
    };
    const std::optional<Place> update = editor.writer(grad, weights);
    editor.insert(update ? std::next(*update) : editor.begin(), std::move(turn));
  });
}

void pool_in_convs(Editor& editor, Backend backend) {
  editor.for_each<meaning::Pool>([&](Place pool, const meaning::Pool& pooling) {
    const std::optional<Place> source = editor.sole_source(pool, pool->inputs.front());
    const auto* conv = source ? (*source)->as<meaning::Conv>() : nullptr;
    if (conv == nullptr || (*source)->result.accumulate || pool->result.accumulate) return;
    if (!cudaconv::can_pool_in_conv(backend, conv->shape, pooling.shape)) return;
    Op& fused = **source;
    fused.run = [shape = conv->shape, pooling](const OpCall& op) {
      cudaconv::conv_pool_forward(op.context, shape, pooling.shape, op.in(0), op.in(1), op.optional_in(2), op.output(),
                                  op.optional_side(0), op.conv);
    };
    // A ReLU before the pool changes a winner only where its mask stops the gradient, so it can come after.
    fused.rectify = fused.rectify || pool->rectify;
    fused.label += '+' + pool->label;
    fused.meaning = {};
    fused.result = pool->result;
    fused.side_results = pool->side_results;
    editor.erase(pool);
  });
}

void pool_in_norms(Editor& editor, Device device) {
  editor.for_each<meaning::Pool>([&](Place pool, const meaning::Pool& pooling) {
    const std::optional<Place> source = editor.sole_source(pool, pool->inputs.front());
    const auto* norm = source ? (*source)->as<meaning::Norm>() : nullptr;
    if (norm == nullptr || !is_plain(**source) || (*source)->result.accumulate) return;
    const TensorInfo& values = editor.info(pool->inputs.front());
    if (Editor::written_between(*source, pool, (*source)->inputs.front())) return;
    if (values.rows * values.cols < kLeastValuesToPoolInANorm) return;
    if (!cudaconv::can_pool_norm(device, values.dtype, norm->norm, pooling.shape)) return;
    pool->run = [norm = norm->norm, pooling](const OpCall& op) {
      cudaconv::norm_pool_forward(op.context, norm, pooling.shape, op.in(0), op.output(), op.optional_side(0));
    };
    pool->label = (*source)->label + '+' + pool->label;
    pool->meaning = {};
    pool->inputs = (*source)->inputs;
    editor.erase(*source);
  });
}

void unpool_in_norms(Editor& editor, Device device) {
  editor.for_each<meaning::NormGrad>([&](Place grad, const meaning::NormGrad& what) {
    const std::optional<Place> source = editor.sole_source(grad, grad->inputs.at(1));
    const auto* unpool = source ? (*source)->as<meaning::Unpool>() : nullptr;
    if (unpool == nullptr || !is_plain(**source) || (*source)->result.accumulate) return;
    if (Editor::written_between(*source, grad, (*source)->inputs.front())) return;
    if (!cudaconv::can_pool_norm(device, editor.info(grad->result.tensor).dtype, what.norm, unpool->shape)) return;
    grad->run = [what, pool = unpool->shape](const OpCall& op) {
      cudaconv::norm_pool_backward(op.context, what.norm, pool, op.in(0), op.in(1), op.in(2), op.output());
    };
    grad->label = (*source)->label + '+' + grad->label;
    grad->meaning = {};
    grad->inputs = {grad->inputs.front(), (*source)->inputs.at(0), (*source)->inputs.at(1)};
    editor.erase(*source);
  });
}

void sum_biases_in_weight_grads(Editor& editor, Backend backend) {
  editor.for_each<meaning::SumRows>([&](Place sum, meaning::SumRows /*meaning*/) {
    const Tensor dy = sum->inputs.front();
    for (auto place = sum; place != editor.begin();) {
      const auto* grad = (--place)->as<meaning::ConvWeightGrad>();
      if (grad == nullptr || place->inputs.at(1) != dy) continue;
      const cudaconv::ConvShape shape = grad->shape;
      if (!cudaconv::can_sum_biases(backend, shape) ||
          editor.info(sum->result.tensor).cols != (shape.local ? shape.output.size() : shape.output.channels) ||
          place->result.accumulate != sum->result.accumulate || Editor::written_between(place, sum, dy) ||
          Editor::written_between(place, sum, sum->result.tensor, true)) {
        return;
      }
      place->run = [shape](const OpCall& op) {
        cudaconv::conv_weight_and_bias_grad(op.context, shape, op.in(0), op.in(1), op.out(), op.side(0),
                                            op.accumulates(), op.conv);
      };
      place->meaning = {};
      place->side_results = {sum->result.tensor};
      return editor.erase(sum);
    }
  });
}

void multiply_in_updates(Editor& editor) {
  editor.for_each<meaning::Update>([&](Place update, const meaning::Update& rule) {
    const std::optional<Place> product = editor.sole_source(update, update->side_results.front());
    if (!product || (*product)->as<meaning::OuterProduct>() == nullptr || (*product)->result.accumulate) return;
    const Tensor x = (*product)->inputs.at(0);
    const Tensor dy = (*product)->inputs.at(1);
    if (editor.info(x).cols > kMostCasesInAnUpdate || Editor::written_between(*product, update, x) ||
        Editor::written_between(*product, update, dy)) {
      return;
    }
    update->label = (*product)->label + "+update";
    update->meaning = {};
    update->inputs.insert(update->inputs.end(), {x, dy});
    update->side_results.front() = {};
    update->run = [rule](const OpCall& op) {
      sgd_update_by_product(op.context, {rule.settings, {op.in(0), op.in(1), rule.rate_column}}, op.in(3), op.in(4),
                            {op.out(), op.side(1), op.optional_side(2)});
    };
    editor.erase(*product);
  });
}

}  // namespace

void fuse(Program& program, Fusion fusion, Backend backend) {
  if (fusion == Fusion::kNone) return;
  Editor editor(program);
  drop_copies(editor);
  fuse_batch_norms(editor);
  fold_relus<meaning::Neuron>(editor);
  fold_relus<meaning::NeuronGrad>(editor);
  mask_before_unpooling(editor);
  fold_relus<meaning::NeuronGrad>(editor);
  const Device device = backend == Backend::kCpu ? Device::cpu() : Device::gpu(0);  // only its kind matters
  pool_in_norms(editor, device);
  unpool_in_norms(editor, device);
  flip_weights_early(editor, backend);
  if (fusion != Fusion::kExact) {
    pool_in_convs(editor, backend);
    sum_biases_in_weight_grads(editor, backend);
    if (fusion == Fusion::kAll && (backend == Backend::kSm80 || backend == Backend::kSm90)) multiply_in_updates(editor);
  }
  editor.finish();
}

}  // namespace convnet
