#include "convnet/config/text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

namespace convnet {
namespace {

// Insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<std::size_t> older(b.size() + 1);
  std::vector<std::size_t> previous(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\n\r\f\v";
  const std::size_t begin = text.find_first_not_of(kBlanks);
  if (begin == std::string_view::npos) return {};
  return text.substr(begin, text.find_last_not_of(kBlanks) - begin + 1);
}

std::string lower(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> items;
  std::size_t begin = 0;
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '[') ++depth;
    if (text[i] == ']' && depth > 0) --depth;
    if (text[i] != separator || depth > 0) continue;
    items.emplace_back(trim(text.substr(begin, i - begin)));
    begin = i + 1;
  }
  items.emplace_back(trim(text.substr(begin)));
  return items;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string result;
  for (std::size_t i = 0; i < items.size(); ++i) result.append(i == 0 ? "" : separator).append(items[i]);
  return result;
}

std::optional<double> parse_real(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<Index> parse_integer(std::string_view text) {
  const std::optional<double> value = parse_real(text);
  if (!value || *value != std::trunc(*value) || std::abs(*value) > 0x1p53) return std::nullopt;
  return static_cast<Index>(*value);
}

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = lower(trim(text));
  if (word == "1" || word == "yes" || word == "true" || word == "on") return true;
  if (word == "0" || word == "no" || word == "false" || word == "off") return false;
  return std::nullopt;
}

std::optional<Call> parse_call(std::string_view text) {
  text = trim(text);
  const std::size_t open = text.find('[');
  if (open == std::string_view::npos) return Call{lower(text), ""};
  if (text.find_first_of("[]", open + 1) != text.size() - 1 || !text.ends_with(']')) return std::nullopt;
  return Call{lower(trim(text.substr(0, open))), std::string(trim(text.substr(open + 1, text.size() - open - 2)))};
}

std::string suggest(std::string_view typed, const std::vector<std::string>& names) {
  constexpr std::size_t kLongestName = 64;
  if (typed.size() > kLongestName) return "";
  const std::string* best = nullptr;
  std::size_t best_distance = 1 + std::max<std::size_t>(1, typed.size() / 3);
  for (const std::string& name : names) {
    const std::size_t distance = name.size() > kLongestName ? best_distance : edit_distance(lower(typed), lower(name));
    if (distance < best_distance) {
      best = &name;
      best_distance = distance;
    }
  }
  return best != nullptr ? concat("; did you mean '", *best, "'?") : "";
}

}  // namespace convnet
