// Part of repage/repage.hpp: the exceptions that stand for the C interface's statuses.
#pragma once

#include <cstdio>
#include <exception>
#include <stdexcept>
#include <utility>

#include "repage/repage.h"

namespace repage {
inline namespace v1 {

// A call failed. what() is the message of repage_last_error().
class Error : public std::runtime_error {
 public:
  Error(repage_status status, const char* message) : std::runtime_error(message), status_(status) {}
  repage_status status() const noexcept { return status_; }

 private:
  repage_status status_;
};

// A request did not fit on the device, or within its pool's budget. It may succeed once something is freed.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

namespace detail {

inline bool is_shortage(repage_status status) {
  return status == REPAGE_OUT_OF_MEMORY || status == REPAGE_OVER_BUDGET;
}

inline void check(repage_status status) {
  if (status == REPAGE_OK) return;
  if (is_shortage(status)) throw OutOfMemory(status, repage_last_error());
  throw Error(status, repage_last_error());
}

// Prints a failure on standard error. Destructors use this, since they must not throw.
inline void report(repage_status status) noexcept {
  if (status != REPAGE_OK) std::fprintf(stderr, "%s\n", repage_last_error());
}

// An exception cannot pass through the C library. So one that an eviction callback throws is kept here until
// the call that ran the callback returns.
inline thread_local std::exception_ptr eviction_failure;

// Like check(call()), for a call that may run the eviction callback. If the callback threw and the request
// did not fit, the callback's exception is nested in the OutOfMemory.
template <class Call>
void check_request(Call call) {
  eviction_failure = nullptr;  // A request made directly through the C interface may have left one.
  const repage_status status = call();
  const std::exception_ptr cause = std::exchange(eviction_failure, nullptr);
  if (cause && is_shortage(status)) {
    try {
      std::rethrow_exception(cause);
    } catch (...) {
      std::throw_with_nested(OutOfMemory(status, repage_last_error()));
    }
  }
  check(status);
}

}  // namespace detail
}  // namespace v1
}  // namespace repage
