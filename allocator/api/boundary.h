#pragma once

// What every exported function goes through: exceptions become statuses, and the allocator is locked.

#include <atomic>

#include "allocator/base/error.h"
#include "allocator/device/segments.h"
#include "allocator/device/serve.h"

// The fork count tells an allocator that was inherited from the one that a child process made itself.
struct repage_allocator : repage::Core {
  repage_allocator(int device, void* context, const repage::Settings& initial);

  unsigned forks;
  bool process_wide = false;
};

namespace repage {

// How many forks lie between this process and the one that loaded the library.
extern std::atomic<unsigned> fork_count;

inline bool is_usable(const repage_allocator* allocator) {
  return allocator && allocator->forks == fork_count.load(std::memory_order_relaxed);
}

// Call in a catch block. Keeps the message for repage_last_error.
repage_status report_exception() noexcept;
repage_fw_shortage& last_shortage();

template <class Work>
repage_status guarded(Work&& work) noexcept {
  try {
    work();
    return REPAGE_OK;
  } catch (...) {
    return report_exception();
  }
}

// For the `validate` setting. The call has taken effect, so a status could not say what happened.
[[gnu::cold, gnu::noinline]] void validate_or_abort(Core& core) noexcept;

// Holds the lock for one call, and on the way out makes the calls owed to pools' sources.
class Visit {
 public:
  explicit Visit(repage_allocator* allocator);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { say_farewells(core_, lock_); }

  Lock& lock() { return lock_; }
  void finish();
  [[noreturn]] void explain(const Shortage& shortage);

 private:
  Core& core_;
  Lock lock_;
};

// Runs `work(core, lock)`, or `work(core)`.
template <class Work>
repage_status with_allocator(repage_allocator* allocator, Work&& work) noexcept {
  return guarded([&] {
    Visit visit(allocator);
    try {
      if constexpr (std::is_invocable_v<Work, Core&>) {
        work(*allocator);
      } else {
        work(*allocator, visit.lock());
      }
    } catch (const Shortage& shortage) {
      visit.explain(shortage);
    }
    visit.finish();
  });
}

}  // namespace repage
