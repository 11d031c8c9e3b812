#include "convnet/ops/network.h"

#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"

namespace convnet::op {
namespace {

constexpr const char* kSentBytes = "network.sent_bytes";

NVMatrix columns_for(const NVMatrix& whole, Index first, const NVMatrix& piece) {
  return whole.slice_cols(first, first + piece.cols());
}

}  // namespace

void Exchange::run(const Launch& on) const {
  std::vector<Transport::Transfer> transfers;
  for (std::size_t i = 0; i < sent.size(); ++i) {
    transfers.push_back({receivers[i], &on[sent[i]], true});
    on.context.counters()[kSentBytes] += Transport::bytes(on[sent[i]]);
  }
  for (std::size_t i = 0; i < received.size(); ++i) transfers.push_back({senders[i], &on[received[i]], false});
  world->exchange(on.context, transfers);
}

void AllReduce::run(const Launch& on) const {
  std::vector<const NVMatrix*> matrices;
  Index bytes = 0;
  for (const Tensor tensor : tensors) bytes += Transport::bytes(*matrices.emplace_back(&on[tensor]));
  // What a ring sends, which is the least that any all-reduce can.
  on.context.counters()[kSentBytes] += 2 * bytes * (std::ssize(group) - 1) / std::ssize(group);
  ++on.context.counters()["network.sums"];
  world->sum(on.context, group, matrices);
}

void Divide::run(const Launch& on) const {
  nvmatrix::apply(on.context, nvmatrix::Binary::kDivide, on[values], divisor, on[values]);
}

void JoinColumns::run(const Launch& on) const {
  for (std::size_t i = 0; i < pieces.size(); ++i)
    nvmatrix::copy(on.context, on[pieces[i]], columns_for(on[y], firsts[i], on[pieces[i]]));
}

void AddToColumns::run(const Launch& on) const {
  cudaconv::affine(on.context, on[piece], 1, nullptr, {columns_for(on[y], first, on[piece]), {.accumulate = true}});
}

}  // namespace convnet::op
