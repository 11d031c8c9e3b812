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
  const Tensors& tensors = program.tensors;
  std::vector<Block> blocks(tensors.count());
  for (Index i = 0; i < std::ssize(program.ops); ++i) {
    const Op& op = program.ops[i];
    for (const Use& use : op.operands().uses) {
      if (!tensors.in_arena(use.tensor)) continue;
      const Tensor root = tensors.root(use.tensor);
      const TensorInfo& info = tensors[root];
      Block& block = blocks[root.id];
      const Index bytes =
          nvmatrix::round_up(NVMatrix::padded_bytes(info.rows, info.cols, info.dtype), nvmatrix::kAllocationAlignment);
      const Index end = i + (op.stream == Stream::kMain || bytes >= kLargeBytes ? 0 : kSideStreamLag);
      // When a gradient comes back from the other ranks cannot be told, so nothing in the step may wait for its memory.
      const bool lasts = tensors.same(use.tensor, program.result) || op.stream == Stream::kAfterNetwork;
      if (block.tensor < 0) block = {root.id, i, end, bytes};
      block.last = lasts ? std::ssize(program.ops) : std::max(block.last, end);
    }
  }
  std::erase_if(blocks, [](const Block& block) { return block.tensor < 0; });
  return blocks;
}

}  // namespace

// Largest first, each at the lowest offset that is free for all its life.
ArenaLayout lay_out(const Program& program) {
  std::vector<Block> blocks = live_blocks(program);
  std::ranges::sort(blocks, {}, [](const Block& block) { return std::pair(-block.bytes, block.tensor); });
  ArenaLayout layout{std::vector<Index>(program.tensors.count(), -1)};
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
