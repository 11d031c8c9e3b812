// Trains a net on 24x24 crops of CIFAR-10's binary files, and saves it.
//
//   train_cifar cifar10-11pct.cfg cifar-10-batches-bin 520 model.safetensors [params.cfg]
#include <convnet/convnet.h>

#include <fstream>
#include <iostream>

namespace {

using namespace convnet;

constexpr ImageShape kImage{3, 32, 32};
constexpr int kCrop = 24;
constexpr Index kRecordBytes = 1 + 3 * 32 * 32;  // the label, and then the pixels

std::shared_ptr<Dataset> read_cifar(const std::filesystem::path& folder, const std::vector<std::string>& names) {
  auto bytes = std::make_shared<std::vector<char>>();
  for (const std::string& name : names) {
    std::ifstream file(folder / name, std::ios::binary);
    bytes->insert(bytes->end(), std::istreambuf_iterator<char>(file), {});
    if (!file || std::ssize(*bytes) % kRecordBytes != 0)
      throw DataError(folder / name, " is missing, or is not CIFAR-10");
  }
  const NVMatrix records = NVMatrix::wrap(bytes->data(), std::ssize(*bytes) / kRecordBytes, kRecordBytes, kRecordBytes,
                                          DType::kUInt8, Device::cpu(), bytes);
  std::vector<NVMatrix> inputs;
  inputs.push_back(records.slice_cols(1, kRecordBytes));
  inputs.push_back(records.slice_cols(0, 1));
  return std::make_shared<Dataset>(std::move(inputs));
}

Preprocessing random_crops() {
  Preprocessing preprocessing;
  preprocessing.transform = {.stored = kImage, .crop = {kCrop, kCrop}, .random_crop = true, .random_flip = true};
  preprocessing.mean.assign(preprocessing.output().size(), 120);  // about the mean pixel
  return preprocessing;
}

struct PrintErrors final : Callback {
  void on_tested(Trainer& /*trainer*/, const CostReport& costs) override {
    std::cout << "test error " << costs.sums.at(0).numbers.at(1) / static_cast<double>(costs.cases) << '\n';
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5 && argc != 6) throw ConfigError("usage: train_cifar LAYERS FOLDER EPOCHS CHECKPOINT [PARAMS]");
  const auto [device, notice] = nvmatrix::auto_device();
  if (!notice.empty()) std::cerr << notice << '\n';

  const NetSpec spec = read_config(IniFile::read(argv[1]), argc == 6 ? IniFile::read(argv[5]) : IniFile());
  Net net(spec, {{random_crops().output()}, Shape::flat(1)}, {.run = {.device = device}});
  net.set_preprocessing(random_crops());

  const auto training = read_cifar(
      argv[2], {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin", "data_batch_5.bin"});
  ArraySource source(training, read_cifar(argv[2], {"test_batch.bin"}));
  PrintErrors printer;
  Trainer(net, source, {.last_epoch = std::stoi(argv[3])}, {&printer}).run();
  net.save(argv[4]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
