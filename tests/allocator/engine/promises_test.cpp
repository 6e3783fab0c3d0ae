// Seeded mixes of limits, host pages, sleep and trims, against what repage.h promises of them.

#include <random>

#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Promises : public OnCard, public testing::WithParamInterface<const char*> {
 protected:
  static constexpr size_t kCard = 128 * kMiB, kHost = 48 * kMiB;
  static constexpr size_t kSigned = 256;  // bytes at each end of a block

  struct Owned {
    void* pointer;
    size_t size;
    uint64_t pattern;
    bool prefers_host;
  };
  struct Tenant {
    repage_pool* pool;
    repage_pool_limits limits{sizeof limits, 0, 0, 0};
    bool asleep = false;
    size_t held = 0;  // at the last check
    std::vector<Owned> blocks{};
  };

  void walk(unsigned seed) {
    random.seed(seed);
    spills = seed % 2;
    sim_config card = card_of(kCard);
    card.seed = seed;
    start(card, (GetParam() + std::string(spills ? ",spill:48MiB" : "")).c_str());
    tenants = {{new_pool()}, {new_pool()}, {new_pool(seed % 4 < 2 ? REPAGE_POOL_SHARED : REPAGE_POOL_GRAPH)}};
    for (int step = 0; step < 120 && !HasFailure(); ++step) {
      SCOPED_TRACE("seed " + std::to_string(seed) + ", step " + std::to_string(step));
      act(tenants[below(tenants.size())]);
      check_figures();
    }
    for (const Tenant& tenant : tenants) check_contents(tenant);
  }

  void act(Tenant& tenant) {
    const size_t choice = below(20);
    if (choice < 8) return allocate(tenant);
    if (choice < 13) return free_one(tenant);
    if (choice < 15) return set_limits(tenant);
    if (choice < 16) return unspill(tenant);
    if (choice < 17) return ok(repage_trim(allocator, below(2) * 8 * kMiB));
    tenant.asleep ? wake(tenant) : choice < 18 ? sleep(tenant) : void();
  }

  void allocate(Tenant& tenant) {
    const size_t size = 2 * kSigned + below(below(3) ? 30 * kMiB : kMiB);
    const uint64_t flags = std::array<uint64_t, 4>{0, 0, REPAGE_PREFER_HOST, REPAGE_NO_SPILL}[below(4)];
    CUstream stream = below(2) ? first : second;
    const size_t live = of(tenant).live_bytes;
    const repage_status status = ask(size, stream, tenant.pool, flags);
    ASSERT_TRUE(tenant.asleep ? status != REPAGE_OK : status != REPAGE_ASLEEP);
    if (status != REPAGE_OK) {
      ASSERT_EQ(of(tenant).live_bytes, live);
      if (tenant.asleep || (status == REPAGE_OVER_BUDGET && (tenant.limits.budget || tenant.limits.cap)))
        return;
      ASSERT_EQ(status, REPAGE_OUT_OF_MEMORY) << repage_last_error();
      // Each block may strand a page at either end. A graph pool's free blocks stay where they are.
      const size_t most = live + size + (tenant.blocks.size() + 1) * 2 * kPage;
      ASSERT_TRUE(most > tenant.limits.minimum || &tenant == &tenants.back()) << repage_last_error();
      return;
    }
    ASSERT_TRUE(!tenant.limits.budget || of(tenant).live_bytes <= tenant.limits.budget);
    const bool prefers_host = flags == REPAGE_PREFER_HOST;
    ASSERT_TRUE(!on_host(granted, size) || prefers_host || (spills && !flags));
    const Owned& block = tenant.blocks.emplace_back(Owned{granted, size, random() | 1, prefers_host});
    for (void* end : ends_of(block)) ok(sim_launch_write(stream, raw(end), kSigned, block.pattern));
    if (stream == second) order(second, first);
  }

  void free_one(Tenant& tenant) {
    if (tenant.blocks.empty()) return;
    std::swap(tenant.blocks[below(tenant.blocks.size())], tenant.blocks.back());
    if (!tenant.asleep) read(tenant.blocks.back());
    ok(repage_free_on(allocator, tenant.blocks.back().pointer, first));
    tenant.blocks.pop_back();
  }

  void set_limits(Tenant& tenant) {
    const auto some = [&](size_t least) { return below(2) ? 0 : least + (1 + below(50)) * kMiB; };
    repage_pool_limits limits{sizeof limits, some(20 * kMiB), some(0), 0};
    limits.cap = some(limits.minimum + kPage);
    const repage_status status = repage_pool_set_limits(allocator, tenant.pool, &limits);
    if (status != REPAGE_OVER_BUDGET && fits(status)) tenant.limits = limits;
    ASSERT_EQ(of(tenant).minimum, tenant.limits.minimum);
    ASSERT_EQ(of(tenant).cap, tenant.limits.cap);
  }

  void unspill(Tenant& tenant) {
    std::vector<size_t> before;
    for (const Owned& block : tenant.blocks) before.push_back(on_host(block.pointer, block.size));
    ASSERT_EQ(repage_pool_unspill(allocator, tenant.pool, nullptr),
              tenant.asleep ? REPAGE_ASLEEP : REPAGE_OK);
    for (size_t i = 0; i < before.size(); ++i) {
      const Owned& block = tenant.blocks[i];
      const size_t now = on_host(block.pointer, block.size);
      ASSERT_TRUE(now == before[i] || (!now && !block.prefers_host));
    }
    check_contents(tenant);
  }

  void sleep(Tenant& tenant) {
    ok(repage_pool_sleep(allocator, tenant.pool, REPAGE_SLEEP_KEEP));
    tenant.asleep = true;
    ASSERT_EQ(of(tenant).held_bytes, 0U);
  }

  void wake(Tenant& tenant) {
    tenant.asleep = !fits(repage_pool_wake(allocator, tenant.pool));
    tenant.held = of(tenant).held_bytes;  // it wakes with what it had, whatever its cap is now
    check_contents(tenant);
  }

  void check_figures() {
    for (Tenant& tenant : tenants) {
      const repage_pool_stats now = of(tenant);
      ASSERT_EQ(now.asleep, tenant.asleep);
      ASSERT_GE(now.held_bytes, tenant.asleep ? 0 : tenant.limits.minimum);
      // A cap that was lowered frees no block.
      ASSERT_LE(now.held_bytes, std::max(tenant.held, tenant.limits.cap ? tenant.limits.cap : kCard));
      tenant.held = now.held_bytes;
      for (const Owned& block : tenant.blocks) ASSERT_EQ(on_host(block.pointer, block.size) % block.size, 0U);
    }
    ASSERT_EQ(stats().held_bytes, sim_device_bytes(0));
    ASSERT_TRUE(!spills || stats().host_held_bytes <= kHost);
    ok(repage_fw_validate(allocator));
    check_no_violation();
  }

  void check_contents(const Tenant& tenant) {
    if (tenant.asleep) return;
    for (const Owned& block : tenant.blocks) read(block);
    ok(cuStreamSynchronize(first));
  }
  void read(const Owned& block) {
    for (void* end : ends_of(block)) ok(sim_launch_read(first, raw(end), kSigned, block.pattern));
  }
  static std::array<void*, 2> ends_of(const Owned& block) {
    return {block.pointer, offset(block.pointer, block.size - kSigned)};
  }
  repage_pool_stats of(const Tenant& tenant) {
    repage_pool_stats figures{};
    figures.struct_size = sizeof figures;
    ok(repage_get_pool_stats(allocator, tenant.pool, &figures));
    return figures;
  }
  size_t below(size_t bound) { return random() % bound; }

  std::mt19937 random;
  bool spills = false;
  std::vector<Tenant> tenants;
};

TEST_P(Promises, HoldInEveryMix) {
  for (unsigned seed = 0; seed < 4 && !HasFailure(); ++seed) walk(seed);
}

INSTANTIATE_TEST_SUITE_P(, Promises,
                         testing::Values("lasting_streams:on", "lasting_streams:off", "streams:separate"));

}  // namespace
}  // namespace repage::test
