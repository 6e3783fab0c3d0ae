#pragma once

#include <stdexcept>
#include <string>

#include "allocator/base/text.h"
#include "repage/repage.h"

namespace repage {

// How failures travel inside the library. The API layer turns them into statuses.
class Error : public std::runtime_error {
 public:
  Error(repage_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  repage_status status() const { return status_; }

 private:
  repage_status status_;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(repage_status status, const Parts&... parts) {
  throw Error(status, concat(parts...));
}

// For upkeep that leaves a consistent state when it fails, and that a later call repeats.
template <class Work>
bool attempt(Work&& work) noexcept {
  try {
    work();
    return true;
  } catch (...) {
    return false;
  }
}

// For validators, which run in every build when the `validate` setting is on.
inline void require(bool holds, const char* invariant) {
  if (!holds) fail(REPAGE_INTERNAL_ERROR, "broken invariant: ", invariant);
}

}  // namespace repage
