// The coding is that of ITU-T T.81, annexes C and F.
#include "convnet/data/jpeg_scan.h"

#include <endian.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>

namespace convnet {
namespace {

constexpr unsigned kCoefficients = 64;
constexpr unsigned kEndOfBlock = 128;              // as an advance, it leads past all that a run of zeros can reach
constexpr std::size_t kMostBlockBytes = 256 + 16;  // and what a reader looks ahead

// What a code and the value after it take of the stream and of the block. Where there is no code, the block overruns.
struct alignas(4) Step {
  std::uint8_t bits = 0;
  std::uint8_t advance = kCoefficients + 1;
  std::uint8_t code_bits = 0;
};

class Codes {
 public:
  Codes(std::string_view table, bool is_dc) {
    constexpr unsigned kLongest = 16;
    std::uint64_t code = 0;  // in the top bits of 16
    std::size_t next = kLongest;
    for (unsigned length = 1; length <= kLongest && table.size() > kLongest; ++length) {
      const unsigned span = 1U << (kLongest - length);
      for (int i = 0; i < static_cast<std::uint8_t>(table[length - 1]) && code + span <= 1U << kLongest; ++i) {
        const Step step = step_of(length, table.at(next++), is_dc);
        if (length <= kShortBits) {
          std::fill_n(short_.begin() + (code >> (kLongest - kShortBits)), span >> (kLongest - kShortBits), step);
          first_long_ = code + span;
        } else {
          long_.insert(long_.end(), span, step);
        }
        code += span;
      }
    }
  }

  Step at(std::uint64_t bits) const {
    const Step step = short_[bits >> (64 - kShortBits)];
    if (step.bits > 0) [[likely]]
      return step;
    const std::uint64_t place = (bits >> 48) - first_long_;
    return place < long_.size() ? long_[place] : Step{};
  }

 private:
  static constexpr unsigned kShortBits = 10;

  static Step step_of(unsigned length, std::uint8_t symbol, bool is_dc) {
    constexpr unsigned kSixteenZeros = 0xF0, kMostValueBits = 11;
    const unsigned zeros = symbol >> 4, value_bits = symbol & 15;
    const bool is_valid =
        is_dc ? symbol <= kMostValueBits
              : value_bits < kMostValueBits && (value_bits > 0 || symbol == 0 || symbol == kSixteenZeros);
    if (!is_valid) return {};
    return {static_cast<std::uint8_t>(length + value_bits),
            static_cast<std::uint8_t>(!is_dc && symbol == 0 ? kEndOfBlock : zeros + 1),
            static_cast<std::uint8_t>(length)};
  }

  std::array<Step, 1 << kShortBits> short_{};
  std::vector<Step> long_;
  std::uint64_t first_long_ = 0;
};

// Several AC steps at a time, as far as their codes lie in the next few bits. That halves the time of a walk.
class Runs {
 public:
  explicit Runs(const Codes& codes) {
    for (std::uint64_t start = 0; start < runs_.size(); ++start) {
      Step run{0, 0};
      while (run.advance < kEndOfBlock) {
        const Step step = codes.at(start << (64 - kBits) << run.bits);
        const unsigned advance = run.advance + step.advance;
        if (step.bits == 0 || run.bits + step.code_bits > kBits || advance % kEndOfBlock >= kCoefficients) break;
        run = {static_cast<std::uint8_t>(run.bits + step.bits), static_cast<std::uint8_t>(advance)};
      }
      runs_[start] = run.bits > 0 ? run : Step{0, kCoefficients};
    }
  }

  Step at(std::uint64_t bits) const { return runs_[bits >> (64 - kBits)]; }

 private:
  static constexpr unsigned kBits = 11;

  std::array<Step, 1 << kBits> runs_;
};

class Bits {
 public:
  explicit Bits(const char* bytes) : begin_(bytes), next_(bytes) {}

  std::size_t bytes_used() const { return next_ - begin_ - held_ / 8; }

  // Enough for two steps.
  void refill() {
    std::uint64_t word = 0;
    std::memcpy(&word, next_, sizeof word);
    bits_ |= be64toh(word) >> held_;
    next_ += (63 - held_) / 8;
    held_ |= 56;
  }

  std::uint64_t next() const { return bits_; }

  unsigned take(Step step) {
    bits_ <<= step.bits;
    held_ -= step.bits;
    return step.advance;
  }

 private:
  const char* begin_;
  const char* next_;
  std::uint64_t bits_ = 0;
  unsigned held_ = 0;
};

struct Coding {
  explicit Coding(const JpegScan::Component& component)
      : dc(component.dc_table, true), ac(component.ac_table, false), runs(ac), blocks(component.blocks) {}

  // A run is of no use where the block may fill up within it.
  Step ac_step(std::uint64_t bits, unsigned place) const {
    const Step run = runs.at(bits);
    return (place + run.advance) % kEndOfBlock < kCoefficients ? run : ac.at(bits);
  }

  Codes dc, ac;
  Runs runs;
  std::size_t blocks;
};

bool skip_block(Bits& bits, const Coding& coding) {
  bits.refill();
  unsigned place = bits.take(coding.dc.at(bits.next()));
  while (place < kCoefficients) {
    place += bits.take(coding.ac_step(bits.next(), place));
    if (place >= kCoefficients) break;
    bits.refill();
    place += bits.take(coding.ac_step(bits.next(), place));
  }
  return place == kCoefficients || place > kEndOfBlock;
}

// Takes what comes before the next marker off `coded`, less the zeros that follow each 0xFF.
void take_interval(std::string_view& coded, std::string& bytes) {
  bytes.clear();
  for (std::size_t end = 0; (end = coded.find('\xFF')) != std::string_view::npos && end + 1 < coded.size();) {
    const bool is_marker = coded[end + 1] != 0;
    bytes.append(coded, 0, is_marker ? end : end + 1);
    coded.remove_prefix(end + 2);
    if (is_marker) return;
  }
  bytes.append(coded);
  coded = {};
}

}  // namespace

bool is_whole(const JpegScan& scan) {
  const std::vector<Coding> codings(scan.components.begin(), scan.components.end());
  std::string_view coded = scan.coded;
  std::string bytes;
  bytes.reserve(coded.size() + kMostBlockBytes);
  for (std::size_t left = scan.units; left > 0;) {
    take_interval(coded, bytes);
    const std::size_t size = bytes.size();
    bytes.append(kMostBlockBytes, '\0');
    Bits bits(bytes.data());
    const std::size_t units = scan.restart_interval > 0 ? std::min(scan.restart_interval, left) : left;
    for (std::size_t unit = 0; unit < units; ++unit) {
      for (const Coding& coding : codings) {
        for (std::size_t block = 0; block < coding.blocks; ++block) {
          if (!skip_block(bits, coding) || bits.bytes_used() > size) return false;
        }
      }
    }
    left -= units;
    if (left > 0 && bits.bytes_used() < size) return false;  // some cameras pad the last
  }
  return true;
}

}  // namespace convnet
