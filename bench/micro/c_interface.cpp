// The microbenchmarks through the C interface, and the size of the allocator's bookkeeping.
#include <unistd.h>

#include <array>
#include <fstream>

#include "bench/micro/c_interface.h"
#include "bench/micro/main.h"
#include "bench/micro/scenarios.h"

namespace repage::micro {
namespace {

std::array<CUstream, kStreams> create_streams() {
  std::array<CUstream, kStreams> streams{};
  std::ranges::generate(streams, new_stream);
  return streams;
}

class CInterface {
 public:
  using Block = void*;
  static constexpr int kMostLiveBlocks = 1'000'000;

  CInterface() {
    check(repage_create(nullptr, &allocator_));
    static const auto streams = create_streams();
    streams_ = streams;
  }
  ~CInterface() { repage_destroy(allocator_); }

  Block allocate(size_t size, int stream) {
    void* block = nullptr;
    check(repage_allocate(allocator_, size, streams_[stream], &block));
    return block;
  }
  void use(Block block, int stream) { check(repage_record_stream(allocator_, block, streams_[stream])); }
  void free(Block block) { check(repage_free(allocator_, block)); }

  double metadata_bytes() const {
    repage_stats stats{};
    stats.struct_size = sizeof stats;
    check(repage_get_stats(allocator_, &stats));
    return static_cast<double>(stats.metadata_bytes);
  }

 private:
  repage_allocator* allocator_ = nullptr;
  std::array<CUstream, kStreams> streams_{};
};

// The kernel's count, as a check on the allocator's own.
double resident_bytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

// Blocks are replaced at random, so the figures include the records of the gaps between them.
void metadata(benchmark::State& state) {
  const auto blocks = static_cast<size_t>(state.range(0));
  CInterface subject;
  Churn<CInterface> churn(subject, {blocks, blocks, 16 * kKiB});
  churn.settle();
  churn.settle();
  const double before = subject.metadata_bytes();
  const double resident_before = resident_bytes();
  while (state.KeepRunning()) churn.step();
  state.counters["bytes_per_block"] = subject.metadata_bytes() / static_cast<double>(blocks);
  state.counters["growth"] = subject.metadata_bytes() / before;
  state.counters["resident_growth"] = resident_bytes() / resident_before;
}

}  // namespace

void register_benchmarks() {
  register_scenarios<CInterface>("repage_c");
  register_misses();
  register_stalls();
  constexpr int kStepsInTenMillionOperations = 5'000'000;
  benchmark::RegisterBenchmark("metadata/repage_c", metadata)
      ->RangeMultiplier(10)
      ->Range(10'000, CInterface::kMostLiveBlocks)
      ->Iterations(kStepsInTenMillionOperations);
}

}  // namespace repage::micro
