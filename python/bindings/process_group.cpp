// The ranks of a run.
#include "convnet/comm/backends.h"
#include "python/bindings/bindings.h"

namespace convnet::python {
namespace {

// The watchdog calls it from a thread of its own.
RendezvousStore store_of(const py::object& object) {
  const std::shared_ptr<py::object> store(new py::object(object), [](py::object* held) {
    const py::gil_scoped_acquire acquire;
    delete held;
  });
  return {[store](const std::string& bytes) {
            const py::gil_scoped_acquire acquire;
            return store->attr("share")(py::bytes(bytes)).cast<std::string>();
          },
          [store] {
            const py::gil_scoped_acquire acquire;
            store->attr("announce")();
          },
          [store] {
            const py::gil_scoped_acquire acquire;
            return store->attr("announced")().cast<Ranks>();
          }};
}

}  // namespace

void bind_process_group(py::module_& module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  module.def("suggest_nccl", suggest_nccl);
  module.def("nccl_file", nccl_file);
  module.def("mpi_file", mpi_file);
  py::class_<ProcessGroup, std::shared_ptr<ProcessGroup>>(module, "ProcessGroup")
      .def_static("alone", &ProcessGroup::alone)
      .def_static(
          "from_mpi",
          [](const std::string& device, double timeout) {
            return ProcessGroup::from_mpi(Device::parse(device), timeout);
          },
          WithoutGil())
      .def_static("from_store",
                  [](const std::string& device, int rank, int size, const py::object& object, double timeout) {
                    const RendezvousStore store = store_of(object);
                    const py::gil_scoped_release release;
                    return ProcessGroup::from_store(Device::parse(device), rank, size, store, timeout);
                  })
      .def_property_readonly("rank", &ProcessGroup::rank)
      .def_property_readonly("size", &ProcessGroup::size)
      .def_property_readonly("device", [](const ProcessGroup& world) { return concat(world.device()); })
      .def("together", &ProcessGroup::together, WithoutGil())
      .def("require_same", &ProcessGroup::require_same, WithoutGil())
      .def("sum", py::overload_cast<std::vector<double>>(&ProcessGroup::sum), WithoutGil())
      .def("text_of", &ProcessGroup::text_of, WithoutGil())
      .def("bytes_of",
           [](ProcessGroup& world, int root, std::string bytes) {
             {
               const py::gil_scoped_release release;
               bytes = world.text_of(root, std::move(bytes));
             }
             return py::bytes(bytes);
           })
      .def("leave", &ProcessGroup::leave, WithoutGil());
}

}  // namespace convnet::python
