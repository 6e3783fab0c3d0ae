// replay_requests repage|arena|shrinking|exact WORKERS MODEL...
//
// Sends requests to the example server's engine, on the simulated device, and prints what they cost as JSON.
// Each line of the input is a request: the index of a model, the number of texts, and their length.
// compare.py runs it.
#include <atomic>
#include <cstdio>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "examples/inference_server/engine.h"
#include "simulator/control.h"

namespace {

struct Request {
  std::size_t model, texts, length;
};

Options options_from(const std::vector<std::string>& words) {
  const std::map<std::string, Memory> memories{{"repage", Memory::kRepage},
                                               {"arena", Memory::kArena},
                                               {"shrinking", Memory::kShrinkingArena},
                                               {"exact", Memory::kExactShrinkingArena}};
  Options options;
  options.memory = memories.at(words.at(1));
  options.workers = std::stoi(words.at(2));
  for (std::size_t i = 3; i < words.size(); ++i)
    options.models.push_back({"model" + std::to_string(i), words[i]});
  return options;
}

// Returns how many did not fit.
int send(Engine& engine, const std::vector<Request>& requests, const Options& options) {
  std::atomic<std::size_t> next = 0;
  std::atomic<int> failed = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < requests.size(); i = next++) {
      const Texts texts(requests[i].texts, std::vector<std::int64_t>(requests[i].length, 1));
      try {
        engine.encode(*engine.models().at(requests[i].model), texts);
      } catch (const DoesNotFit&) {
        ++failed;
      } catch (const std::exception&) {
        // When several threads run out of an arena at once, ONNX Runtime's message may lose its cause.
        if (options.memory == Memory::kRepage) throw;
        ++failed;
      }
    }
  };
  std::vector<std::jthread> threads(options.workers);
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  return failed;
}

}  // namespace

int main(int count, char** words) try {
  const Options options = options_from({words, words + count});
  std::vector<Request> requests;
  for (Request each{}; std::cin >> each.model >> each.texts >> each.length;) requests.push_back(each);

  Engine engine(options);
  if (!engine.failures().empty()) throw std::runtime_error(engine.failures().begin()->second);
  sim_reset_counters();
  const int failed = send(engine, requests, options);
  const sim_counters cost = sim_read_counters();

  std::uint64_t sleeps = 0;
  for (const auto& model : engine.models()) sleeps += model->sleeps();
  std::printf(R"({"peak_bytes": %lu, "peak_live_bytes": %lu, "driver_us": %.0f, "device_waits": %lu, )"
              R"("failed": %d, "retries": %lu, "sleeps": %lu})"
              "\n",
              cost.peak_device_bytes, engine.allocator().stats().peak_live_bytes, cost.modelled_us,
              cost.device_syncs, failed, engine.retries(), sleeps);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "replay_requests: %s\n", error.what());
  return 1;
}
