// From plain JPEG files to resized images, on a GPU and on a stream of its own.
#pragma once

#include <vector>

#include "convnet/data/nvjpeg.h"
#include "convnet/kernels/resize_boxes.h"

namespace convnet {

/// One thread uses it at a time.
class GpuImageDecoder {
 public:
  struct Job {
    std::string_view file;
    Extent size;
    ImageBox box;
    std::uint8_t* result;  // on the device
    bool is_done = false;
  };

  /// The most device memory that a job may need.
  static constexpr Index kMostBytes = Index{128} << 20;
  static Index bytes_for(Extent size, ImageShape result);

  GpuImageDecoder(Device device, bool on_engines);
  GpuImageDecoder(const GpuImageDecoder&) = delete;
  GpuImageDecoder& operator=(const GpuImageDecoder&) = delete;

  /// Marks the jobs that it has done, and whose results are then in place. nvJPEG has refused the others.
  void run(std::span<Job> jobs, ImageShape result);

 private:
  void run_fitting(std::span<Job* const> jobs, ImageShape result);
  bool run_together(std::span<Job* const> jobs, ImageShape result);

  Context context_;
  std::unique_ptr<JpegDecoder> jpeg_;
  std::shared_ptr<void> pinned_table_;
};

}  // namespace convnet
