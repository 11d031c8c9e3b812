// The backward direction of batch_norm.h and batch_norm_parts.h.
#include "cudaconv/kernel/normaliser.h"

namespace cudaconv {
namespace {

// From a channel's sums to its parameters' gradients, and the corrections of its input's.
template <class R>
struct Finisher {
  Finisher() = default;
  Finisher(const BatchNorm& norm, Index cases, const BatchNormGrads& grads)
      : scale_grads(data_of<R>(grads.scales)),
        bias_grads(data_of<R>(grads.biases)),
        accumulate(grads.accumulate_parameters),
        through_statistics(norm.statistics != Statistics::kStored),
        count(static_cast<R>(norm.image.pixels() * cases)) {}

  NVMATRIX_HD Sums<R> from_sums(int c, Sums<R> sums, R inverse_deviation, bool leads) const {
    const R scale_grad = sums.second * inverse_deviation;
    if (leads && scale_grads != nullptr) scale_grads[c] = (accumulate ? scale_grads[c] : 0) + scale_grad;
    if (leads && bias_grads != nullptr) bias_grads[c] = (accumulate ? bias_grads[c] : 0) + sums.first;
    return through_statistics ? Sums<R>{sums.first / count, scale_grad * inverse_deviation / count} : Sums<R>{};
  }

  R* scale_grads = nullptr;
  R* bias_grads = nullptr;
  bool accumulate = false, through_statistics = false;
  R count = 0;
};

template <class R>
struct Finish {
  Finisher<R> finisher;
  Ref<R> sums, moments, corrections;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index c) const {
    const Sums<R> found =
        finisher.from_sums(static_cast<int>(c), add_parts(team, sums, c), moments.get(1, c), team.rank() == 0);
    if (team.rank() != 0) return;
    corrections.set(0, c, found.first);
    corrections.set(1, c, found.second);
  }
};

// Holds x, and dy, which becomes the gradient before the neuron.
template <class T, bool kClamps, class Pad>
struct Backward : Normaliser<T, Pad> {
  using R = Real<T>;
  using Channel = NormalisedChannel<T>;

  static constexpr int kHeld = 2;
  static constexpr bool kIsShort = kClamps;

  Backward(const BatchNorm& norm, const BatchNormInputs& inputs, const BatchNormRecord& record, const NVMatrix& dy,
           const BatchNormGrads& grads, StripLayout strips)
      : Normaliser<T, Pad>(norm, inputs, &dy, record, strips),
        dx(texels_of(grads.x)),
        residual_grad(texels_of(grads.residual)),
        addend(texels_of(grads.x_addend)),
        finisher(norm, strips.cases_of(dy), grads) {}

  Texel* dx;
  Texel* residual_grad;
  const Texel* addend;
  Finisher<R> finisher;
  Ref<R> corrections;  // if they are known

  NVMATRIX_HD Channel channel(int c) const { return this->with_moments(c); }
  NVMATRIX_HD unsigned early(Index texel) const { return this->signs != nullptr ? this->signs[texel] : 0; }
  NVMATRIX_HD Texel late(Index texel) const {
    return addend != nullptr ? load_aligned<Texel>(addend + texel) : Texel{};
  }

  NVMATRIX_HD bool prepare(const Channel& channel, Held& held, unsigned bits) const {
    if (this->neuron.is(Neuron::Kind::kIdent)) return false;
    if constexpr (kClamps) {
      held.second = this->signs != nullptr
                        ? masked_by_signs(held.second, bits)
                        : this->clamp.pull_back(narrow(channel.normalised(widen<T>(held.first))), held.second);
    } else {
      prepare_any(channel, held, bits);
    }
    return true;
  }

  NVMATRIX_HD void prepare_any(const Channel& channel, Held& held, unsigned bits) const {
    Pack<T> grads = widen<T>(held.second);
    if (this->signs != nullptr) {
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) grads[i] = (bits >> i & 1) != 0 ? grads[i] : 0;
    } else {
      this->neuron.pull_back_fused(channel.normalised(widen<T>(held.first)), grads);
    }
    held.second = narrow(grads);
  }

  NVMATRIX_HD void add(const Channel& channel, Held held, int index, Sums<R>& sums) const {
    const auto blank = [&] { held = {this->padding.only_cases(held.first), this->padding.only_cases(held.second)}; };
    if (!this->padding.has_cases(index, blank)) return;
    const Pack<T> values = widen<T>(held.first);
    const Pack<T> grads = widen<T>(held.second);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      sums.first += grads[i];
      sums.second += grads[i] * (values[i] - channel.mean);
    }
  }

  NVMATRIX_HD void finish(int c, Sums<R> sums, Channel& channel, bool leads) const {
    if (this->stores()) {
      const Sums<R> found = finisher.from_sums(c, sums, channel.inverse_deviation, leads);
      channel.mean_grad = found.first;
      channel.spread_grad = found.second;
    } else if (leads) {
      this->leave_sums(c, sums);
    }
  }

  NVMATRIX_HD void store(const Channel& channel, const Held& held, const Texel& others, int index, Index texel) const {
    const Pack<T> values = widen<T>(held.first);
    Pack<T> grads = widen<T>(held.second);
    if (residual_grad != nullptr) store_aligned(residual_grad + texel, this->padding.blanked(index, held.second));
    if (dx == nullptr) return;
    channel.pull_back(values, grads);
    store_aligned(dx + texel, this->padding.blanked(
                                  index, addend != nullptr ? sum_of_stored<T>(narrow(grads), others) : narrow(grads)));
  }

  const float* prepare_run(const ChannelRun& run) const {
    return run.grads_before(this->neuron.described(), run.in(this->signs), run.in(this->second));
  }
  Sums<double> add_run(const ChannelRun& run, const float* grads) const { return run.grad_sums(grads); }
  void store_run(const ChannelRun& run, const float* grads) const {
    run.pull_back(grads, run.in(addend), run.in(residual_grad), run.in(dx));
  }

  NVMATRIX_HD Channel known_channel(int c, bool /*leads*/) const {
    Channel own = channel(c);
    own.mean_grad = corrections.get(0, c);
    own.spread_grad = corrections.get(1, c);
    return own;
  }
};

void require_parameter_grads(const Context& context, const BatchNorm& norm, DType dtype, const BatchNormGrads& grads) {
  require_channels(context, norm.image, dtype, grads.scales, "batch_norm_backward: the scales' gradient");
  require_channels(context, norm.image, dtype, grads.biases, "batch_norm_backward: the biases' gradient");
}

void require_operands(const Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                      const BatchNormRecord& record, const NVMatrix& dy, const BatchNormGrads& grads) {
  const NVMatrix& x = inputs.x;
  require_common(context, norm, inputs, record);
  if (record.moments == nullptr) throw OperandError("batch_norm_backward needs the moments of its forward pass");
  require_whole(context, norm.image, x, &dy, "batch_norm_backward: dy");
  require_whole(context, norm.image, x, grads.x, "batch_norm_backward: dx");
  require_whole(context, norm.image, x, grads.x_addend, "batch_norm_backward: what is added to dx");
  require_whole(context, norm.image, x, grads.residual, "batch_norm_backward: the residual's gradient");
  require_parameter_grads(context, norm, x.dtype(), grads);
}

}  // namespace

void batch_norm_backward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                         const BatchNormRecord& record, const NVMatrix& dy, const BatchNormGrads& grads) {
  batch_norm_backward(context, norm, inputs, record, dy, grads, {});
}

void batch_norm_backward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                         const BatchNormRecord& record, const NVMatrix& dy, const BatchNormGrads& grads,
                         StripLayout strips) {
  require_operands(context, norm, inputs, record, dy, grads);
  with_kernels_for(dy, strips, norm.neuron, [&]<class T, bool kClamps, class Pad>() {
    run_two_passes(context, ChannelPacks(norm.image, dy),
                   Backward<T, kClamps, Pad>(norm, inputs, record, dy, grads, strips));
  });
}

void batch_norm_grad_sums(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                          const BatchNormRecord& record, const NVMatrix& dy, const NVMatrix& sums, StripLayout strips) {
  require_operands(context, norm, inputs, record, dy, {});
  require_sums(context, norm.image, dy.dtype(), sums, 1);
  with_kernels_for(dy, strips, norm.neuron, [&]<class T, bool kClamps, class Pad>() {
    Backward<T, kClamps, Pad> job(norm, inputs, record, dy, {}, strips);
    job.sums_alone = Ref<Real<T>>(sums);
    run_two_passes(context, ChannelPacks(norm.image, dy), job);
  });
}

void batch_norm_grad_finish(Context& context, const BatchNorm& norm, Index cases, const NVMatrix& sums,
                            const NVMatrix& moments, const BatchNormGrads& grads, const NVMatrix& corrections) {
  require_sums(context, norm.image, moments.dtype(), sums, sums.cols() / 2);
  require_channels(context, norm.image, moments.dtype(), &moments, "batch_norm_grad_finish: the moments", 2);
  require_channels(context, norm.image, moments.dtype(), &corrections, "batch_norm_grad_finish: the corrections", 2);
  require_parameter_grads(context, norm, moments.dtype(), grads);
  with_real_type(moments, [&]<class R>() {
    launch_teams(context, norm.image.channels, sums.cols() / 2,
                 Finish<R>{{norm, cases, grads}, Ref<R>(sums), Ref<R>(moments), Ref<R>(corrections)});
  });
}

void batch_norm_grad_apply(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                           const BatchNormRecord& record, const NVMatrix& dy, const NVMatrix& corrections,
                           const BatchNormGrads& grads, StripLayout strips) {
  require_operands(context, norm, inputs, record, dy, grads);
  require_channels(context, norm.image, dy.dtype(), &corrections, "batch_norm_grad_apply: the corrections", 2);
  const ChannelPacks packs(norm.image, dy);
  with_kernels_for(dy, strips, norm.neuron, [&]<class T, bool kClamps, class Pad>() {
    Backward<T, kClamps, Pad> job(norm, inputs, record, dy, grads, strips);
    job.corrections = Ref<Real<T>>(corrections);
    run_one_pass(context, packs, job);
  });
}

}  // namespace cudaconv
