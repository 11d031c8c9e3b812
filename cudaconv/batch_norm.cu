#include "cudaconv/batch_norm.h"

#include "cudaconv/kernel/neuron_maths.h"
#include "cudaconv/kernel/two_passes.h"
#include "nvmatrix/kernel/pairs.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

using Kind = Neuron::Kind;

template <class R>
R* data_of(const NVMatrix* matrix) {
  return matrix != nullptr ? matrix->data<R>() : nullptr;
}

// What both directions share.
template <class T>
struct Normaliser {
  using Element = T;
  using R = Real<T>;

  struct Channel {
    R mean, inverse_deviation, scale, bias;
    R mean_slope, spread_slope;  // what the batch's statistics take out of the gradient

    NVMATRIX_HD R gain() const { return scale * inverse_deviation; }
  };

  Normaliser(const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix& images,
             const BatchNormRecord& record)
      : x(images),
        scales(data_of<R>(inputs.scales)),
        biases(inputs.biases.data<R>()),
        moments(optional_ref<R>(record.moments)),
        signs(optional_ref<std::uint8_t>(record.signs)),
        neuron(norm.neuron),
        count(static_cast<R>(norm.image.pixels() * images.cols())) {}

  NVMATRIX_HD Channel parameters(int c) const { return {0, 0, scales != nullptr ? scales[c] : 1, biases[c], 0, 0}; }

  static NVMATRIX_HD Pack<T> rounded(const Pack<T>& values) { return widen<T>(narrow(values)); }

  static NVMATRIX_HD Pack<T> normalised(const Channel& channel, const Texel& stored) {
    Pack<T> values = widen<T>(stored);
    for (R& value : values.lane) value = multiply_add(value - channel.mean, channel.gain(), channel.bias);
    return values;
  }

  template <class Body>
  NVMATRIX_HD void with_neuron(const Body& body) const {
    neuron.template with_known_kind<Kind::kRelu, Kind::kSilu, Kind::kGelu>(body);
  }

  RestrictReader x;
  const R* scales;
  const R* biases;
  Ref<R> moments;
  Ref<std::uint8_t> signs;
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

// Holds x and the residual. The sums are of x less the channel's first value, so that a large mean does not cancel
// the variance.
template <class T>
struct Forward : Normaliser<T> {
  using R = Real<T>;
  using Channel = typename Normaliser<T>::Channel;

  RestrictReader residual;
  bool has_residual, stores_statistics;
  R* means;
  R* variances;
  R epsilon, keep;
  Divisor pixels;
  Sink<T> y;

  NVMATRIX_HD Channel channel(int c) const {
    Channel result = this->parameters(c);
    result.mean = widen<T>(this->x(c * pixels.value(), 0))[0];
    return result;
  }

  NVMATRIX_HD Held load(int row, int pack) const {
    return {this->x(row, pack), has_residual ? residual(row, pack) : Texel{}};
  }
  NVMATRIX_HD void prepare(const Channel& /*channel*/, Held& /*held*/) const {}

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
    const R variance = larger(sums.second / this->count - offset * offset, R{0});
    complete(c, channel.mean + offset, variance, channel, leads);
    if (!leads || !stores_statistics) return;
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

  NVMATRIX_HD void store(const Channel& channel, const Held& held, int row, int pack) const {
    Pack<T> values = this->normalised(channel, held.first);
    if (has_residual) {
      values = this->rounded(values);
      const Pack<T> others = widen<T>(held.second);
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) values[i] += others[i];
    }
    if (this->neuron.kind != Kind::kIdent) {
      values = this->rounded(values);
      this->with_neuron([&](const NeuronMaths<T>& maths) {
        for (R& value : values.lane) value = maths.value(value);
      });
    }
    y.store(row, pack, values);
    if (!this->signs) return;
    unsigned bits = 0;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) bits |= values[i] > 0 ? 1U << i : 0;
    this->signs.set(row, pack, static_cast<std::uint8_t>(bits));
  }

  // With stored statistics there is one pass.
  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const auto [c, pixel] = pixels.divide(static_cast<int>(row));
    const Held held = load(static_cast<int>(row), static_cast<int>(pack));
    Channel own = this->parameters(c);
    complete(c, means[c], variances[c], own, pixel == 0 && pack == 0);
    store(own, held, static_cast<int>(row), static_cast<int>(pack));
  }
};

// Holds x, and dy, which becomes the gradient before the neuron.
template <class T>
struct Backward : Normaliser<T> {
  using R = Real<T>;
  using Channel = typename Normaliser<T>::Channel;

  RestrictReader dy;
  Sink<T> dx;
  Ref<T> residual_grad;
  R* scale_grads;
  R* bias_grads;
  bool has_dx, accumulate, through_statistics;

  NVMATRIX_HD Channel channel(int c) const {
    Channel result = this->parameters(c);
    result.mean = this->moments.get(0, c);
    result.inverse_deviation = this->moments.get(1, c);
    return result;
  }

  NVMATRIX_HD Held load(int row, int pack) const {
    Held held{this->x(row, pack), dy(row, pack)};
    if (!this->signs) return held;
    const unsigned bits = this->signs.get(row, pack);
    constexpr int kWordsPerLane = sizeof(T) / 4;
    NVMATRIX_UNROLL
    for (int i = 0; i < 4; ++i) {
      if constexpr (kWordsPerLane == 0) {
        held.second.word[i] &= mask_of((bits >> 2 * i & 1) != 0, (bits >> 2 * i & 2) != 0);
      } else if ((bits >> i / kWordsPerLane & 1) == 0) {
        held.second.word[i] = 0;
      }
    }
    return held;
  }

  NVMATRIX_HD void prepare(const Channel& channel, Held& held) const {
    if (this->signs || this->neuron.kind == Kind::kIdent) return;
    const Pack<T> inputs = this->rounded(this->normalised(channel, held.first));
    Pack<T> slopes = widen<T>(held.second);
    this->with_neuron([&](const NeuronMaths<T>& maths) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) slopes[i] = maths.gradient(inputs[i], slopes[i]);
    });
    held.second = narrow(slopes);
  }

  NVMATRIX_HD void add(const Channel& channel, const Held& held, int lanes, Sums<R>& sums) const {
    const Pack<T> values = widen<T>(held.first);
    const Pack<T> slopes = widen<T>(held.second);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i >= lanes) continue;
      sums.first += slopes[i];
      sums.second += slopes[i] * (values[i] - channel.mean);
    }
  }

  NVMATRIX_HD void finish(int c, Sums<R> sums, Channel& channel, bool leads) const {
    const R scale_grad = sums.second * channel.inverse_deviation;
    if (through_statistics) {
      channel.mean_slope = sums.first / this->count;
      channel.spread_slope = scale_grad * channel.inverse_deviation / this->count;
    }
    if (leads && scale_grads != nullptr) scale_grads[c] = (accumulate ? scale_grads[c] : 0) + scale_grad;
    if (leads && bias_grads != nullptr) bias_grads[c] = (accumulate ? bias_grads[c] : 0) + sums.first;
  }

  NVMATRIX_HD void store(const Channel& channel, const Held& held, int row, int pack) const {
    const Pack<T> values = widen<T>(held.first);
    Pack<T> slopes = widen<T>(held.second);
    if (residual_grad) residual_grad.store(row, pack, slopes);
    if (!has_dx) return;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      slopes[i] = channel.gain() * (slopes[i] - channel.mean_slope - (values[i] - channel.mean) * channel.spread_slope);
    }
    dx.store(row, pack, slopes);
  }
};

void require_channels(const Context& context, const BatchNorm& norm, const NVMatrix& x, const NVMatrix* matrix,
                      std::string_view role, Index rows = 1) {
  if (matrix != nullptr) nvmatrix::require(context, *matrix, rows, norm.image.channels, real_dtype(x.dtype()), role);
}

void require_common(const Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                    const BatchNormRecord& record) {
  const NVMatrix& x = inputs.x;
  require_images(context, x, norm.image, x, "batch normalisation: x");
  require_channels(context, norm, x, inputs.scales, "batch normalisation: the scales");
  require_channels(context, norm, x, &inputs.biases, "batch normalisation: the biases");
  require_channels(context, norm, x, record.moments, "batch normalisation: the moments", 2);
  if (record.signs != nullptr) {
    nvmatrix::require(context, *record.signs, x.rows(), pack_count(x), DType::kUInt8, "batch normalisation: the signs");
  }
  if (!BatchNorm::can_apply(norm.neuron.kind) || (record.signs != nullptr && norm.neuron.kind != Kind::kRelu)) {
    throw OperandError("batch normalisation can apply a ReLU, a SiLU or a GELU, and with signs only a ReLU");
  }
}

}  // namespace

void batch_norm_forward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix& means,
                        const NVMatrix& variances, const NVMatrix* residual, const Output& y,
                        const BatchNormRecord& record) {
  require_common(context, norm, inputs, record);
  require_channels(context, norm, inputs.x, &means, "batch_norm_forward: the means");
  require_channels(context, norm, inputs.x, &variances, "batch_norm_forward: the variances");
  if (residual != nullptr) require_images(context, *residual, norm.image, inputs.x, "batch_norm_forward: the residual");
  require_output(context, y, norm.image, inputs.x, "batch_norm_forward: y");
  const NVMatrix x = aligned(context, inputs.x);
  const NVMatrix others = residual != nullptr ? aligned(context, *residual) : x.view();
  with_float_type(x.dtype(), [&]<class T>() {
    using R = Real<T>;
    const Forward<T> job{{norm, inputs, x, record},
                         RestrictReader(others),
                         residual != nullptr,
                         norm.statistics == Statistics::kOfBatchAndStored,
                         means.data<R>(),
                         variances.data<R>(),
                         static_cast<R>(norm.epsilon),
                         static_cast<R>(norm.keep),
                         Divisor(static_cast<int>(norm.image.pixels())),
                         Sink<T>(y)};
    if (norm.statistics == Statistics::kStored) return launch(context, x.rows(), pack_count(x), job);
    run_two_passes(context, ChannelPacks(norm.image, x), job, residual != nullptr ? 2 : 1);
  });
}

void batch_norm_backward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                         const BatchNormRecord& record, const NVMatrix& dy, const BatchNormGrads& grads) {
  require_common(context, norm, inputs, record);
  if (record.moments == nullptr) throw OperandError("batch_norm_backward needs the moments of its forward pass");
  require_images(context, dy, norm.image, inputs.x, "batch_norm_backward: dy");
  if (grads.x != nullptr) require_output(context, *grads.x, norm.image, dy, "batch_norm_backward: dx");
  if (grads.residual != nullptr) require_images(context, *grads.residual, norm.image, dy, "the residual's gradient");
  require_channels(context, norm, dy, grads.scales, "batch_norm_backward: the scales' gradient");
  require_channels(context, norm, dy, grads.biases, "batch_norm_backward: the biases' gradient");
  const NVMatrix x = aligned(context, inputs.x);
  const NVMatrix slopes = aligned(context, dy);
  with_float_type(x.dtype(), [&]<class T>() {
    const Backward<T> job{{norm, inputs, x, record},
                          RestrictReader(slopes),
                          Sink<T>(grads.x != nullptr ? *grads.x : Output(dy)),
                          optional_ref<T>(grads.residual),
                          data_of<Real<T>>(grads.scales),
                          data_of<Real<T>>(grads.biases),
                          grads.x != nullptr,
                          grads.accumulate_parameters,
                          norm.statistics != Statistics::kStored};
    run_two_passes(context, ChannelPacks(norm.image, x), job, 2);
  });
}

}  // namespace cudaconv
