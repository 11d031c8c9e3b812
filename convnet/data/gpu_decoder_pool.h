// The image decoders of one GPU, which threads take turns at. One takes about a quarter of a second to start, so all
// nets share them, and more are started only while threads have to wait.
#pragma once

#include <condition_variable>
#include <mutex>

#include "convnet/data/gpu_image_decoder.h"

namespace convnet {

class GpuDecoderPool {
 public:
  /// The one that is in use, or else a new one. Throws DeviceError if there can be none.
  static std::shared_ptr<GpuDecoderPool> of(Device device, bool on_engines);

  GpuDecoderPool(Device device, bool on_engines);

  void run(std::span<GpuImageDecoder::Job> jobs, ImageShape result);

  /// For a thread that nothing waits for.
  void grow_if_short();

 private:
  void give_back(std::unique_ptr<GpuImageDecoder> decoder);

  Device device_;
  bool on_engines_;
  std::mutex mutex_;
  std::condition_variable has_idle_;
  std::vector<std::unique_ptr<GpuImageDecoder>> idle_;
  int started_ = 1;
  int waiting_ = 0;
  bool is_growing_ = false;
};

}  // namespace convnet
