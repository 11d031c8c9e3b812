// An Output for CPU code that makes whole rows, in loops that the compiler can vectorise.
#pragma once

#include "cudaconv/kernel/sink.h"

namespace cudaconv {

template <class T>
class RowSink {
 public:
  explicit RowSink(const Output& output)
      : target_(output.matrix), mask_(optional_ref<T>(output.epilogue.mask())), epilogue_(output.epilogue) {}

  /// Stores values + bias, and spoils the values.
  void store(Index row, Real<T>* __restrict__ values, Real<T> bias = 0) const {
    using R = Real<T>;
    const Index cols = target_.cols();
    T* const target = target_.address(row, 0);
    for (Index i = 0; bias != 0 && i < cols; ++i) values[i] += bias;
    for (Index i = 0; epilogue_.accumulate && i < cols; ++i) values[i] += static_cast<R>(target[i]);
    for (Index i = 0; epilogue_.rectify && i < cols; ++i) values[i] = rectify(values[i]);
    if (mask_) {
      const T* const mask = mask_.address(row, 0);
      for (Index i = 0; i < cols; ++i) values[i] = static_cast<R>(mask[i]) > 0 ? values[i] : R{0};
    }
    for (Index i = 0; i < cols; ++i) target[i] = static_cast<T>(values[i]);
  }

 private:
  Ref<T> target_, mask_;
  Epilogue epilogue_;
};

}  // namespace cudaconv
