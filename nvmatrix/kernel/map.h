// Elementwise operations from functors.
#pragma once

#include "nvmatrix/kernel/launch.h"
#include "nvmatrix/kernel/pack.h"

namespace nvmatrix::kernel {

template <class T, class Functor, int kInputs>
struct MapBody {
  Functor functor;
  Ref<T> output;
  Ref<T> inputs[kInputs];

  NVMATRIX_HD void operator()(Index row, Index pack) const { apply(row, pack, std::make_index_sequence<kInputs>{}); }

  template <std::size_t... kIndex>
  NVMATRIX_HD void apply(Index row, Index pack, std::index_sequence<kIndex...> /*indices*/) const {
    const Pack<T> values[] = {inputs[kIndex].load(row, pack)...};
    Pack<T> result;
    NVMATRIX_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) result[i] = functor(values[kIndex][i]...);
    output.store(row, pack, result);
  }
};

inline void require_broadcastable(const Context& context, const NVMatrix& input, const NVMatrix& output) {
  require(context, input, input.rows() == 1 ? 1 : output.rows(), input.cols() == 1 ? 1 : output.cols(), output.dtype(),
          "an elementwise operand");
}

/// output = functor(inputs...), element by element. The functor is called with floats, or with doubles for float64.
/// An input may be the output itself, or a single row, column or element, which is then repeated.
template <class Functor, class... Inputs>
void map(Context& context, const NVMatrix& output, const Functor& functor, const Inputs&... inputs) {
  require_broadcastable(context, output, output);
  (require_broadcastable(context, inputs, output), ...);
  with_float_type(output.dtype(), [&]<class T>() {
    launch(
        context, output.rows(), pack_count(output),
        MapBody<T, Functor, sizeof...(Inputs)>{functor, Ref<T>(output), {Ref<T>::broadcast(inputs, output.cols())...}});
  });
}

}  // namespace nvmatrix::kernel
