// Checkpoints, and the record of a run.
#include "convnet/checkpoint/checkpoint.h"
#include "convnet/checkpoint/surgery.h"
#include "convnet/runtime/weights.h"
#include "python/bindings/bindings.h"

namespace convnet::python {

void bind_snapshot(py::module_& module) {
  using Sums = std::vector<std::pair<std::string, std::vector<double>>>;
  py::class_<CostReport>(module, "CostReport")
      .def(py::init([](const Sums& sums, Index cases) {
        CostReport report{{}, cases};
        for (const auto& [name, numbers] : sums) report.sums.push_back({name, numbers});
        return report;
      }))
      .def_readonly("cases", &CostReport::cases)
      .def_property_readonly("sums",
                             [](const CostReport& report) {
                               py::dict sums;
                               for (const CostReport::Entry& entry : report.sums)
                                 sums[py::str(entry.name)] = entry.numbers;
                               return sums;
                             })
      .def_property_readonly("diverged", [](const CostReport& report) { return report.diverged() != nullptr; })
      .def("__add__", [](CostReport sum, const CostReport& other) { return sum += other; });

  py::class_<Position>(module, "Position")
      .def(py::init<int, int>())
      .def_readonly("epoch", &Position::epoch)
      .def_readonly("batch", &Position::batch);

  py::class_<RunRecord::Entry>(module, "HistoryEntry")
      .def(py::init<Position, CostReport>())
      .def_readonly("position", &RunRecord::Entry::position)
      .def_readonly("costs", &RunRecord::Entry::costs);

  // Copies, where pybind11's default would be references into a vector that can grow.
  const auto history = [](auto member) { return [member](const RunRecord& record) { return record.*member; }; };
  const auto set_history = [](auto member) {
    return [member](RunRecord& record, std::vector<RunRecord::Entry> entries) { record.*member = std::move(entries); };
  };
  py::class_<RunRecord>(module, "RunRecord")
      .def_readwrite("position", &RunRecord::position)
      .def_property("train_history", history(&RunRecord::train_history), set_history(&RunRecord::train_history))
      .def_property("test_history", history(&RunRecord::test_history), set_history(&RunRecord::test_history))
      .def_property_readonly(  // of the batch after `position`
          "cases_done", [](const RunRecord& record) { return record.unfinished ? record.unfinished->state.done : 0; })
      .def_readwrite("class_names", &RunRecord::class_names)
      .def_readwrite("flags", &RunRecord::flags);

  py::class_<Snapshot>(module, "Snapshot")
      .def(py::init([](NetSpec spec, const std::vector<Sides>& inputs, const py::dict& tensors) {
        Snapshot snapshot;
        snapshot.spec = std::move(spec);
        snapshot.data = shapes_from(inputs);
        snapshot.tensors = state_from(tensors);
        return snapshot;
      }))
      .def_static("read", py::overload_cast<const std::filesystem::path&>(read_checkpoint),
                  py::call_guard<py::gil_scoped_release>())
      .def_static("from_bytes", [](std::string_view bytes) { return read_checkpoint(std::as_bytes(std::span(bytes))); })
      .def("to_bytes", [](const Snapshot& snapshot) { return py::bytes(checkpoint_bytes(snapshot)); })
      .def("graph", [](const Snapshot& snapshot) { return std::make_unique<Graph>(snapshot.spec, snapshot.data); })
      .def("set_inputs",
           [](Snapshot& snapshot, const std::vector<Sides>& inputs) { snapshot.data = shapes_from(inputs); })
      .def("check",
           [](const Snapshot& snapshot) { Weights::check_all(Graph(snapshot.spec, snapshot.data), snapshot.tensors); })
      .def("unshare_weights", unshare_weights)
      .def("conv_to_local", conv_to_local)
      .def_readwrite("spec", &Snapshot::spec)
      .def_readwrite("batch_size", &Snapshot::batch_size)
      .def_readonly("preprocessing", &Snapshot::preprocessing)
      .def_readwrite("seed", &Snapshot::seed)
      .def_readwrite("record", &Snapshot::record)
      .def_property_readonly("tensors", [](const Snapshot& snapshot) { return arrays_of(snapshot.tensors); });
}

}  // namespace convnet::python
