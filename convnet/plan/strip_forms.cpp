// Each move() changes a value into its form on strips, or returns false.
#include "convnet/plan/strip_forms.h"

#include <algorithm>
#include <utility>

#include "convnet/ops/batch_norm.h"
#include "convnet/ops/conv1x1.h"
#include "convnet/ops/matrix.h"
#include "convnet/ops/overloaded.h"
#include "convnet/ops/pointwise.h"
#include "convnet/ops/pool.h"
#include "convnet/ops/stem.h"
#include "cudaconv/fused_conv.h"

namespace convnet {
namespace {

using cudaconv::ConvShape;
using cudaconv::ImageShape;
using cudaconv::PoolShape;
using Kind = StripOperand::Kind;

class Mover {
 public:
  explicit Mover(const StripForms& forms) : forms_(forms), tensors_(forms.tensors), layout_(forms.layout) {}

  template <class... Values>
  std::optional<Op> form_among(const Op& op) const {
    std::optional<Op> form;
    const auto offer = [&]<class Value>(const Value* found) {
      if (found == nullptr) return;
      if (Value value = *found; move(value)) form = std::move(value);
    };
    (offer(op.as<Values>()), ...);
    return form ? std::move(form) : sum_across_strips(op);
  }

 private:
  std::optional<Op> sum_across_strips(const Op& op) const {
    if (const auto* pool = op.as<op::Pool>(); pool != nullptr && !pool->shape.selects()) {
      op::PoolFromStrips form{pool->shape, layout_, pool->x, pool->y};
      if (move(form.x, form.shape.input)) return form;
    }
    if (const auto* grad = op.as<op::PoolGrad>(); grad != nullptr && !grad->shape.selects()) {
      op::PoolGradToStrips form{grad->shape, layout_, grad->dy, grad->dx};
      if (move(form.dx, form.shape.input)) return form;
    }
    return std::nullopt;
  }

  bool move(op::ConvFprop& op) const {
    const ConvShape whole = op.shape;
    const bool sums = find_step<step::Sums>(op.y.after) != nullptr;
    op.strips = layout_;
    return !op.packs_channels && (!op.bias || tensors_[op.bias].cols == whole.output.channels) &&
           (!sums || sums_only_cases(op.x)) && move(op.shape) && move(op.x, whole.input) && move(op.y, whole.output);
  }

  bool move(op::ConvDgrad& op) const {
    const ConvShape whole = op.shape;
    op.strips = layout_;
    const bool sums = find_step<step::NormGradSums>(op.dx.after) != nullptr;
    return !op.packs_channels && op.weights_are_flipped && (!sums || sums_only_cases(op.dy)) && move(op.shape) &&
           move(op.dy, whole.output) && move(op.dx, whole.input);
  }

  bool move(op::ConvWgrad& op) const {
    const ConvShape whole = op.shape;
    op.strips = layout_;
    return sums_only_cases(op.dy) && move(op.shape) && move(op.x, whole.input) && move(op.dy, whole.output);
  }

  bool move(op::Conv1x1Fprop& op) const {
    const ConvShape whole = op.shape;
    op.strips = layout_;
    return move(op.shape) && move(op.x, whole.input) && move(op.y, whole.output);
  }

  bool move(op::Conv1x1Grad& op) const {
    const ConvShape whole = op.shape;
    op.strips = layout_;
    return move(op.shape) && move(op.x, whole.input) && move(op.dx, whole.input) && move(op.dy, whole.output) &&
           move(op.y, whole.output);
  }

  // A stem's input stays plain.
  bool move(op::StemFprop& op) const {
    op.stem.strips = layout_;
    return move(op.y, op.stem.pool.output());
  }

  bool move(op::StemWgrad& op) const {
    op.stem.strips = layout_;
    return move(op.dy, op.stem.pool.output());
  }

  bool move(op::BatchNormSums& op) const { return move(op.x, to_strip(op, op.image)); }
  bool move(op::BatchNorm& op) const { return move(op.apply); }

  bool move(op::BatchNormApply& op) const {
    const ImageShape image = to_strip(op, op.by.image);
    return move(op.x, image) && move(op.y, image);
  }

  bool move(op::BatchNormGradSums& op) const {
    const ImageShape image = to_strip(op, op.by.image);
    return move(op.x, image) && move(op.dy, image);
  }

  template <class Grad>
    requires std::same_as<Grad, op::BatchNormGrad> || std::same_as<Grad, op::BatchNormGradApply>
  bool move(Grad& op) const {
    const ImageShape image = to_strip(op, op.by.image);
    return move(op.x, image) && move(op.dy, image) && move(op.dx, image);
  }

  bool move(op::Pool& op) const {
    const PoolShape whole = op.shape;
    return move(op.shape) && move(op.x, whole.input) && move(op.y, whole.output()) &&
           move(op.argmax, whole.output(), Kind::kArgmax);
  }

  bool move(op::PoolGrad& op) const {
    const PoolShape whole = op.shape;
    return move(op.shape) && move(op.dy, whole.output()) && move(op.dx, whole.input) &&
           move(op.argmax, whole.output(), Kind::kArgmax);
  }

  bool move(op::Pointwise& op) const {
    std::optional<ImageShape> image = forms_.image_of(op.x);
    if (!image) image = forms_.image_of(op.y);
    return image && move(op.x, *image) && move(op.step, *image) && move(op.y, *image);
  }

  // It sums every column.
  bool move(op::SumRows& op) const {
    const std::optional<ImageShape> image = forms_.image_of(op.x);
    return image && layout_.columns() == layout_.count * layout_.cases &&
           tensors_[op.sums].rows * tensors_[op.sums].cols == image->channels && move(op.x, *image);
  }

  bool move(ConvShape& shape) const {
    shape.input = layout_.strip_of(shape.input);
    shape.output = layout_.strip_of(shape.output);
    return can_convolve_strips(forms_.backend, shape);
  }

  bool move(PoolShape& shape) const {
    const std::optional<PoolShape> strip = pool_of_a_strip(shape, layout_.count);
    shape = strip.value_or(shape);
    return strip.has_value();
  }

  bool move(Tensor& tensor, const ImageShape& image, Kind kind = Kind::kImages) const {
    if (tensor) tensor = forms_.replace({tensor, image, kind});
    return true;
  }

  bool move(Source& source, const ImageShape& image) const { return move_with(source, source.before, image); }
  bool move(Result& result, const ImageShape& image) const { return move_with(result, result.after, image); }

  bool move_with(Tensor& tensor, Steps& steps, const ImageShape& image) const {
    return move(tensor, image) && std::ranges::all_of(steps, [&](Step& each) { return move(each, image); });
  }

  bool move(Step& each, const ImageShape& image) const {
    const auto signs_and_kept = [&](auto& own) {
      return move(own.signs, image, Kind::kSigns) && move(own.kept, image);
    };
    return std::visit(
        Overloaded{[](step::ScaleShift& affine) { return !affine.bias; }, [](step::Normalise& /*by*/) { return true; },
                   [](step::Sums& /*sums*/) { return true; }, [&](step::Add& add) { return move(add.other, image); },
                   [&](step::NeuronGrad& grad) { return move(grad.saved, image); },
                   [&](step::NormGradSums& sums) { return move(sums.x, image); },
                   [&](step::SignMask& mask) { return move(mask.signs, image, Kind::kSigns); },
                   [&](step::Neuron& neuron) { return signs_and_kept(neuron); },
                   [&](step::NormNeuronGrad& grad) { return signs_and_kept(grad); }},
        each);
  }

  // Returns the whole image.
  template <class Norm>
  ImageShape to_strip(Norm& op, ImageShape& image) const {
    op.strips = layout_;
    return std::exchange(image, layout_.strip_of(image));
  }

  // A convolution takes each strip's padding for cases. Where that adds nothing to a sum, fusion has said so.
  bool sums_only_cases(Tensor images) const {
    return layout_.cases == layout_.pitch() || tensors_[images].shows_padding;
  }

  const StripForms& forms_;
  const Tensors& tensors_;
  cudaconv::StripLayout layout_;
};

}  // namespace

std::optional<PoolShape> pool_of_a_strip(PoolShape whole, int count) {
  if (whole.start.y != 0 || whole.window.y > whole.stride.y || whole.outputs.y % count != 0 ||
      whole.input.height != Index{whole.outputs.y} * whole.stride.y)
    return std::nullopt;
  whole.input.height /= count;
  whole.outputs.y /= count;
  return whole;
}

std::optional<Op> StripForms::of(const Op& op) const {
  using namespace op;
  return Mover(*this)
      .form_among<ConvFprop, ConvDgrad, ConvWgrad, Conv1x1Fprop, Conv1x1Grad, StemFprop, StemWgrad, BatchNorm,
                  BatchNormSums, BatchNormApply, BatchNormGrad, BatchNormGradSums, BatchNormGradApply, Pool, PoolGrad,
                  Pointwise, SumRows>(op);
}

}  // namespace convnet
