#include "convnet/config/encoding.h"

#include <iconv.h>

#include <array>
#include <cstdint>
#include <optional>

namespace convnet {
namespace {

// Nothing if the bytes are not valid in that encoding.
std::optional<std::string> convert(std::string_view bytes, const char* from, const char* to = "UTF-8") {
  iconv_t converter = iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return std::nullopt;
  std::string text(4 * bytes.size(), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  if (in_left > 0) iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return std::nullopt;
  text.resize(text.size() - out_left);
  return text;
}

// A config file starts with an ASCII character, so UTF-16 shows in its first two bytes even without a mark.
std::optional<std::string> from_unicode(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[1] == 0)) return convert(bytes, "UTF-16LE");
  if (bytes.starts_with("\xfe\xff") || bytes.starts_with('\0')) return convert(bytes, "UTF-16BE");
  return convert(bytes, "UTF-8", "UTF-16LE") ? std::optional<std::string>(bytes) : std::nullopt;
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kPlainForms = {
      {{"\r\n", "\n"}, {"\r", "\n"}, {"\ufeff", ""}, {"\u200b", ""}, {"\u00a0", " "}, {"\u2212", "-"}}};
  std::optional<std::string> unicode = from_unicode(bytes);
  const std::string text = unicode ? std::move(*unicode) : convert(bytes, "ISO-8859-1").value_or("");
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    std::pair<std::string_view, std::string_view> step{rest.substr(0, 1), rest.substr(0, 1)};
    for (auto form = kPlainForms.rbegin(); form != kPlainForms.rend(); ++form) {
      if (rest.starts_with(form->first)) step = *form;
    }
    result += step.second;
    rest.remove_prefix(step.first.size());
  }
  return result;
}

}  // namespace convnet
