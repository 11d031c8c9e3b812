// What a layer sees of a plan while it adds its forward or backward operations.
// Tensors have one column a case. Gradients are in the storage type, whatever the type of the values.
#pragma once

#include "convnet/kernels/clock.h"
#include "convnet/plan/program.h"
#include "cudaconv/gather.h"

namespace convnet {

struct Draft;
struct Node;

/// A layer's random numbers. An operation lists `clock` among its inputs, and passes that matrix to key().
struct RandomSource {
  Tensor clock;
  std::uint32_t stream;
  Index first_case;

  cudaconv::StepKey key(const NVMatrix& clock_bytes) const {
    return {&static_cast<const Clock*>(clock_bytes.bytes())->state, stream, first_case};
  }
};

class LayerPass {
 public:
  using Run = std::function<void(const OpCall&)>;

  LayerPass(Draft& draft, int node);

  bool training() const;
  bool multiview() const;
  cudaconv::View view() const;
  int view_index() const;
  DType storage() const;

  /// Whether backward() may follow, so that forward() should keep what it needs.
  bool has_backward() const;

  /// In the type that the layer asked for.
  Tensor input(int i);
  Tensor output() const;
  Tensor output_grad() const;

  /// Weights come in the storage type, and biases in float32 or float64.
  Tensor parameter(int i) const;

  bool wants_grad(int input) const;
  bool learns(int parameter) const;

  /// Where to put this layer's part of an input's gradient. Call it once for each operation that writes there.
  Target input_grad(int i);

  /// The wide values, and the gradient, of the input of the layer that produces input `i`. A cost uses these to go
  /// round a softmax or a logistic neuron, which is both cheaper and more exact.
  Tensor input_before(int i);
  Target grad_before(int i);

  Tensor temporary(Index rows, DType dtype);
  Tensor temporary(Index rows, Index cols, DType dtype);
  Tensor temporary_like(Tensor model);
  Tensor as(Tensor tensor, DType dtype);
  DType dtype_of(Tensor tensor) const;

  /// A matrix that is uploaded now and lasts as long as the plan.
  Tensor constant(const NVMatrix& values, DType dtype);

  /// Passes a tensor from forward() to backward(), which finds it by the order of these calls.
  Tensor keep(Tensor tensor);
  Tensor kept(int i) const;

  /// By default, the stream is the layer's own.
  RandomSource random(std::string_view stream_name = "") const;
  Tensor case_sources() const;

  /// `run` must write the whole result through OpCall::output(), or else the caller clears Op::has_epilogue.
  Op& add(std::string_view label, Target result, std::vector<Tensor> inputs, Run run);

  /// For a `run` that can only overwrite OpCall::out().
  void add_overwriting(std::string_view label, Target result, std::vector<Tensor> inputs, Run run);

  /// to (+)= scale * from
  void add_scaled(std::string_view label, Target to, Tensor from, double scale);

  /// `run` writes OpCall::out(), adding to it if OpCall::accumulates().
  Op& add_parameter_grad(std::string_view label, int parameter, std::vector<Tensor> inputs, Run run);

  /// Where to put the gradient of a vector that no other layer shares; unset if it does not learn.
  Target vector_grad(int parameter);

  /// Says that this step changes a statistic, which the ranks then average.
  void note_moved(int statistic);

  /// Whether this is a step of real training, and not a test or a gradient check.
  bool updates() const;

  /// `run` writes `numbers` rows for each case, in float32 or float64, which are then added to the cost's sums.
  void add_cost(int numbers, std::vector<Tensor> inputs, Run run);

  /// For the planner, after backward().
  void finish();

 private:
  Tensor values_of(int node, DType dtype);
  Target grad_of(int node);

  Draft& draft_;
  int index_;
  const Node& node_;
  std::vector<std::pair<int, Tensor>> partial_grads_;  // for nodes whose cases are laid out otherwise
};

/// Let a node's layer add its operations, for the layout that the draft has for it. The first returns its values.
Tensor add_forward(Draft& draft, int node);
void add_backward(Draft& draft, int node);

}  // namespace convnet
