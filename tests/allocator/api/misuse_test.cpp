// Wrong calls and wrong settings are named, and harm nothing.

#include <cstdlib>

#include "allocator/base/settings.h"
#include "tests/allocator/support/fixture.h"

namespace repage::test {
namespace {

class Misuse : public OnCard {
 protected:
  void SetUp() override {
    start(64 * kMiB, "validate:on");
    fill(bystander = get(3 * kMiB), 3 * kMiB, 1);
  }
  void TearDown() override {
    EXPECT_TRUE(holds(bystander, 3 * kMiB, 1));
    EXPECT_EQ(stats().live_bytes, 3 * kMiB);
    get(kMiB);
    stop();
  }

  void expect_every_call_refuses(void* pointer, repage_status status) {
    const char* name = repage_status_name(status);
    EXPECT_TRUE(refused(repage_free(allocator, pointer), status, name));
    EXPECT_TRUE(refused(repage_free_on(allocator, pointer, second), status, name));
    EXPECT_TRUE(refused(repage_record_stream(allocator, pointer, second), status, name));
    EXPECT_EQ(repage_fw_try_free(allocator, pointer), 0U);
  }

  void* bystander = nullptr;
};

TEST_F(Misuse, DoubleFree) {
  for (const size_t size : {size_t{100}, 5 * kMiB}) {
    put(get(size));
    expect_every_call_refuses(granted, REPAGE_DOUBLE_FREE);
    ok(repage_record_stream(allocator, get(size), second));
    put(granted);
    expect_every_call_refuses(granted, REPAGE_DOUBLE_FREE);
  }
}

TEST_F(Misuse, InteriorPointer) {
  for (const size_t bytes : {size_t{1}, kQuantum, 3 * kMiB - 1})
    expect_every_call_refuses(offset(bystander, bytes), REPAGE_INTERIOR_POINTER);
}

TEST_F(Misuse, ForeignPointer) {
  expect_every_call_refuses(this, REPAGE_FOREIGN_POINTER);
  expect_every_call_refuses(to_pointer(Address{UINTPTR_MAX}), REPAGE_FOREIGN_POINTER);
  repage_buffer* buffer = nullptr;
  ok(repage_buffer_create(allocator, nullptr, kMiB, &buffer));
  ok(repage_buffer_resize(buffer, kMiB, first));
  expect_every_call_refuses(repage_buffer_data(buffer), REPAGE_FOREIGN_POINTER);
  ok(repage_buffer_destroy(buffer, first));
  repage_allocator* other = nullptr;
  ok(repage_create(nullptr, &other));
  EXPECT_TRUE(refused(repage_free(other, bystander), REPAGE_FOREIGN_POINTER, "another allocator"));
  ok(repage_destroy(other));
}

TEST_F(Misuse, WrongDevice) {
  for (const int device : {-1, 1, INT32_MAX}) {
    const repage_options options{sizeof options, device, nullptr, nullptr};
    repage_allocator* other = nullptr;
    EXPECT_TRUE(refused(repage_create(&options, &other), REPAGE_WRONG_DEVICE, "wrong device"));
    EXPECT_TRUE(refused(repage_device_allocator(device, &other), REPAGE_WRONG_DEVICE, "wrong device"));
    EXPECT_EQ(repage_fw_record_stream(allocator, bystander, second, device, 0), REPAGE_WRONG_DEVICE);
  }
}

TEST_F(Misuse, SizeOverflow) {
  repage_buffer* buffer = nullptr;
  for (const size_t size : {SIZE_MAX, SIZE_MAX - 511, SIZE_MAX / 2 + 1, kLargestSize + 1}) {
    EXPECT_TRUE(refused(ask(size, first), REPAGE_SIZE_OVERFLOW, "size overflow"));
    EXPECT_EQ(repage_prewarm(allocator, nullptr, size), REPAGE_SIZE_OVERFLOW);
    EXPECT_EQ(repage_buffer_create(allocator, nullptr, size, &buffer), REPAGE_SIZE_OVERFLOW);
  }
  for (size_t size = kLargestSize; size > kGiB; size /= 2) {
    EXPECT_EQ(ask(size, first), REPAGE_OUT_OF_MEMORY);
    EXPECT_EQ(repage_prewarm(allocator, nullptr, size - 1), REPAGE_OUT_OF_MEMORY);
  }
}

TEST_F(Misuse, BadAlignment) {
  for (const size_t alignment : {size_t{3}, size_t{384}, size_t{1000}, 4 * kMiB, SIZE_MAX}) {
    const repage_request request{sizeof request, 100, alignment, first, nullptr, 0};
    EXPECT_TRUE(
        refused(repage_allocate_with(allocator, &request, &granted), REPAGE_BAD_ALIGNMENT, "bad alignment"));
  }
}

TEST_F(Misuse, BadArguments) {
  const auto invalid = [](repage_status status, const char* words) {
    return refused(status, REPAGE_INVALID_ARGUMENT, words);
  };
  EXPECT_TRUE(invalid(repage_allocate(nullptr, 1, first, &granted), "allocator is NULL"));
  EXPECT_TRUE(invalid(repage_allocate(allocator, 1, first, nullptr), "out is NULL"));
  EXPECT_TRUE(invalid(repage_allocate_with(allocator, nullptr, &granted), "request is NULL"));
  EXPECT_TRUE(invalid(ask(1, first, nullptr, 1 << 20), "flags"));
  EXPECT_TRUE(invalid(ask(1, first, nullptr, REPAGE_NO_SPILL | REPAGE_PREFER_HOST), "contradict"));
  const repage_request unsized{};
  EXPECT_TRUE(invalid(repage_allocate_with(allocator, &unsized, &granted), "struct_size"));
  repage_pool* pool = new_pool(REPAGE_POOL_SHARED, 0, "twice");
  for (const char* name : {"twice", "", "a\nb", "\xff"}) {
    const repage_pool_options options{sizeof options, name, 0, REPAGE_POOL_SHARED};
    repage_pool* other = nullptr;
    EXPECT_TRUE(invalid(repage_pool_create(allocator, &options, &other), "name"));
  }
  put(get(100, first, pool));
  ok(repage_pool_destroy(allocator, pool));
  EXPECT_TRUE(invalid(ask(100, first, pool), "destroyed"));
  EXPECT_TRUE(invalid(repage_pool_destroy(allocator, pool), "destroyed"));
}

Settings parsed(const char* text) { return Settings{}.with(text, "test"); }

TEST(SettingsText, IsTakenAsPeopleTypeIt) {
  for (const char* text :
       {"spill:16GiB", "spill=16G", " SPILL : 16 gb ", "spill:16384MiB,", ",,spill:16g\r\n",
        "spill:1G,spill:16G", "spill:17179869184", "\xEF\xBB\xBFspill:16G", "spill:16.0GiB\nslack:5%",
        "\"spill:16GiB\"", "'spill:16GiB'"}) {
    EXPECT_EQ(parsed(text).spill, 16 * kGiB) << text;
  }
  EXPECT_EQ(parsed("spill:1G,spill:OFF").spill, 0U);
  EXPECT_EQ(parsed("limit: 37.5 %").limit->of(8 * kGiB), 3 * kGiB);
  EXPECT_EQ(parsed("limit:50%,limit:1.5G").limit->of(8 * kGiB), 1536 * kMiB);
  EXPECT_FALSE(parsed("limit:1G,limit:None").limit);
  EXPECT_FALSE(parsed("headroom:1G,headroom:auto").headroom);
  EXPECT_TRUE(parsed("validate:True").validate);
  EXPECT_EQ(parsed("vmm:off").vmm, VmmMode::kOff);
  EXPECT_EQ(parsed(" ").slack, Settings{}.slack);
}

TEST_F(Misuse, ABadSettingIsNamedWithItsChoicesAndChangesNothing) {
  const std::string too_long(5000, ',');
  const std::vector<std::pair<const char*, const char*>> cases{
      {"limit:0,spil:1G", "unknown key 'spil'"},
      {"max_split_size_mb:128", "headroom, lasting_streams, limit, release_after, slack, spill"},
      {"release_after:soon", "such as 30s or 5min"},
      {"release_after:0s", "from 1ms"},
      {"spill", "bad value '' for spill; it takes a size such as 16GiB, auto or off"},
      {"spill:16", "bad value '16'"},
      {"spill:on", "bad value 'on'"},
      {"spill:-1G", "bad value '-1G'"},
      {"spill:nan", "bad value 'nan'"},
      {"spill:1e30G", "bad value '1e30G'"},
      {"spill:1G;limit:2G", "bad value '1G;limit:2G'"},
      {"limit:0.8", "such as 80%"},
      {"limit:101%", "bad value '101%'"},
      {"limit:1,5G", "bad value '1'"},
      {"slack:5", "0% to 100%"},
      {"headroom:lots", "or auto"},
      {"validate:maybe", "on or off"},
      {"vmm:sometimes", "auto, on or off"},
      {"vmm:off", "cannot change"},
      {too_long.c_str(), "longer than"}};
  for (const auto& [text, words] : cases)
    EXPECT_TRUE(refused(repage_configure(allocator, text), REPAGE_BAD_SETTING, words)) << text;
}

using Environment = OnCard;

TEST_F(Environment, GivesSettingsThatTheOptionsOverride) {
  setenv("REPAGE_CONF", "limit:10MiB", 1);
  start(64 * kMiB);
  EXPECT_EQ(ask(20 * kMiB, first), REPAGE_OUT_OF_MEMORY);
  start(64 * kMiB, "limit:none");
  EXPECT_EQ(ask(20 * kMiB, first), REPAGE_OK);
  setenv("REPAGE_CONF", "limt:10MiB", 1);
  repage_allocator* other = nullptr;
  EXPECT_TRUE(refused(repage_create(nullptr, &other), REPAGE_BAD_SETTING, "REPAGE_CONF: unknown key 'limt'"));
  unsetenv("REPAGE_CONF");
}

}  // namespace
}  // namespace repage::test
