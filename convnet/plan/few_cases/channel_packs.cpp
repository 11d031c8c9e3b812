// Convolutions take their images in channel packs wherever they can, and what lies between them follows. Each add()
// returns false, and does nothing, if its operation is to stay as it is.
#include "convnet/ops/batch_norm.h"
#include "convnet/ops/broadcast.h"
#include "convnet/ops/conv.h"
#include "convnet/ops/pool.h"
#include "convnet/ops/rescale.h"
#include "convnet/plan/few_cases/elementwise.h"
#include "convnet/plan/few_cases/layouts.h"
#include "cudaconv/dense_layouts.h"
#include "cudaconv/merge_groups.h"

namespace convnet::few_cases {
namespace {

using cudaconv::in_channel_packs;
using cudaconv::kPackedChannels;

constexpr char kPack[] = "pack_channels";
constexpr char kUnpack[] = "unpack_channels";
using Pack = Conversion<kPack, cudaconv::pack_channels>;
using Unpack = Conversion<kUnpack, cudaconv::unpack_channels>;

class Lowering : public ElementwiseLowering {
 public:
  explicit Lowering(Program& program)
      : ElementwiseLowering(program, {kPackedChannels, true, Pack::make, Unpack::make}) {}

  using ElementwiseLowering::add;

  bool add(op::ConvFprop op) {
    if (!suits(op.shape, false, op.x) || (op.bias && tensors_[op.bias].cols != op.shape.output.channels)) return false;
    op.x = twins_.read(op.x, op.shape.input);
    op.y = twins_.write(op.y, op.shape.output);
    op.packs_channels = true;
    return replace(std::move(op));
  }

  bool add(op::ConvDgrad op) {
    if (!suits(op.shape, true, op.dy)) return false;
    op.dy = twins_.read(op.dy, op.shape.output);
    op.dx = twins_.write(op.dx, op.shape.input);
    op.packs_channels = true;
    return replace(std::move(op));
  }

  // It becomes an epilogue by itself, which fusion can move into the operation before.
  bool add(const op::BatchNormApply& op) {
    if (!holds(op.x, op.by.image) || op.y.accumulate) return false;
    const Tensor x = twins_.read(op.x, op.by.image);
    Result y = twins_.write(op.y, op.by.image);
    y.after = {op.by};
    return replace(op::PackedEpilogue{op.by.image, x, {}, y});
  }

  bool add(const op::Rescale& op) {
    if (!holds(op.x, op.image) || op.scales || op.random.clock || op.parts) return false;
    const Tensor x = twins_.read(op.x, op.image);
    return replace(op::PackedEpilogue{op.image, x, op.biases, twins_.write(op.y, op.image)});
  }

  bool add(op::Pool op) { return add_pool(op, op.shape); }
  bool add(op::PoolToSize op) { return add_pool(op, op.pool); }

  bool add(op::BroadcastMultiply op) {
    ImageShape& image = op.shape.image;
    if (!holds(op.x, image) || !op.shape.by_channel || op.offsets) return false;
    op.x = twins_.read(op.x, image);
    op.factors = twins_.read(op.factors, op.shape.by_pixel ? image : ImageShape{image.channels});
    op.y = twins_.write(op.y, image);
    image = in_channel_packs(image);
    return replace(std::move(op));
  }

 private:
  // Fusion will merge narrow groups.
  bool suits(const cudaconv::ConvShape& shape, bool backward, Tensor images) const {
    return tensors_[images].dtype == DType::kBFloat16 &&
           can_convolve_channel_packs(shape.is_depthwise() ? shape : with_merged_groups(shape), backward,
                                      tensors_[images].cols);
  }

  template <class Pool, class Shape>
  bool add_pool(Pool& op, Shape& shape) {
    if (!holds(op.x, shape.input) || op.argmax) return false;
    op.x = twins_.read(op.x, shape.input);
    op.y = twins_.write(op.y, shape.output());
    shape.input = in_channel_packs(shape.input);
    return replace(op);
  }
};

}  // namespace

bool pack_channels(Program& program) {
  Lowering lowering(program);
  return lower<op::ConvFprop, op::ConvDgrad, op::BatchNormApply, op::Rescale, op::Pool, op::PoolToSize,
               op::BroadcastMultiply, op::Pointwise, op::Concat>(program, lowering.twins(), lowering);
}

}  // namespace convnet::few_cases
