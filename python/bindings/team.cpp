// The ranks of a run.
#include "convnet/comm/backends.h"
#include "python/bindings/bindings.h"

namespace convnet::python {
namespace {

// The watchdog calls it from a thread of its own.
Board board_of(const py::object& object) {
  const std::shared_ptr<py::object> board(new py::object(object), [](py::object* held) {
    const py::gil_scoped_acquire acquire;
    delete held;
  });
  return {[board](const std::string& bytes) {
            const py::gil_scoped_acquire acquire;
            return board->attr("share")(py::bytes(bytes)).cast<std::string>();
          },
          [board] {
            const py::gil_scoped_acquire acquire;
            board->attr("announce")();
          },
          [board] {
            const py::gil_scoped_acquire acquire;
            return board->attr("announced")().cast<Ranks>();
          }};
}

}  // namespace

void bind_team(py::module_& module) {
  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  module.def("suggest_nccl", suggest_nccl);
  module.def("nccl_file", nccl_file);
  module.def("mpi_file", mpi_file);
  py::class_<Team, std::shared_ptr<Team>>(module, "Team")
      .def_static("alone", &Team::alone)
      .def_static(
          "from_mpi",
          [](const std::string& device, double timeout) { return Team::from_mpi(Device::parse(device), timeout); },
          WithoutGil())
      .def_static("from_board",
                  [](const std::string& device, int rank, int size, const py::object& object, double timeout) {
                    const Board board = board_of(object);
                    const py::gil_scoped_release release;
                    return Team::from_board(Device::parse(device), rank, size, board, timeout);
                  })
      .def_property_readonly("rank", &Team::rank)
      .def_property_readonly("size", &Team::size)
      .def_property_readonly("device", [](const Team& team) { return concat(team.device()); })
      .def("together", &Team::together, WithoutGil())
      .def("require_same", &Team::require_same, WithoutGil())
      .def("sum", py::overload_cast<std::vector<double>>(&Team::sum), WithoutGil())
      .def("text_of", &Team::text_of, WithoutGil())
      .def("bytes_of",
           [](Team& team, int root, std::string bytes) {
             {
               const py::gil_scoped_release release;
               bytes = team.text_of(root, std::move(bytes));
             }
             return py::bytes(bytes);
           })
      .def("leave", &Team::leave, WithoutGil());
}

}  // namespace convnet::python
