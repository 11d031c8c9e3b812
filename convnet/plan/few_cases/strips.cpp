// Convolutions take their images in strips wherever the rows divide, and what lies between them follows. Each add()
// returns false, and does nothing, if its operation is to stay as it is.
#include <set>

#include "convnet/ops/batch_norm.h"
#include "convnet/ops/conv.h"
#include "convnet/ops/pool.h"
#include "convnet/ops/rescale.h"
#include "convnet/plan/few_cases/elementwise.h"
#include "convnet/plan/few_cases/layouts.h"
#include "convnet/plan/strip_forms.h"
#include "cudaconv/dense_layouts.h"

namespace convnet::few_cases {
namespace {

using cudaconv::ConvShape;
using cudaconv::Halo;
using cudaconv::PoolShape;

constexpr char kFold[] = "fold_strips";
constexpr char kUnfold[] = "unfold_strips";
using Fold = Conversion<kFold, cudaconv::fold_strips>;
using Unfold = Conversion<kUnfold, cudaconv::unfold_strips>;

struct AddHalo {
  static constexpr const char* kName = "add_halo";

  Halo halo;
  In x;
  Out y;

  Operands operands() const { return {x, y}; }
  void run(const Launch& on) const { add_halo(on.context, halo, on[x], on[y]); }
};

class Lowering : public ElementwiseLowering {
 public:
  Lowering(Program& program, int strips)
      : ElementwiseLowering(program, {strips, false, Fold::make, Unfold::make}), strips_(strips) {}

  using ElementwiseLowering::add;

  bool add(op::ConvFprop op) {
    if (!folds(op.shape) || (op.bias && tensors_[op.bias].cols != op.shape.output.channels)) return false;
    const ImageShape output = op.shape.output;
    op.x = windows_of(op.x, op.shape);
    op.y = twins_.write(op.y, output);
    return replace(std::move(op));
  }

  bool add(op::ConvWgrad op) {
    if (!folds(op.shape) || op.dbias) return false;
    op.dy = twins_.read(op.dy, op.shape.output);
    op.x = windows_of(op.x, op.shape);
    return replace(op);
  }

  // The halo has the outputs of the neighbours' windows that reach into a strip.
  bool add(op::ConvDgrad op) {
    if (!folds(op.shape)) return false;
    op.layer_flops = op.flops(tensors_);
    ConvShape& shape = op.shape;
    const ImageShape input = shape.input;
    const int above = std::max(span(shape) - 1 - shape.padding.y, 0) / shape.stride.y;
    const int height = above + (input.height / strips_ - 1 + shape.padding.y) / shape.stride.y + 1;
    op.dy = with_halo(op.dy, shape.output, above, height);
    op.dx = twins_.write(op.dx, input);
    shape.input = twins_.twin_of(input);
    shape.output.height = height;
    shape.padding.y += above * shape.stride.y;
    return replace(std::move(op));
  }

  bool add(op::BatchNormSums op) {
    if (!holds(op.x, op.image)) return false;
    op.x = twins_.read(op.x, op.image);
    op.image = twins_.twin_of(op.image);
    of_strips_.insert(op.sums.id);
    return replace(op);
  }

  bool add(op::BatchNormGradSums op) {
    if (!holds(op.x, op.by.image)) return false;
    read_norm(op);
    of_strips_.insert(op.sums.id);
    return replace(std::move(op));
  }

  bool add(const op::BatchNormFinish& op) { return add_finish(op); }
  bool add(const op::BatchNormGradFinish& op) { return add_finish(op); }

  bool add(op::BatchNormApply op) {
    const ImageShape image = op.by.image;
    if (!holds(op.x, image)) return false;
    op.x = twins_.read(op.x, image);
    op.y = twins_.write(op.y, image);
    op.by.image = twins_.twin_of(image);
    return replace(std::move(op));
  }

  bool add(op::BatchNormGradApply op) {
    const ImageShape image = op.by.image;
    if (!holds(op.x, image)) return false;
    read_norm(op);
    op.dx = twins_.write(op.dx, image);
    return replace(std::move(op));
  }

  bool add(op::Rescale op) {
    if (!holds(op.x, op.image) || op.random.clock || op.parts) return false;
    op.x = twins_.read(op.x, op.image);
    op.y = twins_.write(op.y, op.image);
    op.image = twins_.twin_of(op.image);
    return replace(std::move(op));
  }

  bool add(op::SumRows op) {
    const std::optional<ImageShape> image = twins_.held(op.x);
    if (!image || tensors_[op.sums].rows * tensors_[op.sums].cols != image->channels) return false;
    op.x = twins_.read(op.x, *image);
    return replace(op);
  }

  // Only the pool's own gradient reads an argmax, so that is made in strips and stays there.
  bool add(op::Pool op) {
    const std::optional<PoolShape> strip = pool_of_a_strip(op.shape, strips_);
    if (!strip || !holds(op.x, op.shape.input)) return false;
    op.x = twins_.read(op.x, op.shape.input);
    op.y = twins_.write(op.y, op.shape.output());
    op.shape = *strip;
    if (op.argmax) {
      const Tensor own = tensors_.add(op.shape.output().size(), tensors_[op.x].cols, tensors_[op.argmax].dtype);
      op.argmax = argmaxes_[op.argmax.id] = own;
    }
    return replace(std::move(op));
  }

  bool add(op::PoolGrad op) {
    const std::optional<PoolShape> strip = pool_of_a_strip(op.shape, strips_);
    if (!strip || (op.argmax ? !argmaxes_.contains(op.argmax.id) : !holds(op.dy, op.shape.output()))) return false;
    if (op.argmax) op.argmax = argmaxes_.at(op.argmax.id);
    op.dy = twins_.read(op.dy, op.shape.output());
    op.dx = twins_.write(op.dx, op.shape.input);
    op.shape = *strip;
    return replace(std::move(op));
  }

 private:
  struct Haloed {
    Tensor strips;
    int version;
    Halo halo;
    Tensor result;
  };

  static int span(const ConvShape& shape) { return (shape.kernel.y - 1) * shape.dilation.y + 1; }

  // Thinner strips would be mostly halo.
  bool folds(const ConvShape& shape) const {
    return !shape.local && shape.output.height % strips_ == 0 &&
           shape.input.height == Index{shape.output.height} * shape.stride.y &&
           span(shape) - shape.stride.y <= shape.input.height / strips_;
  }

  // All that a strip's windows read. It makes the shape that of the strips.
  Tensor windows_of(Tensor x, ConvShape& shape) {
    shape.output = twins_.twin_of(shape.output);
    const int read = (shape.output.height - 1) * shape.stride.y + span(shape);
    const int height = std::max(read, shape.input.height / strips_);
    const Tensor windows = with_halo(x, shape.input, std::exchange(shape.padding.y, 0), height);
    shape.input.height = height;
    return windows;
  }

  // A weight gradient finds the one of its forward pass.
  Tensor with_halo(Tensor images, const ImageShape& image, int above, int height) {
    const Tensor strips = twins_.read(images, image);
    const Halo halo{twins_.twin_of(image), static_cast<int>(tensors_[images].cols), above, height};
    if (above == 0 && height == halo.strip.height) return strips;
    const int version = twins_.version(strips);
    for (const Haloed& known : haloed_) {
      if (tensors_.same(known.strips, strips) && known.version == version && known.halo == halo) return known.result;
    }
    const Tensor result = tensors_.add(halo.result().size(), tensors_[strips].cols, tensors_[strips].dtype);
    twins_.prepare(AddHalo{halo, strips, result});
    haloed_.push_back({strips, version, halo, result});
    return result;
  }

  template <class Grad>
  void read_norm(Grad& op) {
    op.x = twins_.read(op.x, op.by.image);
    op.dy = twins_.read(op.dy, op.by.image);
    op.by.image = twins_.twin_of(op.by.image);
  }

  template <class Finish>
  bool add_finish(Finish op) {
    if (!of_strips_.contains(op.sums.id)) return false;
    op.norm.image = twins_.twin_of(op.norm.image);
    op.cases *= strips_;
    return replace(op);
  }

  int strips_;
  std::set<int> of_strips_;  // sums
  std::map<int, Tensor> argmaxes_;
  std::vector<Haloed> haloed_;
};

}  // namespace

bool fold_into_strips(Program& program, int strips) {
  Lowering lowering(program, strips);
  return lower<op::ConvFprop, op::ConvDgrad, op::ConvWgrad, op::BatchNormSums, op::BatchNormFinish, op::BatchNormApply,
               op::BatchNormGradSums, op::BatchNormGradFinish, op::BatchNormGradApply, op::Rescale, op::SumRows,
               op::Pool, op::PoolGrad, op::Pointwise, op::Concat>(program, lowering.twins(), lowering);
}

}  // namespace convnet::few_cases
