#include "cudaconv/batch_norm.h"

#include "cudaconv/kernel/neuron_maths.h"
#include "cudaconv/kernel/two_passes.h"

namespace cudaconv {
namespace {

using Kind = Neuron::Kind;

template <class R>
R* data_of(const NVMatrix* matrix) {
  return matrix != nullptr ? matrix->data<R>() : nullptr;
}

Texel* texels_of(const NVMatrix* images) { return images != nullptr ? static_cast<Texel*>(images->bytes()) : nullptr; }

// What both directions share.
template <class T>
struct Normaliser {
  using Element = T;
  using R = Real<T>;

  struct Channel {
    R mean, inverse_deviation, scale, bias;
    R mean_grad, spread_grad;  // what the batch's statistics take out of the gradient

    NVMATRIX_HD R gain() const { return scale * inverse_deviation; }
  };

  Normaliser(const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix* others,
             const BatchNormRecord& record)
      : first(texels_of(&inputs.x)),
        second(texels_of(others)),
        scales(data_of<R>(inputs.scales)),
        biases(inputs.biases.data<R>()),
        moments(optional_ref<R>(record.moments)),
        signs(data_of<std::uint8_t>(record.signs)),
        neuron(norm.neuron),
        count(static_cast<R>(norm.image.pixels() * inputs.x.cols())) {}

  NVMATRIX_HD Channel parameters(int c) const { return {0, 0, scales != nullptr ? scales[c] : 1, biases[c], 0, 0}; }

  static NVMATRIX_HD Pack<T> rounded(const Pack<T>& values) { return widen<T>(narrow(values)); }

  static NVMATRIX_HD Pack<T> normalised(const Channel& channel, const Texel& stored) {
    Pack<T> values = widen<T>(stored);
    for (R& value : values.lane) value = multiply_add(value - channel.mean, channel.gain(), channel.bias);
    return values;
  }

  // Calls body(maths), having rounded the values unless the neuron does not notice.
  template <class Body>
  NVMATRIX_HD void with_neuron(Pack<T>& values, const Body& body) const {
    if (neuron.kind != Kind::kRelu) values = rounded(values);
    neuron.template with_known_kind<Kind::kRelu, Kind::kSilu, Kind::kGelu>(body);
  }

  const Texel* first;
  const Texel* second;
  const R* scales;
  const R* biases;
  Ref<R> moments;
  std::uint8_t* signs;
  NeuronMaths<T> neuron;
  R count;

 private:
  // One rounding on the GPU, always: both directions must agree on which side of a kink a value lies.
  static NVMATRIX_HD R multiply_add(R a, R b, R c) {
#ifdef __CUDA_ARCH__
    return fma(a, b, c);
#else
    return a * b + c;
#endif
  }
};

// `second` is the residual. The sums are of x less the channel's first value, so that a large mean does not cancel
// the variance.
template <class T>
struct Forward : Normaliser<T> {
  using R = Real<T>;
  using Channel = typename Normaliser<T>::Channel;

  static constexpr int kHeld = 1;

  Texel* y;
  bool stores_statistics;
  R* means;
  R* variances;
  R epsilon, keep;
  Index channel_packs;

  NVMATRIX_HD Channel channel(int c) const {
    Channel result = this->parameters(c);
    result.mean = widen<T>(load_aligned<Texel>(this->first + c * channel_packs))[0];
    return result;
  }

  NVMATRIX_HD int early(Index /*texel*/) const { return 0; }
  NVMATRIX_HD bool prepare(const Channel& /*channel*/, Held& /*held*/, int /*early*/) const { return false; }
  NVMATRIX_HD Texel late(Index texel) const {
    return this->second != nullptr ? load_aligned<Texel>(this->second + texel) : Texel{};
  }

  NVMATRIX_HD void add(const Channel& channel, const Held& held, int lanes, Sums<R>& sums) const {
    const Pack<T> values = widen<T>(held.first);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i >= lanes) continue;
      sums.first += values[i] - channel.mean;
      sums.second += (values[i] - channel.mean) * (values[i] - channel.mean);
    }
  }

  NVMATRIX_HD void finish(int c, Sums<R> sums, Channel& channel, bool leads) const {
    const R offset = sums.first / this->count;
    // Squares that have overflowed give NaN. An infinite variance would scale the channel to 0, and hide them.
    const R variance = larger(sums.second / this->count - offset * offset, R{0}) + 0 * sums.second;
    complete(c, channel.mean + offset, variance, channel, leads);
    // A step that diverges is undone, so it must leave no NaN behind.
    if (!leads || !stores_statistics || is_nan(variance)) return;
    means[c] = keep * means[c] + (1 - keep) * channel.mean;
    variances[c] = keep * variances[c] + (1 - keep) * variance * this->count / larger(this->count - 1, R{1});
  }

  NVMATRIX_HD void complete(int c, R mean, R variance, Channel& channel, bool leads) const {
    channel.mean = mean;
    channel.inverse_deviation = 1 / std::sqrt(variance + epsilon);
    if (!leads || !this->moments) return;
    this->moments.set(0, c, mean);
    this->moments.set(1, c, channel.inverse_deviation);
  }

  NVMATRIX_HD void store(const Channel& channel, const Held& held, const Texel& residual, Index texel) const {
    Pack<T> values = this->normalised(channel, held.first);
    if (this->second != nullptr) {
      values = this->rounded(values);
      const Pack<T> others = widen<T>(residual);
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) values[i] += others[i];
    }
    if (this->neuron.kind != Kind::kIdent) {
      this->with_neuron(values, [&](const NeuronMaths<T>& maths) {
        for (R& value : values.lane) value = maths.value(value);
      });
    }
    store_aligned(y + texel, narrow(values));
    if (this->signs == nullptr) return;
    unsigned bits = 0;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) bits |= values[i] > 0 ? 1U << i : 0;
    this->signs[texel] = static_cast<std::uint8_t>(bits);
  }

  // With stored statistics there is one pass.
  NVMATRIX_HD void operator()(Index c, Index index) const {
    const Index texel = c * channel_packs + index;
    const Held held = load_held(*this, texel);
    const Texel residual = late(texel);
    Channel own = this->parameters(static_cast<int>(c));
    complete(static_cast<int>(c), means[c], variances[c], own, index == 0);
    store(own, held, residual, texel);
  }
};

// Holds x, and dy, which becomes the gradient before the neuron.
template <class T>
struct Backward : Normaliser<T> {
  using R = Real<T>;
  using Channel = typename Normaliser<T>::Channel;

  static constexpr int kHeld = 2;

  Texel* dx;
  Texel* residual_grad;
  R* scale_grads;
  R* bias_grads;
  bool accumulate, through_statistics;

  NVMATRIX_HD Channel channel(int c) const {
    Channel result = this->parameters(c);
    result.mean = this->moments.get(0, c);
    result.inverse_deviation = this->moments.get(1, c);
    return result;
  }

  NVMATRIX_HD unsigned early(Index texel) const { return this->signs != nullptr ? this->signs[texel] : 0; }
  NVMATRIX_HD int late(Index /*texel*/) const { return 0; }

  NVMATRIX_HD bool prepare(const Channel& channel, Held& held, unsigned bits) const {
    if (this->neuron.kind == Kind::kIdent) return false;
    Pack<T> grads = widen<T>(held.second);
    if (this->signs != nullptr) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) grads[i] = (bits >> i & 1) != 0 ? grads[i] : 0;
    } else {
      Pack<T> inputs = this->normalised(channel, held.first);
      this->with_neuron(inputs, [&](const NeuronMaths<T>& maths) {
        NVMATRIX_UNROLL
        for (int i = 0; i < kLanes<T>; ++i) grads[i] = maths.gradient(inputs[i], grads[i]);
      });
    }
    held.second = narrow(grads);
    return true;
  }

  NVMATRIX_HD void add(const Channel& channel, const Held& held, int lanes, Sums<R>& sums) const {
    const Pack<T> values = widen<T>(held.first);
    const Pack<T> grads = widen<T>(held.second);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i >= lanes) continue;
      sums.first += grads[i];
      sums.second += grads[i] * (values[i] - channel.mean);
    }
  }

  NVMATRIX_HD void finish(int c, Sums<R> sums, Channel& channel, bool leads) const {
    const R scale_grad = sums.second * channel.inverse_deviation;
    if (through_statistics) {
      channel.mean_grad = sums.first / this->count;
      channel.spread_grad = scale_grad * channel.inverse_deviation / this->count;
    }
    if (leads && scale_grads != nullptr) scale_grads[c] = (accumulate ? scale_grads[c] : 0) + scale_grad;
    if (leads && bias_grads != nullptr) bias_grads[c] = (accumulate ? bias_grads[c] : 0) + sums.first;
  }

  NVMATRIX_HD void store(const Channel& channel, const Held& held, int /*late*/, Index texel) const {
    const Pack<T> values = widen<T>(held.first);
    Pack<T> grads = widen<T>(held.second);
    if (residual_grad != nullptr) store_aligned(residual_grad + texel, held.second);
    if (dx == nullptr) return;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      grads[i] = channel.gain() * (grads[i] - channel.mean_grad - (values[i] - channel.mean) * channel.spread_grad);
    }
    store_aligned(dx + texel, narrow(grads));
  }
};

void require_channels(const Context& context, const BatchNorm& norm, const NVMatrix& x, const NVMatrix* matrix,
                      std::string_view role, Index rows = 1) {
  if (matrix != nullptr) nvmatrix::require(context, *matrix, rows, norm.image.channels, real_dtype(x.dtype()), role);
}

void require_whole(const Context& context, const BatchNorm& norm, const NVMatrix& x, const NVMatrix* images,
                   std::string_view role) {
  if (images == nullptr) return;
  require_images(context, *images, norm.image, x, role);
  if (!images->takes_whole_packs() || images->stride() != NVMatrix::padded_stride(x.cols(), x.dtype())) {
    throw OperandError(role, " cannot be a slice of columns");
  }
}

void require_common(const Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                    const BatchNormRecord& record) {
  const NVMatrix& x = inputs.x;
  require_whole(context, norm, x, &x, "batch normalisation: x");
  require_channels(context, norm, x, inputs.scales, "batch normalisation: the scales");
  require_channels(context, norm, x, &inputs.biases, "batch normalisation: the biases");
  require_channels(context, norm, x, record.moments, "batch normalisation: the moments", 2);
  if (record.signs != nullptr) {
    nvmatrix::require(context, *record.signs, 1, x.rows() * pack_count(x), DType::kUInt8,
                      "batch normalisation: the signs");
  }
  if (!BatchNorm::can_apply(norm.neuron.kind) || (record.signs != nullptr && norm.neuron.kind != Kind::kRelu)) {
    throw OperandError("batch normalisation can apply a ReLU, a SiLU or a GELU, and with signs only a ReLU");
  }
}

}  // namespace

void batch_norm_forward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix& means,
                        const NVMatrix& variances, const NVMatrix* residual, const NVMatrix& y,
                        const BatchNormRecord& record) {
  const NVMatrix& x = inputs.x;
  require_common(context, norm, inputs, record);
  require_channels(context, norm, x, &means, "batch_norm_forward: the means");
  require_channels(context, norm, x, &variances, "batch_norm_forward: the variances");
  require_whole(context, norm, x, residual, "batch_norm_forward: the residual");
  require_whole(context, norm, x, &y, "batch_norm_forward: y");
  const ChannelPacks packs(norm.image, x);
  with_float_type(x.dtype(), [&]<class T>() {
    using R = Real<T>;
    const Forward<T> job{{norm, inputs, residual, record},
                         texels_of(&y),
                         norm.statistics == Statistics::kOfBatchAndStored,
                         means.data<R>(),
                         variances.data<R>(),
                         static_cast<R>(norm.epsilon),
                         static_cast<R>(norm.keep),
                         packs.count};
    norm.statistics == Statistics::kStored ? launch(context, packs.channels, packs.count, job)
                                           : run_two_passes(context, packs, job);
  });
}

void batch_norm_backward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                         const BatchNormRecord& record, const NVMatrix& dy, const BatchNormGrads& grads) {
  const NVMatrix& x = inputs.x;
  require_common(context, norm, inputs, record);
  if (record.moments == nullptr) throw OperandError("batch_norm_backward needs the moments of its forward pass");
  require_whole(context, norm, x, &dy, "batch_norm_backward: dy");
  require_whole(context, norm, x, grads.x, "batch_norm_backward: dx");
  require_whole(context, norm, x, grads.residual, "batch_norm_backward: the residual's gradient");
  require_channels(context, norm, x, grads.scales, "batch_norm_backward: the scales' gradient");
  require_channels(context, norm, x, grads.biases, "batch_norm_backward: the biases' gradient");
  with_float_type(x.dtype(), [&]<class T>() {
    run_two_passes(context, ChannelPacks(norm.image, x),
                   Backward<T>{{norm, inputs, &dy, record},
                               texels_of(grads.x),
                               texels_of(grads.residual),
                               data_of<Real<T>>(grads.scales),
                               data_of<Real<T>>(grads.biases),
                               grads.accumulate_parameters,
                               norm.statistics != Statistics::kStored});
  });
}

}  // namespace cudaconv
