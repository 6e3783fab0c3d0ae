// repage::OnnxSession under an unmodified ONNX Runtime. It runs in the folder that holds the models. Streams
// finish only when waited for, and the simulator ends the process at any race or use of unmapped memory.
#include <gtest/gtest.h>

#include <array>
#include <optional>
#include <repage/onnxruntime.hpp>
#include <string>
#include <thread>
#include <vector>

#include "simulator/control.h"

namespace {

constexpr std::size_t kMiB = 1 << 20;
constexpr std::int64_t kWidth = 256;

class Sessions : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(allocator.stats().live_bytes, 0U);
    EXPECT_EQ(sim_read_counters().rejected_calls, 0U) << sim_last_rejection();
  }

  static Ort::SessionOptions on_gpu(const std::unordered_map<std::string, std::string>& settings = {}) {
    Ort::CUDAProviderOptions cuda;
    cuda.Update(settings);
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(1).AppendExecutionProvider_CUDA_V2(*cuda);
    return options;
  }

  repage::OnnxSession open(const repage::Pool& pool, const char* model = "attention.onnx") {
    return {pool, env, model, on_gpu()};
  }

  // Leaves the output on the device, and with `wait` false, the run's kernels unfinished.
  static Ort::Value run(Ort::Session& session, std::int64_t tokens, bool wait = true) {
    const std::array<std::int64_t, 3> shape{2, tokens, kWidth};
    const auto input = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), 3);
    Ort::IoBinding binding(session);
    binding.BindInput("x", input);
    binding.BindOutput("y", device_memory());
    Ort::RunOptions options;
    options.AddConfigEntry("disable_synchronize_execution_providers", wait ? "0" : "1");
    session.Run(options, binding);
    return std::move(binding.GetOutputValues().front());
  }

  static Ort::MemoryInfo device_memory() { return {"Cuda", OrtDeviceAllocator, 0, OrtMemTypeDefault}; }

  static Ort::Value on_device(const repage::Block& block, std::int64_t tokens) {
    const std::array<std::int64_t, 3> shape{2, tokens, kWidth};
    return Ort::Value::CreateTensor(device_memory(), static_cast<float*>(block.data()), 2 * tokens * kWidth,
                                    shape.data(), 3);
  }

  static inline Ort::Env& env = *new Ort::Env(ORT_LOGGING_LEVEL_FATAL);  // The provider is gone at exit.
  const repage::Allocator allocator{0, "limit:128MiB,validate:on"};
};

TEST_F(Sessions, EachModelHasItsPoolAndNoArena) {
  const repage::Pool first = allocator.make_pool("first"), second = allocator.make_pool("second");
  repage::OnnxSession one = open(first), two = open(second);
  EXPECT_EQ(first.stats().live_bytes, kWidth * kWidth * sizeof(float));
  run(two, 1024);
  EXPECT_EQ(first.stats().peak_live_bytes, first.stats().live_bytes);
  EXPECT_GT(second.stats().peak_live_bytes, 8 * kMiB);
  EXPECT_EQ(sim_read_counters().live_allocations, 0U);
}

// Each session has a stream of its own. An adapter that ignored streams would give one's memory to the other.
TEST_F(Sessions, UnfinishedRunsDoNotShareMemory) {
  for (const char* model : {"attention.onnx", "scratch.onnx"}) {
    const repage::Pool& pool = allocator.default_pool();
    const repage::Block input = pool.allocate(4 * kMiB, nullptr);
    const std::array<repage::Block, 2> outputs{pool.allocate(4 * kMiB, nullptr),
                                               pool.allocate(4 * kMiB, nullptr)};
    std::array<repage::OnnxSession, 2> sessions{open(pool, model), open(pool, model)};
    Ort::RunOptions options;
    options.AddConfigEntry("disable_synchronize_execution_providers", "1");
    const char *input_name = "x", *output_name = "y";
    const std::uint64_t waits = sim_read_counters().device_syncs;
    for (int turn = 0; turn < 24; ++turn) {
      const std::int64_t tokens = 64 << (turn / 2 % 4);
      const Ort::Value x = on_device(input, tokens);
      Ort::Value y = on_device(outputs.at(turn % 2), tokens);
      sessions.at(turn % 2).Run(options, &input_name, &x, 1, &output_name, &y, 1);
    }
    EXPECT_EQ(sim_read_counters().device_syncs, waits);
  }
}

TEST_F(Sessions, ARunReusesTheMemoryOfAnotherModelsFinishedRun) {
  const repage::Pool weights = allocator.make_pool("weights");
  repage::OnnxSession one = open(weights), two = open(weights);
  for (repage::OnnxSession* session : {&one, &two}) session->run_in(allocator.default_pool());
  run(one, 1024);
  sim_finish_all();
  const std::uint64_t held = allocator.stats().held_bytes;
  run(two, 1024);
  EXPECT_LE(allocator.stats().held_bytes, held + 2 * kMiB);
  EXPECT_EQ(weights.stats().peak_live_bytes, weights.stats().live_bytes);
  EXPECT_THROW(one.run_in(repage::Allocator().default_pool()), repage::Error);
}

TEST_F(Sessions, ThreadsShareASession) {
  repage::OnnxSession session = open(allocator.default_pool(), "scratch.onnx");
  std::vector<std::jthread> threads;
  for (int first = 1; first <= 4; ++first) {
    threads.emplace_back([&session, first] {
      // Not through a binding, which copies its input on one of the session's streams and runs on any.
      const char *input_name = "x", *output_name = "y";
      for (std::int64_t step = first; step < 24; ++step) {
        const std::array<std::int64_t, 3> shape{2, 32 * step, kWidth};
        const auto x = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), 3);
        session.Run(Ort::RunOptions(), &input_name, &x, 1, &output_name, 1);
      }
    });
  }
}

TEST_F(Sessions, ARunThatDoesNotFitIsExplainedAndChangesNothing) {
  const repage::Pool pool = allocator.make_pool("small", 16 * kMiB);
  repage::OnnxSession session = open(pool);
  try {
    run(session, 2048);
    ADD_FAILURE();
  } catch (const Ort::Exception& error) {
    EXPECT_NE(std::string(error.what()).find("over budget: pool 'small'"), std::string::npos) << error.what();
  }
  run(session, 256);
}

TEST_F(Sessions, AModelThatFailsToLoadLeavesTheEnvironmentUsable) {
  EXPECT_THROW(repage::OnnxSession(allocator.default_pool(), env, "bytes", 5, on_gpu()), Ort::Exception);
  EXPECT_THROW(open(allocator.make_pool("tiny", 512)), Ort::Exception);
  repage::OnnxSession session = open(allocator.default_pool());
  run(session, 8);
}

TEST_F(Sessions, AModelSleepsAndWakes) {
  const repage::Pool pool = allocator.make_pool("model");
  repage::OnnxSession session = open(pool);
  run(session, 512, false);
  pool.sleep();
  allocator.trim();
  EXPECT_EQ(allocator.stats().held_bytes, 0U);
  pool.wake();
  run(session, 512);
}

TEST_F(Sessions, OutputsOutliveTheirSessionAndItsMemoryIsReused) {
  std::vector<Ort::Value> outputs;
  for (int model = 0; model < 6; ++model) {
    repage::OnnxSession session = open(allocator.make_pool(std::to_string(model)));
    outputs.push_back(run(session, 2048, false));
  }
  EXPECT_EQ(allocator.stats().live_bytes, 6 * 4 * kMiB);
}

TEST_F(Sessions, ACapturedRunKeepsItsMemory) {
  const repage::Block input = allocator.allocate(2 * kMiB, nullptr),
                      output = allocator.allocate(2 * kMiB, nullptr);
  repage::OnnxSession session(allocator.default_pool(), env, "attention.onnx",
                              on_gpu({{"enable_cuda_graph", "1"}}));
  Ort::IoBinding binding(session);
  binding.BindInput("x", on_device(input, 1024));
  binding.BindOutput("y", on_device(output, 1024));
  const std::uint64_t before = sim_calls("cuGraphLaunch");
  for (int replay = 0; replay < 3; ++replay) {
    session.Run(Ort::RunOptions(), binding);
    allocator.trim();
  }
  EXPECT_GE(sim_calls("cuGraphLaunch"), before + 2);
}

TEST_F(Sessions, EveryFailureToGetMemoryEndsOneRunAtMost) {
  repage::OnnxSession session = open(allocator.default_pool(), "scratch.onnx");
  for (const char* call : {"cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuEventRecord", "cuEventQuery"}) {
    for (int nth = 1; nth <= 3; ++nth) {
      allocator.trim();
      sim_fail(call, nth, cudaErrorUnknown, 1);
      try {
        run(session, 1024);
      } catch (const Ort::Exception&) {
        EXPECT_EQ(sim_faults_fired(), 1U);
      }
      sim_clear_faults();
      run(session, 1024);
    }
  }
}

}  // namespace
