// A step as a list of operations on tensors that have no memory yet. Each operation names all that it reads and
// writes; fusion, the arena and the order across streams are worked out from that alone.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "convnet/errors.h"
#include "convnet/plan/meaning.h"

namespace convnet {

struct Tensor {
  int id = -1;

  explicit operator bool() const { return id >= 0; }
  bool operator==(const Tensor&) const = default;
};

struct Target {
  Tensor tensor;
  bool accumulate = false;
};

/// Streams. Gradients of parameters and their updates run beside the backward pass, which does not wait for them.
/// All traffic between ranks is on one stream, so that it has one order on every rank, and what waits for it on
/// another.
enum class Stream : std::uint8_t { kMain, kEvenWeights, kOddWeights, kSums, kNetwork, kAfterNetwork };
inline constexpr int kStreamCount = 6;

class OpCall;

struct Op {
  std::string label;
  int node = -1;  // whose forward pass it belongs to, if any
  Stream stream = Stream::kMain;
  Meaning meaning;
  std::vector<Tensor> inputs;  // an optional one may be unset
  Target result;
  std::vector<Tensor> side_results;  // also written, and perhaps read first
  std::function<void(const OpCall&)> run;

  bool has_epilogue = true;  // whether it writes its whole result through OpCall::output()
  bool rectify = false;      // set by fusion
  Tensor mask;               // likewise

  // What must be made before the operation can be captured.
  bool may_read_textures = false;
  bool uses_blas = false;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&meaning);
  }

  /// Calls visit(tensor, whether it is written) for each that is set.
  template <class Self, class Visit>
  static void for_each_tensor(Self& op, const Visit& visit) {
    const auto visit_set = [&](auto& tensor, bool written) {
      if (tensor) visit(tensor, written);
    };
    for (auto& input : op.inputs) visit_set(input, false);
    visit_set(op.mask, false);
    visit_set(op.result.tensor, true);
    for (auto& side : op.side_results) visit_set(side, true);
  }
};

/// An operation's matrices, when it runs.
class OpCall {
 public:
  OpCall(Context& stream, const cudaconv::ConvOptions& options, const Op& op, const std::vector<NVMatrix>& matrices)
      : context(stream), conv(options), op_(op), matrices_(matrices) {}

  const NVMatrix& in(int i) const { return matrices_.at(op_.inputs.at(i).id); }
  const NVMatrix* optional_in(int i) const { return find(op_.inputs.at(i)); }
  const NVMatrix& side(int i) const { return matrices_.at(op_.side_results.at(i).id); }
  const NVMatrix* optional_side(int i) const { return find(op_.side_results.at(i)); }

  const NVMatrix& out() const { return matrices_.at(op_.result.tensor.id); }
  const NVMatrix* optional_out() const { return find(op_.result.tensor); }
  bool accumulates() const { return op_.result.accumulate; }
  cudaconv::Output output() const { return {out(), {accumulates(), op_.rectify, find(op_.mask)}}; }

  /// As fusion has left it.
  template <class Kind>
  const Kind& meaning() const {
    return std::get<Kind>(op_.meaning);
  }

  Context& context;
  const cudaconv::ConvOptions& conv;

 private:
  const NVMatrix* find(Tensor tensor) const { return tensor ? &matrices_.at(tensor.id) : nullptr; }

  const Op& op_;
  const std::vector<NVMatrix>& matrices_;
};

struct TensorInfo {
  Index rows;
  Index cols;
  DType dtype;
  NVMatrix memory;  // empty for one that lives in the arena
};

struct Program {
  Tensor add_tensor(Index rows, Index cols, DType dtype) {
    tensors.push_back({rows, cols, dtype, {}});
    return {static_cast<int>(tensors.size()) - 1};
  }

  /// One that already has its memory.
  Tensor add_tensor(const NVMatrix& matrix) {
    const Tensor tensor = add_tensor(matrix.rows(), matrix.cols(), matrix.dtype());
    tensors.back().memory = matrix.view();
    return tensor;
  }

  std::deque<TensorInfo> tensors;
  std::deque<Op> ops;
  Tensor result;  // if set, it can be read once the step has run
};

}  // namespace convnet
