#include "cudaconv/cpu/norm_rows.h"

#include <algorithm>
#include <vector>

#include "cudaconv/cpu/row_sink.h"
#include "nvmatrix/cpu/parallel.h"

namespace cudaconv {
namespace {

constexpr Index kValuesPerTask = 32768;

// The channels by the cases of one pixel, dense.
using Sheet = std::vector<float>;

class Pixel {
 public:
  Pixel(const CrossMapNorm& norm, Index cases) : norm_(norm), cases_(cases), size_(norm.image.channels * cases) {}

  Sheet sheet() const { return Sheet(size_); }

  void load(const NVMatrix& images, Index pixel, Sheet& sheet) const {
    for (Index channel = 0; channel < norm_.image.channels; ++channel) {
      std::copy_n(images.data<float>() + row(channel, pixel) * images.stride(), cases_, &sheet[channel * cases_]);
    }
  }

  void store(Sheet& sheet, Index pixel, const RowSink<float>& sink) const {
    for (Index channel = 0; channel < norm_.image.channels; ++channel) {
      sink.store(row(channel, pixel), &sheet[channel * cases_]);
    }
  }

  // Of the windows that start `before` channels ahead.
  void sum_windows(const Sheet& terms, Index before, Sheet& sums) const {
    std::ranges::fill(sums, 0.0F);
    const Index reach = norm_.image.channels - 1;
    for (Index offset = std::max(-before, -reach); offset <= std::min(norm_.size - 1 - before, reach); ++offset) {
      const Index shift = offset * cases_;
      for (Index i = std::max<Index>(0, -shift); i < std::min(size_, size_ - shift); ++i) sums[i] += terms[i + shift];
    }
  }

  // The factors are the denominators to the power -norm.power.
  void find_factors(const Sheet& x, Sheet& denominators, Sheet& factors) const {
    std::ranges::transform(x, factors.begin(), [](float value) { return value * value; });
    sum_windows(factors, norm_.size / 2, denominators);
    const auto scale = static_cast<float>(norm_.scale);
    const auto min_div = static_cast<float>(norm_.min_div);
    const auto exponent = static_cast<float>(-norm_.power);
    for (float& value : denominators) value = min_div + scale * value;
    // The usual power has a loop of its own, which takes roots and can be vectorised.
    if (exponent == -0.75F) {
      std::ranges::transform(denominators, factors.begin(), [](float value) { return positive_pow(value, -0.75F); });
    } else {
      std::ranges::transform(denominators, factors.begin(), [&](float value) { return positive_pow(value, exponent); });
    }
  }

  template <class Task>
  void share_out(const Task& task) const {
    if (size_ > 0) nvmatrix::cpu::parallel_for(norm_.image.pixels(), ceil_div(kValuesPerTask, size_), task);
  }

 private:
  Index row(Index channel, Index pixel) const { return channel * norm_.image.pixels() + pixel; }

  const CrossMapNorm& norm_;
  Index cases_, size_;
};

}  // namespace

void norm_rows_forward(const CrossMapNorm& norm, const NVMatrix& x, const Output& y) {
  const Pixel layout(norm, x.cols());
  layout.share_out([&](Index begin, Index end) {
    Sheet values = layout.sheet(), denominators = layout.sheet(), factors = layout.sheet();
    for (Index pixel = begin; pixel < end; ++pixel) {
      layout.load(x, pixel, values);
      layout.find_factors(values, denominators, factors);
      std::ranges::transform(values, factors, values.begin(), std::multiplies());
      layout.store(values, pixel, RowSink<float>(y));
    }
  });
}

void norm_rows_backward(const CrossMapNorm& norm, const NVMatrix& x, const NVMatrix& dy, const Output& dx) {
  const Pixel layout(norm, x.cols());
  layout.share_out([&](Index begin, Index end) {
    const auto weight = static_cast<float>(2 * norm.scale * norm.power);
    Sheet values = layout.sheet(), result = layout.sheet(), pulls = layout.sheet(), factors = layout.sheet();
    for (Index pixel = begin; pixel < end; ++pixel) {
      layout.load(x, pixel, values);
      layout.load(dy, pixel, result);
      layout.find_factors(values, pulls, factors);
      for (std::size_t i = 0; i < result.size(); ++i) {
        result[i] *= factors[i];
        pulls[i] = result[i] * values[i] / pulls[i];
      }
      Sheet& sums = factors;
      layout.sum_windows(pulls, (norm.size - 1) / 2, sums);
      for (std::size_t i = 0; i < result.size(); ++i) result[i] -= weight * values[i] * sums[i];
      layout.store(result, pixel, RowSink<float>(dx));
    }
  });
}

}  // namespace cudaconv
