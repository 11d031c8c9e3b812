#include "convnet/plan/fusion.h"

#include <numeric>

namespace convnet {

void fuse(Program& program) {
  std::vector<int> readers(program.tensors.size());
  for (const Op& op : program.ops) {
    Op::for_each_tensor(op, [&](Tensor tensor, bool written) { readers[tensor.id] += written ? 0 : 1; });
  }
  std::vector<int> renamed(program.tensors.size());
  std::iota(renamed.begin(), renamed.end(), 0);
  std::vector<Op*> last_writer(program.tensors.size());
  std::deque<Op> kept;
  for (Op& op : program.ops) {
    Op::for_each_tensor(op, [&](Tensor& tensor, bool /*written*/) { tensor.id = renamed[tensor.id]; });
    if (op.role != Op::Role::kOther && !op.result.accumulate) {
      const int input = op.inputs.front().id;
      Op* writer = last_writer[input];
      if (readers[input] == 1 && writer != nullptr && writer->has_epilogue && writer->result.tensor.id == input &&
          !writer->rectify && !writer->gate) {
        writer->rectify = op.role == Op::Role::kRectify;
        if (op.role == Op::Role::kGate) writer->gate = op.inputs.at(1);
        renamed[op.result.tensor.id] = input;
        readers[input] = readers[op.result.tensor.id];
        continue;
      }
    }
    Op& added = kept.emplace_back(std::move(op));
    Op::for_each_tensor(added, [&](Tensor tensor, bool written) {
      if (written) last_writer[tensor.id] = &added;
    });
  }
  program.ops = std::move(kept);
}

}  // namespace convnet
