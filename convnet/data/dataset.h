// Cases in host memory, and their copy on a GPU.
#pragma once

#include <mutex>
#include <vector>

#include "convnet/errors.h"

namespace convnet {

struct ImageFiles;

struct DatasetOptions {
  /// Keeps the data on the GPU, in its own element types, if it takes at most half of the free memory. Otherwise it
  /// is streamed there as it is needed.
  bool stays_on_device = true;

  /// An int32 height and width for each case. Matrix 0 then holds images of those sizes with the channels innermost,
  /// as decoders give them, each at the start of its row.
  NVMatrix image_sizes;

  /// Each row holds this many prepared views of its case, side by side, for a multiview test.
  int views = 1;

  /// If above 0, the data is streamed on any device, in windows of about this size or of one minibatch. Otherwise only
  /// a GPU streams, 64 MiB at a time.
  Index window_bytes = 0;

  /// If set, input 0 is decoded from these as it is needed, and its matrix is empty.
  std::shared_ptr<const ImageFiles> image_files{};
};

class Dataset {
 public:
  /// One matrix for each dataIdx, with one row a case. An empty matrix stands for an input that is left out. A matrix
  /// that is on the net's GPU is read where it lies. The memory must not change while the data set is in use.
  explicit Dataset(std::vector<NVMatrix> matrices, DatasetOptions options = {});

  int views() const { return views_; }
  Index window_bytes() const { return window_bytes_; }
  Index cases() const { return cases_; }
  int input_count() const { return static_cast<int>(matrices_.size()) - 1; }
  const NVMatrix& input(int index) const { return matrices_.at(index); }
  const NVMatrix& image_sizes() const { return matrices_.back(); }
  const std::shared_ptr<const ImageFiles>& image_files() const { return image_files_; }

  /// The values that a case has in an input. 0 if that is left out.
  Index case_size(int index) const;

  /// The inputs and then the image sizes, as they were given.
  const std::vector<NVMatrix>& matrices() const { return matrices_; }

  /// The same on the context's device, or null if they have to be streamed.
  std::shared_ptr<const std::vector<NVMatrix>> resident(Context& context) const;

 private:
  std::vector<NVMatrix> matrices_;
  Index cases_ = 0;
  bool stays_on_device_;
  int views_;
  Index window_bytes_;
  std::shared_ptr<const ImageFiles> image_files_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const std::vector<NVMatrix>> copy_;
  mutable Device copy_device_ = Device::cpu();
};

}  // namespace convnet
