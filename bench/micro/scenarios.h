// The microbenchmarks, written once for any allocator. A Subject has a type Block and
//   Block allocate(size_t size, int stream);   void use(Block&, int stream);   void free(Block&);
// where `stream` is below kStreams. Each benchmark gets a new Subject, whose cache starts empty.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

namespace repage::micro {

inline constexpr int kStreams = 8;
inline constexpr size_t kKiB = 1 << 10;
inline constexpr size_t kMiB = 1 << 20;

// Keeps blocks of random sizes live, and replaces one at each step. Its choices are made beforehand and are
// the same for every Subject.
template <typename Subject>
class Churn {
 public:
  struct Shape {
    size_t blocks;
    size_t replaced;  // how many of them, evenly spread, are ever replaced
    size_t largest;   // sizes are log-uniform from 512 bytes up to this
  };

  Churn(Subject& subject, Shape shape, int stream = 0) : subject_(subject), stream_(stream) {
    std::mt19937_64 random(stream);
    std::uniform_real_distribution<double> exponent(9, std::log2(static_cast<double>(shape.largest)));
    const auto size = [&] { return static_cast<uint32_t>(std::exp2(exponent(random))); };
    steps_.resize(std::bit_ceil(std::max<size_t>(2 * shape.replaced, 1 << 14)));
    for (Step& step : steps_) step = {static_cast<uint32_t>(random() % shape.replaced), size()};
    blocks_.reserve(shape.blocks);
    while (blocks_.size() < shape.blocks) blocks_.push_back(subject.allocate(size(), stream));
    // Spread in the heap but together in this list, or its cache misses would be timed as the allocator's.
    for (size_t i = 0; i < shape.replaced; ++i)
      std::swap(blocks_[i], blocks_[i * (shape.blocks / shape.replaced)]);
  }

  ~Churn() {
    for (auto& block : blocks_) subject_.free(block);
  }

  // Two operations.
  void step() {
    const size_t mask = steps_.size() - 1;
    auto& block = blocks_[steps_[next_ & mask].slot];
    // Each pass pairs blocks with other sizes, so that the heap never repeats itself.
    const size_t size = steps_[(next_ + passes_) & mask].size;
    if ((++next_ & mask) == 0) ++passes_;
    subject_.free(block);
    block = subject_.allocate(size, stream_);
  }

  // Lets free space reach the state in which it will stay.
  void settle() {
    for (size_t i = 0; i < steps_.size(); ++i) step();
  }

 private:
  struct Step {
    uint32_t slot;
    uint32_t size;
  };

  Subject& subject_;
  int stream_;
  std::vector<Step> steps_;
  std::vector<typename Subject::Block> blocks_;
  size_t next_ = 0;
  size_t passes_ = 0;
};

// Google Benchmark's own columns are for one iteration; this one is for one call of the allocator.
inline void count_operations(benchmark::State& state, int in_each_iteration) {
  state.counters["per_operation"] = {static_cast<double>(state.iterations() * in_each_iteration),
                                     benchmark::Counter::kIsRate | benchmark::Counter::kInvert};
}

template <typename Subject>
void time_churn(benchmark::State& state, Subject& subject, typename Churn<Subject>::Shape shape) {
  Churn<Subject> churn(subject, shape, state.thread_index());
  churn.settle();
  while (state.KeepRunning()) churn.step();
  count_operations(state, 2);
}

template <typename Subject>
void cache_hit(benchmark::State& state) {
  Subject subject;
  const auto size = static_cast<size_t>(state.range(0));
  const auto allocate_and_free = [&] {
    auto block = subject.allocate(size, 0);
    subject.free(block);
  };
  allocate_and_free();
  while (state.KeepRunning()) allocate_and_free();
  count_operations(state, 2);
}

template <typename Subject>
void cache_hit_on_two_streams(benchmark::State& state) {
  Subject subject;
  const auto take_turns = [&] {
    for (const int stream : {0, 1}) {
      auto block = subject.allocate(state.range(0), stream);
      subject.free(block);
    }
  };
  take_turns();
  while (state.KeepRunning()) take_turns();
  count_operations(state, 4);
}

template <typename Subject>
void mixed_sizes(benchmark::State& state) {
  Subject subject;
  time_churn(state, subject, {1000, 1000, static_cast<size_t>(state.range(0))});
}

template <typename Subject>
void cross_stream_free(benchmark::State& state) {
  Subject subject;
  while (state.KeepRunning()) {
    auto block = subject.allocate(state.range(0), 0);
    subject.use(block, 1);
    subject.free(block);
  }
  count_operations(state, 3);
}

// A thousand blocks come and go among the others, as a step's tensors do among a model's.
template <typename Subject>
void live_blocks_few_replaced(benchmark::State& state) {
  Subject subject;
  time_churn(state, subject, {static_cast<size_t>(state.range(0)), 1000, 16 * kKiB});
}

// Any block may be next, so this one also measures the processor's caches running out.
template <typename Subject>
void live_blocks_any_replaced(benchmark::State& state) {
  Subject subject;
  const auto blocks = static_cast<size_t>(state.range(0));
  time_churn(state, subject, {blocks, blocks, 16 * kKiB});
}

// Each thread has a stream of its own on one allocator.
template <typename Subject>
struct Threads {
  static inline std::unique_ptr<Subject> subject;
  static void set_up(const benchmark::State& /*state*/) { subject = std::make_unique<Subject>(); }
  static void tear_down(const benchmark::State& /*state*/) { subject.reset(); }
  static void run(benchmark::State& state) { time_churn(state, *subject, {100, 100, kMiB}); }
};

template <typename Subject>
void register_scenarios(const std::string& subject) {
  const auto add = [&](const std::string& scenario, void (*function)(benchmark::State&)) {
    return benchmark::RegisterBenchmark((scenario + "/" + subject).c_str(), function);
  };
  add("cache_hit", cache_hit<Subject>)->ArgName("bytes")->RangeMultiplier(16)->Range(512, 256 * kMiB);
  add("cache_hit_on_two_streams", cache_hit_on_two_streams<Subject>)
      ->ArgName("bytes")
      ->Arg(4 * kKiB)
      ->Arg(16 * kMiB);
  add("mixed_sizes", mixed_sizes<Subject>)->ArgName("up_to")->Arg(kMiB)->Arg(64 * kMiB);
  add("threads", Threads<Subject>::run)
      ->Setup(Threads<Subject>::set_up)
      ->Teardown(Threads<Subject>::tear_down)
      ->ThreadRange(1, kStreams)
      ->UseRealTime();
  add("cross_stream_free", cross_stream_free<Subject>)->ArgName("bytes")->Arg(4 * kKiB)->Arg(16 * kMiB);
  // A set number of iterations, since each of the library's trial runs would build the heap again.
  for (auto* each : {add("live_blocks_few_replaced", live_blocks_few_replaced<Subject>),
                     add("live_blocks_any_replaced", live_blocks_any_replaced<Subject>)}) {
    each->RangeMultiplier(10)->Range(1000, Subject::kMostLiveBlocks)->Iterations(500'000);
  }
}

}  // namespace repage::micro
