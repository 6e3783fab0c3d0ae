// Any text gives settings within their ranges, the same in capitals, or an error that names its origin.

#include "allocator/base/settings.h"

#include <cctype>
#include <tuple>

#include "allocator/base/error.h"
#include "tests/allocator/support/card.h"

namespace repage::test {
namespace {

auto meaning_of(std::string_view text) {
  const Settings s = Settings{}.with(text, "origin");
  const size_t limit = s.limit.value_or(Amount{}).of(kGiB), headroom = s.headroom.value_or(Amount{}).of(kGiB);
  check(s.slack.value_or(0) >= 0 && s.slack.value_or(0) <= 1 &&
            std::max({s.spill, limit, headroom}) <= kLargestSize,
        "values are in range");
  return std::tuple(limit, headroom, s.slack, s.release_after, s.spill, s.vmm, s.validate);
}

void parse(std::string text) {
  decltype(meaning_of("")) meaning;
  try {
    meaning = meaning_of(text);
  } catch (const Error& error) {
    check(error.status() == REPAGE_BAD_SETTING, "the status is the one for settings");
    return check(std::string_view(error.what()).starts_with("origin"), "the error names its origin");
  }
  for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  check(meaning_of(text) == meaning, "case does not matter");
}

}  // namespace
}  // namespace repage::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  repage::test::parse({data, data + size});
  return 0;
}
