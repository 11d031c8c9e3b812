// The neurons' formulas, for every kernel that applies one.
#pragma once

#include <numbers>

#include "cudaconv/kernel/sink.h"
#include "cudaconv/neuron.h"

namespace cudaconv {

// Above this, cuda-convnet's soft ReLU is the identity; trained models have seen the small step.
inline constexpr int kSoftReluKnee = 4;

/// For values that are stored as T.
template <class T>
struct NeuronMaths {
  using R = Real<T>;
  using Kind = Neuron::Kind;

  explicit NeuronMaths(const Neuron& neuron)
      : kind(neuron.kind), a(static_cast<R>(neuron.a)), b(static_cast<R>(neuron.b)) {}

  NVMATRIX_HD R value(R x) const {
    switch (kind) {
      case Kind::kLogistic: return 1 / (1 + std::exp(-x));
      case Kind::kRelu: return rectify(x);
      case Kind::kBoundedRelu: return smaller(rectify(x), a);
      case Kind::kSoftRelu: return x > kSoftReluKnee ? x : std::log1p(std::exp(x));
      case Kind::kAbs: return std::abs(x);
      case Kind::kSquare: return x * x;
      case Kind::kSqrt: return std::sqrt(x);
      case Kind::kTanh: return a * std::tanh(b * x);
      case Kind::kLinear: return a * x + b;
      case Kind::kLog: return std::log(a + x);
      case Kind::kDoubleRelu: return x - a * std::tanh(x / a);
      case Kind::kLeakyRelu: return x > 0 ? x : a * x;
      case Kind::kSilu: return x * logistic(x);
      case Kind::kGelu: return x * normal_below(x);
      default: return x;
    }
  }

  // `s` is the input or the output, as Neuron::gradient_needs_input() says.
  NVMATRIX_HD R gradient(R s, R dy) const {
    switch (kind) {
      case Kind::kLogistic: return dy * s * (1 - s);
      case Kind::kRelu: return s > 0 ? dy : 0;
      case Kind::kBoundedRelu: return s > 0 && s < a ? dy : 0;
      case Kind::kSoftRelu: return s > kSoftReluKnee ? dy : -dy * std::expm1(-s);
      case Kind::kAbs: return s > 0 ? dy : -dy;
      case Kind::kSquare: return dy * 2 * s;
      case Kind::kSqrt: return dy / (2 * s);
      case Kind::kTanh: return dy * b * (a - s * s / a);
      case Kind::kLinear: return dy * a;
      case Kind::kLog: return dy / (a + s);
      case Kind::kDoubleRelu: return dy * std::tanh(s / a) * std::tanh(s / a);
      case Kind::kLeakyRelu: return s > 0 ? dy : a * dy;
      case Kind::kSilu: return dy * logistic(s) * (1 + s * (1 - logistic(s)));
      case Kind::kGelu: return dy * (normal_below(s) + s * exp(-s * s / 2) * kNormalPeak);
      default: return dy;
    }
  }

  /// Calls body(maths) with a copy whose kind the compiler knows, so that a loop in it has no switch.
  template <Kind kFirst, Kind... kOthers, class Body>
  NVMATRIX_HD void with_known_kind(const Body& body) const {
    if constexpr (sizeof...(kOthers) > 0) {
      if (kind != kFirst) return with_known_kind<kOthers...>(body);
    }
    NeuronMaths known = *this;
    known.kind = kFirst;
    body(known);
  }

  Kind kind;
  R a, b;

 private:
  static constexpr R kNormalPeak = std::numbers::inv_sqrtpi_v<R> / std::numbers::sqrt2_v<R>;

  // The special function unit is far more exact than bfloat16.
  static NVMATRIX_HD R exp(R x) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, BFloat16>) return __expf(x);
#endif
    return std::exp(x);
  }

  static NVMATRIX_HD R logistic(R x) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, BFloat16>) return __fdividef(1, 1 + exp(-x));
#endif
    return 1 / (1 + exp(-x));
  }

  static NVMATRIX_HD R normal_below(R x) { return (1 + std::erf(x * (std::numbers::sqrt2_v<R> / 2))) / 2; }
};

}  // namespace cudaconv
