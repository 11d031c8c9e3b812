#include "cudaconv/batch_norm_pool.h"

#include "cudaconv/kernel/normalising.h"
#include "cudaconv/kernel/packed_pool.h"
#include "cudaconv/kernel/padding.h"
#include "cudaconv/whole_images.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

struct ByScales {
  const float* scales;

  NVMATRIX_HD Texel oriented(int channel, Texel values) const {
    const std::uint32_t flip = scales != nullptr && scales[channel] < 0 ? 0x80008000U : 0;
    for (std::uint32_t& word : values.word) word ^= flip;
    return values;
  }
};

struct NormGrad {
  NormalisingRef norm;
  Ref<float> corrections;
  RestrictReader x;
  Texel* dx;
  Index packs;
  Padding padding;

  NVMATRIX_HD NormalisingRef::Channel channel(int c) const {
    NormalisingRef::Channel own = norm.channel(c);
    own.mean_grad = corrections.get(0, c);
    own.spread_grad = corrections.get(1, c);
    return own;
  }

  NVMATRIX_HD Texel early(Index row, Index pack) const { return x(row, pack); }

  NVMATRIX_HD void store(const NormalisingRef::Channel& own, const Texel& stored, Index row, Index pack,
                         const Pack<BFloat16>& pooled) const {
    const Pack<BFloat16> values = widen<BFloat16>(stored);
    Pack<BFloat16> grads = widen<BFloat16>(norm.clamp().pull_back(narrow(own.normalised(values)), narrow(pooled)));
    own.pull_back(values, grads);
    store_aligned(dx + row * packs + pack, padding.blanked(static_cast<int>(pack), narrow(grads)));
  }
};

void require_operands(const Context& context, const PoolShape& shape, const Neuron& neuron, const NVMatrix& x,
                      const NVMatrix& pooled, const NVMatrix* argmax) {
  shape.validate();
  require_whole_images(context, x, shape.input, x, "a pool before a batch norm: x");
  require_whole_images(context, pooled, shape.output(), x, "a pool before a batch norm: the pooled images");
  if (argmax != nullptr) require_argmax(context, shape, *argmax, x.cols());
  if (!can_pool_before_norm(shape, neuron) || packed_window(shape, x, argmax) == 0)
    throw OperandError("there is no fused kernel for this batch norm and pool of ", x);
}

}  // namespace

bool can_pool_before_norm(const PoolShape& shape, const Neuron& neuron) {
  return Clamp::is(neuron.kind) && shape.kind == PoolKind::kMax && shape.stride == Extent{2, 2} &&
         (shape.window == Extent{2, 2} || shape.window == Extent{3, 3});
}

void pool_before_norm(Context& context, const PoolShape& shape, const NVMatrix& x, const NVMatrix* scales,
                      const NVMatrix& y, const NVMatrix* argmax) {
  require_operands(context, shape, {}, x, y, argmax);
  if (scales != nullptr) nvmatrix::require(context, *scales, 1, shape.input.channels, DType::kFloat32, "the scales");
  const auto run = [&]<int kWindow>() {
    launch(context, y.rows(), pack_count(x),
           PackedMaxForward<kWindow, RestrictReader, ByScales>{PoolGeometry(shape),
                                                               RestrictReader(x),
                                                               Sink<BFloat16>(y),
                                                               ArgmaxRef<BFloat16>(argmax),
                                                               {scales != nullptr ? scales->data<float>() : nullptr}});
  };
  shape.window.x == 2 ? run.template operator()<2>() : run.template operator()<3>();
}

void pool_and_norm_backward(Context& context, const PoolShape& shape, const Normalising& norm,
                            const NVMatrix& corrections, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& argmax,
                            const NVMatrix& dx) {
  require_operands(context, shape, norm.neuron, x, dy, &argmax);
  require_whole_images(context, dx, shape.input, x, "a pool before a batch norm: dx");
  norm.require(context, shape.input.channels, x.dtype());
  nvmatrix::require(context, corrections, 2, shape.input.channels, DType::kFloat32, "the corrections");
  const NormGrad writer{NormalisingRef(&norm),           Ref<float>(corrections), RestrictReader(x),
                        static_cast<Texel*>(dx.bytes()), pack_count(x),           Padding(x)};
  shape.window.x == 2 ? launch_packed_backward<2>(context, shape, pack_count(x), RestrictReader(dy), &argmax, writer)
                      : launch_packed_backward<3>(context, shape, pack_count(x), RestrictReader(dy), &argmax, writer);
}

}  // namespace cudaconv
