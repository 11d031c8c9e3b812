#include "convnet/data/gpu_decoder_pool.h"

#include <map>

namespace convnet {
namespace {

// Three keep an H100's engines busy, but any may share a hardware queue with the steps. The hybrid ones do most of
// their work on the host.
constexpr int kMostOnEngines = 6;
constexpr int kMostHybrid = 16;

}  // namespace

std::shared_ptr<GpuDecoderPool> GpuDecoderPool::of(Device device, bool on_engines) {
  static std::mutex mutex;
  static std::map<std::pair<int, bool>, std::weak_ptr<GpuDecoderPool>> pools;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<GpuDecoderPool>& known = pools[{device.index(), on_engines}];
  std::shared_ptr<GpuDecoderPool> pool = known.lock();
  if (!pool) known = pool = std::make_shared<GpuDecoderPool>(device, on_engines);
  return pool;
}

GpuDecoderPool::GpuDecoderPool(Device device, bool on_engines) : device_(device), on_engines_(on_engines) {
  give_back(std::make_unique<GpuImageDecoder>(device_, on_engines_));
}

void GpuDecoderPool::give_back(std::unique_ptr<GpuImageDecoder> decoder) {
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(decoder));
  has_idle_.notify_one();
}

void GpuDecoderPool::run(std::span<GpuImageDecoder::Job> jobs, ImageShape result) {
  std::unique_lock lock(mutex_);
  ++waiting_;
  has_idle_.wait(lock, [&] { return !idle_.empty(); });
  --waiting_;
  std::unique_ptr<GpuImageDecoder> decoder = std::move(idle_.back());
  idle_.pop_back();
  lock.unlock();
  try {
    decoder->run(jobs, result);
  } catch (...) {
    give_back(std::move(decoder));
    throw;
  }
  give_back(std::move(decoder));
}

void GpuDecoderPool::grow_if_short() {
  std::unique_lock lock(mutex_);
  if (waiting_ == 0 || is_growing_ || started_ >= (on_engines_ ? kMostOnEngines : kMostHybrid)) return;
  is_growing_ = true;
  ++started_;
  lock.unlock();
  try {
    give_back(std::make_unique<GpuImageDecoder>(device_, on_engines_));
  } catch (const DeviceError&) {
    return;  // Those that there are give the same images, and no more are tried.
  }
  lock.lock();
  is_growing_ = false;
}

}  // namespace convnet
