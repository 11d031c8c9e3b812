// Data sets and preprocessing.
#include <array>

#include "python/bindings/bindings.h"

namespace convnet::python {
namespace {

using Basis = std::array<std::array<float, 3>, 3>;
using ViewTuple = std::tuple<int, int, bool>;

Preprocessing make_preprocessing(std::array<int, 3> shape, std::array<int, 2> crop, std::vector<float> mean,
                                 float scale, float shift, bool random_crop, bool random_flip, bool even_border,
                                 float color_noise, const Basis& color_basis, const std::vector<ViewTuple>& views) {
  Preprocessing made{{{shape[0], shape[1], shape[2]},
                      {crop[0], crop[1]},
                      random_crop,
                      random_flip,
                      even_border,
                      scale,
                      shift,
                      color_noise},
                     std::move(mean),
                     {}};
  std::memcpy(&made.transform.colour_basis, color_basis.data(), sizeof color_basis);
  for (const auto& [y, x, flip] : views) made.views.push_back({y, x, flip});
  made.validate();
  return made;
}

// The arguments that would make it again.
py::dict fields_of(const Preprocessing& preprocessing) {
  const cudaconv::ImageTransform& t = preprocessing.transform;
  std::vector<ViewTuple> views;
  views.reserve(preprocessing.views.size());
  for (const cudaconv::View& view : preprocessing.views) views.emplace_back(view.y, view.x, view.flip);
  return py::dict("shape"_a = py::make_tuple(t.stored.channels, t.stored.height, t.stored.width),
                  "crop"_a = py::make_tuple(t.crop.y, t.crop.x), "mean"_a = preprocessing.mean, "scale"_a = t.scale,
                  "shift"_a = t.shift, "random_crop"_a = t.random_crop, "random_flip"_a = t.random_flip,
                  "even_border"_a = t.even_border, "color_noise"_a = t.colour_noise,
                  "color_basis"_a = nvmatrix::bit_cast<Basis>(t.colour_basis), "views"_a = views);
}

}  // namespace

void bind_data(py::module_& module) {
  py::class_<Dataset, std::shared_ptr<Dataset>>(module, "Dataset")
      .def(py::init([](const std::vector<std::optional<py::array>>& arrays, bool stays_on_device,
                       const std::optional<py::array>& image_sizes, int views) {
             const auto matrix = [](const std::optional<py::array>& array) {
               return array ? view_of(*array) : NVMatrix();
             };
             std::vector<NVMatrix> matrices;
             matrices.reserve(arrays.size());
             for (const auto& array : arrays) matrices.push_back(matrix(array));
             return std::make_shared<Dataset>(std::move(matrices),
                                              DatasetOptions{stays_on_device, matrix(image_sizes), views});
           }),
           "arrays"_a, "stays_on_device"_a, "image_sizes"_a = py::none(), "views"_a = 1)
      .def_property_readonly("cases", &Dataset::cases)
      .def("image_sizes",
           [](const Dataset& data) {
             return data.image_sizes().size() > 0 ? std::optional(array_of(data.image_sizes())) : std::nullopt;
           })
      .def("first",
           [](const Dataset& data, Index cases) {
             std::vector<NVMatrix> matrices;
             for (const NVMatrix& matrix : data.matrices())
               matrices.push_back(matrix.slice_rows(0, std::min(cases, matrix.rows())));
             DatasetOptions options{false, std::move(matrices.back()), data.views()};
             matrices.pop_back();
             return std::make_shared<Dataset>(std::move(matrices), std::move(options));
           })
      .def("input", [](const Dataset& data, int index) {
        if (index >= data.input_count()) throw DataError("the data has no input ", index);
        return array_of(data.input(index));
      });

  py::class_<Preprocessing>(module, "Preprocessing").def(py::init(&make_preprocessing)).def("fields", fields_of);
}

}  // namespace convnet::python
