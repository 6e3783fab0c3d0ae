// What a miss costs among more and more of everything else. Each timed request moves 2 MiB of idle pages, or
// opens and grows a buffer.

#include "bench/micro/c_interface.h"
#include "bench/micro/scenarios.h"

namespace repage::micro {
namespace {

constexpr size_t kRequest = 2 * kMiB;
constexpr int kMisses = 400;

class Crowd {
 public:
  Crowd() {
    const repage_options options{sizeof options, 0, nullptr, "slack:0%"};
    check(repage_create(&options, &allocator_));
  }
  Crowd(const Crowd&) = delete;
  Crowd& operator=(const Crowd&) = delete;
  ~Crowd() {
    repage_destroy(allocator_);
    for (CUstream stream : streams_) call_driver<decltype(cuStreamDestroy)>("cuStreamDestroy_v2", stream);
  }

  void* allocate(size_t size, CUstream stream = nullptr, repage_pool* pool = nullptr) {
    const repage_request request{sizeof request, size, 0, stream, pool, 0};
    void* block = nullptr;
    check(repage_allocate_with(allocator_, &request, &block));
    return block;
  }

  // Leaves so many pages idle in the heap of small blocks, with a live block after every few.
  void add_idle_pages(int64_t count) {
    std::vector<void*> blocks;
    for (int64_t page = 0; page < count; ++page) {
      for (int half = 0; half < 2; ++half) blocks.push_back(allocate(kMiB));
      if (page % 8 == 7) allocate(kMiB), allocate(kMiB);
    }
    for (void* block : blocks) check(repage_free(allocator_, block));
  }
  // Each with a live block and a free one.
  void add_streams(int64_t count) {
    while (count-- > 0) allocate(kMiB + 512, streams_.emplace_back(new_stream()));
  }
  void add_pools(int64_t count) {
    for (repage_pool* pool = nullptr; count-- > 0; allocate(kKiB, nullptr, pool))
      check(repage_pool_create(allocator_, nullptr, &pool));
  }
  void add_buffers(int64_t count) {
    for (repage_buffer* buffer = nullptr; count-- > 0; check(repage_buffer_resize(buffer, kRequest, nullptr)))
      check(repage_buffer_create(allocator_, nullptr, 8 * kRequest, &buffer));
  }

  // Lets the allocator see what is idle, as it would have in a program that had run for a while.
  void settle() { check(repage_trim(allocator_, SIZE_MAX)); }

 private:
  repage_allocator* allocator_ = nullptr;
  std::vector<CUstream> streams_;
};

template <void (Crowd::*kAdd)(int64_t), bool kOpensBuffers = false>
void miss(benchmark::State& state) {
  std::unique_ptr<Crowd> crowd;
  while (state.KeepRunning()) {
    state.PauseTiming();
    crowd.reset();
    crowd = std::make_unique<Crowd>();
    (*crowd.*kAdd)(state.range(0));
    if (kAdd != &Crowd::add_idle_pages) crowd->add_idle_pages(kMisses);
    crowd->settle();
    state.ResumeTiming();
    if (kOpensBuffers) crowd->add_buffers(kMisses);
    for (int i = 0; i < kMisses && !kOpensBuffers; ++i) crowd->allocate(kRequest);
  }
  count_operations(state, kMisses);
}

}  // namespace

void register_misses() {
  const auto add = [](const std::string& name, void (*function)(benchmark::State&), int64_t few) {
    benchmark::RegisterBenchmark(name.c_str(), function)->Arg(few)->Arg(10 * few)->Iterations(10);
  };
  add("miss_among_idle_pages", miss<&Crowd::add_idle_pages>, 512);
  add("miss_among_streams", miss<&Crowd::add_streams>, 50);
  add("miss_among_pools", miss<&Crowd::add_pools>, 100);
  add("miss_among_buffers", miss<&Crowd::add_buffers>, 400);
  add("miss_of_a_new_buffer_among_buffers", miss<&Crowd::add_buffers, true>, 400);
}

}  // namespace repage::micro
