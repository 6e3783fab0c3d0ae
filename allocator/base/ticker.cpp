#include "allocator/base/ticker.h"

#include <atomic>
#include <csignal>
#include <cstdlib>

namespace repage {
namespace {

std::atomic<bool> exiting{false};
std::atomic<int> ticks_under_way{0};

// A tick may be waiting for a stream that never ends, or belong to the parent of a forked child.
void stop_ticking() {
  exiting = true;
  for (int waited = 0; ticks_under_way && waited < 1000; ++waited)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

Ticker::Ticker(std::function<void()> tick) {
  [[maybe_unused]] static const int registered = std::atexit(stop_ticking);
  thread_ = std::thread([this, tick = std::move(tick)] { run(tick); });
}

Ticker::~Ticker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Ticker::set_period(Period period) noexcept {
  const std::lock_guard lock(mutex_);
  if (period_ == period) return;
  period_ = period;
  changed_.notify_one();
}

void Ticker::run(const std::function<void()>& tick) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (std::unique_lock lock(mutex_); !stopping_;) {
    if (!period_) {
      changed_.wait(lock);
    } else if (changed_.wait_for(lock, *period_) == std::cv_status::timeout) {
      lock.unlock();
      ++ticks_under_way;
      if (!exiting) tick();
      --ticks_under_way;
      lock.lock();
    }
  }
}

}  // namespace repage
