#include "convnet/plan/fuse_batch_norms.h"

namespace convnet {
namespace {

using Place = Editor::Place;
using Forward = meaning::BatchNorm;
using Backward = meaning::BatchNormGrad;
using Kind = cudaconv::Neuron::Kind;

// Whether the operation would do the same anywhere between the two places.
bool is_free_between(const Op& op, Place first, Place last) {
  bool is_free = true;
  Op::for_each_tensor(op, [&](Tensor tensor, bool written) {
    is_free = is_free && !Editor::written_between(first, last, tensor, written);
  });
  return is_free;
}

// The normalisation moves down to the sum, where the other term is ready.
void take_in_sums(Editor& editor) {
  editor.for_each<meaning::Copy>([&](Place sum, meaning::Copy /*meaning*/) {
    if (!sum->result.accumulate || sum->inputs.front() == sum->result.tensor) return;
    const std::optional<Place> norm = editor.writer(sum, sum->result.tensor);
    if (!norm || (*norm)->as<Forward>() == nullptr || (*norm)->result.accumulate) return;
    if ((*norm)->inputs.at(Forward::kResidual) || !is_free_between(**norm, *norm, sum)) return;
    (*norm)->inputs.at(Forward::kResidual) = sum->inputs.front();
    editor.move(*norm, sum);
    editor.erase(sum);
  });
}

// Whether `saved` is what the neuron after the normalisation needs for its slope.
bool follows(Editor& editor, Place place, Tensor saved, const cudaconv::Neuron& neuron, Place norm) {
  const std::optional<Place> writer = editor.writer(place, saved);
  if (!writer || neuron.gradient_needs_input()) return writer == norm;
  const auto* forward = (*writer)->as<meaning::Neuron>();
  return forward != nullptr && forward->neuron.kind == neuron.kind && !(*writer)->result.accumulate &&
         editor.writer(*writer, (*writer)->inputs.front()) == norm;
}

// With no residual the slope is found from x, so that the normalised values need not be kept. With one, the forward
// pass leaves the ReLU's signs, and the gradient before the ReLU is also stored, since it is the residual's.
void take_in_neuron_grads(Editor& editor) {
  editor.for_each<Backward>([&](Place grad, const Backward& /*meaning*/) {
    const Tensor slopes = grad->inputs.at(Backward::kDy);
    const std::optional<Place> source = editor.writer(grad, slopes);
    const std::optional<Place> norm = editor.writer(grad, grad->inputs.at(Backward::kMoments));
    const auto* before = source ? (*source)->as<meaning::NeuronGrad>() : nullptr;
    if (before == nullptr || !norm || (*source)->result.accumulate) return;
    const cudaconv::Neuron neuron = before->neuron;
    const Tensor dy = (*source)->inputs.at(0);
    const Tensor saved = (*source)->inputs.at(1);
    if (!cudaconv::BatchNorm::can_apply(neuron.kind) || !follows(editor, *source, saved, neuron, *norm)) return;
    if ((*norm)->inputs.at(Forward::kResidual)) {
      if (neuron.kind != Kind::kRelu || !is_free_between(*grad, *source, grad)) return;
      const std::optional<Place> relu = editor.writer(*source, saved);
      if (!relu || editor.sole_source(*relu, (*norm)->result.tensor) != norm) return;
      const TensorInfo& images = editor.info(dy);
      const Index packs = nvmatrix::ceil_div(images.cols * size_of(images.dtype), nvmatrix::kTexelBytes);
      const Tensor signs = editor.add_tensor(1, images.rows * packs, DType::kUInt8);
      (*norm)->side_results.at(Forward::kSigns) = grad->inputs.at(Backward::kSigns) = signs;
      grad->side_results.at(Backward::kResidualGrad) = slopes;
      editor.move(grad, *source);
    } else if (!editor.sole_source(grad, slopes) || Editor::written_between(*source, grad, dy)) {
      return;
    }
    std::get<Backward>(grad->meaning).norm.neuron = neuron;
    grad->inputs.at(Backward::kDy) = dy;
    editor.erase(*source);
  });
}

void take_in_neurons(Editor& editor) {
  editor.for_each<meaning::Neuron>([&](Place neuron, const meaning::Neuron& what) {
    const std::optional<Place> norm = editor.sole_source(neuron, neuron->inputs.front());
    auto* forward = norm ? std::get_if<Forward>(&(*norm)->meaning) : nullptr;
    if (forward == nullptr || forward->norm.neuron.kind != Kind::kIdent || (*norm)->result.accumulate) return;
    if (neuron->result.accumulate || !cudaconv::BatchNorm::can_apply(what.neuron.kind)) return;
    forward->norm.neuron = what.neuron;
    (*norm)->result = neuron->result;
    editor.erase(neuron);
  });
}

}  // namespace

void fuse_batch_norms(Editor& editor) {
  take_in_sums(editor);
  take_in_neuron_grads(editor);
  take_in_neurons(editor);
}

}  // namespace convnet
