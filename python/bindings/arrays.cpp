// Between NumPy's arrays and matrices, without copying.
#include "python/bindings/bindings.h"

namespace convnet::python {

namespace {

// NumPy takes microseconds to spell a type's name, which a single image's prediction would notice.
DType dtype_of(const py::dtype& type) {
  if (type.equal(py::dtype::of<std::uint8_t>())) return DType::kUInt8;
  if (type.equal(py::dtype::of<float>())) return DType::kFloat32;
  return nvmatrix::parse_dtype(py::str(type).cast<std::string>());
}

}  // namespace

NVMatrix view_of(const py::array& array) {
  if (array.ndim() != 2 || (array.flags() & py::array::c_style) == 0)
    throw DataError("expected a two-dimensional array in C order");
  const DType dtype = dtype_of(array.dtype());
  // The last view can go while the GIL is released.
  const std::shared_ptr<void> owner(new py::array(array), [](py::array* held) {
    const py::gil_scoped_acquire acquire;
    delete held;
  });
  return NVMatrix::wrap(const_cast<void*>(array.data()), array.shape(0), array.shape(1), array.shape(1), dtype,
                        Device::cpu(), owner);
}

py::array array_of(const NVMatrix& matrix) {
  const py::capsule owner(new NVMatrix(matrix.view()), [](void* held) { delete static_cast<NVMatrix*>(held); });
  const Index element = size_of(matrix.dtype());
  if (matrix.dtype() == DType::kBFloat16) throw DataError("NumPy has no bfloat16");
  return {py::dtype(std::string(name_of(matrix.dtype()))), std::vector{matrix.rows(), matrix.cols()},
          std::vector{matrix.stride() * element, element}, matrix.bytes(), owner};
}

StateDict state_from(const py::dict& arrays) {
  StateDict state;
  for (const auto& [name, array] : arrays) state[name.cast<std::string>()] = view_of(array.cast<py::array>());
  return state;
}

py::dict arrays_of(const StateDict& state) {
  py::dict arrays;
  for (const auto& [name, matrix] : state) arrays[py::str(name)] = array_of(matrix);
  return arrays;
}

std::vector<Shape> shapes_from(const std::vector<Sides>& all) {
  std::vector<Shape> shapes;
  shapes.reserve(all.size());
  for (const Sides& sides : all)
    shapes.push_back(sides.size() == 1 ? Shape::flat(sides[0]) : Shape{{sides.at(0), sides.at(1), sides.at(2)}});
  return shapes;
}

Sides sides_of(const Shape& shape) {
  return shape.is_flat ? Sides{shape.image.channels}
                       : Sides{shape.image.channels, shape.image.height, shape.image.width};
}

}  // namespace convnet::python
