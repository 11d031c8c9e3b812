// Convolutions on the CPU: windows are unrolled into a small matrix of patches, and the BLAS multiplies it.
// Tasks write to separate outputs and sum in a fixed order, so results do not depend on the number of threads.
#include <algorithm>
#include <vector>

#include "cudaconv/conv_backend.h"
#include "cudaconv/cpu/conv_operands.h"
#include "cudaconv/cpu/rows.h"
#include "nvmatrix/cpu/blas.h"
#include "nvmatrix/cpu/parallel.h"

namespace cudaconv {
namespace {

using nvmatrix::blas_int;
using nvmatrix::GemmOperand;
using nvmatrix::cpu::parallel_for;

// A patch matrix of about this size keeps the BLAS near its peak and stays in the cache.
constexpr Index kPatchColumns = 256;
constexpr Index kPatchRows = 192;

struct Span {
  Index begin, end;
  Index size() const { return end - begin; }
};

// The geometry that the three passes share. R is float or double.
template <class R>
class Patches {
 public:
  Patches(const ConvShape& shape, Index cases) : shape_(shape), cases_(cases) {}

  Index pixels_per_run() const { return shape_.local ? 1 : std::max<Index>(1, kPatchColumns / cases_); }
  Index pixel_runs() const { return ceil_div(shape_.output.pixels(), pixels_per_run()); }
  Span pixel_run(Index i) const {
    return {i * pixels_per_run(), std::min((i + 1) * pixels_per_run(), shape_.output.pixels())};
  }

  // Calls task(i) for i from 0 to count - 1, in parallel if the layer is large enough.
  template <class Task>
  void for_each(Index count, const Task& task) const {
    parallel_for(count, is_worth_sharing(shape_, cases_) ? 1 : count, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) task(i);
    });
  }

  // Calls task(group, channels), for runs of input channels that stay within a group.
  template <class Task>
  void for_each_channel_run(const Task& task) const {
    const Index channels = shape_.group_channels();
    const Index length = std::clamp<Index>(kPatchRows / shape_.kernel.area(), 1, ceil_div<Index>(channels, 2));
    const Index runs = ceil_div(channels, length);
    for_each(shape_.groups * runs, [&](Index i) {
      const Index group = i / runs;
      const Index first = group * channels + i % runs * length;
      task(group, Span{first, std::min(first + length, (group + 1) * channels)});
    });
  }

  Index rows(Span channels) const { return channels.size() * shape_.kernel.area(); }
  Index columns(Span pixels) const { return pixels.size() * cases_; }

  // The offset in dense weights of this group's filters, at the first of these channels and pixels.
  Index weight_offset(Index group, Span channels, Span pixels) const {
    const Index row = (shape_.local ? pixels.begin * shape_.bank_rows() : 0) +
                      channels.begin % shape_.group_channels() * shape_.kernel.area();
    return row * shape_.output.channels + group * shape_.group_filters();
  }

  // This group's filters by these pixels and all cases.
  GemmOperand outputs(const NVMatrix& dy, Index group, Span pixels, bool transposed) const {
    const Index stride = shape_.output.pixels() * cases_;
    return {dy.data<R>() + group * shape_.group_filters() * stride + pixels.begin * cases_, blas_int(stride),
            transposed};
  }

  // Then the images are their own patches.
  bool is_pointwise() const {
    const auto same_size = shape_.input.height == shape_.output.height && shape_.input.width == shape_.output.width;
    return same_size && shape_.kernel == Extent{1, 1} && shape_.stride == Extent{1, 1} &&
           shape_.padding == Extent{0, 0};
  }

  // The patches, which lie in `room` if they have to be made.
  GemmOperand gather(const R* images, Span channels, Span pixels, std::vector<R>& room) const {
    if (is_pointwise()) {
      const Index stride = shape_.input.pixels() * cases_;
      return {images + channels.begin * stride + pixels.begin * cases_, blas_int(stride), false};
    }
    room.resize(rows(channels) * columns(pixels));
    for_each_line(channels, pixels, [&](const Line& line) {
      R* const patch = &room[line.patch];
      std::fill(patch, patch + line.inside.begin * cases_, R{0});
      copy_rows(images + line.row * cases_, shape_.stride.x * cases_, line.inside.size(), cases_,
                patch + line.inside.begin * cases_, cases_);
      std::fill(patch + line.inside.end * cases_, patch + line.pixels * cases_, R{0});
    });
    return {room.data(), blas_int(columns(pixels)), false};
  }

  // `sums` holds only these channels.
  void scatter_add(const std::vector<R>& patches, Span channels, Span pixels, R* sums) const {
    for_each_line({0, channels.size()}, pixels, [&](const Line& line) {
      add_rows(patches.data() + line.patch + line.inside.begin * cases_, line.inside.size(), cases_,
               sums + line.row * cases_, shape_.stride.x * cases_);
    });
  }

  static void multiply(Index m, Index n, Index k, GemmOperand a, GemmOperand b, R* c, Index c_stride, bool accumulate) {
    constexpr DType kType = nvmatrix::dtype_of<R>();
    nvmatrix::cpu::gemm(
        {blas_int(m), blas_int(n), blas_int(k), a, b, c, blas_int(c_stride), kType, kType, 1, accumulate ? 1.0 : 0.0});
  }

 private:
  // What one tap of one channel meets along one line of the output.
  struct Line {
    Index patch;  // where it starts in the patches
    Index pixels;
    Span inside;  // those of them that are not padding
    Index row;    // of the images, for the first of those
  };

  // Taps come last to first, so that each pixel of the image meets the output's pixels in their order.
  template <class Visitor>
  void for_each_line(Span channels, Span pixels, const Visitor& visitor) const {
    const ImageShape& in = shape_.input;
    const Index width = shape_.output.width, stride = shape_.stride.x, tap_step = columns(pixels);
    for (Index pixel = pixels.begin, count = 0; pixel < pixels.end; pixel += count) {
      count = std::min(width - pixel % width, pixels.end - pixel);
      const auto pixels_before = [&](Index distance) {
        return std::min(ceil_div(std::max<Index>(distance, 0), stride), count);
      };
      for (Index across = shape_.kernel.x - 1; across >= 0; --across) {
        const Index left = pixel % width * stride - shape_.padding.x + across * shape_.dilation.x;
        const Span columns_inside{pixels_before(-left), pixels_before(in.width - left)};
        for (Index down = 0; down < shape_.kernel.y; ++down) {
          const Index y = pixel / width * shape_.stride.y - shape_.padding.y + down * shape_.dilation.y;
          const bool meets = y >= 0 && y < in.height && columns_inside.size() > 0;
          Line line{(down * shape_.kernel.x + across) * tap_step + (pixel - pixels.begin) * cases_, count, {0, 0}, 0};
          if (meets) {
            line.inside = columns_inside;
            line.row = (channels.begin * in.height + y) * in.width + left + columns_inside.begin * stride;
          }
          for (Index channel = channels.begin; channel < channels.end; ++channel) {
            visitor(line);
            line.patch += shape_.kernel.area() * tap_step;
            line.row += in.pixels();
          }
        }
      }
    }
  }

  const ConvShape& shape_;
  Index cases_;
};

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y) {
  with_float_type(x.dtype(), [&]<class T>() {
    using R = Real<T>;
    const ConvShape& shape = call.shape;
    const NVMatrix images = dense_real(call.context, x);
    const NVMatrix filters = dense_real(call.context, weights);
    const Patches<R> layout(shape, x.cols());
    const RowSink<T> sink(y);
    const BiasRef<R> biases(bias, shape);
    layout.for_each(shape.groups * layout.pixel_runs(), [&](Index task) {
      const Index group = task / layout.pixel_runs();
      const Span pixels = layout.pixel_run(task % layout.pixel_runs());
      const Span channels{group * shape.group_channels(), (group + 1) * shape.group_channels()};
      const Index columns = layout.columns(pixels);
      thread_local std::vector<R> patches;
      thread_local std::vector<R> sums;
      sums.resize(shape.group_filters() * columns);
      layout.multiply(shape.group_filters(), columns, shape.bank_rows(),
                      {filters.data<R>() + layout.weight_offset(group, channels, pixels), shape.output.channels, true},
                      layout.gather(images.data<R>(), channels, pixels, patches), sums.data(), columns, false);
      for (Index i = 0; i < shape.group_filters(); ++i) {
        const Index filter = group * shape.group_filters() + i;
        store_biased(sink, biases, static_cast<int>(filter), filter * shape.output.pixels() + pixels.begin,
                     pixels.size(), &sums[i * columns]);
      }
    });
  });
}

void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
  with_float_type(dy.dtype(), [&]<class T>() {
    using R = Real<T>;
    const ConvShape& shape = call.shape;
    const NVMatrix gradients = dense_real(call.context, dy);
    const NVMatrix filters = dense_real(call.context, weights);
    const Patches<R> layout(shape, dy.cols());
    const RowSink<T> sink(dx);
    layout.for_each_channel_run([&](Index group, Span channels) {
      const Index pixel_count = shape.input.pixels(), rows = channels.size() * pixel_count;
      std::vector<R> sums(layout.is_pointwise() ? 0 : rows * dy.cols());
      std::vector<R> patches;
      for (Index run = 0; run < layout.pixel_runs(); ++run) {
        const Span pixels = layout.pixel_run(run);
        patches.resize(layout.rows(channels) * layout.columns(pixels));
        layout.multiply(
            layout.rows(channels), layout.columns(pixels), shape.group_filters(),
            {filters.data<R>() + layout.weight_offset(group, channels, pixels), shape.output.channels, false},
            layout.outputs(gradients, group, pixels, false), patches.data(), layout.columns(pixels), false);
        if (!layout.is_pointwise()) {
          layout.scatter_add(patches, channels, pixels, sums.data());
          continue;
        }
        for (Index i = 0; i < channels.size(); ++i) {
          sink.store_rows((channels.begin + i) * pixel_count + pixels.begin, pixels.size(),
                          &patches[i * layout.columns(pixels)]);
        }
      }
      if (!layout.is_pointwise()) sink.store_rows(channels.begin * pixel_count, rows, sums.data());
    });
  });
}

void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate) {
  with_float_type(x.dtype(), [&]<class T>() {
    using R = Real<T>;
    const ConvShape& shape = call.shape;
    const NVMatrix images = dense_real(call.context, x);
    const NVMatrix gradients = dense_real(call.context, dy);
    const NVMatrix sums = dense_real(call.context, dw);
    const Patches<R> layout(shape, x.cols());
    layout.for_each_channel_run([&](Index group, Span channels) {
      std::vector<R> patches;
      for (Index run = 0; run < layout.pixel_runs(); ++run) {
        const Span pixels = layout.pixel_run(run);
        layout.multiply(layout.rows(channels), shape.group_filters(), layout.columns(pixels),
                        layout.gather(images.data<R>(), channels, pixels, patches),
                        layout.outputs(gradients, group, pixels, true),
                        sums.data<R>() + layout.weight_offset(group, channels, pixels), shape.output.channels,
                        accumulate || (run > 0 && !shape.local));
      }
    });
    if (sums.bytes() != dw.bytes()) nvmatrix::copy(call.context, sums, dw);
  });
}

}  // namespace

const ConvBackend* cpu_backend() {
  static constexpr ConvBackend kBackend{forward, input_grad, weight_grad};
  return &kBackend;
}

}  // namespace cudaconv
