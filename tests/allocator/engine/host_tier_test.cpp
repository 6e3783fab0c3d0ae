// Host pages that are asked for, given back, and exchanged for device pages.

#include <filesystem>
#include <fstream>

#include "allocator/base/host_memory.h"
#include "allocator/base/settings.h"
#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class HostPages : public OnCard {
 protected:
  void SetUp() override { testing::internal::CaptureStderr(); }
  void TearDown() override {
    OnCard::TearDown();
    testing::internal::GetCapturedStderr();
  }

  size_t unspill(repage_pool* pool = nullptr) {
    size_t moved = 0;
    ok(repage_pool_unspill(allocator, pool, &moved));
    return moved;
  }
  void make_small_requests(int count) {
    for (int i = 0; i < count; ++i) {
      put(get(kKiB));
      ok(cuStreamSynchronize(first));
    }
  }
  size_t reserved() {
    repage_fw_counters counters{};
    ok(repage_fw_get_counters(allocator, 0, &counters));
    return counters.reserved_bytes[0].current;
  }
};

TEST_F(HostPages, ARequestThatPrefersThemTakesNoDevicePageUntilTheLimit) {
  start(64 * kMiB, "spill:16MiB,validate:on");
  put(get(40 * kMiB));
  for (const size_t size : {kKiB, 5 * kMiB, 7 * kMiB}) {
    fill(get(size, first, nullptr, REPAGE_PREFER_HOST), size, size);
    EXPECT_EQ(on_host(granted, size), size);
    EXPECT_TRUE(holds(granted, size, size));
  }
  EXPECT_EQ(on_host(get(7 * kMiB, first, nullptr, REPAGE_PREFER_HOST), 7 * kMiB), 0U);
  ok(ask(7 * kMiB, first, nullptr, REPAGE_PREFER_HOST | REPAGE_FW_OPTIONAL));
  EXPECT_EQ(granted, nullptr);
  EXPECT_EQ(stats().failed_requests, 0U);
  EXPECT_EQ(unspill(), 0U);
}

TEST_F(HostPages, PreferringThemNeedsNoSettingAndIsOnlyAPreference) {
  start(64 * kMiB);
  EXPECT_EQ(on_host(get(8 * kMiB, first, nullptr, REPAGE_PREFER_HOST), 8 * kMiB), 8 * kMiB);
  EXPECT_EQ(ask(70 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  start(64 * kMiB, "vmm:off");
  EXPECT_EQ(on_host(get(8 * kMiB, first, nullptr, REPAGE_PREFER_HOST), 8 * kMiB), 0U);
}

TEST_F(HostPages, IdleOnesInGapsMakeWayForALargerRequest) {
  start(64 * kMiB, "spill:16MiB,validate:on");
  std::vector<void*> blocks;
  blocks.reserve(4);
  for (int i = 0; i < 4; ++i) blocks.push_back(get(4 * kMiB, first, nullptr, REPAGE_PREFER_HOST));
  put(blocks[0]);
  put(blocks[2]);
  EXPECT_EQ(on_host(get(8 * kMiB, second, nullptr, REPAGE_PREFER_HOST), 8 * kMiB), 8 * kMiB);
}

TEST_F(HostPages, TheFirstSpillMayBeInACapture) {
  start(32 * kMiB, "spill:64MiB,validate:on");
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  CUgraphExec graph = capture(first, [&] { put(get(48 * kMiB, first, pool)); });
  EXPECT_GE(stats().peak_spilled_bytes, 16 * kMiB);
  ok(cuGraphLaunch(graph, first));
}

TEST_F(HostPages, IdleOnesAreNotReservedAndGoBackUnlessTheProgramKeepsSpilling) {
  start(32 * kMiB, "spill:64MiB,headroom:0,validate:on");
  get(kKiB);
  void* large = get(60 * kMiB);
  EXPECT_EQ(reserved(), 62 * kMiB);
  put(large);
  EXPECT_EQ(reserved(), 2 * kMiB);
  make_small_requests(500);
  EXPECT_EQ(stats().host_held_bytes, 0U);
  put(get(60 * kMiB));
  make_small_requests(500);
  EXPECT_EQ(stats().host_held_bytes, 60 * kMiB);
  make_small_requests(2000);
  EXPECT_EQ(sim_read_counters().host_bytes, 0U);
}

TEST_F(HostPages, TheyComeHomeInPlaceAsFarAsThereIsRoom) {
  start(32 * kMiB, "spill:64MiB,headroom:0,validate:on");
  void* some = get(10 * kMiB);
  void* rest = get(22 * kMiB);
  const std::array<size_t, 4> sizes{3 * kMiB + 512, 5 * kMiB, 9 * kMiB - 512, kKiB};
  std::vector<void*> blocks;
  for (const size_t size : sizes) fill(blocks.emplace_back(get(size)), size, size);
  put(blocks[1]);
  EXPECT_EQ(unspill(), 0U);
  put(some);
  EXPECT_GT(unspill(), 0U);
  EXPECT_EQ(on_host(blocks[0], sizes[0]), 0U);
  EXPECT_EQ(on_host(blocks[2], sizes[2]), sizes[2]);
  put(rest);
  EXPECT_GT(unspill(), 0U);
  EXPECT_EQ(stats().host_held_bytes, 0U);
  for (const size_t i : {0, 2, 3}) EXPECT_TRUE(holds(blocks[i], sizes[i], sizes[i]));
}

TEST_F(HostPages, AGraphReplaysOverPagesThatCameHome) {
  start(32 * kMiB, "spill:64MiB,headroom:0,validate:on");
  void* neighbour = get(30 * kMiB);
  repage_pool* pool = new_pool(REPAGE_POOL_GRAPH);
  CUgraphExec graph = capture(first, [&] {
    put(get(16 * kMiB, first, pool));
    EXPECT_EQ(repage_pool_unspill(allocator, pool, nullptr), REPAGE_CAPTURING);
  });
  ok(cuGraphLaunch(graph, first));
  put(neighbour);
  EXPECT_GE(unspill(pool), 14 * kMiB);
  EXPECT_EQ(stats().host_held_bytes, 0U);
  ok(cuGraphLaunch(graph, first));
}

TEST_F(HostPages, NothingIsLostWhenAnyDriverCallFailsOnTheWayHome) {
  for (uint64_t nth = 1, fired = 1; fired; ++nth) {
    start(8 * kMiB, "spill:8MiB,headroom:0,validate:on");
    void* neighbour = get(8 * kMiB);
    void* spilled = get(3 * kMiB);
    fill(spilled, 3 * kMiB, nth);
    put(neighbour);
    sim_fail(nullptr, nth, nth % 2 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN, 1);
    repage_pool_unspill(allocator, nullptr, nullptr);
    fired = sim_faults_fired();
    sim_clear_faults();
    EXPECT_TRUE(holds(spilled, 3 * kMiB, nth)) << nth;
    unspill();
    EXPECT_EQ(on_host(spilled, 3 * kMiB), 0U) << nth;
    EXPECT_TRUE(holds(spilled, 3 * kMiB, nth)) << nth;
  }
}

TEST_F(HostPages, ContentsOutlastADriverThatWillMapNothingOnTheWayHome) {
  start(8 * kMiB, "spill:8MiB,headroom:0,validate:on");
  void* neighbour = get(8 * kMiB);
  void* spilled = get(2 * kMiB);
  fill(spilled, 2 * kMiB, 7);
  put(neighbour);
  sim_fail("cuMemMap", 3, CUDA_ERROR_OUT_OF_MEMORY, 1000);  // the first two are at spare addresses
  EXPECT_TRUE(refused(repage_pool_unspill(allocator, nullptr, nullptr), REPAGE_DRIVER_ERROR, "are kept"));
  sim_clear_faults();
  EXPECT_EQ(unspill(), 2 * kMiB);
  EXPECT_TRUE(holds(spilled, 2 * kMiB, 7));
}

TEST_F(HostPages, GivingIdleOnesBackMakesNoRequestWait) {
  start(32 * kMiB, "spill:64MiB,streams:separate");
  put(get(8 * kMiB, first, nullptr, REPAGE_PREFER_HOST));
  const uint64_t before = waits();
  for (int i = 0; i < 500; ++i) put(get(kKiB));
  EXPECT_EQ(waits(), before);
}

TEST_F(HostPages, IdleOnesAreKeptOnRequest) {
  start(32 * kMiB, "spill:64MiB");
  ok(repage_fw_set_paging(allocator, 1));
  put(get(8 * kMiB, first, nullptr, REPAGE_PREFER_HOST));
  for (const bool kept : {true, false}) {
    ok(repage_fw_set_paging(allocator, kept));
    for (int i = 0; i < 500; ++i) put(get(kKiB));
    EXPECT_EQ(sim_read_counters().host_bytes >= 8 * kMiB, kept);
  }
}

TEST_F(HostPages, AreNoPartOfTheBytesOnTheCard) {
  start(32 * kMiB, "spill:64MiB,headroom:0");
  get(40 * kMiB);
  get(6 * kMiB);
  size_t bytes = 0;
  ok(repage_fw_bytes_on_card(allocator, &bytes));
  EXPECT_EQ(bytes, 6 * kMiB);
}

TEST(HostMemory, TheTightestControlGroupOrNodeCounts) {
  const std::filesystem::path root = testing::TempDir() + "repage_host_" + std::to_string(getpid());
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  };
  const auto gib = [](size_t count) { return std::to_string(count * kGiB) + "\n"; };
  const auto read = [&] {
    const HostMemory memory = HostMemory::read({}, root);
    return std::pair<int, int>(memory.total / kGiB, memory.available / kGiB);
  };
  write("proc/meminfo", "MemTotal: 104857600 kB\nMemFree: 1 kB\nMemAvailable: 83886080 kB\n");
  EXPECT_EQ(read(), std::pair(100, 80));
  EXPECT_EQ(HostMemory::read({}, root).share(2), 25 * kGiB);
  EXPECT_EQ(HostMemory::read({}, root).spare(), 70 * kGiB);

  write("sys/devices/system/node/node1/meminfo",
        "Node 1 MemTotal: 20971520 kB\nNode 1 MemFree: 1048576 kB\nNode 1 Active: 9437184 kB\n"
        "Node 1 Active(file): 2097152 kB\nNode 1 Inactive(file): 3145728 kB\n");
  EXPECT_EQ(HostMemory::read(1, root).share(2), 10 * kGiB);
  EXPECT_EQ(HostMemory::read(1, root).share(10), 5 * kGiB);
  EXPECT_EQ(HostMemory::read(1, root).spare(), 4 * kGiB);
  EXPECT_EQ(HostMemory::read(0, root).spare(), 70 * kGiB);

  write("proc/self/cgroup", "0::/job/step\n");
  write("sys/fs/cgroup/job/step/memory.max", "max\n");
  write("sys/fs/cgroup/job/memory.max", gib(40));
  write("sys/fs/cgroup/job/memory.current", gib(30));
  write("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file " + gib(5) + "active_file " + gib(2));
  EXPECT_EQ(read(), std::pair(40, 17));

  write("proc/self/cgroup", "5:cpu,cpuacct:/job\n4:memory:/docker/hidden\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", gib(8));
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", gib(3));
  EXPECT_EQ(read(), std::pair(8, 5));
  std::filesystem::remove_all(root);
}

TEST(HostMemory, RanksShareIt) {
  const auto limit = [] { return Settings{}.with("spill: Auto", "settings").spill; };
  const size_t alone = limit();
  setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2)", 1);
  EXPECT_EQ(limit(), alone / 4);
  unsetenv("SLURM_STEP_TASKS_PER_NODE");
  EXPECT_GT(alone, 0U);
}

}  // namespace
}  // namespace repage::test
