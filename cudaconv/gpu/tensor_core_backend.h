// A ConvBackend from a pair of tensor-core kernels. It brings any operands into the form that they need.
#pragma once

#include "cudaconv/gpu/fprop_problem.h"
#include "cudaconv/neuron.h"
#include "cudaconv/sm80/kernels.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {

template <FpropKernel kFprop, WgradKernel kWgrad>
class TensorCorePasses {
 public:
  static const ConvBackend* backend() {
    static constexpr ConvBackend kBackend{forward,
                                          input_grad,
                                          weight_grad,
                                          pooled_forward,
                                          flipped_input_grad,
                                          weight_and_bias_grad,
                                          fprop_of_whole_images};
    return &kBackend;
  }

 private:
  static NVMatrix from_whole_packs(const ConvCall& call, const NVMatrix& weights) {
    const ConvShape& shape = call.shape;
    if (shape.groups == 1 || shape.group_filters() % nvmatrix::kernel::kLanes<nvmatrix::BFloat16> == 0) {
      return nvmatrix::kernel::aligned(call.context, weights);
    }
    NVMatrix apart =
        scratch_matrix(call.context, weights.rows() * shape.groups, shape.group_filters(), weights.dtype());
    set_groups_apart(call, weights, apart);
    return apart;
  }

  static void run_fprop(const ConvCall& call, const FpropProblem& problem, const NVMatrix& images,
                        const NVMatrix& weights, const NVMatrix* bias, const Output& out,
                        const NVMatrix* argmax = nullptr) {
    Context& context = call.context;
    const NVMatrix& target = out.matrix;
    const NVMatrix source = nvmatrix::kernel::aligned(context, images);
    const NVMatrix* mask = out.epilogue.mask();
    // The kernels store whole packs.
    if (target.takes_whole_packs() && (mask == nullptr || mask->is_aligned()))
      return fprop_of_whole_images(call, problem, {source, weights, bias, argmax}, out);
    const NVMatrix plain(target.rows(), target.cols(), target.dtype(), target.device());
    fprop_of_whole_images(call, problem, {source, weights, bias, argmax}, plain);
    affine(context, plain, 1, nullptr, out);
  }

  static void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias,
                      const Output& y) {
    run_fprop(call, {call.shape, x.cols()}, x, weights, bias, y);
  }

  static void pooled_forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias,
                             const Output& y, const NVMatrix* argmax) {
    run_fprop(call, {.shape = call.shape, .cases = x.cols(), .pooled = true}, x, weights, bias, y, argmax);
  }

  static void flipped_input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& flipped, const Output& dx) {
    run_fprop(call, {.shape = call.shape, .cases = dy.cols(), .backward = true}, dy, flipped, nullptr, dx);
  }

  static void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
    const NVMatrix flipped =
        scratch_matrix(call.context, call.shape.flipped_rows(), call.shape.group_channels(), weights.dtype());
    flip_weights(call.context, call.shape, weights, flipped);
    flipped_input_grad(call, dy, flipped, dx);
  }

  static void weight_and_bias_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw,
                                   const NVMatrix* db, bool accumulate) {
    kWgrad(call, nvmatrix::kernel::aligned(call.context, x), nvmatrix::kernel::aligned(call.context, dy), dw, db,
           accumulate);
  }

  static void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw,
                          bool accumulate) {
    weight_and_bias_grad(call, x, dy, dw, nullptr, accumulate);
  }

  static void fprop_of_whole_images(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands,
                                    const Output& out) {
    if (problem.packs_channels && problem.shape.is_depthwise())
      return sm80::depthwise_on_packs(call, problem, operands, out);
    const NVMatrix weights = problem.backward ? nvmatrix::kernel::aligned(call.context, operands.weights)
                                              : from_whole_packs(call, operands.weights);
    const FpropOperands boxed{operands.images, weights, operands.bias, operands.argmax, operands.epilogue};
    const NVMatrix* mask = out.epilogue.mask();
    const bool has_few = !call.tile && sm80::suits_few_cases_fprop(problem, boxed);
    FpropKernel* const fprop = has_few ? sm80::few_cases_fprop : kFprop;
    if (mask == nullptr || !out.epilogue.accumulate) return fprop(call, problem, boxed, out);
    fprop(call, problem, boxed, {out.matrix, {.accumulate = true, .rectify = out.epilogue.rectify}});
    affine(call.context, out.matrix, 1, nullptr, {out.matrix, {.gate = mask}});
  }
};

}  // namespace cudaconv
