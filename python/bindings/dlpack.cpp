// Other libraries' tensors as matrices, where they lie, through DLPack.
#include <array>

#include "python/bindings/bindings.h"

namespace convnet::python {
namespace {

// The layout of the standard's DLTensor, with which a capsule named "dltensor" starts.
struct ForeignTensor {
  void* data;
  std::int32_t device_type, device_index, axes;
  std::uint8_t kind, bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;  // in elements, or null for C order
  std::uint64_t byte_offset;
};

std::optional<DType> dtype_of(const ForeignTensor& tensor) {
  struct Known {
    int kind, bits;
    DType dtype;
  };
  constexpr std::array<Known, 5> kKnown = {{{0, 32, DType::kInt32},
                                            {1, 8, DType::kUInt8},
                                            {2, 32, DType::kFloat32},
                                            {2, 64, DType::kFloat64},
                                            {4, 16, DType::kBFloat16}}};
  for (const Known& known : kKnown) {
    if (known.kind == tensor.kind && known.bits == tensor.bits && tensor.lanes == 1) return known.dtype;
  }
  return std::nullopt;
}

// One row a case, and the tensor's shape. Nothing if the library cannot read it as it is.
std::optional<std::pair<NVMatrix, std::vector<Index>>> borrow(const py::object& source, const std::string& place) {
  const Device device = Device::parse(place);
  py::dict options;
  // The owner makes this stream wait for whatever still writes the tensor.
  if (device.is_gpu()) options["stream"] = reinterpret_cast<std::uintptr_t>(shared_context(device).fixed().stream());
  const py::object capsule = source.attr("__dlpack__")(**options);
  const auto* tensor = static_cast<const ForeignTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (tensor == nullptr) throw py::error_already_set();
  const std::optional<DType> dtype = dtype_of(*tensor);
  Index size = 1;
  for (int axis = tensor->axes - 1; axis >= 0; --axis) {
    if (tensor->strides != nullptr && tensor->shape[axis] > 1 && tensor->strides[axis] != size) return std::nullopt;
    size *= tensor->shape[axis];
  }
  if (!dtype || tensor->axes == 0 || size == 0) return std::nullopt;
  if (device.is_gpu()) shared_context(device).use([](Context& context) { context.synchronize(); });
  // A capsule that keeps its name lets go of the tensor when it goes, which can be while the GIL is released.
  const std::shared_ptr<void> owner(new py::object(capsule), [](py::object* held) {
    const py::gil_scoped_acquire acquire;
    delete held;
  });
  const Index rows = tensor->shape[0];
  return std::pair(NVMatrix::wrap(static_cast<std::byte*>(tensor->data) + tensor->byte_offset, rows, size / rows,
                                  size / rows, *dtype, device, owner),
                   std::vector<Index>(tensor->shape, tensor->shape + tensor->axes));
}

}  // namespace

void bind_dlpack(py::module_& module) { module.def("borrow", borrow); }

}  // namespace convnet::python
