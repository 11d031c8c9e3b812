// What both directions of batch normalisation share.
#pragma once

#include "cudaconv/batch_norm_parts.h"
#include "cudaconv/kernel/normalising.h"
#include "cudaconv/kernel/padding.h"
#include "cudaconv/kernel/signs.h"
#include "cudaconv/kernel/texels.h"
#include "cudaconv/kernel/two_passes.h"
#include "cudaconv/whole_images.h"

namespace cudaconv {

template <class T, class Pad>
struct Normaliser {
  using Element = T;
  using R = Real<T>;
  using Channel = NormalisedChannel<T>;

  Normaliser(const BatchNorm& norm, const NVMatrix& x, const NVMatrix* others, StripLayout strips)
      : first(texels_of(&x)),
        second(texels_of(others)),
        neuron(norm.neuron),
        clamp(norm.neuron),
        padding(x, strips),
        channel_packs(ChannelPacks(norm.image, x).count) {}

  Normaliser(const BatchNorm& norm, const BatchNormInputs& inputs, const NVMatrix* others,
             const BatchNormRecord& record, StripLayout strips)
      : Normaliser(norm, inputs.x, others, strips) {
    scales = data_of<R>(inputs.scales);
    biases = inputs.biases.data<R>();
    moments = optional_ref<R>(record.moments);
    signs = data_of<std::uint8_t>(record.signs);
  }

  NVMATRIX_HD Channel parameters(int c) const {
    return {0, 0, scales != nullptr ? scales[c] : 1, biases != nullptr ? biases[c] : 0, 0, 0};
  }

  NVMATRIX_HD Channel with_moments(int c) const {
    Channel result = parameters(c);
    result.mean = moments.get(0, c);
    result.inverse_deviation = moments.get(1, c);
    return result;
  }

  NVMATRIX_HD bool stores() const { return !sums_alone; }

  NVMATRIX_HD void leave_sums(int c, Sums<R> sums) const {
    sums_alone.set(c, 0, sums.first);
    sums_alone.set(c, 1, sums.second);
  }

  const Texel* first;
  const Texel* second;
  const R* scales = nullptr;
  const R* biases = nullptr;
  Ref<R> moments;
  std::uint8_t* signs = nullptr;
  NeuronMaths<T> neuron;
  Clamp clamp;
  Pad padding;  // it is stored as zeros, on which the planner counts
  Index channel_packs;
  Ref<R> sums_alone;  // if set, the job ends with its sums, and leaves them here
};

/// A channel's parts, added in an order that depends only on their number.
template <class Team, class R>
NVMATRIX_HD Sums<R> add_parts(Team team, const Ref<R>& sums, Index channel) {
  Sums<R> total{};
  for (Index col = 2 * team.rank(); col < sums.cols(); col += 2 * team.size())
    total = total + Sums<R>{sums.get(channel, col), sums.get(channel, col + 1)};
  return team.reduce(total, Plus{});
}

inline void require_channels(const Context& context, const ImageShape& image, DType dtype, const NVMatrix* matrix,
                             std::string_view role, Index rows = 1) {
  if (matrix != nullptr) nvmatrix::require(context, *matrix, rows, image.channels, real_dtype(dtype), role);
}

inline void require_sums(const Context& context, const ImageShape& image, DType dtype, const NVMatrix& sums,
                         Index parts) {
  nvmatrix::require(context, sums, image.channels, 2 * parts, real_dtype(dtype), "batch normalisation: the sums");
}

inline void require_whole(const Context& context, const ImageShape& image, const NVMatrix& x, const NVMatrix* images,
                          std::string_view role) {
  if (images != nullptr) require_whole_rows(context, *images, image, x, role);
}

inline void require_common(const Context& context, const BatchNorm& norm, const BatchNormInputs& inputs,
                           const BatchNormRecord& record) {
  const NVMatrix& x = inputs.x;
  require_whole(context, norm.image, x, &x, "batch normalisation: x");
  require_channels(context, norm.image, x.dtype(), inputs.scales, "batch normalisation: the scales");
  require_channels(context, norm.image, x.dtype(), &inputs.biases, "batch normalisation: the biases");
  require_channels(context, norm.image, x.dtype(), record.moments, "batch normalisation: the moments", 2);
  if (record.signs == nullptr) return;
  nvmatrix::require(context, *record.signs, 1, x.rows() * row_packs_of(x), DType::kUInt8,
                    "batch normalisation: the signs");
  if (norm.neuron.kind != Neuron::Kind::kRelu)
    throw OperandError("with signs, batch normalisation can apply only a ReLU");
}

/// Calls body<Pad>().
template <class Body>
void with_padding(const NVMatrix& images, StripLayout strips, const Body& body) {
  strips.require(images);
  const Padding padding(images, strips);
  if (padding.is_dense()) return body.template operator()<NoPadding>();
  if (padding.period() > 0) return body.template operator()<PeriodicPadding>();
  padding.has_padding() ? body.template operator()<Padding>() : body.template operator()<OnlyAGap>();
}

/// Calls body<T, kClamps, Pad>(). The commonest case, a clamp on bfloat16, has kernels of its own with far fewer
/// instructions.
template <class Body>
void with_kernels_for(const NVMatrix& images, StripLayout strips, const Neuron& neuron, const Body& body) {
  if (images.dtype() == DType::kBFloat16 && Clamp::is(neuron.kind))
    return with_padding(images, strips, [&]<class Pad>() { body.template operator()<BFloat16, true, Pad>(); });
  strips.require(images);
  with_float_type(images.dtype(), [&]<class T>() { body.template operator()<T, false, Padding>(); });
}

/// Calls body<R>() for the type of these moments.
template <class Body>
void with_real_type(const NVMatrix& moments, const Body& body) {
  moments.dtype() == DType::kFloat64 ? body.template operator()<double>() : body.template operator()<float>();
}

}  // namespace cudaconv
