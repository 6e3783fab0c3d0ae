// The guarantee of docs/design/policy.md: in any program, a live block strands less than two handles.

#include <random>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Stranding : public OnCard, public testing::WithParamInterface<unsigned> {
 protected:
  static size_t most_stranded_by(size_t size) { return size > kMiB ? 20 * kMiB : 4 * kMiB; }

  // Returns whether it fitted. It must have, if the guarantee leaves room for it.
  bool add(size_t size) {
    if (ask(size, random() % 4 ? first : second) == REPAGE_OUT_OF_MEMORY) {
      EXPECT_GT(at_most + size + most_stranded_by(size), room) << repage_last_error();
      return false;
    }
    blocks.emplace_back(granted, size);
    at_most += size + most_stranded_by(size);
    return true;
  }

  template <class Predicate>
  void free_if(Predicate&& goes) {
    std::erase_if(blocks, [&](const auto& block) {
      if (!goes(block.second)) return false;
      put(block.first);
      at_most -= block.second + most_stranded_by(block.second);
      return true;
    });
  }

  std::mt19937 random{GetParam()};
  std::vector<std::pair<void*, size_t>> blocks;
  size_t room = 0;
  size_t at_most = 0;  // live, and what that may strand
};

// Each round fills the card with blocks of one scale, in the pages of the last round's, and keeps a few.
TEST_P(Stranding, ALiveBlockStrandsLessThanTwoHandles) {
  sim_config card = manual_card_of(80 * kGiB);
  room = (GetParam() % 3 ? 16 : 6) * kGiB;
  card.taken = card.capacity - room;
  start(card, GetParam() % 2 ? "streams:separate" : "");
  for (int round = 0; round < 12; ++round) {
    const size_t scale = 256 * kKiB << random() % 14;
    for (int i = 0; i < 400; ++i) {
      if (!add(scale + random() % scale / 512 * 512)) break;
    }
    free_if([&](size_t size) { return size > 64 * kMiB || random() % 12; });
    const size_t promised = room - std::min(room, at_most + 20 * kMiB);
    ASSERT_TRUE(promised == 0 || add(promised)) << round;
    free_if([&](size_t size) { return size == promised; });
  }
  ok(repage_trim(allocator, 0));
  EXPECT_LE(stats().held_bytes, at_most);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Stranding, testing::Range(0U, 12U));

}  // namespace
}  // namespace repage::test
