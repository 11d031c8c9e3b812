#include "nvmatrix/nvmatrix.h"

#include <utility>

#include "nvmatrix/memory.h"

namespace nvmatrix {
namespace {

// Far beyond any memory, and small enough that sizes in bytes cannot overflow.
constexpr Index kMaxElements = Index{1} << 48;

void check_shape(Index rows, Index cols) {
  if (rows < 0 || cols < 0 || rows > kMaxElements || cols > kMaxElements || (rows > 0 && cols > kMaxElements / rows)) {
    throw OperandError("a matrix cannot be ", rows, 'x', cols, ": it holds from 0 to 2^48 elements");
  }
}

}  // namespace

Index NVMatrix::padded_stride(Index cols, DType dtype) { return round_up(cols, kTexelBytes / size_of(dtype)); }

Index NVMatrix::padded_bytes(Index rows, Index cols, DType dtype) {
  check_shape(rows, cols);
  return rows * padded_stride(cols, dtype) * size_of(dtype);
}

NVMatrix::NVMatrix(Index rows, Index cols, DType dtype, Device device)
    : storage_(allocate(device, padded_bytes(rows, cols, dtype))) {
  layout_ = {storage_.get(), rows, cols, padded_stride(cols, dtype), dtype, device, true};
}

NVMatrix NVMatrix::place(void* data, Index rows, Index cols, DType dtype, Device device) {
  return place(data, rows, cols, padded_stride(cols, dtype), dtype, device);
}

NVMatrix NVMatrix::place(void* data, Index rows, Index cols, Index stride, DType dtype, Device device) {
  NVMatrix matrix = wrap(data, rows, cols, stride, dtype, device);
  matrix.layout_.padded = true;
  return matrix;
}

NVMatrix NVMatrix::wrap(void* data, Index rows, Index cols, Index stride, DType dtype, Device device,
                        std::shared_ptr<void> owner) {
  check_shape(rows, cols);
  if (stride < cols) throw OperandError("a stride of ", stride, " is too short for rows of ", cols, " elements");
  NVMatrix matrix;
  matrix.layout_ = {data, rows, cols, stride, dtype, device};
  matrix.storage_ = std::move(owner);
  return matrix;
}

NVMatrix::NVMatrix(NVMatrix&& other) noexcept
    : layout_(std::exchange(other.layout_, {})),
      storage_(std::move(other.storage_)),
      textures_(std::move(other.textures_)) {}

NVMatrix& NVMatrix::operator=(NVMatrix&& other) noexcept {
  if (this != &other) {
    textures_ = std::move(other.textures_);  // first: the old texture must not outlive the old storage
    storage_ = std::move(other.storage_);
    layout_ = std::exchange(other.layout_, {});
  }
  return *this;
}

bool NVMatrix::is_aligned() const {
  return reinterpret_cast<std::uintptr_t>(bytes()) % kTexelBytes == 0 && stride() * size_of(dtype()) % kTexelBytes == 0;
}

bool NVMatrix::takes_whole_packs() const {
  return is_aligned() && (layout_.padded || cols() == padded_stride(cols(), dtype()));
}

bool NVMatrix::fills_its_rows() const {
  return takes_whole_packs() && (stride() == padded_stride(cols(), dtype()) || (layout_.padded && !layout_.cut));
}

NVMatrix NVMatrix::slice(Index row_begin, Index row_end, Index col_begin, Index col_end) const {
  if (row_begin < 0 || row_begin > row_end || row_end > rows() || col_begin < 0 || col_begin > col_end ||
      col_end > cols()) {
    throw OperandError("the slice [", row_begin, ':', row_end, ", ", col_begin, ':', col_end, "] is not within ",
                       *this);
  }
  const Index offset = size() == 0 ? 0 : (row_begin * stride() + col_begin) * size_of(dtype());
  NVMatrix part = wrap(static_cast<std::byte*>(bytes()) + offset, row_end - row_begin, col_end - col_begin, stride(),
                       dtype(), device(), storage_);
  part.layout_.padded = layout_.padded && col_end == cols();
  part.layout_.cut = layout_.cut || col_begin > 0;
  return part;
}

NVMatrix NVMatrix::reshape(Index rows, Index cols) const {
  check_shape(rows, cols);
  if (rows * cols != size()) throw OperandError("cannot reshape ", *this, " to ", rows, 'x', cols);
  if (!is_dense()) throw OperandError("cannot reshape ", *this, " in place, since gaps lie between its rows");
  return wrap(bytes(), rows, cols, cols, dtype(), device(), storage_);
}

void NVMatrix::resize(Index rows, Index cols) {
  if (rows != this->rows() || cols != this->cols()) *this = NVMatrix(rows, cols, dtype(), device());
}

std::optional<TextureHandle> NVMatrix::texture(TextureApi& api) const { return cached_texture(textures_.back(), api); }

std::optional<TextureHandle> NVMatrix::texture_of_words(int words) const {
  TextureApi& api = cuda_texture_api_of_words(words);
  return cached_texture(textures_.at(words / 2), api);
}

std::optional<TextureHandle> NVMatrix::cached_texture(TextureCache& cache, TextureApi& api) const {
  if (size() == 0 || !is_aligned()) return std::nullopt;
  const Index span = (rows() - 1) * stride() + padded_stride(cols(), dtype());
  return cache.get(api, device(), bytes(), span * size_of(dtype()));
}

NVMatrix NVMatrix::dense(Index rows, Index cols, DType dtype, Device device) {
  padded_bytes(rows, cols, dtype);  // throws if the shape is impossible
  return NVMatrix(1, rows * cols, dtype, device).reshape(rows, cols);
}

NVMatrix scratch_matrix(Context& context, Index rows, Index cols, DType dtype) {
  return NVMatrix::place(context.scratch(NVMatrix::padded_bytes(rows, cols, dtype)), rows, cols, dtype,
                         context.device());
}

std::ostream& operator<<(std::ostream& out, const NVMatrix& matrix) {
  return out << matrix.rows() << 'x' << matrix.cols() << ' ' << matrix.dtype() << " on " << matrix.device();
}

void require(const Context& context, const NVMatrix& matrix, Index rows, Index cols, DType dtype,
             std::string_view role) {
  if (matrix.rows() != rows || matrix.cols() != cols || matrix.dtype() != dtype ||
      matrix.device() != context.device()) {
    throw OperandError(role, " must be ", rows, 'x', cols, ' ', dtype, " on ", context.device(), ", but is ", matrix);
  }
}

}  // namespace nvmatrix
