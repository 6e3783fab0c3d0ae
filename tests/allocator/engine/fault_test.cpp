// Every driver call and every host allocation of each scenario fails in turn. Model::call says what must
// follow.

#include "tests/allocator/support/fixture.h"
#include "tests/allocator/support/sabotage.h"

namespace repage::test {
namespace {

Model::Block& must(Model::Block* block) {
  check(block != nullptr, "the request fits");
  return *block;
}

void remapping(Model& model) {
  Model::Pool& pool = model.default_pool();
  Model::Stream &first = model.add_stream(), &second = model.add_stream();
  must(model.allocate(700, first, pool));
  Model::Block& low = must(model.allocate(4 * kMiB, first, pool));
  must(model.allocate(3 * kMiB, first, pool));
  Model::Block& high = must(model.allocate(5 * kMiB, first, pool));
  must(model.allocate(2 * kMiB, first, pool));
  model.use_on(high, second);
  model.free(low);
  model.free(high);
  model.free_on(must(model.allocate(8 * kMiB, first, pool)), second);
  model.retire(second);
  check(!model.allocate(12 * kMiB, first, pool), "a request that is too large fails");
  must(model.allocate(6 * kMiB, model.add_stream(true), pool));
}

void graphs(Model& model) {
  Model::Stream& stream = model.add_stream();
  Model::Block& victim = must(model.allocate(2 * kMiB, stream, model.default_pool()));
  model.use_on(victim, model.null_stream());
  model.free(must(model.allocate(8 * kMiB, stream, model.default_pool())));
  model.trim(kUnlimited);
  Model::Pool& pool = model.capture(stream, {4 * kMiB, 100, 4 * kMiB}, &victim);
  model.free(must(model.allocate(4 * kMiB, stream, model.default_pool())));
  model.replay(pool);
  model.destroy(pool);
  must(model.allocate(14 * kMiB, stream, model.default_pool()));
}

void sharing(Model& model) {
  Model::Stream& stream = model.add_stream();
  must(model.allocate(3 * kMiB, stream, model.default_pool()));
  model.share(must(model.allocate(4 * kMiB, stream, model.default_pool())));
}

void spilling(Model& model) {
  Model::Stream &first = model.add_stream(), &second = model.add_stream();
  must(model.allocate(11 * kMiB, first, model.default_pool()));
  Model::Block& spilled = must(model.allocate(10 * kMiB, first, model.default_pool()));
  Model::Block& small = must(model.allocate(100, first, model.default_pool()));
  model.use_on(spilled, second);
  model.free(spilled);
  model.free_on(small, second);
  must(model.allocate(9 * kMiB, second, model.default_pool()));
}

void sleeping(Model& model) {
  Model::Stream& stream = model.add_stream();
  Model::Pool& pool = model.add_pool(REPAGE_POOL_SHARED);
  must(model.allocate(5000, stream, pool));
  Model::Block& freed_asleep = must(model.allocate(64, stream, pool));
  model.sleep(pool, true);
  model.free(freed_asleep);
  // There is no room for this one if the driver kept the pool's page.
  if (Model::Block* hog = model.allocate(15 * kMiB, stream, model.default_pool())) {
    check(!model.wake(pool), "a wake without room fails");
    model.free(*hog);
  }
  check(model.wake(pool), "a wake with room works");
  model.free(must(model.allocate(3 * kMiB, stream, pool)));
  model.sleep(pool, false);
}

// Several batches, on kept host pages and new ones. The first sleep probes for host pages.
void sleeping_again(Model& model) {
  Model::Stream& stream = model.add_stream();
  Model::Pool& pool = model.add_pool(REPAGE_POOL_SHARED);
  for (const size_t size : {size_t{5000}, 3 * kMiB}) {
    must(model.allocate(size, stream, pool));
    model.sleep(pool, true);
    check(model.wake(pool), "a wake with room works");
    model.trim(0);
  }
}

void growth(Model& model) {
  Model::Stream &first = model.add_stream(), &second = model.add_stream();
  Model::Pool& pool = model.add_pool(REPAGE_POOL_SHARED, 12 * kMiB);
  model.free(must(model.allocate(12 * kMiB, first, model.default_pool())));
  Model::Block& buffer = must(model.add_buffer(64 * kMiB, first, pool));
  check(model.resize(buffer, 3 * kMiB, first) && model.resize(buffer, 8 * kMiB, first, true), "it grows");
  check(!model.resize(buffer, 13 * kMiB, first), "the budget holds");
  check(model.resize(buffer, kMiB, first) && model.resize(buffer, 10 * kMiB, second), "it grows again");
  model.free(buffer);
  model.prewarm(pool, 4 * kMiB);
  check(model.resize(must(model.add_buffer(64 * kMiB, first, pool)), 5 * kMiB, first), "another grows");
}

void segments(Model& model) {
  Model::Stream &first = model.add_stream(), &second = model.add_stream();
  Model::Pool& pool = model.add_pool(REPAGE_POOL_PLAIN);
  must(model.allocate(100, first, pool));
  model.free(must(model.allocate(10 * kMiB, first, pool)));
  model.destroy(pool);
  model.free(must(model.allocate(10 * kMiB, first, model.default_pool())));
  must(model.allocate(12 * kMiB, second, model.default_pool()));
}

struct Scenario {
  const char* name;
  void (*play)(Model&);
  size_t spill = 0;
  bool vmm = true;
};

void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

class Faults : public testing::TestWithParam<Scenario> {
 protected:
  // Each run would announce its spill.
  void SetUp() override {
    if (GetParam().spill) testing::internal::CaptureStderr();
  }
  void TearDown() override {
    if (GetParam().spill) testing::internal::GetCapturedStderr();
  }

  // `make(n)` fails the nth of something. The last run is the one that it no longer reaches.
  template <class Make>
  void fail_each(Make&& make) {
    const Scenario& scenario = GetParam();
    uint64_t nth = 1;
    for (bool struck = true; struck; ++nth) {
      auto fault = make(nth);
      try {
        Model model({card_of(16 * kMiB), 0, scenario.spill, scenario.vmm}, &fault);
        scenario.play(model);
        model.empty();
        model.finish();
      } catch (const Failure& failure) {
        FAIL() << "fault " << nth << ": " << failure.what();
      }
      if constexpr (requires { fault.metadata_bytes(); }) {
        ASSERT_EQ(fault.metadata_bytes(), 0U) << nth;
      }
      struck = fault.struck();
    }
    EXPECT_GT(nth, 20U);
    RecordProperty("faults", static_cast<int>(nth - 2));
  }
};

TEST_P(Faults, DriverError) {
  fail_each([](uint64_t nth) { return DriverFault(nth, CUDA_ERROR_UNKNOWN, false); });
}

TEST_P(Faults, DriverOutOfMemory) {
  fail_each([](uint64_t nth) { return DriverFault(nth, CUDA_ERROR_OUT_OF_MEMORY, false); });
}

TEST_P(Faults, LastingDriverError) {
  fail_each([](uint64_t nth) { return DriverFault(nth, CUDA_ERROR_UNKNOWN, true); });
}

TEST_P(Faults, HostOutOfMemory) {
  fail_each([](uint64_t nth) { return HostFault(nth, false); });
}

TEST_P(Faults, LastingHostOutOfMemory) {
  fail_each([](uint64_t nth) { return HostFault(nth, true); });
}

INSTANTIATE_TEST_SUITE_P(In, Faults,
                         testing::Values(Scenario{"remapping", remapping}, Scenario{"graphs", graphs},
                                         Scenario{"sharing", sharing},
                                         Scenario{"spilling", spilling, 16 * kMiB},
                                         Scenario{"sleeping", sleeping},
                                         Scenario{"sleeping_again", sleeping_again},
                                         Scenario{"growth", growth}, Scenario{"segments", segments},
                                         Scenario{"fallback", segments, 0, false}),
                         testing::PrintToStringParamName());

using FailedFree = OnCard;

TEST_F(FailedFree, LeavesASpilledBlockWithItsOwnStream) {
  for (uint64_t nth = 1;; ++nth) {
    HostFault fault(nth, false);
    start(4 * kMiB, "spill:16MiB");
    void* block = get(8 * kMiB);
    const bool failed =
        fault.run([&] { return repage_free_on(allocator, block, second); }, true) != REPAGE_OK;
    const auto check_stream = [](void* own, const repage_fw_segment* segment) {
      EXPECT_EQ(segment->stream, own);
    };
    if (failed) ok(repage_fw_snapshot(allocator, check_stream, first));
    stop();
    if (!failed) return;
  }
}

}  // namespace
}  // namespace repage::test
