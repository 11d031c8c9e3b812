#include "convnet/plan/arena.h"

#include <algorithm>

#include "convnet/ops/update.h"
#include "nvmatrix/memory.h"

namespace convnet {
namespace {

// A side stream runs behind the main one. Reusing its tensors at once would make the main stream wait for it.
// A kernel over a large tensor fills the GPU, though, so there only the small launch after it is worth not waiting for.
constexpr Index kSideStreamLag = 12;
constexpr Index kLargeTensorsLag = 2;
constexpr Index kLargeBytes = Index{16} << 20;

// An update can fall far behind, and still run beside the main stream's small kernels, however large it is.
constexpr Index kUpdatesLag = 30;

// Those that are granted only where they take next to no more memory.
struct OptionalLags {
  Index large_tensors = 0, updates = 0;

  Index after(const Op& op, Index bytes) const {
    if (op.stream == Stream::kMain) return 0;
    const bool is_update = op.is_any_of<op::SgdUpdate, op::SgdUpdates, op::AdamWUpdate>();
    return std::max(bytes >= kLargeBytes ? large_tensors : kSideStreamLag, is_update ? updates : 0);
  }
};

// A side stream can also start before the main stream's last few operations have ended, unless it writes where they
// read.
constexpr Index kSideStreamLead = 4;

struct Block {
  int tensor = -1;
  Index first = -1, last = -1;  // operations
  Index bytes = 0;
  Index offset = 0;
};

// All streams have caught up at a pause.
std::vector<Block> live_blocks(const Program& program, Index pause, OptionalLags lags = {}) {
  const Tensors& tensors = program.tensors;
  std::vector<Block> blocks(tensors.count());
  for (Index i = 0; i < std::ssize(program.ops); ++i) {
    const Op& op = program.ops[i];
    for (const Use& use : op.operands().uses) {
      if (!tensors.in_arena(use.tensor)) continue;
      const Tensor root = tensors.root(use.tensor);
      Block& block = blocks[root.id];
      const Index bytes = nvmatrix::round_up(tensors.padded_bytes(root), nvmatrix::kAllocationAlignment);
      const Index lag = lags.after(op, bytes);
      const Index end = i < pause ? std::min(i + lag, pause - 1) : i + lag;
      // When a gradient comes back from the other ranks, or a chain gets its turn, cannot be told. So nothing in the
      // step may wait for their memory.
      const bool lasts = tensors.same(use.tensor, program.result) || op.stream >= Stream::kAfterNetwork;
      const Index lead = op.stream == Stream::kMain || bytes >= kLargeBytes ? 0 : kSideStreamLead;
      if (block.tensor < 0) block = {root.id, std::max(i - lead, i < pause ? 0 : pause), end, bytes};
      block.last = lasts ? std::ssize(program.ops) : std::max(block.last, end);
    }
  }
  std::erase_if(blocks, [](const Block& block) { return block.tensor < 0; });
  return blocks;
}

// Largest first, each at the lowest offset that is free for all its life and does not put it across `mark`.
void place(std::vector<Block> blocks, Index mark, std::vector<Block>& placed, ArenaLayout& layout) {
  std::ranges::sort(blocks, {}, [](const Block& block) { return std::pair(-block.bytes, block.tensor); });
  for (Block& block : blocks) {
    const auto move_to = [&](Index offset) {
      block.offset = offset < mark && mark < offset + block.bytes ? mark : offset;
    };
    move_to(0);
    for (const Block& other : placed) {
      if (other.last < block.first || block.last < other.first) continue;
      if (other.offset >= block.offset + block.bytes) break;
      move_to(std::max(block.offset, other.offset + other.bytes));
    }
    placed.insert(std::ranges::upper_bound(placed, block.offset, {}, &Block::offset), block);
    layout.offsets[block.tensor] = block.offset;
    layout.bytes = std::max(layout.bytes, block.offset + block.bytes);
  }
}

}  // namespace

ArenaLayout lay_out(const Program& program) {
  const auto with = [&](OptionalLags lags) {
    ArenaLayout layout{std::vector<Index>(program.tensors.count(), -1)};
    std::vector<Block> placed;  // by offset
    place(live_blocks(program, 0, lags), 0, placed, layout);
    return layout;
  };
  ArenaLayout tight = with({});
  for (const OptionalLags lags :
       {OptionalLags{kLargeTensorsLag, kUpdatesLag}, {0, kUpdatesLag}, {kLargeTensorsLag, 0}}) {
    if (ArenaLayout roomy = with(lags); roomy.bytes <= tight.bytes + tight.bytes / 100) return roomy;
  }
  return tight;
}

ArenaLayout lay_out(const std::vector<Lifetime>& lifetimes) {
  std::vector<Block> blocks, placed;
  blocks.reserve(lifetimes.size());
  for (const auto [first, last, bytes] : lifetimes) {
    blocks.push_back(
        {static_cast<int>(blocks.size()), first, last, nvmatrix::round_up(bytes, nvmatrix::kAllocationAlignment)});
  }
  ArenaLayout layout{std::vector<Index>(blocks.size())};
  place(std::move(blocks), 0, placed, layout);
  return layout;
}

PausedLayout lay_out(const Program& program, Index pause) {
  std::vector<Block> kept;
  std::vector<Block> others;
  for (const Block& block : live_blocks(program, pause))
    (block.first < pause && block.last >= pause ? kept : others).push_back(block);
  PausedLayout layout{{std::vector<Index>(program.tensors.count(), -1)}};
  std::vector<Block> placed;
  place(std::move(kept), 0, placed, layout);
  layout.kept_bytes = layout.bytes;
  place(std::move(others), layout.kept_bytes, placed, layout);
  for (const Block& block : placed) {
    Index& spare = layout.spare_bytes.at(block.first < pause ? 0 : 1);
    spare = std::max(spare, block.offset + block.bytes - layout.kept_bytes);
  }
  return layout;
}

std::vector<NVMatrix> place_tensors(const Tensors& tensors, const ArenaLayout& layout, Device device,
                                    const std::function<void*(Index offset, Index bytes)>& at) {
  std::vector<NVMatrix> matrices(tensors.count());
  for (int i = 0; i < tensors.count(); ++i) {
    const Region region = tensors.region({i});
    const TensorInfo& root = tensors[{region.root}];
    NVMatrix whole = root.memory.view();
    if (const Index offset = layout.offsets[region.root]; offset >= 0) {
      void* const address = at(offset, tensors.padded_bytes({region.root}));
      const Index stride = tensors.stride({region.root}), cols = tensors[{i}].shows_padding ? stride : root.cols;
      if (address != nullptr) whole = NVMatrix::place(address, root.rows, cols, stride, root.dtype, device);
    }
    if (whole.size() > 0) matrices[i] = whole.slice_rows(region.begin, region.end);
  }
  return matrices;
}

}  // namespace convnet
