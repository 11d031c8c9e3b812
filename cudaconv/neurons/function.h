// What a neuron's formulas are written with. They serve the CPU, the GPU and every kernel that fuses a neuron.
//
// A neuron is a template over the type in which values are stored. It has a kForm, value(x), and gradient(s, dy),
// where s is its input or its output, as Neuron::gradient_needs_input() says.
#pragma once

#include "cudaconv/neurons/forms.h"
#include "cudaconv/neurons/series.h"
#include "nvmatrix/kernel/math.h"

namespace cudaconv::neurons {

using nvmatrix::Real;
using nvmatrix::kernel::larger;
using nvmatrix::kernel::rectify;
using nvmatrix::kernel::smaller;
using Kind = Neuron::Kind;

template <class T>
struct Function {
  using R = Real<T>;

  R a, b;

  // The special function unit is far more exact than bfloat16. Subnormal numbers would double its instructions.
  static NVMATRIX_HD R quick_exp(R x) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, nvmatrix::BFloat16>) {
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.442695F));
      return x;
    }
#else
    if constexpr (std::is_same_v<R, float>) return series::exp(x);
#endif
    return std::exp(x);
  }

  static NVMATRIX_HD R quick_inverse(R x) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<T, nvmatrix::BFloat16>) {
      asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
      return x;
    }
#endif
    return 1 / x;
  }

  static NVMATRIX_HD R quick_logistic(R x) { return quick_inverse(1 + quick_exp(-x)); }
};

}  // namespace cudaconv::neurons
