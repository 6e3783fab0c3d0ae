#pragma once

#include "allocator/base/lock.h"
#include "allocator/supply/parts.h"

namespace repage {

// An allocator's one lock, and the counts on which threads wait after they have let go of it.
struct Gate {
  Mutex mutex;
  std::atomic<unsigned> releases_ended{0};
  std::atomic<unsigned> errands_ended{0};
  unsigned errands_begun = 0;
};

// A wait for one stream or for the device.
struct WaitOrder {
  Timeline* stream = nullptr;  // null: the whole device
  WaitFor purpose = WaitFor::kFreedMemory;
  size_t set_aside = 0;               // idle bytes to keep from other threads' cache hits meanwhile
  const Pool* taker = nullptr;        // the pool that is to get them
  bool in_background = false;         // on a thread of ours, which must not call a program's own allocator
  size_t most_to_unmap = kUnlimited;  // of the retired addresses that only a wait for the device frees
};

// The held lock, as a value. Whatever is given a Section may use the parts, as in `held->pools`, and may let
// go of the lock for a while.
//
// Invariant: unlocked() is the only way to let go, and every member here that waits goes through it. Anything
// may have changed by the time that it returns, so keep no Block* across it, and ask about captures again.
class Section {
 public:
  Section(Gate& gate, Parts& parts) REPAGE_UNCHECKED_LOCKING : gate_(gate), parts_(parts) {
    gate.mutex.lock();
  }
  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;
  // Frees the segments that this thread has given up.
  ~Section() REPAGE_UNCHECKED_LOCKING;

  Parts* operator->() const { return &parts_; }
  Parts& operator*() const { return parts_; }

  // ---- The driver ----

  // Begins a DriverScope, unless there is one. It lasts until leave_driver() or the end of the section. The
  // members below that ask the driver or wait for it call this themselves.
  void use_driver();
  // Gives the thread its own context and capture mode back. Call it before the program's code runs.
  void leave_driver() noexcept { scope_.reset(); }
  // The timeline of a stream that the current call names. It leaves the driver, since what the null stream
  // means depends on the thread's own context.
  Timeline& timeline_for(void* stream, uint64_t flags, std::optional<int> device = {},
                         bool by_handle = false);
  // The same for the stream of a request, which becomes the *caller*. The section keeps its timeline in
  // being, and may ask the driver about it even if it is transient.
  Timeline& serve(void* stream, uint64_t flags);
  Timeline* caller() const { return caller_; }

  // Whether a CUDA graph is being captured, in which case nothing may be polled or unmapped. It asks the
  // caller and the streams that are known to last; nothing tells of a capture on any other. With `named`, a
  // stream that the current call names, it asks only that one, unless the pools hint at a capture.
  bool capturing(Timeline* named = nullptr);
  // Throws REPAGE_CAPTURING, saying that `what` is not possible.
  void refuse_in_capture(const char* what, Timeline* named = nullptr);

  // ---- Letting go ----

  template <class Work>
  auto unlocked(Work&& work) REPAGE_UNCHECKED_LOCKING {
    answer_.reset();
    const Unlocked unlocked(gate_.mutex);
    return work();
  }
  // Waits, and acts on what has then finished. Before a wait for the device, ask capturing() with no stream.
  // Returns whether other threads asked for memory or freed some meanwhile.
  bool wait(const WaitOrder& order);

  // Frees the segments that this thread has given up, and returns whether there were any.
  bool run_deferred_releases() noexcept;
  // The same for a request that needs their memory, which also waits for other threads to free theirs. They
  // may never stop, so one section waits only for a few times as many as were ever under way together.
  bool await_deferred_releases() noexcept;

  // Work that lets go of the lock, and whose end other threads may want to wait for.
  class Errand {
   public:
    explicit Errand(Section& held) : gate_(held.gate_) { ++gate_.errands_begun; }
    Errand(const Errand&) = delete;
    Errand& operator=(const Errand&) = delete;
    ~Errand() {
      ++gate_.errands_ended;
      gate_.errands_ended.notify_all();
    }

   private:
    Gate& gate_;
  };
  // Waits until some errand has ended. Returns false if none is under way.
  bool await_errand() noexcept;

 private:
  struct Answer {
    const Timeline* named;
    bool capturing;
  };

  Gate& gate_;
  Parts& parts_;
  Timeline* caller_ = nullptr;
  std::optional<DriverScope> scope_;
  std::optional<Answer> answer_;
  size_t releases_awaited_ = 0;
  size_t most_deferred_ = 0;
};

}  // namespace repage
