#include "nvmatrix/copy.h"

#include "nvmatrix/gpu.h"
#include "nvmatrix/kernel/any_ref.h"
#include "nvmatrix/kernel/launch.h"

namespace nvmatrix {
namespace {

using kernel::AnyRef;

// Elements that a thread moves in a transposition: enough to use up the 32-byte sector that it reads.
constexpr Index kTransposeRun = 16;

struct Convert {
  AnyRef from, to;
  NVMATRIX_HD void operator()(Index row, Index col) const { to.set(row, col, from.get<double>(row, col)); }
};

struct Transpose {
  AnyRef from, to;
  Index to_rows;
  NVMATRIX_HD void operator()(Index run, Index col) const {
    for (Index row = run * kTransposeRun; row < (run + 1) * kTransposeRun && row < to_rows; ++row) {
      to.set(row, col, from.get<double>(col, row));
    }
  }
};

void copy_bytes(Context& context, const NVMatrix& from, const NVMatrix& to) {
  const Index element = size_of(from.dtype());
  if (context.on_gpu()) {
    gpu::copy_rows(context, {from.bytes(), from.stride() * element}, {to.bytes(), to.stride() * element}, from.rows(),
                   from.cols() * element);
    if (from.device() != to.device()) context.synchronize();
    return;
  }
  for (Index row = 0; row < from.rows(); ++row) {
    std::memmove(static_cast<std::byte*>(to.bytes()) + row * to.stride() * element,
                 static_cast<const std::byte*>(from.bytes()) + row * from.stride() * element, from.cols() * element);
  }
}

}  // namespace

void copy(Context& context, const NVMatrix& from, const NVMatrix& to) {
  if (from.rows() != to.rows() || from.cols() != to.cols()) throw OperandError("cannot copy ", from, " to ", to);
  if (from.size() == 0) return;
  if (context.on_gpu() && !from.device().is_gpu() && !to.device().is_gpu()) {
    Context host(Device::cpu());
    return copy(host, from, to);
  }
  if (from.device() != context.device() && to.device() != context.device()) {
    throw OperandError("a context on ", context.device(), " cannot copy ", from, " to ", to);
  }
  if (!context.on_gpu() && from.device() != to.device()) {
    throw OperandError("copying ", from, " to ", to, " needs a context on the GPU");
  }
  if (from.dtype() == to.dtype()) {
    copy_bytes(context, from, to);
  } else if (from.device() == to.device()) {
    kernel::launch(context, from.rows(), from.cols(), Convert{AnyRef::of(from), AnyRef::of(to)});
  } else {
    copy(context, clone(context, from, from.device() == context.device() ? to.dtype() : from.dtype()), to);
  }
}

NVMatrix clone(Context& context, const NVMatrix& from, DType dtype) {
  NVMatrix result(from.rows(), from.cols(), dtype, context.device());
  copy(context, from, result);
  return result;
}

void transpose(Context& context, const NVMatrix& from, const NVMatrix& to) {
  require(context, from, from.rows(), from.cols(), from.dtype(), "transpose: the input");
  require(context, to, from.cols(), from.rows(), to.dtype(), "transpose: the output");
  kernel::launch(context, ceil_div(to.rows(), kTransposeRun), to.cols(),
                 Transpose{AnyRef::of(from), AnyRef::of(to), to.rows()});
}

NVMatrix reshaped(Context& context, const NVMatrix& from, Index rows, Index cols) {
  if (from.is_dense()) return from.reshape(rows, cols);
  const NVMatrix dense = NVMatrix::dense(from.rows(), from.cols(), from.dtype(), from.device());
  NVMatrix result = dense.reshape(rows, cols);
  copy(context, from, dense);
  return result;
}

}  // namespace nvmatrix
