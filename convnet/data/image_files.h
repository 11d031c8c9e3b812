// Images that stay in their files, and are decoded each time that a net takes them.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convnet/data/image_box.h"

namespace convnet {

class GpuDecoderPool;

/// Who decodes the plain JPEG files. The host decodes all others.
enum class Decoder : std::uint8_t { kAuto, kHardware, kHybrid, kHost };

struct DecoderChoice {
  Decoder decoder;
  std::string reason;                    // why it is not the hardware, if that was left open
  std::shared_ptr<GpuDecoderPool> pool;  // null for the host. While it is held, choosing again is quick
};

/// For kAuto, the first that the device has. Any other is taken or throws DeviceError.
DecoderChoice choose_decoder(Device device, Decoder wanted);

/// How an image comes to a set's shape. Only the host pads.
enum class Fit : std::uint8_t { kCrop, kStretch, kPad };

struct ImageFiles {
  /// An image that is a part of a file, such as an archive.
  struct Member {
    Index path, offset, bytes;
  };

  /// Since the files were listed. Only the counts are free of timing.
  struct Tally {
    std::atomic<Index> on_gpu = 0, on_host = 0;  // images decoded
    std::atomic<double> seconds = 0;             // that passes took
    std::atomic<double> seconds_waited = 0;      // of those, with the steps waiting for images
  };

  /// Fills `row`, which is on the CPU, with that box of the image or else with the image at `shape`. Many threads call
  /// it at once. What it throws ends the pass when the steps come to that image.
  using HostDecoder = std::function<void(Index image, const std::optional<RandomBox>& box, const NVMatrix& row)>;

  Index count() const { return members.empty() ? std::ssize(paths) : std::ssize(members); }

  bool suits_gpu() const {
    return dtype == DType::kUInt8 && (shape.channels == 1 || shape.channels == 3) && fit != Fit::kPad;
  }

  /// Appends the image's bytes, if they are at most `most` and start as a JPEG's do. Why a file cannot be read is left
  /// for the host's decoder to say.
  bool append_jpeg(Index image, Index most, std::string& bytes) const;

  std::vector<std::string> paths;
  std::vector<Member> members;  // empty if each path is one image
  ImageShape shape;             // that each image is brought to, where no box is drawn
  Fit fit = Fit::kCrop;         // with any other, random boxes are cut from the image at `shape`
  DType dtype = DType::kUInt8;
  HostDecoder decode_on_host;
  Decoder decoder = Decoder::kAuto;
  int threads = 1;

  /// Called on the steps' thread a few times a second while it waits. It may throw to stop.
  std::function<void()> while_waiting;

  /// For each image, whether its JPEG codes have been checked, which is then not done again. It may be left empty.
  mutable std::vector<std::atomic<bool>> found_whole;
  mutable Tally tally;
};

}  // namespace convnet
