#include "nvmatrix/elementwise.h"

#include "nvmatrix/kernel/any_ref.h"
#include "nvmatrix/kernel/map.h"
#include "nvmatrix/kernel/math.h"

namespace nvmatrix {
namespace {

// These kernels wait for memory, so choosing the function at run time costs little and saves many instances.
struct UnaryFunctor {
  Unary function;

  template <class R>
  NVMATRIX_HD R operator()(R x) const {
    switch (function) {
      case Unary::kAbs: return std::abs(x);
      case Unary::kSquare: return x * x;
      case Unary::kSqrt: return std::sqrt(x);
      case Unary::kExp: return std::exp(x);
      case Unary::kLog: return std::log(x);
      case Unary::kTanh: return std::tanh(x);
      case Unary::kLogistic: return 1 / (1 + std::exp(-x));
      default: return 1 / x;
    }
  }
};

struct BinaryFunctor {
  Binary function;

  template <class R>
  NVMATRIX_HD R operator()(R x, R y) const {
    switch (function) {
      case Binary::kAdd: return x + y;
      case Binary::kSubtract: return x - y;
      case Binary::kMultiply: return x * y;
      case Binary::kDivide: return x / y;
      case Binary::kPower: return std::pow(x, y);
      case Binary::kMax: return kernel::larger(x, y);
      case Binary::kMin: return kernel::smaller(x, y);
      case Binary::kGreater: return x > y ? 1 : 0;
      default: return x == y ? 1 : 0;
    }
  }
};

struct WithScalar {
  BinaryFunctor functor;
  double scalar;
  bool scalar_first;

  template <class R>
  NVMATRIX_HD R operator()(R x) const {
    const auto other = static_cast<R>(scalar);
    return functor(scalar_first ? other : x, scalar_first ? x : other);
  }
};

struct Linear {
  double a, b;

  template <class R>
  NVMATRIX_HD R operator()(R x, R y = 1) const {
    return static_cast<R>(a) * x + static_cast<R>(b) * y;
  }
};

struct Fill {
  kernel::AnyRef output;
  double value;
  NVMATRIX_HD void operator()(Index row, Index col) const { output.set(row, col, value); }
};

}  // namespace

void fill(Context& context, const NVMatrix& output, double value) {
  require(context, output, output.rows(), output.cols(), output.dtype(), "fill: the output");
  kernel::launch(context, output.rows(), output.cols(), Fill{kernel::AnyRef::of(output), value});
}

void apply(Context& context, Unary function, const NVMatrix& x, const NVMatrix& output) {
  kernel::map(context, output, UnaryFunctor{function}, x);
}

void apply(Context& context, Binary function, const NVMatrix& x, const NVMatrix& y, const NVMatrix& output) {
  kernel::map(context, output, BinaryFunctor{function}, x, y);
}

void apply(Context& context, Binary function, const NVMatrix& x, double y, const NVMatrix& output) {
  kernel::map(context, output, WithScalar{{function}, y, false}, x);
}

void apply(Context& context, Binary function, double x, const NVMatrix& y, const NVMatrix& output) {
  kernel::map(context, output, WithScalar{{function}, x, true}, y);
}

void scale_shift(Context& context, const NVMatrix& x, double scale, double shift, const NVMatrix& output) {
  kernel::map(context, output, Linear{scale, shift}, x);
}

void add_scaled(Context& context, double a, const NVMatrix& x, double b, const NVMatrix& y, const NVMatrix& output) {
  kernel::map(context, output, Linear{a, b}, x, y);
}

}  // namespace nvmatrix
