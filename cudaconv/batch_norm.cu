// The forward direction of batch_norm.h and batch_norm_parts.h.
#include "cudaconv/kernel/normaliser.h"

namespace cudaconv {
namespace {

// From a channel's sums to its moments.
template <class R>
struct Finisher {
  struct Moments {
    R mean, inverse_deviation;
  };

  Finisher() = default;
  Finisher(const BatchNorm& norm, Index cases, const NVMatrix& stored_means, const NVMatrix& stored_variances,
           const NVMatrix* record)
      : stores_statistics(norm.statistics == Statistics::kOfBatchAndStored),
        means(stored_means.data<R>()),
        variances(stored_variances.data<R>()),
        moments(optional_ref<R>(record)),
        epsilon(static_cast<R>(norm.epsilon)),
        keep(static_cast<R>(norm.keep)),
        count(static_cast<R>(norm.image.pixels() * cases)) {}

  NVMATRIX_HD Moments from_sums(int c, R shift, Sums<R> sums, bool leads) const {
    const R offset = sums.first / count;
    // Squares that have overflowed give NaN. An infinite variance would scale the channel to 0, and hide them.
    const R variance = larger(sums.second / count - offset * offset, R{0}) + 0 * sums.second;
    const Moments found = complete(c, shift + offset, variance, leads);
    // A step that diverges is undone, so it must leave no NaN behind.
    if (!leads || !stores_statistics || is_nan(variance)) return found;
    means[c] = keep * means[c] + (1 - keep) * found.mean;
    variances[c] = keep * variances[c] + (1 - keep) * variance * count / larger(count - 1, R{1});
    return found;
  }

  NVMATRIX_HD Moments from_stored(int c, bool leads) const { return complete(c, means[c], variances[c], leads); }

  NVMATRIX_HD Moments complete(int c, R mean, R variance, bool leads) const {
    const Moments found{mean, 1 / std::sqrt(variance + epsilon)};
    if (!leads || !moments) return found;
    moments.set(0, c, found.mean);
    moments.set(1, c, found.inverse_deviation);
    return found;
  }

  bool stores_statistics = false;
  R* means = nullptr;
  R* variances = nullptr;
  Ref<R> moments;
  R epsilon = 0, keep = 0, count = 0;
};

// A row or a column.
template <class R>
struct Shifts {
  Shifts() = default;
  explicit Shifts(const NVMatrix* matrix)
      : data(data_of<R>(matrix)),
        step(matrix != nullptr && matrix->rows() > 1 ? static_cast<int>(matrix->stride()) : 1) {}

  NVMATRIX_HD R& operator[](int c) const { return data[Index{c} * step]; }

  R* data = nullptr;
  int step = 1;
};

void require_shifts(const Context& context, const ImageShape& image, DType dtype, const NVMatrix* shifts) {
  if (shifts == nullptr) return;
  const int rows = shifts->rows() > 1 ? image.channels : 1;
  nvmatrix::require(context, *shifts, rows, image.channels / rows, real_dtype(dtype),
                    "batch normalisation: the shifts");
}

template <class R>
struct Finish {
  Finisher<R> finisher;
  Ref<R> sums;
  Shifts<R> shifts;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index channel) const {
    const auto c = static_cast<int>(channel);
    if (sums) {
      finisher.from_sums(c, shifts.data != nullptr ? shifts[c] : 0, add_parts(team, sums, c), team.rank() == 0);
    } else {
      finisher.from_stored(c, team.rank() == 0);
    }
  }
};

// `second` is the residual. The sums are of x less the channel's first value.
template <class T, bool kClamps, class Pad, bool kNormalisesResidual = false>
struct Forward : Normaliser<T, Pad> {
  using R = Real<T>;

  struct Channel : NormalisedChannel<T> {
    R residual_gain = 1, residual_shift = 0;
  };

  static constexpr int kHeld = 1;
  static constexpr bool kIsShort = kClamps;

  Texel* y = nullptr;
  Finisher<R> finisher{};
  NormalisingRef of_residual{nullptr};
  Shifts<R> shifts{};  // for the sums alone

  NVMATRIX_HD Channel with_residual(int c, const NormalisedChannel<T>& own) const {
    if (!kNormalisesResidual) return {own};
    const NormalisingRef::Channel other = of_residual.loaded(c);
    return {own, other.gain(), other.bias - other.mean * other.gain()};
  }

  NVMATRIX_HD Channel channel(int c) const {
    Channel result = with_residual(c, this->parameters(c));
    result.mean = widen<T>(load_aligned<Texel>(this->first + c * this->channel_packs))[0];
    return result;
  }

  NVMATRIX_HD int early(Index /*texel*/) const { return 0; }
  NVMATRIX_HD bool prepare(const Channel& /*channel*/, Held& /*held*/, int /*early*/) const { return false; }
  NVMATRIX_HD Texel late(Index texel) const {
    return this->second != nullptr ? load_aligned<Texel>(this->second + texel) : Texel{};
  }

  NVMATRIX_HD void add(const Channel& channel, Held held, int index, Sums<R>& sums) const {
    const auto blank = [&] {
      Pack<T> shifts;
      for (R& shift : shifts.lane) shift = channel.mean;
      held.first = this->padding.only_cases(held.first, narrow(shifts));
    };
    if (!this->padding.has_cases(index, blank)) return;
    const Pack<T> values = widen<T>(held.first);
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      sums.first += values[i] - channel.mean;
      sums.second += (values[i] - channel.mean) * (values[i] - channel.mean);
    }
  }

  NVMATRIX_HD void finish(int c, Sums<R> sums, Channel& channel, bool leads) const {
    if (this->stores()) {
      take(finisher.from_sums(c, channel.mean, sums, leads), channel);
    } else if (leads) {
      this->leave_sums(c, sums);
      shifts[c] = channel.mean;
    }
  }

  NVMATRIX_HD void store(const Channel& channel, const Held& held, Texel residual, int index, Index texel) const {
    Pack<T> values = channel.normalised(widen<T>(held.first));
    if constexpr (kClamps) {
      Texel result = narrow(values);
      if constexpr (kNormalisesResidual) {
        values = widen<T>(residual);
        for (R& value : values.lane) value = value * channel.residual_gain + channel.residual_shift;
        residual = narrow(values);
      }
      NVMATRIX_UNROLL
      for (int i = 0; i < 4; ++i) result.word[i] = add_pairs(result.word[i], residual.word[i]);
      result = this->padding.blanked(index, this->clamp.apply(result));
      store_aligned(y + texel, result);
      if (this->signs != nullptr) this->signs[texel] = static_cast<std::uint8_t>(signs_of(result));
    } else {
      store_any(values, residual, index, texel);
    }
  }

  NVMATRIX_HD void store_any(Pack<T> values, const Texel& residual, int index, Index texel) const {
    if (this->second != nullptr) {
      values = rounded(values);
      const Pack<T> others = widen<T>(residual);
      NVMATRIX_UNROLL
      for (int i = 0; i < kLanes<T>; ++i) values[i] += others[i];
    }
    if (!this->neuron.is(Neuron::Kind::kIdent)) this->neuron.apply_fused(values);
    store_aligned(y + texel, this->padding.blanked(index, narrow(values)));
    if (this->signs == nullptr) return;
    unsigned bits = 0;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) bits |= values[i] > 0 ? 1U << i : 0;
    this->signs[texel] = static_cast<std::uint8_t>(bits);
  }

  const float* prepare_run(const ChannelRun& /*run*/) const { return nullptr; }
  Sums<double> add_run(const ChannelRun& run, const float* /*prepared*/) const { return run.sums(); }
  void store_run(const ChannelRun& run, const float* /*prepared*/) const {
    run.normalise(run.in(this->second), this->neuron.described(), run.in(y), run.in(this->signs));
  }

  NVMATRIX_HD Channel known_channel(int c, bool leads) const {
    if (finisher.means == nullptr) return with_residual(c, this->with_moments(c));
    Channel own = with_residual(c, this->parameters(c));
    take(finisher.from_stored(c, leads), own);
    return own;
  }

  static NVMATRIX_HD void take(const typename Finisher<R>::Moments& found, Channel& channel) {
    channel.mean = found.mean;
    channel.inverse_deviation = found.inverse_deviation;
  }
};

void require_statistics(const Context& context, const BatchNorm& norm, DType dtype, const NVMatrix& means,
                        const NVMatrix& variances) {
  require_channels(context, norm.image, dtype, &means, "batch_norm_forward: the means");
  require_channels(context, norm.image, dtype, &variances, "batch_norm_forward: the variances");
}

void require_images(const Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                    const NVMatrix* residual, const NVMatrix& y, const BatchNormRecord& record,
                    const Normalising* of_residual) {
  require_common(context, norm, inputs, record);
  if (of_residual != nullptr) {
    of_residual->require(context, norm.image.channels, y.dtype());
    if (residual == nullptr || y.dtype() != DType::kBFloat16 || !Clamp::is(norm.neuron.kind) ||
        of_residual->neuron.kind != Neuron::Kind::kIdent || of_residual->variances != nullptr)
      throw OperandError("this batch norm of ", y, " cannot normalise a residual");
  }
  require_whole(context, norm.image, inputs.x, residual, "batch_norm_forward: the residual");
  require_whole(context, norm.image, inputs.x, &y, "batch_norm_forward: y");
}

// Calls body<Job>(). To normalise the residual has kernels of its own, since it would slow the others.
template <class Body>
void with_job(const NVMatrix& images, StripLayout strips, const Neuron& neuron, const Normalising* of_residual,
              const Body& body) {
  if (of_residual != nullptr)
    return with_padding(images, strips,
                        [&]<class Pad>() { body.template operator()<Forward<BFloat16, true, Pad, true>>(); });
  with_kernels_for(images, strips, neuron,
                   [&]<class T, bool kClamps, class Pad>() { body.template operator()<Forward<T, kClamps, Pad>>(); });
}

}  // namespace

void batch_norm_forward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix& means,
                        const NVMatrix& variances, const NVMatrix* residual, const NVMatrix& y,
                        const BatchNormRecord& record) {
  batch_norm_forward(context, norm, inputs, means, variances, residual, y, record, nullptr);
}

void batch_norm_forward(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix& means,
                        const NVMatrix& variances, const NVMatrix* residual, const NVMatrix& y,
                        const BatchNormRecord& record, const Normalising* of_residual, StripLayout strips) {
  const NVMatrix& x = inputs.x;
  require_images(context, norm, inputs, residual, y, record, of_residual);
  require_statistics(context, norm, x.dtype(), means, variances);
  const ChannelPacks packs(norm.image, x);
  with_job(x, strips, norm.neuron, of_residual, [&]<class Job>() {
    const Job job{{norm, inputs, residual, record, strips},
                  texels_of(&y),
                  {norm, strips.cases_of(x), means, variances, record.moments},
                  NormalisingRef(of_residual)};
    norm.statistics == Statistics::kStored ? run_one_pass(context, packs, job) : run_two_passes(context, packs, job);
  });
}

void batch_norm_sums(Context& context, const ImageShape& image, const NVMatrix& x, const NVMatrix& sums,
                     const NVMatrix& shifts, StripLayout strips) {
  require_whole(context, image, x, &x, "batch_norm_sums: x");
  require_sums(context, image, x.dtype(), sums, 1);
  require_shifts(context, image, x.dtype(), &shifts);
  with_kernels_for(x, strips, {}, [&]<class T, bool kClamps, class Pad>() {
    Forward<T, kClamps, Pad> job{{BatchNorm{image}, x, nullptr, strips}};
    job.sums_alone = Ref<Real<T>>(sums);
    job.shifts = Shifts<Real<T>>(&shifts);
    run_two_passes(context, ChannelPacks(image, x), job);
  });
}

void batch_norm_finish(Context& context, const BatchNorm& norm, Index cases, const NVMatrix* sums,
                       const NVMatrix* shifts, const NVMatrix& means, const NVMatrix& variances,
                       const NVMatrix& moments) {
  if ((sums == nullptr) != (norm.statistics == Statistics::kStored))
    throw OperandError("batch_norm_finish takes sums for a batch's statistics, and none for stored ones");
  const Index parts = sums != nullptr ? sums->cols() / 2 : 0;
  if (sums != nullptr) require_sums(context, norm.image, moments.dtype(), *sums, parts);
  require_shifts(context, norm.image, moments.dtype(), shifts);
  require_channels(context, norm.image, moments.dtype(), &moments, "batch_norm_finish: the moments", 2);
  require_statistics(context, norm, moments.dtype(), means, variances);
  with_real_type(moments, [&]<class R>() {
    launch_teams(context, norm.image.channels, parts,
                 Finish<R>{{norm, cases, means, variances, &moments}, optional_ref<R>(sums), Shifts<R>(shifts)});
  });
}

void batch_norm_apply(Context& context, const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix* residual,
                      const NVMatrix& y, const BatchNormRecord& record, const Normalising* of_residual,
                      StripLayout strips) {
  require_images(context, norm, inputs, residual, y, record, of_residual);
  if (record.moments == nullptr) throw OperandError("batch_norm_apply needs the moments");
  const ChannelPacks packs(norm.image, inputs.x);
  with_job(y, strips, norm.neuron, of_residual, [&]<class Job>() {
    run_one_pass(context, packs,
                 Job{{norm, inputs, residual, record, strips}, texels_of(&y), {}, NormalisingRef(of_residual)});
  });
}

}  // namespace cudaconv
