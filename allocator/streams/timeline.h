#pragma once

#include <cassert>
#include <list>
#include <memory_resource>

#include "allocator/base/units.h"
#include "allocator/driver/stream_name.h"

namespace repage {

class Timeline;

// Whatever the caller knows a block by. This layer only hands it back.
using BlockKey = void*;

// A use of a block by a stream other than its own, as record_stream declares it.
struct RecordedUse {
  Timeline* user;
  BlockKey block;
  Epoch epoch;            // of the user, at the free
  bool lasts_until_free;  // the caller has promised that the stream, though transient, is there at the free
};

// What is known of one stream's progress.
//
// Recording an event at every free would be slow. So a stream's work is cut into epochs: a free only notes
// the number of the open epoch (it *stamps* its block), and an event (a *fence*) closes the epoch when
// somebody needs to know. For example, blocks freed in epoch 7 may go to another stream once the fence that
// closed epoch 7 has completed. Only StreamTracker advances a timeline.
class Timeline {
 public:
  explicit Timeline(std::pmr::memory_resource* memory) : fences_(memory), deferred_(memory) {}

  // Returns the open epoch, and notes that something now depends on it.
  Epoch stamp() { return stamped_ = clock_; }
  Epoch last_stamp() const { return stamped_; }
  // Whether what was freed in `epoch` is certainly unused: it may go to any stream, or be unmapped.
  bool is_reusable(Epoch epoch) const { return epoch <= reusable_; }
  // Whether that is so of everything freed on this stream.
  bool settled() const { return is_reusable(stamped_); }
  // Whether waiting for this stream would take it through `epoch`.
  bool has_fence_for(Epoch epoch) const { return !fences_.empty() && epoch <= fences_.back().epoch; }
  bool has_fence() const { return !fences_.empty(); }
  // Whether some freed block waits for this stream because of record_stream.
  bool has_deferred_frees() const { return !deferred_.empty(); }

  const StreamName& name() const { return name_; }
  // False once the stream has been forgotten, or its handle has turned out to mean another stream. Also false
  // while the next request should take the slow path, which records a fence that others have asked for.
  bool answers_to(const StreamName& name) const {
    return listed_ && !fence_is_wanted_ && name_.matches(name) &&
           !(name.id && !name_.id);  // the slow path takes note of a first id
  }
  // Whether its stream was destroyed without notice. Only a device wait frees its memory for others.
  bool is_orphaned() const { return !listed_ && status_ == Status::kTransient; }
  bool is_open() const { return status_ == Status::kOpen; }
  bool is_transient() const { return status_ == Status::kTransient; }
  // As of when the driver was last asked.
  bool was_capturing() const { return capturing_; }

  // Each block in use, retired range and recorded use keeps its timeline in being.
  void retain() { ++users_; }
  void release() {
    assert(users_ > 0);
    --users_;
  }
  size_t users() const { return users_; }

 private:
  friend class StreamTracker;

  enum class Status : uint8_t {
    kOpen,
    kTransient,  // may have been destroyed, so it is named to the driver only during a call that names it to
                 // us
    kClosed      // forgotten; its last fence stands for all that is freed on it afterwards
  };
  // Whether the stream is known to last until it is forgotten.
  enum class Lifetime : uint8_t { kUnsaid, kLasting, kTransient };
  struct Fence {
    Epoch epoch;
    CUevent event;
  };

  bool needs_fence() const {
    return stamped_ > finished_ && !has_fence_for(stamped_) && status_ != Status::kClosed;
  }
  // Captured work has not run, so a wait for the device proves nothing about it, and a transient stream
  // cannot be asked before such a wait. PyTorch tells us of its captures.
  bool may_be_captured(const RecordedUse& use) const {
    return is_transient() && !use.lasts_until_free && use.epoch > uncaptured_;
  }
  // Starts a new epoch without an event. The next fence stands for the old one too.
  void split_epoch() {
    if (stamped_ == clock_ && status_ != Status::kClosed) ++clock_;
  }

  Epoch clock_ = 1;
  Epoch stamped_ = 0;
  size_t users_ = 0;
  Epoch finished_ = 0;  // the stream itself has finished this epoch
  Epoch reusable_ = 0;  // and so has every other stream that could be reading what was freed in it
  Epoch before_route_ =
      0;  // the last epoch before a framework began to route requests, as it does for a capture
  Epoch uncaptured_ = 0;  // a transient stream has been seen outside any capture since this epoch
  StreamName name_;
  Status status_ = Status::kOpen;
  Lifetime lifetime_ = Lifetime::kUnsaid;
  bool fence_is_wanted_ = false;  // by a call that could not name the stream
  bool listed_ = false;
  bool capturing_ = false;
  bool context_known_ = false;
  bool met_in_capture_ = false;  // so that its id could not be asked for
  int device_ = 0;
  CUcontext context_ = nullptr;   // of its events
  CUcontext named_in_ = nullptr;  // for another context's default stream: that context
  std::pmr::list<Fence> fences_;
  std::pmr::list<RecordedUse> deferred_;  // of freed blocks, in order of epoch
  Timeline* next_deferring_ = nullptr;
};

}  // namespace repage
