// A heap by itself, against an array that says what each unit of its region is.

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <random>

#include "allocator/heap/heap.h"
#include "allocator/heap/live_table.h"
#include "allocator/heap/placement.h"

namespace repage {
namespace {

class OneHeap : public testing::Test {
 protected:
  static constexpr Address kBase{kGiB};

  void add_segment(size_t size) {
    heap.prepare_region();
    region = heap.add_segment({kBase, size}, ours);
  }
  Block* allocate(Block* free, size_t size) {
    heap.reserve_records(1);
    Block* block = random() % 2 ? heap.take_front(free, size)
                                : heap.take(free, {free->end() - size, size}, cache_of(free));
    heap.begin_life(block, size, 0);
    return block;
  }
  void free(Block* block) {
    heap.end_life(block);
    heap.make_free(block);
  }

  std::pmr::memory_resource* memory = std::pmr::new_delete_resource();
  std::mt19937_64 random{3};
  Timeline our_stream{memory}, their_stream{memory};
  PoolAccount account{{0, 0}, true};
  BlockPool records{memory};
  Usage usage;
  Heap heap{account, Heap::Role::kLarge, records, usage, memory};
  Cache& ours = heap.cache_for(our_stream);
  Cache& theirs = heap.cache_for(their_stream);
  Block* region = nullptr;
};

TEST_F(OneHeap, TheCacheFindsAFitWheneverThereIsOneAndTheCountersFollow) {
  add_segment(size_t{1} << 43);
  std::array<Block*, 200> live{};
  for (int step = 0; step < 5000; ++step) {
    const size_t size = kQuantum * (1 + random() % (size_t{1} << random() % 34));
    size_t fitting = 0, visited = 0, live_bytes = 0;
    for (const Block* block : BlocksOf(region)) {
      fitting += block->state() == State::kFree && block->size() >= size;
      live_bytes += block->state() == State::kLive ? block->size() : 0;
    }
    ours.for_each(size, [&](Block* /*block*/) { ++visited; });
    Block* found = ours.find(size, live.size() + 1);
    ASSERT_TRUE(found ? found->state() == State::kFree && found->size() >= size : !fitting) << step;
    ASSERT_EQ(visited, fitting);
    ASSERT_EQ(account.live(), live_bytes);
    ASSERT_EQ(usage.now().bytes.now(), live_bytes);
    Block*& slot = live[random() % live.size()];
    if (slot) {
      free(std::exchange(slot, nullptr));
    } else if (found) {
      slot = allocate(found, size);
    }
    heap.validate();
  }
}

TEST_F(OneHeap, TheLiveTableAgreesWithAMapAsItGrows) {
  add_segment(15000 * kQuantum);
  std::vector<Block*> blocks;
  while (Block* rest = ours.find(kQuantum, 1)) blocks.push_back(allocate(rest, kQuantum));
  LiveTable table(memory);
  std::map<Address, Block*> known;
  for (int step = 0; step < 30000; ++step) {
    Block* block = blocks[random() % blocks.size()];
    table.reserve();
    Block** link = table.find(block->address());
    const auto [entry, is_new] = known.try_emplace(block->address(), block);
    ASSERT_EQ(*link, is_new ? nullptr : block);
    if (is_new) {
      table.insert(block);
    } else {
      table.remove(link);
      known.erase(entry);
    }
    ASSERT_EQ(table.size(), known.size());
  }
}

class PaintedHeap : public OneHeap {
 protected:
  static constexpr size_t kUnits = 64, kUnit = 2 * kMiB;

  struct Unit {
    const Cache* cache;  // null in a hole
    Epoch epoch;
  };

  PaintedHeap() {
    heap.prepare_region();
    region = heap.add_reservation({kBase, kUnits * kUnit});
  }

  // Makes a few units a hole, or free memory of either stream.
  void repaint_some() {
    const size_t begin = random() % kUnits, count = 1 + random() % std::min<size_t>(6, kUnits - begin);
    Cache* cache = std::array<Cache*, 3>{nullptr, &ours, &theirs}[random() % 3];
    const Epoch epoch = random() % 1000;
    for (size_t unit = begin; unit < begin + count; ++unit) {
      const Range range{kBase + unit * kUnit, kUnit};
      heap.reserve_records(4);
      Block* block = locate(region->after(), range.begin);
      if (block->state() == State::kFree) block = heap.make_hole(block, range);
      if (cache) heap.fill(block, range, *cache, epoch);
      units.at(unit) = {cache, cache ? epoch : 0};
    }
  }

  // How many units of a place would have to be mapped; more than all if it is not ours to use.
  size_t missing(size_t begin, size_t count) const {
    size_t sum = 0;
    for (size_t i = begin; i < begin + count; ++i)
      sum += units.at(i).cache == &theirs ? 2 * kUnits : !units[i].cache;
    return sum;
  }

  std::array<Unit, kUnits> units{};
};

TEST_F(PaintedHeap, BlocksJoinWithTheirLikeAndNeverForgetAnEpoch) {
  for (int step = 0; step < 2000; ++step) {
    repaint_some();
    size_t at = 0;
    for (const Block* block : BlocksOf(region)) {
      ASSERT_EQ(block->address(), kBase + at * kUnit);
      ASSERT_NE(block->home(), block->after()->home());
      const Cache* cache = block->state() == State::kHole ? nullptr : &cache_of(block);
      for (const size_t end = at + block->size() / kUnit; at < end; ++at)
        ASSERT_TRUE(cache == units[at].cache && block->epoch() >= units[at].epoch) << step;
    }
    ASSERT_EQ(at, kUnits);
  }
}

TEST_F(PaintedHeap, ThePlacementNeedsTheFewestNewPages) {
  for (int step = 0; step < 2000; ++step) {
    repaint_some();
    const size_t count = 1 + random() % 12;
    size_t fewest = 2 * kUnits;
    for (size_t begin = 0; begin + count <= kUnits; ++begin) fewest = std::min(fewest, missing(begin, count));
    if (!fewest) continue;  // a free block fits, and nobody asks for a placement
    const Placement placement = choose_placement(heap.holes(), ours, count * kUnit, kUnlimited);
    ASSERT_EQ(placement.near != nullptr, fewest <= count) << step;
    if (!placement.near) continue;
    ASSERT_EQ(missing((placement.range.begin - kBase) / kUnit, count), fewest) << step;
    size_t in_gaps = 0;
    for (const Gap& gap : gaps_of(placement, kUnit, memory)) in_gaps += gap.range.size;
    ASSERT_EQ(in_gaps, fewest * kUnit);
  }
}

}  // namespace
}  // namespace repage
