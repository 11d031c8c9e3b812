// Decodes plain JPEG files on a GPU. nvJPEG is loaded on first use; no_nvjpeg.cpp stands in for a build without it.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "convnet/errors.h"

namespace convnet {

/// The library is the file that CONVNET_NVJPEG_LIBRARY names, else one in a suggested folder, else the system's.
void suggest_nvjpeg(const std::filesystem::path& folder);
std::string nvjpeg_file();

/// One thread uses a decoder at a time.
class JpegDecoder {
 public:
  struct Image {
    std::string_view file;
    std::uint8_t* pixels;  // on the device: RGB, channels innermost
    Index pitch;
  };

  virtual ~JpegDecoder() = default;

  virtual bool takes(std::string_view file) = 0;

  /// False if it refuses any of them. The stream must be idle, since the hardware engines do not wait for it. The
  /// files must last until it is idle again.
  virtual bool decode(std::span<const Image> images) = 0;
};

/// On the GPU's JPEG engines, or else with the Huffman codes on the calling thread and the rest on its
/// multiprocessors. Throws DeviceError if that is not to be had.
std::unique_ptr<JpegDecoder> make_nvjpeg_decoder(Context& context, bool on_engines);

}  // namespace convnet
