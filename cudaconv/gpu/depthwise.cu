// Convolutions in which each filter sees one channel. There is no product of matrices in them, so they are bound by
// memory, and one thread makes one pack.
#include "cudaconv/conv_backend.h"
#include "cudaconv/gpu/conv_geometry.h"
#include "cudaconv/gpu/pixel_tiling.h"
#include "cudaconv/kernel/bias.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

template <class T>
NVMATRIX_HD void add_scaled(Pack<T>& sum, Real<T> weight, const Pack<T>& values) {
  NVMATRIX_UNROLL
  for (int i = 0; i < kLanes<T>; ++i) sum[i] += weight * values[i];
}

template <class T>
struct Forward {
  ConvGeometry g;
  Divisor filters_per_channel;
  Ref<T> x, weights;
  BiasRef<Real<T>> bias;
  Sink<T> y;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const ImageCoord out = g.output.place(row);
    const int channel = filters_per_channel.divide(out.channel).quotient;
    Pack<T> sum;
    for (auto& value : sum.lane) value = bias.get(out.channel, row);
    for (int down = 0; down < g.bank.height(); ++down) {
      for (int across = 0; across < g.bank.width(); ++across) {
        const int in_y = g.top(out.y, down);
        const int in_x = g.left(out.x, across);
        if (!g.input.contains(in_y, in_x)) continue;
        add_scaled(sum, weights.get(g.bank.row(0, down, across), out.channel),
                   x.load(g.input.row(channel, in_y, in_x), pack));
      }
    }
    y.store(row, pack, sum);
  }
};

template <class T>
struct InputGrad {
  ConvGeometry g;
  Ref<T> dy, weights;
  Sink<T> dx;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const ImageCoord in = g.input.place(row);
    const ReachingTaps down = g.down.reaching(in.y);
    const ReachingTaps across = g.across.reaching(in.x);
    Pack<T> sum{};
    for (int filter = in.channel * g.group_filters; filter < (in.channel + 1) * g.group_filters; ++filter) {
      for (int i = 0; i < down.count; ++i) {
        for (int j = 0; j < across.count; ++j) {
          const int out_y = down.output - i * g.down.output_step;
          const int out_x = across.output - j * g.across.output_step;
          if (!g.output.contains(out_y, out_x)) continue;
          const int tap =
              g.bank.row(0, down.first + i * g.down.tap_step.value(), across.first + j * g.across.tap_step.value());
          add_scaled(sum, weights.get(tap, filter), dy.load(g.output.row(filter, out_y, out_x), pack));
        }
      }
    }
    dx.store(row, pack, sum);
  }
};

// One team takes one weight. A filter's taps are neighbouring teams, which find each other's loads in the cache.
template <class T>
struct WeightGrad {
  ConvGeometry g;
  Ref<T> x, dy;
  Ref<Real<T>> dw;
  Divisor packs;
  bool accumulate;

  template <class Team>
  NVMATRIX_HD void operator()(Team team, Index item) const {
    const auto [filter, down, across] = g.bank.place(item);
    const int channel = filter / g.group_filters;
    Real<T> sum = 0;
    for (Index i = team.rank(); i < Index{g.output.row(1, 0, 0)} * packs.value(); i += team.size()) {
      const auto [pixel, pack] = packs.divide(static_cast<int>(i));
      const ImageCoord out = g.output.place(pixel);
      if (!g.input.contains(g.top(out.y, down), g.left(out.x, across))) continue;
      const Pack<T> values = x.load(g.input.row(channel, g.top(out.y, down), g.left(out.x, across)), pack);
      const Pack<T> grads = dy.load(g.output.row(filter, out.y, out.x), pack);
      Real<T> part = 0;
      NVMATRIX_UNROLL
      for (int lane = 0; lane < kLanes<T>; ++lane)
        part += pack * kLanes<T> + lane < x.cols() ? values[lane] * grads[lane] : 0;
      sum += part;
    }
    sum = team.reduce(sum, Plus{});
    const int tap = g.bank.row(0, down, across);
    if (team.rank() == 0) dw.set(tap, filter, accumulate ? dw.get(tap, filter) + sum : sum);
  }
};

void forward(const ConvCall& call, const NVMatrix& x, const NVMatrix& weights, const NVMatrix* bias, const Output& y) {
  with_float_type(x.dtype(), [&]<class T>() {
    launch(call.context, y.matrix.rows(), pack_count(x),
           Forward<T>{ConvGeometry(call.shape), Divisor(call.shape.group_filters()), Ref<T>(x), Ref<T>(weights),
                      BiasRef<Real<T>>(bias, call.shape), Sink<T>(y)});
  });
}

void input_grad(const ConvCall& call, const NVMatrix& dy, const NVMatrix& weights, const Output& dx) {
  with_float_type(dy.dtype(), [&]<class T>() {
    launch(call.context, dx.matrix.rows(), pack_count(dy),
           InputGrad<T>{ConvGeometry(call.shape), Ref<T>(dy), Ref<T>(weights), Sink<T>(dx)});
  });
}

void weight_grad(const ConvCall& call, const NVMatrix& x, const NVMatrix& dy, const NVMatrix& dw, bool accumulate) {
  const int work = checked_count(call.shape.output.pixels() * pack_count(x));
  with_float_type(x.dtype(), [&]<class T>() {
    launch_teams(call.context, dw.size(), work,
                 WeightGrad<T>{ConvGeometry(call.shape), Ref<T>(x), Ref<T>(dy), Ref<Real<T>>(dw),
                               Divisor(static_cast<int>(pack_count(x))), accumulate});
  });
}

}  // namespace

const ConvBackend* depthwise_backend() {
  static constexpr ConvBackend kBackend{forward, input_grad, weight_grad};
  return &kBackend;
}

}  // namespace cudaconv
