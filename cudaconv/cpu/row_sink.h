// An Output for CPU code that makes whole rows, in loops that the compiler can vectorise.
#pragma once

#include "cudaconv/kernel/sink.h"

namespace cudaconv {

template <class T>
class RowSink {
 public:
  explicit RowSink(const Output& output)
      : target_(output.matrix),
        mask_(optional_ref<T>(output.epilogue.mask())),
        epilogue_(output.epilogue),
        is_dense_(is_dense(&output.matrix) && is_dense(output.epilogue.mask())) {}

  Index cols() const { return target_.cols(); }

  /// Stores values + bias, and spoils the values.
  void store(Index row, Real<T>* values, Real<T> bias = 0) const { store_run(row, cols(), values, bias); }

  /// The same for several rows, whose values have no padding.
  void store_rows(Index row, Index rows, Real<T>* values, Real<T> bias = 0) const {
    if (is_dense_) return store_run(row, rows * cols(), values, bias);
    for (Index i = 0; i < rows; ++i) store(row + i, values + i * cols(), bias);
  }

 private:
  static bool is_dense(const NVMatrix* matrix) { return matrix == nullptr || matrix->stride() == matrix->cols(); }

  void store_run(Index row, Index count, Real<T>* __restrict__ values, Real<T> bias) const {
    using R = Real<T>;
    T* const target = target_.address(row, 0);
    for (Index i = 0; bias != 0 && i < count; ++i) values[i] += bias;
    for (Index i = 0; epilogue_.accumulate && i < count; ++i) values[i] += static_cast<R>(target[i]);
    for (Index i = 0; epilogue_.rectify && i < count; ++i) values[i] = rectify(values[i]);
    if (mask_) {
      const T* const mask = mask_.address(row, 0);
      for (Index i = 0; i < count; ++i) values[i] = static_cast<R>(mask[i]) > 0 ? values[i] : R{0};
    }
    for (Index i = 0; i < count; ++i) target[i] = static_cast<T>(values[i]);
  }

  Ref<T> target_, mask_;
  Epilogue epilogue_;
  bool is_dense_;
};

}  // namespace cudaconv
