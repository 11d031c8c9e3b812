// Data sets whose images stay in their files.
#include <cstring>

#include "convnet/data/image_stream.h"
#include "convnet/data/nvjpeg.h"
#include "convnet/data/plain_jpeg.h"
#include "convnet/io/tar_index.h"
#include "nvmatrix/copy.h"
#include "python/bindings/bindings.h"

namespace convnet::python {
namespace {

using Corners = std::array<float, 4>;
using Decode = std::function<py::array(Index image, std::optional<RandomBox> box)>;

Corners corners_of(const ImageBox& box) { return {box.left, box.top, box.right, box.bottom}; }

std::shared_ptr<ImageFiles> make_files(std::vector<std::string> paths, const std::optional<py::array_t<Index>>& members,
                                       std::array<int, 3> shape, const std::string& dtype, Decode decode, int threads) {
  auto files = std::make_shared<ImageFiles>();
  files->paths = std::move(paths);
  for (Index i = 0; members && i < members->shape(0); ++i) {
    const ImageFiles::Member member{members->at(i, 0), members->at(i, 1), members->at(i, 2)};
    if (member.path < 0 || member.path >= std::ssize(files->paths)) throw DataError("image ", i, " is in no file");
    files->members.push_back(member);
  }
  files->found_whole = std::vector<std::atomic<bool>>(files->count());
  files->shape = {shape[0], shape[1], shape[2]};
  files->shape.validate();
  files->dtype = nvmatrix::parse_dtype(dtype);
  files->threads = threads;
  files->while_waiting = [] { check_signals(); };
  files->decode_on_host = [decode = std::move(decode)](Index image, const std::optional<RandomBox>& box,
                                                       const NVMatrix& row) {
    const py::gil_scoped_acquire acquire;
    const NVMatrix pixels = view_of(decode(image, box).reshape({1, -1}));
    if (pixels.size() != row.size() || pixels.dtype() != row.dtype())
      throw DataError("image ", image, " was decoded as ", pixels, ", and not as ", row);
    std::memcpy(row.bytes(), pixels.bytes(), row.size() * size_of(row.dtype()));
  };
  return files;
}

// One row for each, as a net on that device is given them.
py::array read_images(const ImageFiles& files, const std::vector<std::int32_t>& images, const std::string& device,
                      const std::optional<RandomBoxes>& boxes) {
  for (const std::int32_t image : images) {
    if (image < 0 || image >= files.count()) throw DataError("there is no image ", image, " among ", files.count());
  }
  Context context(Device::parse(device));
  const Index window = ImageStream::window_cases(context.device(), files, 1);
  const ImageStream::Pass pass{&files, images, {0, std::ssize(images)}, window, 1, boxes, {}};
  const NVMatrix all = NVMatrix::dense(std::ssize(images), pass.shape().size(), files.dtype);
  {
    const py::gil_scoped_release release;
    ImageStream stream(context.device());
    stream.start(pass);
    for (Index first = 0; first < all.rows(); first += window)
      nvmatrix::copy(context, stream.next(), all.slice_rows(first, std::min(first + window, all.rows())));
  }
  return array_of(all);
}

py::array resize_box(const py::array& rgb_rows, Corners box, std::array<int, 3> sides, const std::string& device) {
  Context context(Device::parse(device));
  const ImageShape shape{sides[0], sides[1], sides[2]};
  const NVMatrix image = nvmatrix::clone(context, view_of(rgb_rows));
  const NVMatrix narrowed = NVMatrix::dense(image.rows(), shape.width, DType::kInt32, context.device());
  const NVMatrix result(1, shape.size(), DType::kUInt8, context.device());
  const BoxResize resize{image.data<std::uint8_t>(),
                         image.stride(),
                         {static_cast<int>(image.rows()), static_cast<int>(image.cols() / 3)},
                         {box[0], box[1], box[2], box[3]},
                         static_cast<std::uint32_t*>(narrowed.bytes()),
                         result.data<std::uint8_t>()};
  const NVMatrix table = nvmatrix::clone(context, nvmatrix::bytes_of(&resize));
  resize_boxes(context, static_cast<const BoxResize*>(table.bytes()), 1, shape);
  const NVMatrix on_host = NVMatrix::dense(1, shape.size(), DType::kUInt8);
  nvmatrix::copy(context, result, on_host);
  return array_of(on_host);
}

void bind_boxes(py::module_& module) {
  py::class_<RandomBox>(module, "RandomBox")
      .def_property_readonly("size", [](const RandomBox& box) { return std::pair(box.target.x, box.target.y); })
      .def("corners", [](const RandomBox& box, int width, int height) { return corners_of(box.in({height, width})); });
  py::class_<RandomBoxes>(module, "RandomBoxes")
      .def(py::init([](std::uint64_t seed, float least_area, int width, int height) {
        return RandomBoxes{seed, 0, least_area, {height, width}};
      }))
      .def("at", [](const RandomBoxes& boxes, Index place) { return boxes.at(place, 1); });
  module.def("centre_box", [](std::array<int, 2> image, std::array<int, 2> target) {
    return corners_of(centre_box({image[1], image[0]}, {target[1], target[0]}));
  });
  module.def("resize_box", resize_box);
}

}  // namespace

void bind_image_files(py::module_& module) {
  bind_boxes(module);
  py::enum_<Decoder>(module, "Decoder")
      .value("auto", Decoder::kAuto)
      .value("hardware", Decoder::kHardware)
      .value("hybrid", Decoder::kHybrid)
      .value("host", Decoder::kHost);
  py::enum_<Fit>(module, "Fit").value("crop", Fit::kCrop).value("stretch", Fit::kStretch).value("pad", Fit::kPad);
  module.def("suggest_nvjpeg", suggest_nvjpeg);
  module.def("nvjpeg_file", nvjpeg_file);
  py::class_<DecoderChoice>(module, "DecoderChoice")
      .def_readonly("decoder", &DecoderChoice::decoder)
      .def_readonly("reason", &DecoderChoice::reason);
  module.def(
      "choose_decoder",
      [](const std::string& device, Decoder wanted) { return choose_decoder(Device::parse(device), wanted); },
      py::call_guard<py::gil_scoped_release>());
  module.def("plain_jpeg_size", [](std::string_view file) {
    const std::optional<PlainJpeg> jpeg = as_plain_jpeg(file);
    return jpeg && is_whole(jpeg->scan) ? std::optional(std::pair(jpeg->size.x, jpeg->size.y)) : std::nullopt;
  });
  module.def("index_tar", [](const std::filesystem::path& path) {
    std::vector<TarMember> members;
    {
      const py::gil_scoped_release release;
      members = index_tar(path);
    }
    py::list rows;
    for (const auto& [name, offset, bytes] : members) rows.append(py::make_tuple(py::bytes(name), offset, bytes));
    return rows;
  });

  py::class_<ImageFiles, std::shared_ptr<ImageFiles>>(module, "ImageFiles")
      .def(py::init(&make_files), "paths"_a, "members"_a, "shape"_a, "dtype"_a, "decode"_a, "threads"_a)
      .def_readwrite("decoder", &ImageFiles::decoder)
      .def_readwrite("fit", &ImageFiles::fit)
      .def_readonly("threads", &ImageFiles::threads)
      .def("suits_gpu", &ImageFiles::suits_gpu)
      .def("read", read_images, "images"_a, "device"_a, "boxes"_a = py::none())
      .def("tally",
           [](const ImageFiles& files) {
             const ImageFiles::Tally& t = files.tally;
             return std::tuple(t.on_gpu.load(), t.on_host.load(), t.seconds.load(), t.seconds_waited.load());
           })
      .def("dataset", [](std::shared_ptr<ImageFiles> files, const std::vector<py::array>& others) {
        std::vector<NVMatrix> matrices(1);
        for (const py::array& array : others) matrices.push_back(view_of(array));
        DatasetOptions options;
        options.image_files = std::move(files);
        return std::make_shared<Dataset>(std::move(matrices), std::move(options));
      });
}

}  // namespace convnet::python
