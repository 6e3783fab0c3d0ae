// Memory that other devices and other processes reach.

#include <array>
#include <cstdlib>

#include "allocator/sharing/ticket.h"
#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Peers : public OnCard {
 protected:
  void start_two(bool peer_access = true) {
    sim_config card = card_of(64 * kMiB);
    card.devices = 2;
    card.peer_access = peer_access;
    start(card);
    ok(cuCtxSetCurrent(primary_context(1)));
    remote = new_stream();  // and the wrong context stays current
  }

  CUstream remote = nullptr;
};

TEST_F(Peers, EachDeviceHasItsOwnMemoryAndTheCallersContextIsKept) {
  start_two();
  const repage_options options{sizeof options, 1, nullptr, nullptr};
  repage_allocator* other = nullptr;
  ok(repage_create(&options, &other));
  void* there = nullptr;
  ok(repage_allocate(other, 60 * kMiB, remote, &there));
  EXPECT_EQ(sim_backing_of(raw(there)).device, 1);
  EXPECT_EQ(sim_backing_of(raw(get(60 * kMiB))).device, 0);
  EXPECT_TRUE(refused(repage_free(allocator, there), REPAGE_WRONG_DEVICE, "belongs to device 1"));
  CUcontext current = nullptr;
  ok(cuCtxGetCurrent(&current));
  EXPECT_EQ(current, primary_context(1));
  ok(repage_destroy(other));
}

TEST_F(Peers, AccessCoversPresentFutureAndMovedPages) {
  start_two();
  const auto peer_reaches = [](void* block, size_t size) {
    const std::vector<Extent> extents = extents_of({to_address(block), size});
    return std::ranges::all_of(
        extents, [](const Extent& e) { return sim_backing_of(bits(e.range.begin)).access == 3; });
  };
  void* present = get(30 * kMiB);
  EXPECT_FALSE(peer_reaches(present, 30 * kMiB));
  ok(repage_fw_enable_peer(allocator, 1));
  EXPECT_TRUE(peer_reaches(present, 30 * kMiB));
  EXPECT_TRUE(peer_reaches(get(10 * kMiB), 10 * kMiB));
  put(present);
  EXPECT_TRUE(peer_reaches(get(50 * kMiB), 50 * kMiB));
}

TEST_F(Peers, AUseOnAnotherDeviceIsFencedThere) {
  start_two();
  ok(repage_fw_enable_peer(allocator, 1));
  void* block = get(60 * kMiB);
  ok(cuStreamSynchronize(first));
  ok(sim_launch_read(remote, raw(block), 60 * kMiB, 0));
  ok(repage_fw_record_stream(allocator, block, remote, 1, 0));
  put(block);
  get(64 * kMiB);
  EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U);
}

TEST_F(Peers, SleepWaitsForAUseOnAnotherDevice) {
  start_two();
  ok(repage_fw_enable_peer(allocator, 1));
  repage_pool* pool = new_pool();
  ok(ask(4 * kMiB, first, pool));
  ok(sim_launch_write(remote, raw(granted), 4 * kMiB, 0));
  ok(repage_fw_record_stream(allocator, granted, remote, 1, 0));
  ok(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_DISCARD));
  EXPECT_EQ(sim_violations(SIM_VIOLATION_ANY), 0U);
}

TEST_F(Peers, AnImpossiblePeerIsRefusedAtOnceAndHarmsNoLaterRequest) {
  start_two(false);
  EXPECT_TRUE(refused(repage_fw_enable_peer(allocator, 1), REPAGE_UNSUPPORTED, "cannot reach"));
  EXPECT_TRUE(refused(repage_fw_enable_peer(allocator, 7), REPAGE_WRONG_DEVICE, "no device 7"));
  get(10 * kMiB);
}

class Sharing : public OnCard {
 protected:
  struct Shared {
    std::array<char, REPAGE_FW_TICKET_BYTES> ticket;
    size_t offset;
  };

  Shared share(void* block) {
    Shared shared{};
    ok(repage_fw_export(allocator, block, shared.ticket.data(), &shared.offset));
    return shared;
  }

  // The child of a death test is a new process that runs the test from its start, as far as EXPECT_EXIT.
  void share_with_a_child(repage_pool_kind kind) {
    constexpr size_t kSize = 5 * kMiB + 100;
    constexpr const char* kVariable = "REPAGE_TEST_TICKET";
    start(kGiB);
    void* block = nullptr;
    if (!std::getenv(kVariable)) {
      repage_pool* pool = new_pool(kind);
      get(3 * kMiB, first, pool);
      fill(block = get(kSize, first, pool), kSize, 7);
      ok(cuStreamSynchronize(first));
      const Shared shared = share(block);
      std::string text;
      for (const std::byte byte : std::as_bytes(std::span(&shared, 1)))
        text += std::to_string(int(byte)) + ' ';
      setenv(kVariable, text.c_str(), 1);
    }
    const auto child = [&] {
      Shared shared{};
      char* text = std::getenv(kVariable);
      for (std::byte& byte : std::as_writable_bytes(std::span(&shared, 1)))
        byte = std::byte(std::strtol(text, &text, 10));
      void* base = nullptr;
      ok(repage_fw_import(allocator, shared.ticket.data(), &base));
      check(holds(offset(base, shared.offset), kSize, 7), "the child sees the parent's bytes");
      fill(offset(base, shared.offset), kSize, 8);
      ok(repage_fw_close_import(allocator, base));
      stop();
      std::exit(0);
    };
    EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
    unsetenv(kVariable);
    EXPECT_TRUE(holds(block, kSize, 8));
  }
};

TEST_F(Sharing, AnotherProcessReadsAndWritesAPagedBlock) { share_with_a_child(REPAGE_POOL_SHARED); }
TEST_F(Sharing, AnotherProcessReadsAndWritesAPlainBlock) { share_with_a_child(REPAGE_POOL_PLAIN); }

TEST_F(Sharing, ABlockOfHundredsOfHandlesIsMappedWhole) {
  start(600 * kMiB);
  void* block = get(500 * kMiB);
  const Shared shared = share(block);
  void* base = nullptr;
  ok(repage_fw_import(allocator, shared.ticket.data(), &base));
  for (size_t at = 0; at < 500 * kMiB; at += kPage)
    ASSERT_EQ(sim_backing_of(raw(base) + shared.offset + at).physical,
              sim_backing_of(raw(block) + at).physical);
}

TEST_F(Sharing, ATicketThatIsStaleOrDamagedIsRefused) {
  start(kGiB);
  void* block = get(4 * kMiB);
  const Shared shared = share(block);
  void* base = nullptr;
  for (const size_t field : {offsetof(Ticket, kind), offsetof(Ticket, size), offsetof(Ticket, token)}) {
    Shared damaged = shared;
    damaged.ticket.at(field) ^= 1;
    EXPECT_EQ(repage_fw_import(allocator, damaged.ticket.data(), &base), REPAGE_INVALID_ARGUMENT) << field;
  }
  put(block);
  EXPECT_TRUE(refused(repage_fw_import(allocator, shared.ticket.data(), &base), REPAGE_INVALID_ARGUMENT,
                      "was freed"));
  start(kGiB);
  EXPECT_TRUE(refused(repage_fw_import(allocator, shared.ticket.data(), &base), REPAGE_UNSUPPORTED,
                      "must be running"));
}

TEST_F(Sharing, AnExportedBlockKeepsItsPoolAwake) {
  start(kGiB);
  repage_pool* pool = new_pool();
  share(get(4 * kMiB, first, pool));
  EXPECT_TRUE(
      refused(repage_pool_sleep(allocator, pool, REPAGE_SLEEP_KEEP), REPAGE_UNSUPPORTED, "another process"));
}

}  // namespace
}  // namespace repage::test
