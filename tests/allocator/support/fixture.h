#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "tests/allocator/support/ledger.h"

namespace repage::test {

inline testing::AssertionResult contains(const std::string& text, const std::string& part) {
  return testing::AssertionResult(text.find(part) != std::string::npos) << "in: " << text;
}

inline testing::AssertionResult refused(repage_status status, repage_status expected,
                                        const std::string& words) {
  if (status == expected) return contains(repage_last_error(), words);
  return testing::AssertionFailure() << "got '" << repage_status_name(status) << "', not '"
                                     << repage_status_name(expected) << "': " << repage_last_error();
}

inline void* offset(void* pointer, size_t bytes) { return static_cast<char*>(pointer) + bytes; }

// One allocator and two streams, which it may take to last. At the end of each test the validators must pass,
// the simulator must have seen no violation, and destroying the allocator must leave nothing.
class OnCard : public testing::Test {
 protected:
  void start(const sim_config& card, const char* settings = "") {
    stop();
    plug_in(card);
    first = new_stream();
    second = new_stream();
    const std::string text = std::string("lasting_streams:on,") + settings;
    const repage_options options{sizeof options, 0, nullptr, text.c_str()};
    ok(repage_create(&options, &allocator));
  }
  void start(size_t capacity, const char* settings = "") { start(card_of(capacity), settings); }

  void stop() {
    if (!allocator) return;
    ok(repage_fw_validate(allocator));
    ok(repage_destroy(allocator));
    allocator = nullptr;
    check_no_violation();
    check_nothing_held();
  }
  void TearDown() override { stop(); }

  repage_status ask(size_t size, CUstream stream, repage_pool* pool = nullptr, uint64_t flags = 0) {
    const repage_request request{sizeof request, size, 0, stream, pool, flags};
    return repage_allocate_with(allocator, &request, &granted);
  }
  // A kernel on `stream` uses all of the new block.
  void* get(size_t size, CUstream stream, repage_pool* pool = nullptr, uint64_t flags = 0) {
    ok(ask(size, stream, pool, flags));
    ok(sim_launch_write(stream, raw(granted), size, 0));
    return granted;
  }
  void* get(size_t size) { return get(size, first); }
  void put(void* pointer) { ok(repage_free(allocator, pointer)); }

  // Every byte, on the first stream.
  void fill(void* pointer, size_t size, uint64_t pattern) {
    ok(sim_launch_write(first, raw(pointer), size, pattern));
  }
  bool holds(void* pointer, size_t size, uint64_t pattern) {
    ok(sim_launch_read(first, raw(pointer), size, pattern));
    ok(cuStreamSynchronize(first));
    return sim_violations(SIM_VIOLATION_ANY) == 0;
  }

  static void order(CUstream earlier, CUstream later) {
    CUevent event = nullptr;
    ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    ok(cuEventRecord(event, earlier));
    ok(cuStreamWaitEvent(later, event, 0));
    ok(cuEventDestroy(event));
  }

  repage_pool* new_pool(repage_pool_kind kind = REPAGE_POOL_SHARED, size_t budget = 0,
                        const char* name = nullptr) {
    const repage_pool_options options{sizeof options, name, budget, kind};
    repage_pool* pool = nullptr;
    ok(repage_pool_create(allocator, &options, &pool));
    return pool;
  }

  template <class Work>
  CUgraphExec capture(CUstream stream, Work&& work) {
    ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    work();
    CUgraph graph = nullptr;
    CUgraphExec instance = nullptr;
    ok(cuStreamEndCapture(stream, &graph));
    ok(cuGraphInstantiateWithFlags(&instance, graph, 0));
    return instance;
  }

  repage_stats stats() { return stats_of(allocator); }
  static size_t on_host(void* pointer, size_t size) {
    return bytes_of(extents_of({to_address(pointer), size}), true);
  }
  static uint64_t waits() {
    const sim_counters counters = sim_read_counters();
    return counters.device_syncs + counters.stream_syncs + counters.event_syncs + counters.event_waits;
  }

  repage_allocator* allocator = nullptr;
  CUstream first = nullptr, second = nullptr;
  void* granted = nullptr;
};

}  // namespace repage::test
