// Operations that are the same in any layout. They follow their input, as they are not worth a change of layout.
#pragma once

#include "convnet/ops/matrix.h"
#include "convnet/ops/pointwise.h"
#include "convnet/plan/few_cases/twins.h"

namespace convnet::few_cases {

class ElementwiseLowering {
 public:
  ElementwiseLowering(Program& program, const Twins::Layout& layout)
      : tensors_(program.tensors), twins_(program, layout) {}

  Twins& twins() { return twins_; }

  bool add(op::Pointwise op) {
    std::optional<ImageShape> image = twins_.held(op.x);
    if (!image && op.y.accumulate) image = twins_.held(op.y);
    const auto* affine = std::get_if<step::ScaleShift>(&op.step);
    if (!image || (affine != nullptr && affine->bias) || !are_alike(op.x, op.y)) return false;
    op.x = twins_.read(op.x, *image);
    if (auto* grad = std::get_if<step::NeuronGrad>(&op.step)) grad->saved = twins_.read(grad->saved, *image);
    op.y = twins_.write(op.y, *image);
    return replace(std::move(op));
  }

  bool add(op::Concat op) {
    const auto found = std::ranges::find_if(op.parts, [&](Tensor part) { return twins_.held(part).has_value(); });
    if (found == op.parts.end()) return false;
    const ImageShape model = twins_.held(*found).value_or(ImageShape{});
    const auto image_of = [&](Tensor tensor) {
      return ImageShape{static_cast<int>(tensors_[tensor].rows / model.pixels()), model.height, model.width};
    };
    const Index shrink = model.size() / twins_.twin_of(model).size();
    const auto is_whole = [&](Tensor part) {
      return twins_.twin_of(image_of(part)).size() * shrink == tensors_[part].rows && are_alike(part, op.y);
    };
    if (!std::ranges::all_of(op.parts, is_whole)) return false;
    for (In& part : op.parts) part = twins_.read(part, image_of(part));
    op.y = twins_.write(Tensor(op.y), image_of(op.y));
    return replace(std::move(op));
  }

 protected:
  bool are_alike(Tensor a, Tensor b) const { return tensors_[a].dtype == tensors_[b].dtype; }

  bool holds(Tensor tensor, const ImageShape& image) const { return twins_.held(tensor) == image; }

  bool replace(Op op) {
    twins_.replace(std::move(op));
    return true;
  }

  Tensors& tensors_;
  Twins twins_;
};

}  // namespace convnet::few_cases
