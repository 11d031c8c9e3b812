#include "convnet/io/tar_index.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <optional>
#include <utility>

namespace convnet {
namespace {

using namespace std::string_view_literals;

constexpr Index kBlockBytes = 512;
constexpr Index kMostExtensionBytes = Index{1} << 20;

std::string_view text_of(std::string_view field) { return field.substr(0, field.find('\0')); }

// -1 if there is none.
Index number_in(std::string_view field, int base) {
  field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
  Index value = -1;
  std::from_chars(field.data(), field.data() + field.size(), value, base);
  return value;
}

bool has_right_checksum(std::string_view header) {
  constexpr std::size_t kPlace = 148, kLength = 8;
  Index sum = 0;
  for (std::size_t i = 0; i < header.size(); ++i)
    sum += i >= kPlace && i < kPlace + kLength ? ' ' : static_cast<std::uint8_t>(header[i]);
  return sum == number_in(header.substr(kPlace, kLength), 8);
}

std::string name_in(std::string_view header) {
  const std::string_view folder = header.substr(257, 6) == "ustar\0"sv ? text_of(header.substr(345, 155)) : "";
  return std::string(folder).append(folder.empty() ? "" : "/").append(text_of(header.substr(0, 100)));
}

// Each record is "<its length> <key>=<value>\n".
std::optional<std::string_view> pax_value(std::string_view records, std::string_view key) {
  for (Index length = 0; (length = number_in(records, 10)) > 0 && length <= std::ssize(records);) {
    std::string_view record = records.substr(0, length - 1);
    record.remove_prefix(record.find(' ') + 1);
    if (record.starts_with(key) && record.substr(key.size()).starts_with('=')) return record.substr(key.size() + 1);
    records.remove_prefix(length);
  }
  return std::nullopt;
}

class Archive {
 public:
  explicit Archive(const std::filesystem::path& path)
      : name_(path.string()), file_(path, std::ios::binary | std::ios::ate) {
    if (!file_) throw DataError("cannot read ", name_, ": ", std::generic_category().message(errno));
    size_ = file_.tellg();
  }

  const std::string& name() const { return name_; }

  void require(Index offset, Index bytes) const {
    if (bytes > size_ - offset) throw DataError(name_, " is cut short, at ", size_, " bytes");
  }

  std::string read(Index offset, Index bytes) {
    require(offset, bytes);
    std::string text(bytes, '\0');
    // Seeking would drop the buffer, which mostly holds the next header already.
    if (offset < place_ || offset - place_ > 2 * kBlockBytes) {
      file_.seekg(offset);
    } else {
      file_.ignore(offset - place_);
    }
    if (!file_.read(text.data(), bytes)) throw DataError("cannot read ", name_, " at byte ", offset);
    place_ = offset + bytes;
    return text;
  }

 private:
  std::string name_;
  std::ifstream file_;
  Index size_ = 0;
  Index place_ = std::numeric_limits<Index>::max();
};

}  // namespace

std::vector<TarMember> index_tar(const std::filesystem::path& path) {
  Archive archive(path);
  std::vector<TarMember> members;
  std::string long_name, pax;
  for (Index place = 0;;) {
    const std::string block = archive.read(place, kBlockBytes);
    const std::string_view header = block;
    if (header.find_first_not_of('\0') == std::string_view::npos) return members;
    const char type = header[156];
    const bool is_extension = type == 'L' || type == 'x';
    const auto pax_size = is_extension ? std::nullopt : pax_value(pax, "size");
    const Index bytes = pax_size ? number_in(*pax_size, 10) : number_in(header.substr(124, 12), 8);
    if (!has_right_checksum(header) || bytes < 0 || (is_extension && bytes > kMostExtensionBytes)) {
      if (place == 0) throw DataError(archive.name(), " is not a plain tar archive; if it is compressed, unzip it");
      throw DataError(archive.name(), " is damaged at byte ", place);
    }
    place += kBlockBytes;
    archive.require(place, bytes);
    if (is_extension) {
      (type == 'L' ? long_name : pax) = archive.read(place, bytes);
    } else if (type != 'K') {  // which holds a link's long target
      std::string name = long_name.empty() ? name_in(header) : std::string(text_of(long_name));
      if (const auto full = pax_value(pax, "path")) name = *full;
      if (type == '1' || type == '2' || type == 'S' || pax.find("GNU.sparse") != std::string::npos) {
        throw DataError(archive.name(), " holds '", name,
                        "' as a link or a sparse file; pack it with tar --dereference --hard-dereference");
      }
      if (type == '0' || type == '\0' || type == '7') members.push_back({std::move(name), place, bytes});
      long_name.clear();
      pax.clear();
    }
    place += nvmatrix::round_up(bytes, kBlockBytes);
  }
}

}  // namespace convnet
