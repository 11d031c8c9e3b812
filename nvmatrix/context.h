// Everything that an operation needs besides its operands: a device, a stream, handles and scratch memory.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "nvmatrix/device.h"

namespace nvmatrix {

/// How kernels that have both readers fetch their inputs. A matrix that cannot be a texture is always read
/// through its pointer, with the same result.
enum class ReadPath : std::uint8_t { kAuto, kTexture, kRestrict };

ReadPath parse_read_path(std::string_view name);

/// Where kernels of several streams wait for the GPU, the urgent ones go first.
enum class Urgency : std::uint8_t { kUsual, kUrgent };

/// Launches by name, such as "read.texture" or "conv.forward.sm90".
using Counters = std::map<std::string, Index>;

/// GPU operations are queued on the context's stream and return at once. One thread uses a context at a time.
class Context {
 public:
  explicit Context(Device device, ReadPath read_path = ReadPath::kAuto, Urgency urgency = Urgency::kUsual);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  Context(Context&&) = default;
  Context& operator=(Context&&) = default;
  ~Context() = default;

  Device device() const { return device_; }
  bool on_gpu() const { return device_.is_gpu(); }

  /// Waits for all queued work, and throws if any of it failed.
  void synchronize();

  /// Whether each kernel is waited for, so that its fault is reported with its name. CONVNET_DEBUG_SYNC=1 turns it on.
  bool waits_for_kernels() const { return waits_for_kernels_; }

  void set_read_path(ReadPath path) { read_path_ = path; }

  /// For a kernel that is known to be faster on the path `faster`, which kAuto then takes.
  bool reads_textures(ReadPath faster = ReadPath::kTexture) const {
    return on_gpu() && (read_path_ == ReadPath::kAuto ? faster : read_path_) == ReadPath::kTexture;
  }

  Counters& counters() { return counters_; }

  /// Memory that an operation may use until the next one starts.
  void* scratch(Index bytes);

  /// The cudaStream_t.
  void* stream() const { return stream_.get(); }

  /// The cublasHandle_t, made on first use.
  void* blas();

 private:
  Device device_;
  ReadPath read_path_;
  bool waits_for_kernels_ = false;
  Counters counters_;
  std::shared_ptr<void> stream_;
  std::shared_ptr<void> blas_;
  std::vector<std::shared_ptr<void>> scratch_blocks_;  // outgrown blocks stay, since graphs may point at them
  Index scratch_bytes_ = 0;
};

}  // namespace nvmatrix
