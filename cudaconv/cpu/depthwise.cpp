// Depthwise convolutions on the CPU. A task takes whole channels, as phase planes, and sums in a fixed order.
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include "cudaconv/conv_backend.h"
#include "cudaconv/cpu/conv_operands.h"
#include "cudaconv/cpu/phase_planes.h"
#include "cudaconv/cpu/rows.h"
#include "cudaconv/cpu/wide.h"
#include "nvmatrix/cpu/parallel.h"

namespace cudaconv {
namespace {

// Enough sums to hide an addition's latency, and few enough for the registers.
template <class R>
constexpr Index kBlock = 256 / sizeof(R);

// Zeros, with room for a last block that overhangs.
template <class R>
std::vector<R> zeros(Index count) {
  return std::vector<R>(count + kBlock<R>);
}

template <class R>
struct Term {
  const R* values;
  R weight;
};

// In the compiler's own vectors, since it would keep an array of sums in memory.
template <class R>
void weighted_sum(std::span<const Term<R>> terms, Index count, R* sums) {
  using Vector [[gnu::vector_size(32)]] = R;
  constexpr Index kWidth = sizeof(Vector) / sizeof(R), kVectors = kBlock<R> / kWidth;
  with_wide_vectors([=] {
    for (Index first = 0; first < count; first += kBlock<R>) {
      Vector block[kVectors] = {};
      for (const Term<R>& term : terms) {
        for (Index i = 0; i < kVectors; ++i) {
          Vector values;
          std::memcpy(&values, term.values + first + i * kWidth, sizeof values);
          block[i] += term.weight * values;
        }
      }
      for (Index i = 0; i < kVectors; ++i) {
        const Vector values = block[i];
        std::memcpy(sums + first + i * kWidth, &values, sizeof values);
      }
    }
  });
}

// `ones` has zeros after its end.
template <class R>
R dot(const R* ones, const R* others, Index count) {
  return with_wide_vectors([=] {
    std::array<R, kBlock<R>> block{};
    for (Index first = 0; first < count; first += kBlock<R>) {
      for (Index i = 0; i < kBlock<R>; ++i) block[i] += ones[first + i] * others[first + i];
    }
    constexpr Index kLast = 8;
    for (Index i = kLast; i < kBlock<R>; ++i) block[i % kLast] += block[i];
    return std::accumulate(block.begin(), block.begin() + kLast, R{0});
  });
}

template <class R>
class Channels : public PhasePlanes {
 public:
  Channels(const ConvShape& shape, Index cases) : PhasePlanes(shape, cases), shape_(shape), cases_(cases) {}

  // Calls task(first channel, end). Each needs planes of its own, whose zeros then serve all of its channels.
  template <class Task>
  void share_out(const Task& task) const {
    constexpr Index kTasksPerThread = 2;
    const Index tasks = is_worth_sharing(shape_, cases_) ? kTasksPerThread * nvmatrix::cpu::thread_count() : 1;
    nvmatrix::cpu::parallel_for(shape_.groups, ceil_div<Index>(shape_.groups, tasks), task);
  }

  void split_input(const NVMatrix& x, Index channel, R* planes) const {
    const R* const image = x.data<R>() + channel * shape_.input.pixels() * cases_;
    for_each_line([&](Index plane, Index place, Index pixel, Index pixels) {
      copy_rows(image + pixel * cases_, shape_.stride.x * cases_, pixels, cases_,
                planes + plane * plane_values() + place, cases_);
    });
  }

  void join_input(const R* planes, R* image) const {
    for_each_line([&](Index plane, Index place, Index pixel, Index pixels) {
      copy_rows(planes + plane * plane_values() + place, cases_, pixels, cases_, image + pixel * cases_,
                shape_.stride.x * cases_);
    });
  }

  void widen_output(const NVMatrix& y, Index filter, R* plane) const {
    const Index line = shape_.output.width * cases_;
    for (Index down = 0; down < shape_.output.height; ++down)
      std::copy_n(y.data<R>() + (filter * shape_.output.height + down) * line, line, plane + down * line_values());
  }

 private:
  const ConvShape& shape_;
  Index cases_;
};

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y) {
  with_float_type(x.dtype(), [&]<class T>() {
    using R = Real<T>;
    const ConvShape& shape = call.shape;
    const NVMatrix images = dense_real(call.context, x);
    const Channels<R> layout(shape, x.cols());
    const Ref<T> filters(weights);
    const RowSink<T> sink(y);
    const BiasRef<R> biases(bias, shape);
    layout.share_out([&](Index begin, Index end) {
      std::vector<R> planes = zeros<R>(layout.planes() * layout.plane_values());
      std::vector<R> sums = zeros<R>(layout.output_values());
      std::vector<Term<R>> terms;
      for (Index filter = begin * shape.group_filters(); filter < end * shape.group_filters(); ++filter) {
        if (filter % shape.group_filters() == 0)
          layout.split_input(images, filter / shape.group_filters(), planes.data());
        terms.clear();
        for (const auto& tap : layout.taps())
          terms.push_back({&planes[tap.plane * layout.plane_values() + tap.shift], filters.get(tap.row, filter)});
        weighted_sum<R>(terms, layout.output_values(), sums.data());
        for (Index down = 0; down < shape.output.height; ++down) {
          store_biased(sink, biases, static_cast<int>(filter),
                       (filter * shape.output.height + down) * shape.output.width, shape.output.width,
                       &sums[down * layout.line_values()]);
        }
      }
    });
  });
}

void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
  with_float_type(dy.dtype(), [&]<class T>() {
    using R = Real<T>;
    const ConvShape& shape = call.shape;
    const NVMatrix gradients = dense_real(call.context, dy);
    const Channels<R> layout(shape, dy.cols());
    const Ref<T> filters(weights);
    const RowSink<T> sink(dx);
    // A tap shifts the other way here, so each filter's plane has zeros before it as well as after.
    const Index margin = layout.plane_values() - layout.output_values(), step = layout.plane_values();
    layout.share_out([&](Index begin, Index end) {
      std::vector<R> grads = zeros<R>(margin + shape.group_filters() * step), sums = zeros<R>(layout.planes() * step);
      std::vector<R> image(shape.input.pixels() * dy.cols());
      std::vector<Term<R>> terms;
      for (Index channel = begin; channel < end; ++channel) {
        const Index first = channel * shape.group_filters();
        for (Index i = 0; i < shape.group_filters(); ++i)
          layout.widen_output(gradients, first + i, &grads[margin + i * step]);
        for (Index plane = 0; plane < layout.planes(); ++plane) {
          terms.clear();
          for (const auto& tap : layout.taps()) {
            for (Index i = 0; tap.plane == plane && i < shape.group_filters(); ++i)
              terms.push_back({&grads[margin + i * step - tap.shift], filters.get(tap.row, first + i)});
          }
          weighted_sum<R>(terms, step, &sums[plane * step]);
        }
        std::ranges::fill(image, R{0});
        layout.join_input(sums.data(), image.data());
        sink.store_rows(channel * shape.input.pixels(), shape.input.pixels(), image.data());
      }
    });
  });
}

void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate) {
  with_float_type(x.dtype(), [&]<class T>() {
    using R = Real<T>;
    // All taps take a run in turn, while it is in the cache.
    constexpr Index kRun = 32 * kBlock<R>;
    const ConvShape& shape = call.shape;
    const NVMatrix images = dense_real(call.context, x);
    const NVMatrix gradients = dense_real(call.context, dy);
    const Channels<R> layout(shape, x.cols());
    const Ref<R> target(dw);
    layout.share_out([&](Index begin, Index end) {
      std::vector<R> planes = zeros<R>(layout.planes() * layout.plane_values());
      std::vector<R> grads = zeros<R>(layout.output_values());
      for (Index filter = begin * shape.group_filters(); filter < end * shape.group_filters(); ++filter) {
        if (filter % shape.group_filters() == 0)
          layout.split_input(images, filter / shape.group_filters(), planes.data());
        layout.widen_output(gradients, filter, grads.data());
        std::vector<double> sums(shape.kernel.area());
        for (Index first = 0; first < layout.output_values(); first += kRun) {
          for (const auto& tap : layout.taps()) {
            sums[tap.row] += dot(&grads[first], &planes[tap.plane * layout.plane_values() + tap.shift + first],
                                 std::min(kRun, layout.output_values() - first));
          }
        }
        for (Index row = 0; row < shape.kernel.area(); ++row)
          target.set(row, filter, static_cast<R>(sums[row]) + (accumulate ? target.get(row, filter) : 0));
      }
    });
  });
}

}  // namespace

const ConvBackend* cpu_depthwise_backend() {
  static constexpr ConvBackend kBackend{forward, input_grad, weight_grad};
  return &kBackend;
}

}  // namespace cudaconv
