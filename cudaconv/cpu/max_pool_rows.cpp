#include "cudaconv/cpu/max_pool_rows.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "cudaconv/cpu/row_sink.h"
#include "cudaconv/kernel/pool_geometry.h"
#include "nvmatrix/cpu/parallel.h"

namespace cudaconv {
namespace {

using nvmatrix::cpu::parallel_for;

constexpr Index kValuesPerTask = 32768;

Index rows_per_task(Index cases) { return ceil_div(kValuesPerTask, std::max<Index>(cases, 1)); }

// add(sums, the pixel's row, a window's row, the pixel's place in it) adds one window's part.
template <class Add>
void gather_gradients(const PoolShape& shape, const Output& dx, const Add& add) {
  const PoolGeometry g(shape);
  const RowSink<float> sink(dx);
  parallel_for(shape.input.size(), rows_per_task(dx.matrix.cols()), [&](Index begin, Index end) {
    std::vector<float> sums(dx.matrix.cols());
    for (Index row = begin; row < end; ++row) {
      const ImageCoord in = g.input.place(row);
      std::ranges::fill(sums, 0.0F);
      g.for_each_window(in,
                        [&](int window, int y, int x) { add(sums.data(), row, window, g.place(in.y, in.x, y, x)); });
      sink.store(row, sums.data());
    }
  });
}

void offer(const float* __restrict__ values, int place, Index cases, float* __restrict__ best,
           int* __restrict__ places) {
  for (Index i = 0; i < cases; ++i) {
    // With a mask, since the compiler makes branches of two selects.
    const int wins = -(static_cast<int>(values[i] > best[i]) | static_cast<int>(is_nan(values[i])));
    places[i] = (place & wins) | (places[i] & ~wins);
    best[i] = std::bit_cast<float>((std::bit_cast<int>(values[i]) & wins) | (std::bit_cast<int>(best[i]) & ~wins));
  }
}

}  // namespace

void max_pool_rows_forward(const PoolShape& shape, const NVMatrix& x, const Output& y, const NVMatrix* argmax) {
  const PoolGeometry g(shape);
  const RowSink<float> sink(y);
  const Ref<float> images(x);
  const auto argmax_rows = optional_ref<std::uint8_t>(argmax);
  const Index cases = x.cols();
  parallel_for(shape.output().size(), rows_per_task(cases), [&](Index begin, Index end) {
    std::vector<float> best(cases);
    std::vector<int> places(cases);
    for (Index row = begin; row < end; ++row) {
      bool is_first = true;
      g.for_each_pixel(g.output.place(row), [&](int pixel, int place) {
        if (!is_first) return offer(images.address(pixel, 0), place, cases, best.data(), places.data());
        std::copy_n(images.address(pixel, 0), cases, best.begin());
        std::ranges::fill(places, place);
        is_first = false;
      });
      sink.store(row, best.data());
      if (argmax_rows) std::ranges::copy(places, argmax_rows.address(row, 0));
    }
  });
}

void max_pool_rows_backward(const PoolShape& shape, const NVMatrix& dy, const NVMatrix& argmax, const Output& dx) {
  gather_gradients(shape, dx,
                   [gradients = Ref<float>(dy), places = Ref<std::uint8_t>(argmax)](
                       float* __restrict__ sums, Index /*row*/, int window, int place) {
                     const float* values = gradients.address(window, 0);
                     const std::uint8_t* chosen = places.address(window, 0);
                     for (Index i = 0, cases = gradients.cols(); i < cases; ++i) {
                       const float value = values[i];
                       sums[i] += chosen[i] == place ? value : 0;
                     }
                   });
}

void max_pool_rows_backward_to_ties(const PoolShape& shape, const NVMatrix& x, const NVMatrix& y, const NVMatrix& dy,
                                    const Output& dx) {
  gather_gradients(shape, dx,
                   [inputs = Ref<float>(x), outputs = Ref<float>(y), gradients = Ref<float>(dy)](
                       float* __restrict__ sums, Index row, int window, int /*place*/) {
                     const float* own = inputs.address(row, 0);
                     const float* best = outputs.address(window, 0);
                     const float* values = gradients.address(window, 0);
                     for (Index i = 0, cases = gradients.cols(); i < cases; ++i) {
                       const float value = values[i];
                       sums[i] += own[i] == best[i] ? value : 0;
                     }
                   });
}

}  // namespace cudaconv
