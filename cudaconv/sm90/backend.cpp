// Brings any operands into the form that the sm90 kernels need.
#include "cudaconv/neuron.h"
#include "cudaconv/sm90/kernels.h"
#include "nvmatrix/kernel/reader.h"

namespace cudaconv {
namespace {

using nvmatrix::kernel::aligned;

NVMatrix boxable(const ConvCall& call, const NVMatrix& weights) {
  const ConvShape& shape = call.shape;
  if (shape.groups == 1 || shape.group_filters() % nvmatrix::kernel::kLanes<nvmatrix::BFloat16> == 0) {
    return aligned(call.context, weights);
  }
  NVMatrix apart = scratch_matrix(call.context, weights.rows() * shape.groups, shape.group_filters(), weights.dtype());
  sm90::set_groups_apart(call, weights, apart);
  return apart;
}

void run_fprop(const ConvCall& call, const sm90::FpropProblem& problem, const NVMatrix& images, const NVMatrix& weights,
               const NVMatrix* bias, const Output& out, const NVMatrix* argmax = nullptr) {
  Context& context = call.context;
  const NVMatrix& target = out.matrix;
  const NVMatrix source = aligned(context, images);
  const NVMatrix* mask = out.epilogue.mask();
  // TMA stores whole packs.
  if (target.takes_whole_packs() && (mask == nullptr || mask->is_aligned()))
    return sm90::fprop_of_whole_images(call, problem, {source, weights, bias, argmax}, out);
  const NVMatrix plain(target.rows(), target.cols(), target.dtype(), target.device());
  sm90::fprop_of_whole_images(call, problem, {source, weights, bias, argmax}, plain);
  affine(context, plain, 1, nullptr, out);
}

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y) {
  run_fprop(call, {call.shape, x.cols()}, x, weights, bias, y);
}

void pooled_forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias,
                    const Output& y, const NVMatrix* argmax) {
  run_fprop(call, {.shape = call.shape, .cases = x.cols(), .pooled = true}, x, weights, bias, y, argmax);
}

void flipped_input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& flipped, const Output& dx) {
  run_fprop(call, {.shape = call.shape, .cases = dy.cols(), .backward = true}, dy, flipped, nullptr, dx);
}

void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
  const NVMatrix flipped =
      scratch_matrix(call.context, call.shape.flipped_rows(), call.shape.group_channels(), weights.dtype());
  flip_weights(call.context, call.shape, weights, flipped);
  flipped_input_grad(call, dy, flipped, dx);
}

void weight_and_bias_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw,
                          const NVMatrix* db, bool accumulate) {
  sm90::wgrad(call, aligned(call.context, x), aligned(call.context, dy), dw, db, accumulate);
}

void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate) {
  weight_and_bias_grad(call, x, dy, dw, nullptr, accumulate);
}

}  // namespace

void sm90::fprop_of_whole_images(const ConvCall& call, const FpropProblem& problem, const FpropOperands& operands,
                                 const Output& out) {
  const NVMatrix weights = problem.backward ? aligned(call.context, operands.weights) : boxable(call, operands.weights);
  const FpropOperands boxed{operands.images, weights, operands.bias, operands.argmax, operands.epilogue};
  const NVMatrix* mask = out.epilogue.mask();
  if (mask == nullptr || !out.epilogue.accumulate) return fprop(call, problem, boxed, out);
  fprop(call, problem, boxed, {out.matrix, {.accumulate = true, .rectify = out.epilogue.rectify}});
  affine(call.context, out.matrix, 1, nullptr, {out.matrix, {.gate = mask}});
}

const ConvBackend* sm90_backend() {
  static constexpr ConvBackend kBackend{forward,        input_grad,         weight_grad,
                                        pooled_forward, flipped_input_grad, weight_and_bias_grad};
  return &kBackend;
}

}  // namespace cudaconv
