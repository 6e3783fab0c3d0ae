// What the soak leaves out, side by side for TSan: every place where the allocator drops its lock, takes a
// second one, or takes none.

#include <array>
#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "tests/allocator/support/card.h"

namespace repage::test {
namespace {

repage_allocator* allocator = nullptr;
repage_pool* shared_sleeper = nullptr;
repage_buffer* buffer = nullptr;
CUstream buffer_stream = nullptr;
std::atomic<void*> evictable{nullptr};
std::atomic<int> open_sources{0};

void* try_block(size_t size, CUstream stream, repage_pool* pool = nullptr, uint64_t flags = 0) {
  const repage_request request{sizeof request, size, 0, stream, pool, flags};
  void* block = nullptr;
  if (fits(repage_allocate_with(allocator, &request, &block)))
    ok(sim_launch_write(stream, raw(block), size, 0));
  return block;
}

int evict(void* /*user*/, repage_pool* /*over_budget*/, size_t /*shortfall*/) {
  void* block = evictable.exchange(nullptr);
  return block && repage_free(allocator, block) == REPAGE_OK;
}

void crowd(CUstream stream) { ok(repage_free(allocator, evictable.exchange(try_block(40 * kMiB, stream)))); }

void use_own_source(CUstream stream) {
  repage_fw_pool_options options{};
  options.kind = REPAGE_POOL_PLAIN;
  options.allocate = [](void*, size_t size, repage_stream) {
    CUdeviceptr address = 0;
    return cuMemAlloc(&address, size) == CUDA_SUCCESS ? to_pointer(Address{address}) : nullptr;
  };
  options.release = [](void*, void* pointer, size_t) { cuMemFree(raw(pointer)); };
  options.finish = [](void*) { --open_sources; };
  repage_pool* pool = nullptr;
  ++open_sources;
  ok(repage_fw_pool_create(allocator, &options, &pool));
  ok(repage_free(allocator, try_block(kMiB, stream, pool)));
  ok(repage_pool_destroy(allocator, pool));
}

void share(CUstream stream) {
  void *block = try_block(3 * kMiB, stream), *base = nullptr;
  if (!block) return;
  std::array<char, REPAGE_FW_TICKET_BYTES> ticket{};
  size_t offset = 0;
  ok(repage_fw_export(allocator, block, ticket.data(), &offset));
  ok(repage_fw_import(allocator, ticket.data(), &base));
  ok(repage_fw_close_import(allocator, base));
  ok(repage_free(allocator, block));
}

void resize(CUstream /*own*/) {
  for (const size_t size : {kMiB, 3 * kMiB, 8 * kMiB, size_t{0}}) {
    if (fits(repage_buffer_resize(buffer, size, buffer_stream)) && size)
      ok(sim_launch_write(buffer_stream, raw(repage_buffer_data(buffer)), size, 0));
  }
}

void prepare(CUstream /*own*/) { fits(repage_buffer_prepare(buffer, 6 * kMiB, buffer_stream)); }

void nap(CUstream stream) {
  ok(repage_pool_sleep(allocator, shared_sleeper, REPAGE_SLEEP_KEEP));
  fits(repage_pool_wake(allocator, shared_sleeper));
  const repage_pool_limits limits{sizeof limits, 0, 6 * kMiB, 8 * kMiB};
  const repage_status status = repage_pool_set_limits(allocator, shared_sleeper, &limits);
  if (status != REPAGE_ASLEEP) fits(status);
  ok(repage_free(allocator, try_block(5 * kMiB, stream)));
  ok(repage_trim(allocator, 0));
}

void go_to_the_host_and_back(CUstream stream) {
  repage_pool* pool = nullptr;
  ok(repage_pool_create(allocator, nullptr, &pool));
  const std::array blocks{try_block(3 * kMiB, stream, pool, REPAGE_PREFER_HOST),
                          try_block(12 * kMiB, stream, pool)};
  fits(repage_pool_unspill(allocator, pool, nullptr));
  for (void* block : blocks) ok(repage_free(allocator, block));
  ok(repage_pool_destroy(allocator, pool));
}

// No other thread can see this capture, whose second block must not be the first again.
void capture_a_branch(CUstream stream) {
  const repage_pool_options options{sizeof options, nullptr, 0, REPAGE_POOL_GRAPH};
  repage_pool* pool = nullptr;
  ok(repage_pool_create(allocator, &options, &pool));
  CUstream branch = new_stream();
  CUevent event = nullptr;
  ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  const auto order = [&](CUstream earlier, CUstream later) {
    ok(cuEventRecord(event, earlier));
    ok(cuStreamWaitEvent(later, event, 0));
  };
  ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  void* block = try_block(3 * kMiB, stream, pool, REPAGE_NO_SPILL);
  order(stream, branch);
  if (block) ok(sim_launch_read(branch, raw(block), 3 * kMiB, 0));
  ok(repage_record_stream(allocator, block, branch));
  ok(repage_free(allocator, block));
  std::this_thread::yield();
  ok(repage_free(allocator, try_block(3 * kMiB, stream, pool)));
  order(branch, stream);
  CUgraph graph = nullptr;
  CUgraphExec instance = nullptr;
  ok(cuStreamEndCapture(stream, &graph));
  ok(cuGraphInstantiateWithFlags(&instance, graph, 0));
  ok(cuGraphLaunch(instance, stream));
  ok(repage_pool_destroy(allocator, pool));
  ok(cuEventDestroy(event));
  ok(cuStreamDestroy(branch));
}

// Naming a foreign pointer asks every allocator, while others come and go.
void misuse(CUstream /*own*/) {
  repage_allocator* other = nullptr;
  if (!fits(repage_create(nullptr, &other))) return;
  for (repage_allocator* asked : {other, allocator})
    check(repage_free(asked, &other) == REPAGE_FOREIGN_POINTER, "a foreign pointer is named");
  ok(repage_destroy(other));
}

void race(size_t capacity, const std::string& more) {
  sim_config card = card_of(capacity);
  card.data = 0;
  plug_in(card);
  const std::string settings = "validate:on,release_after:1ms," + more;
  const repage_options options{sizeof options, 0, nullptr, settings.c_str()};
  evictable = nullptr;
  ok(repage_create(&options, &allocator));
  ok(repage_set_evict_callback(allocator, evict, nullptr));
  const auto yield = [](void*) { std::this_thread::yield(); };
  ok(repage_fw_set_miss_hook(allocator, yield, nullptr));
  ok(repage_buffer_create(allocator, nullptr, 8 * kMiB, &buffer));
  buffer_stream = new_stream();
  ok(repage_pool_create(allocator, nullptr, &shared_sleeper));
  try_block(3 * kMiB, buffer_stream, shared_sleeper);
  std::vector<std::jthread> threads;
  threads.reserve(14);
  for (const auto job :
       {crowd, crowd, use_own_source, use_own_source, share, resize, prepare, nap, nap, misuse, misuse,
        go_to_the_host_and_back, go_to_the_host_and_back, capture_a_branch}) {
    threads.emplace_back([job] {
      ok(cuCtxSetCurrent(primary_context(0)));
      CUstream stream = new_stream();
      for (int round = 0; round < 100; ++round) job(stream);
    });
  }
  threads.clear();
  ok(repage_destroy(allocator));
  check(open_sources == 0, "each source is finished once");
  check_no_violation();
  check_nothing_held();
}

}  // namespace
}  // namespace repage::test

int main() {
  using repage::kMiB;
  repage::test::race(64 * kMiB, "");
  repage::test::race(64 * kMiB, "spill:48MiB");
  repage::test::race(160 * kMiB, "streams:separate");  // large enough to have a headroom
}
