// The markers are those of ITU-T T.81, annex B.
#include "convnet/data/plain_jpeg.h"

#include <array>

namespace convnet {
namespace {

using namespace std::string_view_literals;

enum Marker : std::uint8_t {
  kBaselineFrame = 0xC0,
  kHuffmanTables = 0xC4,
  kFirstRestart = 0xD0,
  kEndOfImage = 0xD9,
  kScan = 0xDA,
  kQuantisationTables = 0xDB,
  kRestartInterval = 0xDD,
  kFirstApplication = 0xE0,
  kMetadata = 0xE1,
  kAdobe = 0xEE,
  kLastApplication = 0xEF,
  kComment = 0xFE,
};

// Bytes past the end count as 0.
std::size_t number_at(std::string_view bytes, std::size_t place, std::size_t length, bool is_big_endian = true) {
  std::size_t value = 0;
  for (std::size_t i = 0; i < length; ++i) {
    const std::size_t next = place + (is_big_endian ? i : length - 1 - i);
    value = value << 8 | (next < bytes.size() ? static_cast<std::uint8_t>(bytes[next]) : 0);
  }
  return value;
}

bool exif_is_upright(std::string_view tiff) {
  constexpr std::size_t kOrientation = 0x112, kShort = 3, kEntryBytes = 12;
  const bool is_big_endian = tiff.starts_with("MM\0*"sv);
  if (!is_big_endian && !tiff.starts_with("II*\0"sv)) return false;
  const auto number = [&](std::size_t place, std::size_t length) {
    return number_at(tiff, place, length, is_big_endian);
  };
  const std::size_t first = number(4, 4) + 2;
  const std::size_t end = first + number(first - 2, 2) * kEntryBytes;
  if (end > tiff.size()) return false;
  for (std::size_t entry = first; entry < end; entry += kEntryBytes) {
    if (number(entry, 2) == kOrientation && (number(entry + 2, 2) != kShort || number(entry + 8, 2) > 1)) return false;
  }
  return true;
}

// Pillow heeds XMP's orientation as well as EXIF's.
bool is_upright(std::string_view metadata) {
  constexpr auto kExif = "Exif\0\0"sv, kXmpKey = "tiff:Orientation"sv;
  if (metadata.starts_with(kExif)) return exif_is_upright(metadata.substr(kExif.size()));
  const std::size_t key = metadata.find(kXmpKey);
  if (key == std::string_view::npos) return true;
  const std::string_view value = metadata.substr(key + kXmpKey.size());
  return value.starts_with("=\"1") || value.starts_with(">1");
}

struct Frame {
  Extent size;
  std::string_view components;  // three bytes each: its name, its sampling and its quantiser
  std::size_t units;
};

std::optional<Frame> plain_frame(std::string_view header) {
  const std::size_t height = number_at(header, 1, 2), width = number_at(header, 3, 2);
  const std::size_t components = number_at(header, 5, 1);
  if (number_at(header, 0, 1) != 8 || height == 0 || width == 0 || header.size() != 6 + 3 * components) return {};
  const auto sampling = [&](std::size_t component) { return number_at(header, 7 + 3 * component, 1); };
  const bool is_grey = components == 1 && sampling(0) == 0x11;
  const bool is_ycbcr = components == 3 && header[6] != 'R' && sampling(1) == 0x11 && sampling(2) == 0x11 &&
                        (sampling(0) == 0x11 || sampling(0) == 0x21 || sampling(0) == 0x22);
  if (!is_grey && !is_ycbcr) return {};
  const auto blocks = [](std::size_t length, std::size_t factor) { return (length + 8 * factor - 1) / (8 * factor); };
  return Frame{{static_cast<int>(height), static_cast<int>(width)},
               header.substr(6),
               blocks(width, sampling(0) >> 4) * blocks(height, sampling(0) & 15)};
}

// By the byte that names them: 0 to 3 for DC, and 16 more for AC.
using HuffmanTables = std::array<std::string_view, 32>;

bool read_tables(std::string_view segment, HuffmanTables& tables) {
  constexpr std::size_t kLengths = 16;
  while (!segment.empty()) {
    std::size_t bytes = kLengths;
    for (std::size_t i = 1; i <= kLengths; ++i) bytes += number_at(segment, i, 1);
    const std::size_t name = number_at(segment, 0, 1);
    if (name >= tables.size() || bytes >= segment.size()) return false;
    tables[name] = segment.substr(1, bytes);
    segment.remove_prefix(1 + bytes);
  }
  return true;
}

// Empty unless the scan has all of the frame's components, in their order, and the file has their tables.
std::vector<JpegScan::Component> scan_components(std::string_view header, const Frame& frame,
                                                 const HuffmanTables& tables) {
  const std::size_t count = frame.components.size() / 3;
  if (number_at(header, 0, 1) != count || header.size() != 4 + 2 * count) return {};
  std::vector<JpegScan::Component> components;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t names = number_at(header, 2 + 2 * i, 1), sampling = number_at(frame.components, 1 + 3 * i, 1);
    const JpegScan::Component component{tables[names >> 4], tables[16 + (names & 15)],
                                        (sampling >> 4) * (sampling & 15)};
    if (header[1 + 2 * i] != frame.components[3 * i] || component.dc_table.empty() || component.ac_table.empty())
      return {};
    components.push_back(component);
  }
  return components;
}

// The place after the end marker, if only these restart markers come before it, in their order.
std::optional<std::size_t> end_of_scan(std::string_view file, std::size_t place, std::size_t restarts) {
  std::size_t seen = 0;
  while ((place = file.find('\xFF', place)) < file.size() - 1) {
    const std::size_t marker = number_at(file, place + 1, 1);
    place += 2;
    if (marker == kEndOfImage && seen == restarts) return place;
    if (marker != 0 && marker != kFirstRestart + seen++ % 8) break;
  }
  return {};
}

}  // namespace

std::optional<PlainJpeg> as_plain_jpeg(std::string_view file) {
  constexpr std::size_t kAdobeYCbCr = 1;
  if (!file.starts_with(kJpegSignature)) return {};
  std::optional<Frame> frame;
  std::size_t interval = 0;
  HuffmanTables tables;
  bool has_quantisers = false, is_ycbcr = true;
  for (std::size_t place = 2; number_at(file, place, 1) == 0xFF;) {
    const std::size_t marker = number_at(file, place + 1, 1), length = number_at(file, place + 2, 2);
    if (length < 2 || place + 2 + length > file.size()) break;
    const std::string_view body = file.substr(place + 4, length - 2);
    place += 2 + length;
    switch (marker) {
      case kBaselineFrame:
        frame = frame ? std::nullopt : plain_frame(body);  // there may be only one
        if (!frame) return {};
        break;
      case kHuffmanTables:
        if (!read_tables(body, tables)) return {};
        break;
      case kQuantisationTables: has_quantisers = true; break;
      case kRestartInterval: interval = number_at(body, 0, 2); break;
      case kAdobe: is_ycbcr = is_ycbcr && (!body.starts_with("Adobe") || number_at(body, 11, 1) == kAdobeYCbCr); break;
      case kMetadata:
        if (!is_upright(body)) return {};
        break;
      case kScan: {
        if (!frame || !has_quantisers) return {};
        std::vector<JpegScan::Component> components = scan_components(body, *frame, tables);
        const auto end = end_of_scan(file, place, interval > 0 ? (frame->units - 1) / interval : 0);
        if (!end || components.empty() || (components.size() > 1 && !is_ycbcr)) return {};
        return PlainJpeg{
            frame->size, *end, {std::move(components), frame->units, interval, file.substr(place, *end - 2 - place)}};
      }
      default:
        if (marker != kComment && (marker < kFirstApplication || marker > kLastApplication)) return {};
    }
  }
  return {};
}

}  // namespace convnet
