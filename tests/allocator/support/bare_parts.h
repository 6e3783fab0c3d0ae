#pragma once

#include <gtest/gtest.h>

#include "allocator/supply/release_all.h"
#include "allocator/supply/reuse.h"
#include "tests/allocator/support/card.h"

namespace repage::test {

// An allocator's parts under their lock, with no feature and no DeviceAllocator around them. The one stream
// finishes its work only when the test or a wait says so.
class BareParts : public testing::Test {
 protected:
  void start(size_t capacity, const char* settings = "") {
    TearDown();
    plug_in(manual_card_of(capacity));
    stream = new_stream();
    const Settings lasting = Settings{}.with("lasting_streams:on", "the test");
    held.emplace(gate, parts.emplace(0, nullptr, lasting.with(settings, "the test"), Tuning{}));
    timeline = &held->timeline_for(stream, 0);
    held->use_driver();
  }
  void TearDown() override {
    if (!held) return;
    parts->pages.validate();
    release_all(*held, [] {});
    held.reset();
    parts.reset();
    check_no_violation();
    check_nothing_held();
  }

  Miss miss_of(size_t size, Pool* pool = nullptr) {
    Heap& heap = (pool ? *pool : parts->pools.default_pool()).heap_for(size);
    return {.cache = &heap.cache_for(*timeline), .size = size, .reach = Reach::kEverywhere};
  }
  // A live block on pages that the remapper has found, with a kernel queued on it. Null if it found none.
  Block* map(size_t size, Pool* pool = nullptr) {
    Block* block = parts->remapper.map_for(miss_of(size, pool), Effort::kOrdinary);
    if (!block) return nullptr;
    heap_of(block).begin_life(block, size, 0);
    ok(sim_launch_write(stream, bits(block->address()), size, 0));
    return block;
  }
  static void free(Block* block) {
    heap_of(block).end_life(block);
    heap_of(block).make_free(block);
  }
  // Lets the stream finish, and the parts learn of it.
  void catch_up() {
    parts->collector.collect(nullptr);
    ok(cuStreamSynchronize(stream));
    parts->collector.collect(nullptr);
  }

  Gate gate;
  std::optional<Parts> parts;
  std::optional<Section> held;
  CUstream stream = nullptr;
  Timeline* timeline = nullptr;
};

}  // namespace repage::test
