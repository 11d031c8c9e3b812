#include "cudaconv/cpu/neuron_runs.h"

#include <vector>

#include "cudaconv/cpu/row_sink.h"
#include "cudaconv/cpu/rows.h"
#include "cudaconv/cpu/wide.h"
#include "cudaconv/neurons/registry.h"
#include "nvmatrix/cpu/parallel.h"

namespace cudaconv {
namespace {

template <class Body>
void with_function(const Neuron& neuron, const Body& body) {
  const neurons::Function<float> parameters{static_cast<float>(neuron.a), static_cast<float>(neuron.b)};
  neurons::Registry::with(neuron.kind, parameters,
                          [&](const auto& function) { with_wide_vectors([&] { body(function); }); });
}

// Calls make(first row, rows, values) for blocks that stay in the cache, and stores the values.
template <class Make>
void make_blocks(const Output& output, const Make& make) {
  constexpr Index kBlockValues = 2048, kBlocksPerTask = 8;
  const Index cols = output.matrix.cols();
  if (cols == 0) return;
  const Index block_rows = ceil_div(kBlockValues, cols);
  const RowSink<float> sink(output);
  nvmatrix::cpu::parallel_for(output.matrix.rows(), block_rows * kBlocksPerTask, [&](Index begin, Index end) {
    std::vector<float> values(3 * block_rows * cols);
    for (Index row = begin; row < end; row += block_rows) {
      const Index rows = std::min(block_rows, end - row);
      make(row, rows, values.data());
      sink.store_rows(row, rows, values.data());
    }
  });
}

// The rows with no padding between them: in place if they have none, and otherwise in `room`.
const float* dense_rows(const NVMatrix& matrix, Index row, Index rows, float* room) {
  const float* const first = matrix.data<float>() + row * matrix.stride();
  if (matrix.stride() == matrix.cols()) return first;
  copy_rows(first, matrix.stride(), rows, matrix.cols(), room, matrix.cols());
  return room;
}

}  // namespace

void neuron_run_forward(const Neuron& neuron, Index count, float* values) {
  const auto map = [=](const auto& function) {
    for (Index i = 0; i < count; ++i) values[i] = function(values[i]);
  };
  // GCC vectorises each of its two selects, but not both in one loop, which then takes 20 times as long.
  if (neuron.kind == Neuron::Kind::kBoundedRelu) {
    return with_wide_vectors([=, bound = static_cast<float>(neuron.a)] {
      map([](float x) { return rectify(x); });
      map([bound](float x) { return smaller(x, bound); });
    });
  }
  with_function(neuron, [=](const auto function) { map([&](float x) { return function.value(x); }); });
}

void neuron_run_backward(const Neuron& neuron, Index count, const float* saved, const float* dy, float* dx) {
  with_function(neuron, [=](const auto function) {
    for (Index i = 0; i < count; ++i) dx[i] = function.gradient(saved[i], dy[i]);
  });
}

void neuron_rows_forward(const Neuron& neuron, const NVMatrix& x, const Output& y) {
  make_blocks(y, [&](Index row, Index rows, float* values) {
    copy_rows(x.data<float>() + row * x.stride(), x.stride(), rows, x.cols(), values, x.cols());
    neuron_run_forward(neuron, rows * x.cols(), values);
  });
}

void neuron_rows_backward(const Neuron& neuron, const NVMatrix& saved, const NVMatrix& dy, const Output& dx) {
  make_blocks(dx, [&](Index row, Index rows, float* values) {
    const Index count = rows * dy.cols();
    neuron_run_backward(neuron, count, dense_rows(saved, row, rows, values + count),
                        dense_rows(dy, row, rows, values + 2 * count), values);
  });
}

}  // namespace cudaconv
