// The training loop, its callbacks and its sources of data.
#include <unistd.h>

#include "convnet/convnet.h"
#include "convnet/data/window_loader.h"
#include "convnet/io/crc32.h"
#include "nvmatrix/copy.h"
#include "tests/support/nets.h"

namespace convnet {
namespace {

using namespace support;
using Words = std::vector<std::string>;
using Data = std::shared_ptr<const Dataset>;

const Sections kNet = {"fc type=fc outputs=4 inputs=images epsW=linear[base=0.1;tgtFactor=10]",
                       "drop type=dropout inputs=fc", "probs type=softmax inputs=drop",
                       "cost type=cost.logreg inputs=labels,probs"};

Data cases(Index count, Index window_bytes = 0) {
  const Dataset whole = make_data(count);
  std::vector<NVMatrix> matrices;
  matrices.reserve(whole.input_count());
  for (int i = 0; i < whole.input_count(); ++i) matrices.push_back(whole.input(i).view());
  return std::make_shared<Dataset>(std::move(matrices), DatasetOptions{.window_bytes = window_bytes});
}

// The weights, the optimiser's state and the history.
std::string bits_of(const Net& net) { return checkpoint_bytes(net.snapshot()); }

std::string name_of(Position position, bool test) {
  return concat(test ? "test " : "train ", position.epoch, '.', position.batch);
}

struct Diary : Callback {
  void on_batch_begin(Trainer&, Position position, double progress, Index) override {
    words.push_back(concat(name_of(position, false), " at ", progress));
  }
  void on_tested(Trainer&, const CostReport& costs) override { words.push_back(concat("tested ", costs.cases)); }
  std::optional<std::filesystem::path> on_save_point(Trainer&) override {
    words.emplace_back("save point");
    return std::nullopt;
  }
  void on_epoch_end(Trainer& trainer, const EpochReport& report) override {
    words.push_back(
        concat("epoch ", report.epoch, ": ", report.train.cases, ' ', report.test ? report.test->cases : 0));
    if (report.epoch == stop_after) trainer.stop();
  }

  Words words;
  int stop_after = 0;
};

Data numbered_batch(Position position, bool /*test*/) { return cases(10 + position.batch); }

TEST(Trainer, TellsOfBatchesTestsAndEpochsInOrder) {
  Net net = make_net(kNet, {});
  Words calls;
  ProviderSource source({1, 2}, {8, 9}, [&](Position position, bool test) {
    calls.push_back(name_of(position, test));
    return numbered_batch(position, test);
  });
  Diary diary;
  Trainer(net, source, {.last_epoch = 2, .test_freq = 3, .test_one = true}, {&diary}).run();
  EXPECT_EQ(diary.words, (Words{"train 1.1 at 0", "train 1.2 at 0.25", "epoch 1: 23 0", "train 2.1 at 0.5", "tested 18",
                                "save point", "train 2.2 at 0.75", "tested 37", "save point", "epoch 2: 23 37"}));
  EXPECT_EQ(calls, (Words{"train 1.1", "train 1.2", "train 2.1", "train 2.2", "test 2.8", "train 3.1", "test 2.8",
                          "test 2.9"}));
}

TEST(Trainer, OfMinibatchesThatComeOneByOneOnlyWholeEpochsAreSaved) {
  Net net = make_net(kNet, {});
  int calls = 0;
  const auto next = [&](bool test) -> Data {  // two to train on and two to test on, each pair with its end
    if (++calls == 14) throw DataError("torn");
    return calls % 3 == 0 ? nullptr : cases(test ? 2 : 3);
  };
  MinibatchSource source(next, 0, true);
  Diary diary;
  EXPECT_THROW(Trainer(net, source, {.last_epoch = 4}, {&diary}).run(), DataError);
  EXPECT_EQ(diary.words, (Words{"train 1.-1 at 0", "tested 4", "save point", "epoch 1: 6 4", "train 2.-1 at 0.25",
                                "tested 4", "save point", "epoch 2: 6 4", "train 3.-1 at 0.5"}));
  EXPECT_EQ(source.minibatch_count(), 2);
}

TEST(Trainer, ARunThatACallbackStoppedGoesOnAsIfUnbroken) {
  ProviderSource source({1, 2}, {8}, numbered_batch);
  const TrainerOptions options{.last_epoch = 3, .test_freq = 5};
  Net unbroken = make_net(kNet, {});
  Trainer(unbroken, source, options).run();
  Net net = make_net(kNet, {});
  Diary diary;
  diary.stop_after = 1;
  Trainer(net, source, options, {&diary}).run();
  EXPECT_EQ(net.record().position, (Position{1, 2}));
  EXPECT_EQ(diary.words.back(), "save point");
  Net resumed(net.snapshot(), {});
  Trainer(resumed, source, options).run();
  EXPECT_TRUE(bits_of(resumed) == bits_of(unbroken));
}

TEST(Trainer, TheShortWaysGiveItsBitsAndLoadNothingAhead) {
  struct Provider : BatchProvider {
    Data load(Position position, bool test) override {
      calls.push_back(name_of(position, test));
      return numbered_batch(position, test);
    }
    Words calls;
  } provider;
  const std::filesystem::path path = testing::TempDir() + concat("trainer-", getpid());
  CheckpointFolder folder(path);
  TrainObserver observer;
  Net adapted = make_net(kNet, {});
  train_batches(adapted, provider, {.train_batches = {1, 2}, .test_batches = {8}}, folder, observer);
  EXPECT_EQ(provider.calls, (Words{"train 1.1", "test 1.8", "train 1.2", "test 1.8"}));
  EXPECT_EQ(checkpoints_in(path), std::vector{path / "1.2.safetensors"});
  std::filesystem::remove_all(path);
  fit(adapted, *cases(20), nullptr, {.epochs = 2}, observer);

  Net net = make_net(kNet, {});
  ProviderSource batches({1, 2}, {8}, numbered_batch);
  Trainer(net, batches, {.shuffle = false}).run();
  ArraySource arrays(cases(20));
  Trainer(net, arrays, {.last_epoch = 3, .epochs_before = 1}).run();
  EXPECT_TRUE(bits_of(net) == bits_of(adapted));
}

TEST(ProviderSource, LoadsTheNextBatchWhileThisOneTrains) {
  struct WaitsForTheSecond : Callback {
    void on_trained(Trainer&, const CostReport&) override {
      EXPECT_EQ(loaded.wait_for(std::chrono::seconds(30)), std::future_status::ready);
    }
    std::promise<void> loading;
    std::future<void> loaded = loading.get_future();
  } callback;
  ProviderSource source({1, 2}, {}, [&](Position position, bool test) {
    if (position == Position{1, 2}) callback.loading.set_value();
    return numbered_batch(position, test);
  });
  Net net = make_net(kNet, {});
  Trainer(net, source, {}, {&callback}).run();
}

TEST(ProviderSource, AnErrorComesAtItsOwnBatchAndLeavesASavePoint) {
  ProviderSource source({1, 2}, {}, [](Position position, bool test) {
    if (position.batch == 2) throw DataError("it is rubbish");
    return numbered_batch(position, test);
  });
  Net net = make_net(kNet, {});
  Diary diary;
  EXPECT_THROW(Trainer(net, source, {.test_freq = 9}, {&diary}).run(), DataError);
  EXPECT_EQ(net.record().position, (Position{1, 1}));
  EXPECT_EQ(diary.words, (Words{"train 1.1 at 0", "save point"}));
}

TEST(ProviderSource, AWaitForAProviderThatHangsCanBeStopped) {
  std::promise<void> release;
  const auto hang = [released = release.get_future().share()](Position, bool) {
    released.wait();
    return Data();
  };
  ProviderSource source({1}, {}, hang, [] { throw std::runtime_error("Ctrl-C"); });
  EXPECT_THROW(source.load({1, 1}, false), std::runtime_error);
  EXPECT_THROW(source.close(), std::runtime_error);
  EXPECT_THROW(source.load({1, 1}, false), DataError);
  release.set_value();
}

class Streaming : public OnTarget {
 protected:
  static Net make() { return make_net(kNet, {.device = device(), .precision = "fp32"}); }
};

TEST_P(Streaming, GivesTheBitsOfResidentData) {
  for (const bool shuffle : {false, true}) {
    std::vector<std::string> bits;
    for (const Index window_bytes : {0, 1, 5000, 1 << 20}) {  // resident, then 1, 2 and all minibatches a window
      Net net = make();
      ArraySource source(cases(50, window_bytes), cases(31, window_bytes));
      Trainer(net, source, {.last_epoch = 2, .shuffle = shuffle}).run();
      bits.push_back(bits_of(net));
      EXPECT_TRUE(bits.back() == bits.front()) << window_bytes << ' ' << shuffle;
    }
  }
}

TEST_P(Streaming, GoesOnExactlyAfterAStopWithAWindowOnItsWay) {
  struct Interrupts : Callback {
    void on_poll(Trainer&, Index cases_done, bool) override {
      if (cases_done == 18) throw std::runtime_error("Ctrl-C");
    }
  } interrupts;
  ArraySource source(cases(50, 1));
  Net unbroken = make();
  Trainer(unbroken, source, {}).run();
  Net net = make();
  EXPECT_THROW(Trainer(net, source, {}, {&interrupts}).run(), std::runtime_error);
  EXPECT_EQ(net.step(), 2);
  Trainer(net, source, {}).run();
  EXPECT_TRUE(bits_of(net) == bits_of(unbroken));
}

TEST_P(Streaming, TheNextWindowIsGatheredOnAnotherThreadAndLeavesThisOneAlone) {
  std::vector<std::int32_t> values{10, 11, 12, 13, 14, 15};
  std::vector<NVMatrix> matrices;
  matrices.push_back(NVMatrix::wrap(values.data(), 6, 1));
  const Dataset data(std::move(matrices));
  const std::vector<std::int32_t> order{5, 3, 1, 0, 2};
  std::vector<std::thread::id> readers;
  const WindowLoader::Pass pass{&data, order, [&](int, Index count) {
                                  readers.push_back(std::this_thread::get_id());
                                  return std::vector<CaseRange>{{0, count}};
                                }};
  WindowLoader loader(context(), 2);
  const auto read = [&](const std::vector<NVMatrix>& window) {
    return nvmatrix::to_vector<std::int32_t>(context(), window.at(0));
  };
  EXPECT_EQ(read(loader.load(pass, {0, 2})), (std::vector{15, 13}));
  const std::vector<NVMatrix> second = loader.load(pass, {2, 2});
  loader.wait();
  EXPECT_EQ(read(second), (std::vector{11, 10}));
  ASSERT_EQ(readers.size(), 3);
  EXPECT_NE(readers[1], std::this_thread::get_id());
  EXPECT_NE(readers[2], std::this_thread::get_id());
}

const std::vector<Target> kBothDevices = {{Backend::kCpu, DType::kFloat32}, {Backend::kAuto, DType::kFloat32}};
RUN_ON(Streaming, kBothDevices);

TEST(Crc32, GivesTheStandardCheckValueInAnyPieces) {
  EXPECT_EQ(crc32("123456789"), 0xcbf43926);
  EXPECT_EQ(crc32("6789", crc32({}, crc32("12345"))), 0xcbf43926);
}

}  // namespace
}  // namespace convnet
