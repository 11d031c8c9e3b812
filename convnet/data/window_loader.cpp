#include "convnet/data/window_loader.h"

#include <algorithm>
#include <cstring>

#include "convnet/data/image_stream.h"
#include "nvmatrix/copy.h"
#include "nvmatrix/pinned.h"

namespace convnet {
namespace {

constexpr Index kUsualWindowBytes = Index{64} << 20;

Index row_bytes(const NVMatrix& matrix) { return matrix.cols() * size_of(matrix.dtype()); }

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
  Index case_bytes = 0;
  for (const NVMatrix& matrix : data.matrices()) case_bytes += row_bytes(matrix);
  const Index bytes = data.window_bytes() > 0 ? data.window_bytes() : kUsualWindowBytes;
  return std::max<Index>(1, bytes / case_bytes / batch_size_) * batch_size_;
}

std::vector<NVMatrix> WindowLoader::load(const Pass& pass, CaseRange window) {
  std::vector<NVMatrix> matrices;
  if (coming_.valid() && coming_window_ == window) {
    matrices = coming_.get();
    std::swap(slots_[0], slots_[1]);
  } else {
    coming_ = {};
    // With nothing to overlap, cases that are in order go as they lie, which spares a prediction one copy.
    const bool pinned = !pass.order.empty();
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

// The matrices take turns at it: a copy to the device is complete when it returns.
void WindowLoader::reserve_pinned(const Dataset& data, Index cases) {
  Index bytes = 0;
  for (const NVMatrix& matrix : data.matrices()) bytes = std::max(bytes, cases * row_bytes(matrix));
  if (bytes <= pinned_bytes_) return;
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

NVMatrix WindowLoader::gather(const Pass& pass, const NVMatrix& matrix, CaseRange places) const {
  const auto* const from = static_cast<const std::byte*>(matrix.bytes());
  auto* const to = static_cast<std::byte*>(pinned_.get());
  const Index bytes = row_bytes(matrix);
  for (Index i = 0; i < places.count; ++i) {
    const Index row = pass.order.empty() ? places.first + i : pass.order[places.first + i];
    std::memcpy(to + i * bytes, from + row * matrix.stride() * size_of(matrix.dtype()), bytes);
  }
  return rows_like(matrix, places.count, to, Device::cpu());
}

void WindowLoader::upload(Context& stream, const Pass& pass, CaseRange window, const std::vector<NVMatrix>& to,
                          bool pinned) const {
  for (int index = 0; index < std::ssize(to); ++index) {
    const NVMatrix& matrix = pass.data->matrices()[index];
    if (matrix.size() == 0) continue;
    for (const auto [place, count] : places_read(pass, index, window.count)) {
      const Index first = window.first + place;
      nvmatrix::copy(stream, pinned ? gather(pass, matrix, {first, count}) : matrix.slice_rows(first, first + count),
                     to[index].slice_rows(place, place + count));
    }
  }
}

}  // namespace convnet
