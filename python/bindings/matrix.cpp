// NVMatrix and its operations. Each takes its output, as in C++; convnet/matrix.py makes operators of them.
#include <pybind11/native_enum.h>

#include "nvmatrix/copy.h"
#include "nvmatrix/elementwise.h"
#include "nvmatrix/gemm.h"
#include "nvmatrix/random.h"
#include "nvmatrix/reduce.h"
#include "python/bindings/bindings.h"

namespace convnet::python {
namespace {

using nvmatrix::Binary;
using nvmatrix::Reduction;
using nvmatrix::Unary;

template <class Action>
void on(const NVMatrix& matrix, const Action& action) {
  shared_context(matrix.device()).use(action);
}

template <class X, class Y>
void binary(Binary function, X x, Y y, const NVMatrix& out) {
  on(out, [&](Context& context) { nvmatrix::apply(context, function, x, y, out); });
}

void bind_enums(py::module_& module) {
  py::native_enum<Unary>(module, "Unary", "enum.Enum")
      .value("ABS", Unary::kAbs)
      .value("SQUARE", Unary::kSquare)
      .value("SQRT", Unary::kSqrt)
      .value("EXP", Unary::kExp)
      .value("LOG", Unary::kLog)
      .value("TANH", Unary::kTanh)
      .value("LOGISTIC", Unary::kLogistic)
      .finalize();
  py::native_enum<Binary>(module, "Binary", "enum.Enum")
      .value("ADD", Binary::kAdd)
      .value("SUBTRACT", Binary::kSubtract)
      .value("MULTIPLY", Binary::kMultiply)
      .value("DIVIDE", Binary::kDivide)
      .value("POWER", Binary::kPower)
      .value("MAX", Binary::kMax)
      .value("MIN", Binary::kMin)
      .value("GREATER", Binary::kGreater)
      .finalize();
  py::native_enum<Reduction>(module, "Reduction", "enum.Enum")
      .value("SUM", Reduction::kSum)
      .value("MAX", Reduction::kMax)
      .value("MIN", Reduction::kMin)
      .finalize();
}

}  // namespace

Guarded<Context>& shared_context(Device device) {
  // Guarded by the GIL. Never destroyed, since CUDA may have shut down by then.
  static auto* const contexts = new std::map<int, Guarded<Context>>;
  return contexts->try_emplace(device.index(), device).first->second;
}

void bind_matrix(py::module_& module) {
  bind_enums(module);
  py::class_<NVMatrix>(module, "Matrix")
      .def(py::init([](Index rows, Index cols, const std::string& dtype, const std::string& device) {
        return NVMatrix(rows, cols, nvmatrix::parse_dtype(dtype), Device::parse(device));
      }))
      .def_static("view_of", view_of)
      .def_property_readonly("shape", [](const NVMatrix& m) { return std::pair(m.rows(), m.cols()); })
      .def_property_readonly("dtype", [](const NVMatrix& m) { return name_of(m.dtype()); })
      .def_property_readonly("device", [](const NVMatrix& m) { return concat(m.device()); })
      .def("slice", &NVMatrix::slice)
      .def("texture",
           [](const NVMatrix& m) { return shared_context(m.device()).use([&](Context&) { return m.texture(); }); })
      .def("resize", [](NVMatrix& m, Index rows, Index cols) { on(m, [&](Context&) { m.resize(rows, cols); }); })
      .def("reshaped", [](const NVMatrix& m, Index rows, Index cols) {
        return shared_context(m.device()).use([&](Context& context) {
          return nvmatrix::reshaped(context, m, rows, cols);
        });
      });

  module.def("synchronize", [](const std::string& device) {
    shared_context(Device::parse(device)).use([](Context& context) { context.synchronize(); });
  });
  module.def("copy", [](const NVMatrix& from, const NVMatrix& to) {
    if (from.device() != to.device()) on(from, [](Context& context) { context.synchronize(); });
    on(to.device().is_gpu() ? to : from, [&](Context& context) { nvmatrix::copy(context, from, to); });
  });
  module.def("transpose", [](const NVMatrix& from, const NVMatrix& to) {
    on(to, [&](Context& context) { nvmatrix::transpose(context, from, to); });
  });
  module.def("fill", [](const NVMatrix& out, double value) {
    on(out, [&](Context& context) { nvmatrix::fill(context, out, value); });
  });
  module.def("fill_random", [](const NVMatrix& out, bool normal, std::uint64_t seed, double a, double b) {
    on(out, [&](Context& context) {
      (normal ? nvmatrix::fill_normal : nvmatrix::fill_uniform)(context, out, {seed}, a, b);
    });
  });
  module.def("unary", [](Unary function, const NVMatrix& x, const NVMatrix& out) {
    on(out, [&](Context& context) { nvmatrix::apply(context, function, x, out); });
  });
  module.def("binary", binary<const NVMatrix&, const NVMatrix&>)
      .def("binary", binary<const NVMatrix&, double>)
      .def("binary", binary<double, const NVMatrix&>);
  module.def("gemm", [](const NVMatrix& a, const NVMatrix& b, const NVMatrix& c) {
    on(c, [&](Context& context) { nvmatrix::gemm(context, a, b, c); });
  });
  module.def("reduce", [](Reduction reduction, const NVMatrix& x, bool columns, const NVMatrix& out) {
    on(out, [&](Context& context) {
      columns ? nvmatrix::reduce_cols(context, reduction, x, out) : nvmatrix::reduce_rows(context, reduction, x, out);
    });
  });
  module.def("argmax", [](const NVMatrix& x, bool columns, const NVMatrix& out) {
    on(out, [&](Context& context) { (columns ? nvmatrix::argmax_cols : nvmatrix::argmax_rows)(context, x, out); });
  });
}

}  // namespace convnet::python
