#include "convnet/data/dataset.h"

#include <algorithm>

#include "convnet/data/image_files.h"
#include "nvmatrix/copy.h"

namespace convnet {

Dataset::Dataset(std::vector<NVMatrix> matrices, DatasetOptions options)
    : matrices_(std::move(matrices)),
      stays_on_device_(options.stays_on_device),
      views_(options.views),
      window_bytes_(options.window_bytes),
      image_files_(std::move(options.image_files)) {
  constexpr int kMaxViews = 1000;
  if (views_ < 1 || views_ > kMaxViews) throw DataError("a case has from 1 to ", kMaxViews, " views, not ", views_);
  NVMatrix& image_sizes = options.image_sizes;
  if (image_sizes.size() > 0 && (image_sizes.cols() != 2 || image_sizes.dtype() != DType::kInt32)) {
    throw DataError("image sizes must be two int32 columns, not ", image_sizes);
  }
  matrices_.push_back(std::move(image_sizes));
  if (image_files_) cases_ = image_files_->count();
  for (std::size_t i = 0; i < matrices_.size(); ++i) {
    const NVMatrix& matrix = matrices_[i];
    if (matrix.size() == 0) continue;
    if (matrix.device().is_gpu() && (window_bytes_ > 0 || i + 1 == matrices_.size()))
      throw DataError("input ", i, " must be in host memory, but is ", matrix);
    if (cases_ > 0 && matrix.rows() != cases_) {
      throw DataError("input ", i, " has ", matrix.rows(), " cases, but the inputs before it have ", cases_,
                      "; cases come first in each");
    }
    cases_ = matrix.rows();
  }
  if (cases_ == 0) throw DataError("the data has no cases");
  if (cases_ > cudaconv::kMaxRows) throw DataError("a data set can have at most ", cudaconv::kMaxRows, " cases");
}

Index Dataset::case_size(int index) const {
  if (index == 0 && image_files_) return image_files_->shape.size();
  return index < input_count() && input(index).size() > 0 ? input(index).cols() : 0;
}

std::shared_ptr<const std::vector<NVMatrix>> Dataset::resident(Context& context) const {
  if (window_bytes_ > 0 || image_files_) return nullptr;
  const auto is_on_gpu = [](const NVMatrix& matrix) { return matrix.size() > 0 && matrix.device().is_gpu(); };
  Index bytes = 0;
  for (const NVMatrix& matrix : matrices_) {
    if (is_on_gpu(matrix) && matrix.device() != context.device())
      throw DataError("the net is on ", context.device(), ", but its data is ", matrix);
    if (!is_on_gpu(matrix)) bytes += matrix.size() * size_of(matrix.dtype());
  }
  if (!context.on_gpu()) return {std::shared_ptr<void>(), &matrices_};
  const std::scoped_lock lock(mutex_);
  if (copy_ && copy_device_ == context.device()) return copy_;
  const bool can_stream = std::ranges::none_of(matrices_, is_on_gpu);
  if (can_stream && (!stays_on_device_ || bytes > nvmatrix::free_memory_bytes(context.device()) / 2)) return nullptr;
  auto copies = std::make_shared<std::vector<NVMatrix>>();
  for (const NVMatrix& matrix : matrices_) {
    copies->push_back(is_on_gpu(matrix)
                          ? matrix.view()
                          : NVMatrix::dense(matrix.rows(), matrix.cols(), matrix.dtype(), context.device()));
    if (!is_on_gpu(matrix)) nvmatrix::copy(context, matrix, copies->back());
  }
  copy_device_ = context.device();
  return copy_ = copies;
}

}  // namespace convnet
