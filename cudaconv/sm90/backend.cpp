// Brings any operands into the form that the sm90 kernels need.
#include "cudaconv/neuron.h"
#include "cudaconv/sm90/passes.h"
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

void run_image_pass(const ConvCall& call, const sm90::ImageProblem& problem, const NVMatrix& images,
                    const NVMatrix& weights, const NVMatrix* bias, const Output& out,
                    const NVMatrix* winners = nullptr) {
  Context& context = call.context;
  const NVMatrix& target = out.matrix;
  const NVMatrix* gate = out.epilogue.gate;
  const auto run = [&](const Output& output) {
    sm90::image_pass(call, problem,
                     {aligned(context, images), problem.backward ? aligned(context, weights) : boxable(call, weights),
                      bias, winners},
                     output);
  };
  // The copy engine stores whole packs.
  if (target.takes_whole_packs() && (gate == nullptr || gate->is_aligned())) {
    if (gate == nullptr || !out.epilogue.accumulate) return run(out);
    run({target, {.accumulate = true, .rectify = out.epilogue.rectify}});
    return affine(context, target, 1, nullptr, {target, {.gate = gate}});
  }
  const NVMatrix plain(target.rows(), target.cols(), target.dtype(), target.device());
  run(plain);
  affine(context, plain, 1, nullptr, out);
}

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y) {
  run_image_pass(call, {call.shape, x.cols()}, x, weights, bias, y);
}

void pooled_forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias,
                    const Output& y, const NVMatrix* winners) {
  run_image_pass(call, {.shape = call.shape, .cases = x.cols(), .pooled = true}, x, weights, bias, y, winners);
}

void turned_input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& turned, const Output& dx) {
  run_image_pass(call, {.shape = call.shape, .cases = dy.cols(), .backward = true}, dy, turned, nullptr, dx);
}

void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
  const NVMatrix turned =
      scratch_matrix(call.context, call.shape.turned_rows(), call.shape.group_channels(), weights.dtype());
  turn_weights(call.context, call.shape, weights, turned);
  turned_input_grad(call, dy, turned, dx);
}

void weight_and_bias_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw,
                          const NVMatrix* db, bool accumulate) {
  sm90::weight_pass(call, aligned(call.context, x), aligned(call.context, dy), dw, db, accumulate);
}

void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate) {
  weight_and_bias_grad(call, x, dy, dw, nullptr, accumulate);
}

}  // namespace

const ConvBackend* sm90_backend() {
  static constexpr ConvBackend kBackend{forward,        input_grad,        weight_grad,
                                        pooled_forward, turned_input_grad, weight_and_bias_grad};
  return &kBackend;
}

}  // namespace cudaconv
