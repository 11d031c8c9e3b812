#include "cudaconv/neuron.h"

#include "cudaconv/cpu/neuron_runs.h"
#include "cudaconv/kernel/neuron_maths.h"
#include "cudaconv/kernel/sink.h"
#include "nvmatrix/kernel/launch.h"

namespace cudaconv {
namespace {

template <class T>
struct Forward {
  NeuronMaths<T> maths;
  Ref<T> x;
  Sink<T> y;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    Pack<T> values = x.load(row, pack);
    maths.apply(values);
    y.store(row, pack, values);
  }
};

template <class T>
struct Backward {
  NeuronMaths<T> maths;
  Ref<T> saved, dy;
  Sink<T> dx;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const Pack<T> values = saved.load(row, pack);
    Pack<T> gradients = dy.load(row, pack);
    maths.pull_back(values, gradients);
    dx.store(row, pack, gradients);
  }
};

template <class T>
struct Affine {
  Ref<T> x;
  Real<T> scale;
  const Real<T>* bias;
  Sink<T> y;

  NVMATRIX_HD void operator()(Index row, Index pack) const {
    const Real<T> shift = bias != nullptr ? bias[row] : 0;
    Pack<T> values = x.load(row, pack);
    for (auto& value : values.lane) value = scale * value + shift;
    y.store(row, pack, values);
  }
};

// It stores the padding too, where there is any. A store for each of a pack's few cases takes half as long again.
template <class T>
Sink<T> whole_pack_sink(const Output& y) {
  const NVMatrix& own = y.matrix;
  if (!own.takes_whole_packs()) return Sink<T>(y);
  const Index cols = NVMatrix::padded_stride(own.cols(), own.dtype());
  return Sink<T>({NVMatrix::wrap(own.bytes(), own.rows(), cols, own.stride(), own.dtype(), own.device()), y.epilogue});
}

}  // namespace

void neuron_forward(Context& context, const Neuron& neuron, const NVMatrix& x, const Output& y) {
  require_images(context, x, flat_shape(x), x, "neuron_forward: x");
  require_output(context, y, flat_shape(x), x, "neuron_forward: y");
  if (has_neuron_rows(x)) return neuron_rows_forward(neuron, x, y);
  with_float_type(x.dtype(), [&]<class T>() {
    launch(context, x.rows(), pack_count(x), Forward<T>{NeuronMaths<T>(neuron), Ref<T>(x), whole_pack_sink<T>(y)});
  });
}

void neuron_backward(Context& context, const Neuron& neuron, const NVMatrix& saved, const NVMatrix& dy,
                     const Output& dx) {
  require_images(context, dy, flat_shape(dy), dy, "neuron_backward: dy");
  require_images(context, saved, flat_shape(dy), dy, "neuron_backward: the saved values");
  require_output(context, dx, flat_shape(dy), dy, "neuron_backward: dx");
  if (has_neuron_rows(dy)) return neuron_rows_backward(neuron, saved, dy, dx);
  with_float_type(dy.dtype(), [&]<class T>() {
    launch(context, dy.rows(), pack_count(dy),
           Backward<T>{NeuronMaths<T>(neuron), Ref<T>(saved), Ref<T>(dy), whole_pack_sink<T>(dx)});
  });
}

void affine(Context& context, const NVMatrix& x, double scale, const NVMatrix* bias, const Output& y) {
  require_images(context, x, flat_shape(x), x, "affine: x");
  require_output(context, y, flat_shape(x), x, "affine: y");
  if (bias != nullptr) nvmatrix::require(context, *bias, 1, x.rows(), real_dtype(x.dtype()), "affine: the bias");
  with_float_type(x.dtype(), [&]<class T>() {
    launch(context, x.rows(), pack_count(x),
           Affine<T>{Ref<T>(x), static_cast<Real<T>>(scale), bias != nullptr ? bias->data<Real<T>>() : nullptr,
                     whole_pack_sink<T>(y)});
  });
}

}  // namespace cudaconv
