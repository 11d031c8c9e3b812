// Kernels that map each pixel by itself. The neurons repeat the formulas of cudaconv/neurons/ for whole vectors, since
// a call to libm for each value would take longer than the convolution before it.
#pragma once

#include <numbers>

#include "cudaconv/cpu/channels_last/vector/lanes.h"
#include "cudaconv/neurons/series.h"

namespace cudaconv::channels_last::vector {

template <class Isa>
void finish(const PixelRun& given, const Finish& given_steps) {
  const PixelRun run = given;
  const Finish steps = given_steps;
  for (Index pixel = 0; pixel < run.pixels; ++pixel) {
    for (int channel = 0; channel < run.channels; channel += Isa::kLanes) {
      const auto part = part_for<Isa>(run.channels - channel);
      Finisher<Isa>(steps, channel, part)
          .store(run.y + pixel * run.y_step + channel, part.load(run.x + pixel * run.x_step + channel),
                 pixel * steps.addend_step);
    }
  }
}

template <class Isa>
[[gnu::always_inline]] inline float sum_of_lanes(Vector<Isa> values) {
  float sum = 0;
  for (int i = 0; i < Isa::kLanes; i += 4) sum += (values[i] + values[i + 1]) + (values[i + 2] + values[i + 3]);
  return sum;
}

template <class Isa>
void layer_norm(const PixelRun& run, const float* scales, const float* biases, float epsilon) {
  const int channels = run.channels;
  float ones[Isa::kLanes];
  store<Isa>(ones, splat<Isa>(1));
  for (Index pixel = 0; pixel < run.pixels; ++pixel) {
    const float* const x = run.x + pixel * run.x_step;
    float* const y = run.y + pixel * run.y_step;
    Vector<Isa> sums{}, squares{};
    for (int c = 0; c < channels; c += Isa::kLanes) sums += part_for<Isa>(channels - c).load(x + c);
    const float mean = sum_of_lanes<Isa>(sums) / static_cast<float>(channels);
    for (int c = 0; c < channels; c += Isa::kLanes) {
      const auto part = part_for<Isa>(channels - c);
      const Vector<Isa> centred = part.load(x + c) - mean * part.load(ones);
      squares += centred * centred;
    }
    const float gain = 1 / __builtin_sqrtf(sum_of_lanes<Isa>(squares) / static_cast<float>(channels) + epsilon);
    for (int c = 0; c < channels; c += Isa::kLanes) {
      const auto part = part_for<Isa>(channels - c);
      part.store(y + c, (part.load(x + c) - mean) * gain * part.load(scales + c) + part.load(biases + c));
    }
  }
}

template <class Isa>
[[gnu::always_inline]] inline Vector<Isa> exp(Vector<Isa> x) {
  return neurons::series::exp<Vector<Isa>, typename Isa::Integers>(x);
}

// Exponentials are taken in a pass of their own, so that one pixel's need not wait for the last one's sum.
template <class Isa>
void softmax(const PixelRun& given) {
  const PixelRun run = given;
  for (Index pixel = 0; pixel < run.pixels; ++pixel) {
    const float* const x = run.x + pixel * run.x_step;
    float largest = x[0];
    for (int c = 1; c < run.channels; ++c) largest = x[c] > largest ? x[c] : largest;
    for (int c = 0; c < run.channels; c += Isa::kLanes) {
      const auto part = part_for<Isa>(run.channels - c);
      part.store(run.y + pixel * run.y_step + c, exp<Isa>(part.load(x + c) - largest));
    }
  }
  for (Index pixel = 0; pixel < run.pixels; ++pixel) {
    float* const y = run.y + pixel * run.y_step;
    float sum = 0;
    for (int c = 0; c < run.channels; ++c) sum += y[c];
    const float inverse = 1 / sum;
    for (int c = 0; c < run.channels; ++c) y[c] *= inverse;
  }
}

template <class Isa, class Function>
bool map(const PixelRun& given, const Function& function) {
  const PixelRun run = given;
  for (Index pixel = 0; pixel < run.pixels; ++pixel) {
    for (int channel = 0; channel < run.channels; channel += Isa::kLanes) {
      const auto part = part_for<Isa>(run.channels - channel);
      part.store(run.y + pixel * run.y_step + channel, function(part.load(run.x + pixel * run.x_step + channel)));
    }
  }
  return true;
}

template <class Isa>
bool activate(const PixelRun& run, const Neuron& neuron) {
  using V = Vector<Isa>;
  using enum Neuron::Kind;
  constexpr float kSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  constexpr float kCubic = kSlope * 0.044715F;
  const auto ramp = [](V x) { return clamp<Isa>(x + 3, V{}, splat<Isa>(6)); };
  switch (neuron.kind) {
    case kLogistic: return map<Isa>(run, [](V x) { return 1 / (1 + exp<Isa>(-x)); });
    case kSilu: return map<Isa>(run, [](V x) { return x / (1 + exp<Isa>(-x)); });
    case kGelu:
      return map<Isa>(run, [](V x) { return x * neurons::series::normal_below<V, typename Isa::Integers>(x); });
    case kGeluTanh: return map<Isa>(run, [](V x) { return x / (1 + exp<Isa>(-x * (kSlope + kCubic * x * x))); });
    case kHardSigmoid: return map<Isa>(run, [&](V x) { return ramp(x) * (1.F / 6); });
    case kHardSwish: return map<Isa>(run, [&](V x) { return x * ramp(x) * (1.F / 6); });
    case kLeakyRelu:
      return map<Isa>(run, [slope = static_cast<float>(neuron.a)](V x) { return x > 0 ? x : slope * x; });
    default: return false;
  }
}

}  // namespace cudaconv::channels_last::vector
