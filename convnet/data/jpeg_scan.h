// Walks the Huffman codes of a baseline JPEG's scan, without decoding it. A GPU's JPEG engines report no error where
// the codes break off, and leave the rest of the image as an earlier one left it.
#pragma once

#include <string_view>
#include <vector>

namespace convnet {

struct JpegScan {
  /// Each table is as the file has it: 16 counts of codes by length, and then all their symbols.
  struct Component {
    std::string_view dc_table, ac_table;
    std::size_t blocks;  // in a unit
  };

  std::vector<Component> components;
  std::size_t units = 0;
  std::size_t restart_interval = 0;  // in units; 0 for none
  std::string_view coded;            // with its restart markers, and without the end marker
};

/// Whether valid codes fill every block.
bool is_whole(const JpegScan& scan);

}  // namespace convnet
