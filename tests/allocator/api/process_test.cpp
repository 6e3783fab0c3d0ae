// Poor drivers, hostile surroundings, and the ends of processes.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Process : public OnCard {
 protected:
  // For what cannot be undone, or is said once in a process. `said` matches all of its standard error.
  template <class Work>
  static void in_a_new_process(Work&& work, const char* said = "^$") {
    const auto run = [&] {
      alarm(60);
      work();
      std::exit(testing::Test::HasFailure());
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), said);
  }
};

TEST_F(Process, WithoutVirtualMemoryItSaysSoOnceAndCachesSegments) {
  const auto work = [&] {
    for (const sim_vmm vmm : {SIM_VMM_LYING, SIM_VMM_ABSENT}) {
      sim_config card = card_of(kGiB);
      card.vmm = vmm;
      start(card);
      put(get(30 * kMiB));
      EXPECT_EQ(sim_backing_of(raw(get(30 * kMiB))).plain, 1U);
      EXPECT_EQ(sim_calls("cuMemAlloc"), 1U);
      repage_buffer* buffer = nullptr;
      EXPECT_EQ(repage_buffer_create(allocator, nullptr, kMiB, &buffer), REPAGE_UNSUPPORTED);
      const repage_options options{sizeof options, 0, nullptr, "vmm:on"};
      repage_allocator* strict = nullptr;
      EXPECT_TRUE(refused(repage_create(&options, &strict), REPAGE_UNSUPPORTED, "vmm:on requires"));
    }
  };
  in_a_new_process(work, "^repage: GPU 0 cannot map virtual memory[^\n]*cuMemAlloc segments[^\n]*\n$");
}

TEST_F(Process, ADriverThatRefusesWhatItPromisedStillGivesPages) {
  sim_config card = card_of(kGiB);
  card.rdma = card.fd_export = 0;
  card.driver_version = 12000;
  start(card);
  EXPECT_EQ(sim_backing_of(raw(get(kMiB))).plain, 0U);
  std::array<char, REPAGE_FW_TICKET_BYTES> ticket{};
  size_t at = 0;
  EXPECT_TRUE(
      refused(repage_fw_export(allocator, granted, ticket.data(), &at), REPAGE_UNSUPPORTED, "plain memory"));
}

TEST_F(Process, TheTwoFunctionFormThrowsRatherThanGiveNull) {
  const auto work = [] {
    plug_in(card_of(64 * kMiB));
    void* block = repage_torch_alloc(60 * kMiB, 0, nullptr);
    EXPECT_THROW(repage_torch_alloc(60 * kMiB, 0, nullptr), std::runtime_error);
    EXPECT_TRUE(contains(repage_last_error(), "CUDA out of memory. Tried to allocate 60.00 MiB"));
    EXPECT_THROW(repage_torch_alloc(1, 5, nullptr), std::runtime_error);
    EXPECT_EQ(repage_torch_alloc(0, 0, nullptr), nullptr);
    for (int twice = 0; twice < 2; ++twice) repage_torch_free(block, 60 * kMiB, 0, nullptr);
    EXPECT_NE(repage_torch_alloc(60 * kMiB, 0, nullptr), nullptr);
  };
  in_a_new_process(work, "^repage: double free[^\n]*\n$");
}

TEST_F(Process, TheTwoFunctionFormRefusesATorchWhoseHooksItCannotSet) {
  for (const char* torch : {TORCH_WITH_NOTHING, TORCH_WITH_CURRENT_ALLOCATOR}) {
    in_a_new_process([torch] {
      plug_in(card_of(64 * kMiB));
      ASSERT_NE(dlopen(torch, RTLD_NOW), nullptr);
      for (int twice = 0; twice < 2; ++twice) {
        try {
          repage_torch_alloc(kMiB, 0, nullptr);
          ADD_FAILURE() << "the request was served";
        } catch (const std::runtime_error& error) {
          EXPECT_TRUE(contains(error.what(), "Call repage.install() instead"));
        }
      }
    });
  }
}

TEST_F(Process, AForkedChildIsRefusedEvenWhileAnotherThreadHoldsTheLock) {
  start(kGiB);
  void* block = get(4 * kMiB);
  fill(block, 4 * kMiB, 1);
  static std::atomic<int> stage;
  stage = 0;
  const auto hold_lock = [](void*, const repage_fw_event*) {
    if (int expected = 0; stage.compare_exchange_strong(expected, 1)) stage.notify_all();
    stage.wait(1);
  };
  ok(repage_fw_set_event_hook(allocator, hold_lock, nullptr));
  std::thread holder([&] { get(100); });
  stage.wait(0);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(!(refused(ask(100, first), REPAGE_FORKED, "spawn") && repage_trim(allocator, 0) == REPAGE_FORKED &&
            repage_free(allocator, block) == REPAGE_OK && repage_destroy(allocator) == REPAGE_OK));
  }
  int status = -1;
  waitpid(child, &status, 0);
  stage = 2;
  stage.notify_all();
  holder.join();
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(holds(block, 4 * kMiB, 1));
}

TEST_F(Process, ItMayExitWithLiveBlocksAParkedStreamAndAnExport) {
  in_a_new_process([&] {
    static void* freed_at_exit = nullptr;
    // Registered first, so it runs after everything that is set up later has been destroyed.
    std::atexit([] { repage_torch_free(freed_at_exit, 0, 0, nullptr); });
    start(kGiB);
    freed_at_exit = repage_torch_alloc(kMiB, 0, first);
    ok(sim_park(first));
    std::array<char, REPAGE_FW_TICKET_BYTES> ticket{};
    size_t at = 0;
    ok(repage_fw_export(allocator, get(5 * kMiB), ticket.data(), &at));
  });
}

TEST_F(Process, ADriverThatHasShutDownLetsEverythingBeFreed) {
  start(kGiB, "spill:2GiB");
  repage_pool* pool = new_pool();
  repage_buffer* buffer = nullptr;
  ok(repage_buffer_create(allocator, nullptr, kGiB, &buffer));
  ok(repage_buffer_resize(buffer, kMiB, first));
  void *small = get(100, first, pool), *spilled = get(1200 * kMiB);
  ok(repage_record_stream(allocator, spilled, second));
  sim_shut_down();
  EXPECT_TRUE(refused(ask(100 * kMiB, first), REPAGE_DRIVER_ERROR, "CUDA_ERROR_DEINITIALIZED"));
  EXPECT_EQ(repage_trim(allocator, 0), REPAGE_DRIVER_ERROR);
  put(small);
  put(spilled);
  ok(repage_buffer_destroy(buffer, first));
  ok(repage_pool_destroy(allocator, pool));
  EXPECT_EQ(repage_forget_stream(allocator, second), REPAGE_OK);
  EXPECT_EQ(stats().live_bytes, 0U);
  ok(repage_fw_validate(allocator));
  ok(repage_destroy(std::exchange(allocator, nullptr)));
}

TEST_F(Process, ExhaustedAddressSpaceIsNamedAndPasses) {
  sim_config card = card_of(kGiB);
  card.address_space = 300 * kMiB;
  start(card);
  void* block = get(200 * kMiB);
  EXPECT_TRUE(refused(ask(200 * kMiB, first), REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space"));
  repage_buffer* buffer = nullptr;
  EXPECT_EQ(repage_buffer_create(allocator, nullptr, kGiB, &buffer), REPAGE_OUT_OF_ADDRESS_SPACE);
  // Addresses that another stream has freed are worth waiting for.
  sim_set_schedule(SIM_SCHEDULE_MANUAL, 0);
  fill(block, 1, 0);
  put(block);
  put(get(200 * kMiB, second));
  ok(repage_trim(allocator, 0));
  get(290 * kMiB);
}

TEST_F(Process, AnotherProcessMayTakeTheCardAtAnyTime) {
  start(kGiB);
  put(get(400 * kMiB));
  sim_set_taken(0, kGiB);
  put(get(400 * kMiB, second));
  EXPECT_EQ(ask(500 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  repage_allocator* late = nullptr;
  EXPECT_TRUE(refused(repage_create(nullptr, &late), REPAGE_OUT_OF_MEMORY, "Other programs"));
  // Between the driver's word that there is room and each of the handles.
  sim_set_taken(0, 0);
  for (uint64_t nth = 1; nth < 4; ++nth) {
    sim_fail("cuMemCreate", nth, CUDA_ERROR_OUT_OF_MEMORY, UINT32_MAX);
    EXPECT_EQ(ask(900 * kMiB, first), REPAGE_OUT_OF_MEMORY);
    sim_clear_faults();
  }
  get(kGiB);
}

}  // namespace
}  // namespace repage::test
