// The smooth neurons.
#pragma once

#include <numbers>

#include "cudaconv/neurons/function.h"

namespace cudaconv::neurons {

template <class T>
struct Logistic : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"logistic", Kind::kLogistic, 0, "1 / (1 + exp(-x))"};

  NVMATRIX_HD R value(R x) const { return 1 / (1 + std::exp(-x)); }
  NVMATRIX_HD R gradient(R s, R dy) const { return dy * s * (1 - s); }
  auto to_onnx(auto& onnx, const auto& x) const { return onnx.add("Sigmoid", {x}); }
};

template <class T>
struct SoftRelu : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"softrelu", Kind::kSoftRelu, 0, "log(1 + exp(x)), and x above 4"};

  // Above this, cuda-convnet's is the identity; trained models have seen the small step.
  static constexpr int kKnee = 4;

  NVMATRIX_HD R value(R x) const { return x > kKnee ? x : std::log1p(std::exp(x)); }
  NVMATRIX_HD R gradient(R s, R dy) const { return s > kKnee ? dy : -dy * std::expm1(-s); }
  auto to_onnx(auto& onnx, const auto& x) const {
    return onnx.add("Where", {onnx.add("Greater", {x, double{kKnee}}), x, onnx.add("Softplus", {x})});
  }
};

template <class T>
struct Square : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"square", Kind::kSquare, 0, "x ^ 2"};

  NVMATRIX_HD R value(R x) const { return x * x; }
  NVMATRIX_HD R gradient(R s, R dy) const { return dy * 2 * s; }
  auto to_onnx(auto& onnx, const auto& x) const { return onnx.add("Mul", {x, x}); }
};

template <class T>
struct Sqrt : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"sqrt", Kind::kSqrt, 0, "sqrt(x)"};

  NVMATRIX_HD R value(R x) const { return std::sqrt(x); }
  NVMATRIX_HD R gradient(R s, R dy) const { return dy / (2 * s); }
  auto to_onnx(auto& onnx, const auto& x) const { return onnx.add("Sqrt", {x}); }
};

template <class T>
struct Tanh : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"tanh", Kind::kTanh, 2, "a * tanh(b * x)"};

  NVMATRIX_HD R value(R x) const { return this->a * std::tanh(this->b * x); }
  NVMATRIX_HD R gradient(R s, R dy) const { return dy * this->b * (this->a - s * s / this->a); }
  auto to_onnx(auto& onnx, const auto& x) const {
    return onnx.scale(onnx.add("Tanh", {onnx.scale(x, this->b)}), this->a);
  }
};

template <class T>
struct Log : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"log", Kind::kLog, 1, "log(a + x)"};

  NVMATRIX_HD R value(R x) const { return std::log(this->a + x); }
  NVMATRIX_HD R gradient(R s, R dy) const { return dy / (this->a + s); }
  auto to_onnx(auto& onnx, const auto& x) const { return onnx.add("Log", {onnx.shift(x, this->a)}); }
};

template <class T>
struct DoubleRelu : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"drelu", Kind::kDoubleRelu, 1, "x - a * tanh(x / a)"};

  NVMATRIX_HD R value(R x) const { return x - this->a * std::tanh(x / this->a); }
  NVMATRIX_HD R gradient(R s, R dy) const { return dy * std::tanh(s / this->a) * std::tanh(s / this->a); }
  auto to_onnx(auto& onnx, const auto& x) const {
    return onnx.add("Sub", {x, Tanh<T>{{this->a, 1 / this->a}}.to_onnx(onnx, x)});
  }
};

template <class T>
struct Silu : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"silu", Kind::kSilu, 0, "x * logistic(x)"};

  NVMATRIX_HD R value(R x) const { return x * this->quick_logistic(x); }
  NVMATRIX_HD R gradient(R s, R dy) const {
    return dy * this->quick_logistic(s) * (1 + s * (1 - this->quick_logistic(s)));
  }
  auto to_onnx(auto& onnx, const auto& x) const { return onnx.add("Mul", {x, onnx.add("Sigmoid", {x})}); }
};

template <class T>
struct Gelu : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"gelu", Kind::kGelu, 0, "x * (1 + erf(x / sqrt(2))) / 2"};
  static constexpr R kNormalPeak = std::numbers::inv_sqrtpi_v<R> / std::numbers::sqrt2_v<R>;

  static NVMATRIX_HD R bell(R x) { return Gelu::quick_exp(-x * x / 2); }

  static NVMATRIX_HD R normal_below(R x) {
#ifdef __CUDA_ARCH__
    // With erf, the arithmetic outlasts the memory traffic. This is Abramowitz and Stegun's 26.2.17, which is within
    // 1e-7 and shares its exponential with the gradient.
    if constexpr (std::is_same_v<T, nvmatrix::BFloat16>) {
      const R t = Gelu::quick_inverse(1 + 0.2316419F * std::abs(x));
      const R sum =
          t * (0.31938153F + t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
      const R tail = kNormalPeak * sum * bell(x);
      return x < 0 ? tail : 1 - tail;
    }
#else
    if constexpr (std::is_same_v<R, float>) return series::normal_below(x);
#endif
    return (1 + std::erf(x * (std::numbers::sqrt2_v<R> / 2))) / 2;
  }

  NVMATRIX_HD R value(R x) const { return x * normal_below(x); }
  NVMATRIX_HD R gradient(R s, R dy) const { return dy * (normal_below(s) + s * bell(s) * kNormalPeak); }
  auto to_onnx(auto& onnx, const auto& x) const {
    // The Gelu operator needs opset 20. Runtimes know this pattern, and fuse it.
    const auto gate = onnx.shift(onnx.add("Erf", {onnx.add("Div", {x, std::numbers::sqrt2})}), 1);
    return onnx.scale(onnx.add("Mul", {x, gate}), 0.5);
  }
};

// (1 + tanh(u)) / 2 is logistic(2u), which is shorter code.
template <class T>
struct GeluTanh : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"gelutanh", Kind::kGeluTanh, 0,
                                    "x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ^ 3))) / 2"};
  static constexpr R kLinear = 2 * std::numbers::sqrt2_v<R> * std::numbers::inv_sqrtpi_v<R>;
  static constexpr R kCubic = kLinear * static_cast<R>(0.044715);

  NVMATRIX_HD R gate(R x) const { return this->quick_logistic(x * (kLinear + kCubic * x * x)); }

  NVMATRIX_HD R value(R x) const { return x * gate(x); }
  NVMATRIX_HD R gradient(R s, R dy) const {
    const R open = gate(s);
    return dy * open * (1 + s * (1 - open) * (kLinear + 3 * kCubic * s * s));
  }
  auto to_onnx(auto& onnx, const auto& x) const {
    const auto factor = onnx.shift(onnx.scale(onnx.add("Mul", {x, x}), kCubic), kLinear);
    return onnx.add("Mul", {x, onnx.add("Sigmoid", {onnx.add("Mul", {x, factor})})});
  }
};

// With e = exp(x) and n = e * (e + 2), tanh(log(1 + e)) is n / (n + 2): one exponential and one division.
template <class T>
struct Mish : Function<T> {
  using R = Real<T>;
  static constexpr NeuronForm kForm{"mish", Kind::kMish, 0, "x * tanh(log(1 + exp(x)))"};

  // From here on the gate is 1 even in float64, and n would soon overflow float32.
  static constexpr int kOpen = 20;

  NVMATRIX_HD R value(R x) const {
    const R e = this->quick_exp(smaller(x, R{kOpen})), n = e * (e + 2);
    return x * (n * this->quick_inverse(n + 2));
  }
  NVMATRIX_HD R gradient(R s, R dy) const {
    const R x = smaller(s, R{kOpen}), e = this->quick_exp(x), n = e * (e + 2), inverse = this->quick_inverse(n + 2);
    return dy * inverse * (n + 4 * x * e * (e + 1) * inverse);
  }
  auto to_onnx(auto& onnx, const auto& x) const {
    return onnx.add("Mul", {x, onnx.add("Tanh", {onnx.add("Softplus", {x})})});
  }
};

}  // namespace cudaconv::neurons
