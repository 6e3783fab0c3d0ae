#pragma once

#include <atomic>

// Clang's thread-safety analysis checks these while compiling. Other compilers ignore them.
#ifdef __clang__
#define REPAGE_THREAD_SAFETY(attribute) __attribute__((attribute))
#else
#define REPAGE_THREAD_SAFETY(attribute)
#endif
#define REPAGE_GUARDED_BY(mutex) REPAGE_THREAD_SAFETY(guarded_by(mutex))
#define REPAGE_UNCHECKED_LOCKING REPAGE_THREAD_SAFETY(no_thread_safety_analysis)

namespace repage {

// A futex with nothing around it. Locking and unlocking std::mutex takes about 60 instructions more, which
// makes a cache hit a sixth longer.
class REPAGE_THREAD_SAFETY(capability("mutex")) Mutex {
 public:
  void lock() noexcept REPAGE_THREAD_SAFETY(acquire_capability()) {
    State expected = kOpen;
    if (!state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire)) wait();
  }
  void unlock() noexcept REPAGE_THREAD_SAFETY(release_capability()) {
    if (state_.exchange(kOpen, std::memory_order_release) == kAwaited) wake_one();
  }

 private:
  enum State : int { kOpen, kHeld, kAwaited };

  void wait() noexcept;
  void wake_one() noexcept;

  std::atomic<State> state_{kOpen};
};

// Holds a mutex for as long as it lives.
class REPAGE_THREAD_SAFETY(scoped_lockable) Locked {
 public:
  explicit Locked(Mutex& mutex) REPAGE_THREAD_SAFETY(acquire_capability(mutex)) : mutex_(mutex) {
    mutex_.lock();
  }
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() REPAGE_THREAD_SAFETY(release_capability()) { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// Lets go of a held mutex for as long as it lives. Whatever the mutex guards may change meanwhile.
class REPAGE_THREAD_SAFETY(scoped_lockable) Unlocked {
 public:
  explicit Unlocked(Mutex& mutex) REPAGE_THREAD_SAFETY(release_capability(mutex)) : mutex_(mutex) {
    mutex_.unlock();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() REPAGE_THREAD_SAFETY(release_capability()) { mutex_.lock(); }

 private:
  Mutex& mutex_;
};

}  // namespace repage
