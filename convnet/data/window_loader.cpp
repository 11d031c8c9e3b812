#include "convnet/data/window_loader.h"

#include <algorithm>
#include <cstring>

#include "convnet/data/image_stream.h"
#include "nvmatrix/copy.h"
#include "nvmatrix/cpu/parallel.h"
#include "nvmatrix/pinned.h"

namespace convnet {
namespace {

constexpr Index kUsualWindowBytes = Index{64} << 20;

// One core copies several times slower than the bus. So all cores fill a piece of pinned memory, while the GPU fetches
// the piece before it.
constexpr Index kPieceBytes = Index{8} << 20;
constexpr Index kBytesOfAThread = Index{256} << 10;

// Below this, the driver's own copy from pageable memory is the quicker.
constexpr Index kLeastPinnedBytes = Index{1} << 20;

Index row_bytes(const NVMatrix& matrix) { return matrix.cols() * size_of(matrix.dtype()); }

Index case_bytes(const Dataset& data) {
  Index bytes = 0;
  for (const NVMatrix& matrix : data.matrices()) bytes += row_bytes(matrix);
  return bytes;
}

NVMatrix rows_like(const NVMatrix& matrix, Index rows, void* memory, Device device) {
  return NVMatrix::wrap(memory, rows, matrix.cols(), matrix.cols(), matrix.dtype(), device);
}

}  // namespace

WindowLoader::WindowLoader(Context& context, Index batch_size)
    : context_(context), batch_size_(batch_size), images_(std::make_unique<ImageStream>(context.device())) {}

WindowLoader::~WindowLoader() = default;

void WindowLoader::wait() {
  coming_ = {};
  images_->stop();
}

Index WindowLoader::window_cases(const Dataset& data) const {
  if (data.image_files()) return ImageStream::window_cases(context_.device(), *data.image_files(), batch_size_);
  const Index bytes = data.window_bytes() > 0 ? data.window_bytes() : kUsualWindowBytes;
  return std::max<Index>(1, bytes / case_bytes(data) / batch_size_) * batch_size_;
}

std::vector<NVMatrix> WindowLoader::load(const Pass& pass, CaseRange window) {
  std::vector<NVMatrix> matrices;
  if (coming_.valid() && coming_window_ == window) {
    matrices = coming_.get();
    std::swap(slots_[0], slots_[1]);
  } else {
    coming_ = {};
    const bool pinned =
        !pass.order.empty() || (context_.on_gpu() && window.count * case_bytes(*pass.data) >= kLeastPinnedBytes);
    if (pinned) reserve_pinned(*pass.data, window.count);
    matrices = matrices_in(slots_[0], *pass.data, window.count);
    upload(context_, pass, window, matrices, pinned);
  }
  const Index end = window.first + window.count;
  if (end < pass.cases()) prefetch(pass, {end, std::min(window.count, pass.cases() - end)});
  if (pass.data->image_files()) matrices[0] = load_images(pass, window);
  return matrices;
}

NVMatrix WindowLoader::load_images(const Pass& pass, CaseRange window) {
  if (!images_->is_running()) {
    images_->start({pass.data->image_files().get(),
                    pass.order,
                    {window.first, pass.cases() - window.first},
                    window.count,
                    batch_size_,
                    pass.boxes,
                    [this, pass](Index cases) { return places_read(pass, 0, cases); }});
  }
  return images_->next();
}

// Memory is taken on the caller's thread and between steps, since that can wait for the whole device.
void WindowLoader::prefetch(const Pass& pass, CaseRange window) {
  Context& stream = upload_stream_ ? *upload_stream_ : upload_stream_.emplace(context_.device());
  reserve_pinned(*pass.data, window.count);
  coming_window_ = window;
  coming_ = std::async(std::launch::async, [this, pass, window, &stream,
                                            matrices = matrices_in(slots_[1], *pass.data, window.count)]() mutable {
    upload(stream, pass, window, matrices, true);
    return std::move(matrices);
  });
}

std::vector<NVMatrix> WindowLoader::matrices_in(Slot& slot, const Dataset& data, Index cases) const {
  slot.resize(std::max(slot.size(), data.matrices().size()));
  std::vector<NVMatrix> matrices;
  for (const NVMatrix& matrix : data.matrices()) {
    NVMatrix& bytes = slot[matrices.size()];
    if (bytes.size() < cases * row_bytes(matrix))
      bytes = NVMatrix(1, cases * row_bytes(matrix), DType::kUInt8, context_.device());
    matrices.push_back(matrix.size() == 0 ? NVMatrix() : rows_like(matrix, cases, bytes.bytes(), context_.device()));
  }
  return matrices;
}

// The matrices take turns at it: gather() returns when its cases are on the device.
void WindowLoader::reserve_pinned(const Dataset& data, Index cases) {
  Index bytes = 0;
  for (const NVMatrix& matrix : data.matrices()) bytes = std::max(bytes, cases * row_bytes(matrix));
  if (bytes <= pinned_bytes_ || !context_.on_gpu()) return;
  pinned_ = nvmatrix::allocate_pinned(context_.device(), bytes);
  pinned_bytes_ = bytes;
}

// Within a window of this many cases. The image sizes, which follow the inputs, are read whole.
std::vector<CaseRange> WindowLoader::places_read(const Pass& pass, int index, Index cases) const {
  if (!pass.share || index >= pass.data->input_count()) return {{0, cases}};
  std::vector<CaseRange> places;
  for (Index first = 0; first < cases; first += batch_size_) {
    for (const CaseRange range : pass.share(index, std::min(batch_size_, cases - first)))
      places.push_back({first + range.first, range.count});
  }
  return places;
}

// The cases from place `first` on, into the dense rows of `to`.
void WindowLoader::gather(Context& stream, const Pass& pass, const NVMatrix& matrix, Index first,
                          const NVMatrix& to) const {
  const auto* const from = static_cast<const std::byte*>(matrix.bytes());
  auto* const staged = static_cast<std::byte*>(stream.on_gpu() ? pinned_.get() : to.bytes());
  const Index bytes = row_bytes(matrix), piece = nvmatrix::ceil_div(kPieceBytes, bytes);
  for (Index done = 0; done < to.rows(); done += piece) {
    const Index rows = std::min(piece, to.rows() - done);
    nvmatrix::cpu::parallel_for(rows, nvmatrix::ceil_div(kBytesOfAThread, bytes), [&](Index begin, Index end) {
      for (Index i = done + begin; i < done + end; ++i) {
        const Index row = pass.order.empty() ? first + i : pass.order[first + i];
        std::memcpy(staged + i * bytes, from + row * matrix.stride() * size_of(matrix.dtype()), bytes);
      }
    });
    if (stream.on_gpu())
      nvmatrix::queue_copy(stream, rows_like(matrix, rows, staged + done * bytes, Device::cpu()),
                           to.slice_rows(done, done + rows));
  }
  stream.synchronize();
}

void WindowLoader::upload(Context& stream, const Pass& pass, CaseRange window, const std::vector<NVMatrix>& to,
                          bool pinned) const {
  for (int index = 0; index < std::ssize(to); ++index) {
    const NVMatrix& matrix = pass.data->matrices()[index];
    if (matrix.size() == 0) continue;
    for (const auto [place, count] : places_read(pass, index, window.count)) {
      const Index first = window.first + place;
      const NVMatrix rows = to[index].slice_rows(place, place + count);
      if (pinned) {
        gather(stream, pass, matrix, first, rows);
      } else {
        nvmatrix::queue_copy(stream, matrix.slice_rows(first, first + count), rows);
      }
    }
  }
}

}  // namespace convnet
