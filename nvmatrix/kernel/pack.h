// Sixteen bytes of a row: the unit in which kernels load and store.
#pragma once

#include "nvmatrix/nvmatrix.h"

#ifdef __CUDA_ARCH__
#define NVMATRIX_UNROLL _Pragma("unroll")
#define NVMATRIX_KEEP_LOOP _Pragma("unroll 1")
#else
#define NVMATRIX_UNROLL
#define NVMATRIX_KEEP_LOOP
#endif

namespace nvmatrix::kernel {

template <class T>
inline constexpr int kLanes = kTexelBytes / sizeof(T);

/// The bytes as they are stored.
template <int kWords>
struct alignas(4 * kWords) Words {
  std::uint32_t word[kWords];
};

using Texel = Words<kTexelBytes / 4>;

/// The same elements, widened to the type of their maths. A kernel that is short of registers can take half packs.
template <class T, int kCount = kLanes<T>>
struct Pack {
  using Stored = Words<kCount * sizeof(T) / 4>;

  Real<T> lane[kCount];

  NVMATRIX_HD Real<T>& operator[](int i) { return lane[i]; }
  NVMATRIX_HD const Real<T>& operator[](int i) const { return lane[i]; }
};

/// Packs in a row of the matrix, the last one perhaps partly padding.
inline Index pack_count(const NVMatrix& matrix) {
  return ceil_div(matrix.cols() * size_of(matrix.dtype()), kTexelBytes);
}

NVMATRIX_HD std::uint32_t to_bfloat16_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint32_t word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
#else
  return BFloat16(low).bits | std::uint32_t{BFloat16(high).bits} << 16;
#endif
}

template <class T, int kWords>
NVMATRIX_HD auto widen(const Words<kWords>& stored) {
  Pack<T, sizeof(Words<kWords>) / sizeof(T)> pack;
  if constexpr (std::is_same_v<T, BFloat16>) {
    NVMATRIX_UNROLL
    for (int i = 0; i < kWords; ++i) {
      pack[2 * i] = bit_cast<float>(stored.word[i] << 16);
      pack[2 * i + 1] = bit_cast<float>(stored.word[i] & 0xffff0000U);
    }
    return pack;
  } else {
    return bit_cast<decltype(pack)>(stored);
  }
}

template <class T, int kCount>
NVMATRIX_HD auto narrow(const Pack<T, kCount>& pack) {
  typename Pack<T, kCount>::Stored stored;
  if constexpr (std::is_same_v<T, BFloat16>) {
    NVMATRIX_UNROLL
    for (int i = 0; i < kCount / 2; ++i) stored.word[i] = to_bfloat16_pair(pack[2 * i], pack[2 * i + 1]);
    return stored;
  } else {
    return bit_cast<decltype(stored)>(pack);
  }
}

/// One access of an aligned Value, in memory that may have been written as another type.
template <class Value>
NVMATRIX_HD Value load_aligned(const void* address) {
#ifdef __CUDA_ARCH__
  return *static_cast<const Value*>(address);
#else
  Value value;
  memcpy(&value, address, sizeof(Value));
  return value;
#endif
}

template <class Value>
NVMATRIX_HD void store_aligned(void* address, const Value& value) {
#ifdef __CUDA_ARCH__
  *static_cast<Value*>(address) = value;
#else
  memcpy(address, &value, sizeof(Value));
#endif
}

/// A matrix as a kernel sees it, by elements or by packs. Any view works; an aligned one takes vector accesses.
/// Lanes past the end of a row are unspecified when loaded, and are stored only into padding.
template <class T>
class Ref {
 public:
  Ref() = default;
  explicit Ref(const NVMatrix& matrix)
      : data_(matrix.data<T>()),
        cols_(matrix.cols()),
        row_step_(matrix.stride()),
        vectors_(matrix.is_aligned()),
        padding_(static_cast<std::uint8_t>(matrix.takes_whole_packs() ? -cols_ & (kLanes<T> - 1) : 0)) {}

  /// Repeats a single row or column, as often as it takes to give `cols` columns and any number of rows.
  static Ref broadcast(const NVMatrix& matrix, Index cols) {
    Ref ref(matrix);
    if (matrix.rows() == 1) ref.row_step_ = 0;
    if (matrix.cols() != cols) {
      ref.cols_ = cols;
      ref.col_step_ = 0;
      ref.vectors_ = false;
    }
    return ref;
  }

  NVMATRIX_HD explicit operator bool() const { return data_ != nullptr; }
  NVMATRIX_HD Index cols() const { return cols_; }
  NVMATRIX_HD T* address(Index row, Index col) const { return data_ + row * row_step_ + col * col_step_; }
  NVMATRIX_HD Real<T> get(Index row, Index col) const { return static_cast<Real<T>>(*address(row, col)); }
  NVMATRIX_HD void set(Index row, Index col, Real<T> value) const { *address(row, col) = static_cast<T>(value); }

  template <int kCount = kLanes<T>>
  NVMATRIX_HD Pack<T, kCount> load(Index row, Index pack) const {
    const Index first = pack * kCount;
    if (vectors_) return widen<T>(load_aligned<typename Pack<T, kCount>::Stored>(data_ + row * row_step_ + first));
    Pack<T, kCount> values;
    NVMATRIX_UNROLL
    for (int i = 0; i < kCount; ++i) values[i] = first + i < cols_ ? get(row, first + i) : Real<T>{};
    return values;
  }

  template <int kCount = kLanes<T>>
  NVMATRIX_HD void store(Index row, Index pack, const Pack<T, kCount>& values) const {
    const Index first = pack * kCount;
    T* const target = data_ + row * row_step_ + first;
    if (vectors_ && first + kCount <= cols_ + padding_) return store_aligned(target, narrow(values));
    NVMATRIX_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if (first + i < cols_) target[i] = static_cast<T>(values[i]);
    }
  }

 private:
  T* data_ = nullptr;
  Index cols_ = 0;
  Index row_step_ = 0;
  int col_step_ = 1;
  bool vectors_ = false;
  std::uint8_t padding_ = 0;
};

/// An empty Ref for an operand that was left out.
template <class T>
Ref<T> optional_ref(const NVMatrix* matrix) {
  return matrix != nullptr ? Ref<T>(*matrix) : Ref<T>();
}

}  // namespace nvmatrix::kernel
