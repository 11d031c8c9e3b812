#include "convnet/fusion/padding.h"

#include <algorithm>

#include "convnet/ops/batch_norm.h"
#include "convnet/ops/batch_norm_pool.h"
#include "convnet/ops/conv1x1.h"
#include "convnet/ops/gather.h"
#include "convnet/ops/matrix.h"
#include "convnet/ops/overloaded.h"
#include "cudaconv/fused_conv.h"

namespace convnet {
namespace {

// What a tensor's padding is known to hold. Each is a special case of the one before.
enum class Padding : std::uint8_t { kAnything, kFinite, kZeros };

// Of an operand that changes the terms, but is none of them.
Padding as_factor(Padding padding) { return padding == Padding::kAnything ? padding : Padding::kZeros; }

class PaddingTracker {
 public:
  explicit PaddingTracker(Tensors& tensors) : tensors_(tensors), known_(tensors.count()) {}

  void visit(Op& op) {
    const Padding left = widen(op);
    for (const Use& use : op.operands().uses) {
      if (use.writes()) note(use.tensor, left);
    }
  }

 private:
  struct Known {
    Region region;
    Padding padding;
  };

  // Returns what the operation leaves in the padding of the images that it writes.
  Padding widen(Op& op) {
    if (const auto* fprop = op.as<op::ConvFprop>()) return widen_pass(op, *fprop, &op::ConvFprop::x, &op::ConvFprop::y);
    if (const auto* dgrad = op.as<op::ConvDgrad>())
      return widen_pass(op, *dgrad, &op::ConvDgrad::dy, &op::ConvDgrad::dx);
    if (const auto* wgrad = op.as<op::ConvWgrad>()) widen_wgrad(op, *wgrad);
    if (const auto* gemm = op.as<op::Gemm>()) widen_product(op, *gemm);
    if (op.as<op::Gather>() != nullptr) return Padding::kFinite;  // it repeats the last case
    const bool writes_zeros = op.is_any_of<op::BatchNorm, op::BatchNormApply, op::BatchNormGrad, op::BatchNormGradApply,
                                           op::PoolAndNormGrad, op::Conv1x1Fprop, op::Conv1x1Grad>();
    return writes_zeros ? Padding::kZeros : Padding::kAnything;
  }

  template <class Pass>
  Padding widen_pass(Op& op, Pass pass, In Pass::* source, Result Pass::* target) {
    Result& result = pass.*target;
    std::vector<Tensor*> images{&(pass.*source), &result};
    Padding left = std::min({padding_of(pass.*source), pass.bias ? Padding::kFinite : Padding::kZeros,
                             result.accumulate ? padding_of(result) : Padding::kZeros});
    bool may_widen = !cudaconv::has_few_cases(tensors_[result].cols);
    for (Step& each : result.after) {
      std::visit(Overloaded{[&](step::Sums& /*sums*/) { may_widen = may_widen && left == Padding::kZeros; },
                            [&](step::NormGradSums& sums) {
                              may_widen =
                                  may_widen && left == Padding::kZeros && padding_of(sums.x) != Padding::kAnything;
                              images.push_back(&sums.x);
                            },
                            [&](step::SignMask& /*mask*/) {},
                            [&](step::Normalise& /*by*/) { left = std::min(left, Padding::kFinite); },
                            [&](step::Add& add) {
                              left = std::min(left, padding_of(add.other));
                              images.push_back(&add.other);
                            },
                            [&](step::Neuron& neuron) {
                              left = std::min(left, Padding::kFinite);
                              if (neuron.kept) images.push_back(&neuron.kept);
                            },
                            [&](step::NeuronGrad& grad) {
                              left = std::min(left, as_factor(padding_of(grad.saved)));
                              images.push_back(&grad.saved);
                            },
                            [&](auto& /*other*/) { may_widen = false; }},
                 each);
    }
    if (!may_widen || !show_padding(images)) return Padding::kAnything;
    op.assign(std::move(pass));
    return left;
  }

  void widen_wgrad(Op& op, op::ConvWgrad wgrad) {
    const bool adds_nothing = padding_of(wgrad.dy) == Padding::kZeros && padding_of(wgrad.x) != Padding::kAnything;
    if (adds_nothing && show_padding({&wgrad.x, &wgrad.dy})) op.assign(wgrad);
  }

  // cuBLAS has slower kernels for a ragged number of columns.
  void widen_product(Op& op, op::Gemm gemm) {
    if (!gemm.transpose_b && !cudaconv::has_few_cases(tensors_[gemm.c].cols) && show_padding({&gemm.b, &gemm.c}))
      op.assign(gemm);
  }

  // For all of them, or none.
  bool show_padding(const std::vector<Tensor*>& images) {
    const auto can_show = [&](const Tensor* tensor) {
      const TensorInfo& info = tensors_[*tensor];
      return tensors_.in_arena(*tensor) && info.dtype == DType::kBFloat16 && info.cols < tensors_.stride(*tensor);
    };
    if (!std::ranges::all_of(images, can_show)) return false;
    for (Tensor* tensor : images) *tensor = tensors_.add_view_with_padding(*tensor);
    return true;
  }

  Padding padding_of(Tensor tensor) const {
    const Region wanted = tensors_.region(tensor);
    Index rows = 0;
    Padding least = Padding::kZeros;
    for (const auto& [region, padding] : known_[wanted.root]) {
      if (!region.overlaps(wanted)) continue;
      rows += std::min(region.end, wanted.end) - std::max(region.begin, wanted.begin);
      least = std::min(least, padding);
    }
    return rows == wanted.end - wanted.begin ? least : Padding::kAnything;
  }

  void note(Tensor tensor, Padding padding) {
    const Region region = tensors_.region(tensor);
    std::vector<Known>& known = known_[region.root];
    std::erase_if(known, [&](const Known& each) { return each.region.overlaps(region); });
    known.push_back({region, padding});
  }

  Tensors& tensors_;
  std::vector<std::vector<Known>> known_;  // by root; none overlap
};

}  // namespace

void take_padding_as_cases(Program& program) {
  PaddingTracker tracker(program.tensors);
  for (Op& op : program.ops) tracker.visit(op);
}

}  // namespace convnet
