// From the bytes of a text file to UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace convnet {

/// Takes UTF-8 and UTF-16, with or without a byte-order mark, and reads anything else as Latin-1. Line ends become
/// "\n", and the no-break spaces and typographic minus signs of pasted text become their plain forms.
std::string decode_text(std::string_view bytes);

}  // namespace convnet
