// Tells the JPEG files that every decoder reads alike from those that only the host's may have.
#pragma once

#include <optional>
#include <string_view>

#include "convnet/data/jpeg_scan.h"
#include "convnet/errors.h"

namespace convnet {

inline constexpr std::string_view kJpegSignature = "\xFF\xD8\xFF";

struct PlainJpeg {
  Extent size;
  std::size_t bytes;  // up to the end of the image; cameras append more
  JpegScan scan;      // points into the file
};

/// A plain JPEG is baseline, grey or YCbCr with chroma halved at most, upright, and has one scan that runs to its end
/// marker. Any bytes may be given. Whether the scan is_whole() takes far longer to find out.
std::optional<PlainJpeg> as_plain_jpeg(std::string_view file);

}  // namespace convnet
