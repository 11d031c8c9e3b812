// A row-major matrix on the GPU or the CPU. Activations are features by cases.
// Operations are free functions that take a Context: see copy.h, elementwise.h, reduce.h, gemm.h and random.h.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <ostream>
#include <string_view>

#include "nvmatrix/context.h"
#include "nvmatrix/texture.h"

namespace nvmatrix {

/// A matrix and its views share their storage, which lives as long as any of them. As with std::span, `const`
/// protects the shape and not the elements of a view. Copying is explicit: see view() and clone().
class NVMatrix {
 public:
  NVMatrix() = default;

  /// Uninitialised. Each row is padded to 16 bytes; the padding may hold anything and never enters a result.
  NVMatrix(Index rows, Index cols, DType dtype = DType::kFloat32, Device device = Device::cpu());

  /// Likewise, but with no padding.
  static NVMatrix dense(Index rows, Index cols, DType dtype, Device device = Device::cpu());

  /// A view of other memory, with `stride` elements from one row to the next. `owner` is kept alive, if given.
  static NVMatrix wrap(void* data, Index rows, Index cols, Index stride, DType dtype, Device device,
                       std::shared_ptr<void> owner = nullptr);

  /// A view of memory that is given over to it: padded_bytes() of it, aligned.
  static NVMatrix place(void* data, Index rows, Index cols, DType dtype, Device device);

  /// Likewise, for rows with more padding, up to `stride`.
  static NVMatrix place(void* data, Index rows, Index cols, Index stride, DType dtype, Device device);

  /// A view of a dense array in host memory.
  template <class T>
  static NVMatrix wrap(T* data, Index rows, Index cols) {
    return wrap(const_cast<std::remove_const_t<T>*>(data), rows, cols, cols, dtype_of<T>(), Device::cpu());
  }

  /// The stride and the size of a matrix that owns its storage.
  static Index padded_stride(Index cols, DType dtype);
  static Index padded_bytes(Index rows, Index cols, DType dtype);

  NVMatrix(const NVMatrix&) = delete;
  NVMatrix& operator=(const NVMatrix&) = delete;
  NVMatrix(NVMatrix&& other) noexcept;
  NVMatrix& operator=(NVMatrix&& other) noexcept;
  ~NVMatrix() = default;

  Index rows() const { return layout_.rows; }
  Index cols() const { return layout_.cols; }
  Index size() const { return rows() * cols(); }
  Index stride() const { return layout_.stride; }
  DType dtype() const { return layout_.dtype; }
  Device device() const { return layout_.device; }

  /// Whether no gap lies between the rows.
  bool is_dense() const { return stride() == cols() || rows() <= 1; }

  /// Whether every row starts at a multiple of 16 bytes, as vector loads need.
  bool is_aligned() const;

  /// Whether it is aligned and what follows each row up to 16 bytes is padding, so that whole packs may be stored.
  bool takes_whole_packs() const;

  /// Whether it is aligned and all that lies between its rows is padding.
  bool fills_its_rows() const;

  void* bytes() const { return layout_.data; }

  template <class T>
  T* data() const {
    if (dtype_of<T>() != dtype()) throw OperandError("expected a matrix of ", dtype_of<T>(), ", found ", dtype());
    return static_cast<T*>(layout_.data);
  }

  NVMatrix view() const { return slice(0, rows(), 0, cols()); }
  NVMatrix slice(Index row_begin, Index row_end, Index col_begin, Index col_end) const;
  NVMatrix slice_rows(Index begin, Index end) const { return slice(begin, end, 0, cols()); }
  NVMatrix slice_cols(Index begin, Index end) const { return slice(0, rows(), begin, end); }

  /// A view with another shape. Only a dense matrix has one; reshaped() in copy.h takes any matrix.
  NVMatrix reshape(Index rows, Index cols) const;

  /// Takes new, uninitialised storage unless the shape is unchanged. Views keep the old storage.
  void resize(Index rows, Index cols);

  /// The cached texture over the padded rows. There is none for a matrix on the CPU, beyond the device's limit or
  /// misaligned, or if creation failed. `api` must outlive the matrix.
  std::optional<TextureHandle> texture(TextureApi& api = cuda_texture_api()) const;

  /// The same with texels of 1, 2 or 4 words, each cached by itself. Narrower texels have a lower limit in bytes.
  std::optional<TextureHandle> texture_of_words(int words) const;

 private:
  std::optional<TextureHandle> cached_texture(TextureCache& cache, TextureApi& api) const;

  struct Layout {
    void* data = nullptr;
    Index rows = 0;
    Index cols = 0;
    Index stride = 0;
    DType dtype = DType::kFloat32;
    Device device = Device::cpu();
    bool padded = false;  // rows are followed by padding, and not by the elements of another view
    bool cut = false;     // rows have lost their first columns
  };

  Layout layout_;
  std::shared_ptr<void> storage_;
  mutable std::array<TextureCache, 3> textures_;  // by width; declared last, so that they go before the storage
};

/// An uninitialised matrix in the context's scratch memory.
NVMatrix scratch_matrix(Context& context, Index rows, Index cols, DType dtype);

/// Prints the shape, the type and the device.
std::ostream& operator<<(std::ostream& out, const NVMatrix& matrix);

/// Throws unless the matrix is as described and on the context's device. `role` names it in the message.
void require(const Context& context, const NVMatrix& matrix, Index rows, Index cols, DType dtype,
             std::string_view role);

}  // namespace nvmatrix
