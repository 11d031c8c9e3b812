// A ConvBackend from a way to choose an engine: Choice::with_engine(call, rows of the product, two operands, body)
// calls body.operator()<Engine>(a reader for each operand).
#pragma once

#include "cudaconv/gpu/tiled_forward.cuh"
#include "cudaconv/gpu/tiled_input_grad.cuh"
#include "cudaconv/gpu/tiled_weight_grad.cuh"

namespace cudaconv::tiled {

template <class Choice>
struct Passes {
  static void run_forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias,
                          const Output& y) {
    Choice::with_engine(call, call.shape.group_filters(), x, weights,
                        [&]<class Engine>(auto a, auto b) { forward<Engine>(call, a, b, bias, y); });
  }

  static void run_input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
    Choice::with_engine(call, call.shape.group_channels(), dy, weights,
                        [&]<class Engine>(auto a, auto b) { input_grad<Engine>(call, a, b, dx); });
  }

  static void run_weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw,
                              bool accumulate) {
    Choice::with_engine(call, call.shape.group_filters(), x, dy, [&]<class Engine>(auto a, auto b) {
      weight_grad<Engine>(call, a, b, x.cols(), dw, accumulate);
    });
  }

  static const ConvBackend* backend() {
    static const ConvBackend passes{run_forward, run_input_grad, run_weight_grad};
    return &passes;
  }
};

}  // namespace cudaconv::tiled
