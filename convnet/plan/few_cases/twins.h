// While a program is moved to another layout: which tensors have a twin there. Contents change layout only when they
// are asked for in the other.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <utility>

#include "convnet/ops/op.h"

namespace convnet::few_cases {

using cudaconv::ImageShape;

/// Into another layout, or back.
template <const char* kKernelName, void (*kKernel)(Context&, const ImageShape&, const NVMatrix&, const NVMatrix&)>
struct Conversion {
  static constexpr const char* kName = kKernelName;

  ImageShape image;
  In x;
  Out y;

  static Op make(const ImageShape& image, Tensor from, Tensor to) { return Conversion{image, from, to}; }
  Operands operands() const { return {x, y}; }
  void run(const Launch& on) const { kKernel(on.context, image, on[x], on[y]); }
};

class Twins {
 public:
  /// A twin has `factor` times the cases, and its images have as many times fewer rows of pixels, or else channels.
  struct Layout {
    int factor;
    bool divides_channels;
    Op (*to_twin)(const ImageShape& image, Tensor plain, Tensor twin);
    Op (*to_plain)(const ImageShape& image, Tensor twin, Tensor plain);
  };

  /// The operations are added to the program again, one by one.
  Twins(Program& program, const Layout& layout) : program_(program), layout_(layout) {}

  ImageShape twin_of(const ImageShape& image) const;

  /// The tensor's images, if a twin has them and nothing else.
  std::optional<ImageShape> held(Tensor tensor) const;

  /// Its replacement then names its operands by the functions below, inputs first.
  void start(const Op& op) { current_ = &op; }

  /// A tensor that is unset stays so.
  Tensor read(Tensor tensor, const ImageShape& image);
  Result write(const Result& result, const ImageShape& image);

  /// Adds an operation that the replacement needs, on the main stream.
  void prepare(Op op);
  void replace(Op op);

  /// Adds an operation in the plain layout.
  void keep(Op op);

  /// The replacements so far.
  int count() const { return count_; }

  /// Grows when the twin, or another part of its root, is written.
  int version(Tensor twin) const;

 private:
  struct Holding {
    Tensor plain, twin;
    ImageShape image;
    bool is_plain_too;
  };

  const Holding* container_of(Tensor tensor) const;
  Tensor twin_for(Tensor tensor, const ImageShape& image, bool is_read, bool is_written);
  void put_back(Holding& holding);
  void release(Tensor tensor, bool is_read);

  Program& program_;
  Layout layout_;
  const Op* current_ = nullptr;
  std::map<int, std::list<Holding>> by_root_;  // they do not overlap
  std::map<int, int> versions_;
  std::vector<Tensor> lasting_;  // written by the replacement, and wanted after the step
  int count_ = 0;
};

/// Offers each operation to lowering.add(value) if it is one of these kinds, and keeps those that it declines.
template <class... Kinds, class Lowering>
bool lower(Program& program, Twins& twins, Lowering& lowering) {
  for (Op& op : std::exchange(program.ops, {})) {
    twins.start(op);
    const Operands operands = op.operands();
    const bool is_plain = (operands.result == nullptr || operands.result->after.empty()) &&
                          (operands.source == nullptr || operands.source->before.empty());
    if (!is_plain || !((op.as<Kinds>() != nullptr && lowering.add(*op.as<Kinds>())) || ...)) twins.keep(std::move(op));
  }
  return twins.count() > 0;
}

}  // namespace convnet::few_cases
