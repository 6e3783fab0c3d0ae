// Lets `repage run` write its summary and report before SIGTERM ends a process that has no handler for it.
//
// A handler set from Python would not do. It runs only when the main thread comes back to Python, so a rank
// that hangs in a collective could no longer be stopped. Frameworks would also find it with
// signal.getsignal(), and call it from their own.
#pragma once

#include <semaphore.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <future>
#include <thread>

#include "../base/basics.h"

namespace repage::adapter {

class Termination {
 public:
  // The function will run on a thread of its own, while the program goes on. Null withdraws it.
  static void set_last_words(void (*last_words)()) { last_words_ = last_words; }

  // A process that uses no device has nothing to tell, and so gets neither a thread nor a handler.
  static void on_device_opened() {
    if (last_words_ == nullptr || owner_ != 0) return;
    sem_init(&signalled_, 0, 0);
    std::thread(serve).detach();
    owner_ = getpid();
    catch_if_fatal();
  }

  // Sets the handler, unless the program handles or ignores the signal itself.
  static void catch_if_fatal() {
    if (owner_ == getpid() && handler() == SIG_DFL) set_handler(on_signal);
  }

  // Call it before the process exits, which must not overtake the signal and give another exit status.
  static void await_if_caught() {
    while (caught_ && owner_ == getpid()) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }

 private:
  using Handler = void (*)(int);

  // The last words need the GIL and the core's lock, which a thread that hangs may hold.
  static constexpr std::chrono::seconds kPatience{3};

  static Handler handler() {
    struct sigaction present {};
    sigaction(SIGTERM, nullptr, &present);
    return present.sa_handler;
  }

  static void set_handler(Handler handler) {
    struct sigaction action {};
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    sigaction(SIGTERM, &action, nullptr);
  }

  static void die() {
    set_handler(SIG_DFL);
    kill(getpid(), SIGTERM);
  }

  static void on_signal(int) {
    const int saved = errno;
    // Otherwise a native library has set its own handler, which calls the one that it found. The signal is
    // its.
    if (handler() == on_signal) {
      if (owner_ != getpid()) {
        die();  // a forked child has the handler but not the thread
      } else if (!caught_.exchange(true)) {
        sem_post(&signalled_);
      }
    }
    errno = saved;
  }

  static void serve() {
    for (;;) {
      if (sem_wait(&signalled_) != 0) continue;
      or_say("writing before SIGTERM", [] {
        void (*last_words)() = last_words_;
        if (last_words == nullptr) return;
        std::packaged_task<void()> task(last_words);
        const std::future<void> done = task.get_future();
        std::thread(std::move(task)).detach();
        done.wait_for(kPatience);
      });
      die();
      // Process 1 of a container survives that, as it would have without Repage.
      catch_if_fatal();
      caught_ = false;
    }
  }

  static inline std::atomic<void (*)()> last_words_{nullptr};
  static inline std::atomic<pid_t> owner_{0};
  static inline std::atomic<bool> caught_{false};
  static inline sem_t signalled_;
};

}  // namespace repage::adapter
