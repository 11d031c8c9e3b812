#include "convnet/plan/arena.h"

#include <algorithm>

#include "nvmatrix/memory.h"

namespace convnet {
namespace {

// A side stream runs behind the main one. Reusing its tensors at once would make the main stream wait for it.
// A kernel over a large tensor fills the GPU, though, so there the wait costs nothing.
constexpr Index kSideStreamLag = 12;
constexpr Index kLargeBytes = Index{16} << 20;

struct Block {
  int tensor = -1;
  Index first = -1, last = -1;  // operations
  Index bytes = 0;
  Index offset = 0;
};

std::vector<Block> live_blocks(const Program& program) {
  std::vector<Block> blocks(program.tensors.size());
  for (Index i = 0; i < std::ssize(program.ops); ++i) {
    Op::for_each_tensor(program.ops[i], [&](Tensor tensor, bool /*written*/) {
      const TensorInfo& info = program.tensors[tensor.id];
      Block& block = blocks[tensor.id];
      if (info.memory.size() > 0) return;
      const Index bytes =
          nvmatrix::round_up(NVMatrix::padded_bytes(info.rows, info.cols, info.dtype), nvmatrix::kAllocationAlignment);
      const Index end = i + (program.ops[i].stream == Stream::kMain || bytes >= kLargeBytes ? 0 : kSideStreamLag);
      // When a gradient comes back from the other ranks cannot be told, so nothing in the step may wait for its memory.
      const bool lasts = tensor == program.result || program.ops[i].stream == Stream::kAfterNetwork;
      if (block.tensor < 0) block = {tensor.id, i, end, bytes};
      block.last = lasts ? std::ssize(program.ops) : std::max(block.last, end);
    });
  }
  std::erase_if(blocks, [](const Block& block) { return block.tensor < 0; });
  return blocks;
}

}  // namespace

// Largest first, each at the lowest offset that is free for all its life.
ArenaLayout lay_out(const Program& program) {
  std::vector<Block> blocks = live_blocks(program);
  std::ranges::sort(blocks, {}, [](const Block& block) { return std::pair(-block.bytes, block.tensor); });
  ArenaLayout layout{std::vector<Index>(program.tensors.size(), -1)};
  std::vector<Block> placed;  // by offset
  for (Block& block : blocks) {
    for (const Block& other : placed) {
      if (other.last < block.first || block.last < other.first) continue;
      if (other.offset >= block.offset + block.bytes) break;
      block.offset = std::max(block.offset, other.offset + other.bytes);
    }
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Block::offset), block);
    layout.offsets[block.tensor] = block.offset;
    layout.bytes = std::max(layout.bytes, block.offset + block.bytes);
  }
  return layout;
}

}  // namespace convnet
