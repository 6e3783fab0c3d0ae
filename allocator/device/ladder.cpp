#include "allocator/device/ladder.h"

#include "allocator/base/error.h"
#include "allocator/device/idle.h"
#include "allocator/device/policy.h"
#include "allocator/device/progress.h"
#include "allocator/device/remap.h"
#include "allocator/device/reuse.h"
#include "allocator/device/segments.h"

namespace repage {
namespace {

class Ladder {
 public:
  Ladder(Core& core, Lock& lock, Demand& demand)
      : core_(core), lock_(lock), demand_(demand), caller_(&demand.lane()) {}

  Block* climb(bool may_spill) {
    demand_.capturing = capture_under_way(core_, caller_);
    if (caller_->capturing && demand_.pool().pinned()) demand_.pool().captured = true;
    caller_->stamp();  // what this request unmaps waits for the work now queued on its stream
    if (!demand_.capturing) collect(core_, caller_);
    if (demand_.at) clear_the_way();
    if (Block* block = without_waiting()) return block;
    if (Block* block = borrow(core_, demand_)) return block;
    may_spill = may_spill && can_spill();
    if (!demand_.capturing && (may_spill || waiting_could_do())) {
      if (Block* block = by_waiting()) return block;
    }
    if (!demand_.capturing && demand_.pool().paged && release_idle(core_, kUnlimited, Releasing::kSegments)) {
      if (Block* block = without_waiting()) return block;
    }
    // Segments that go back to a pool's own source are free only once the lock has been dropped.
    if (!core_.farewells.empty() && !core_.saying_farewells) return nullptr;
    if (out_of_addresses_) std::rethrow_exception(out_of_addresses_);
    if (may_spill) return by_spilling();
    return headroom_of(core_) ? nullptr : grow(Effort::kInsist);
  }

 private:
  Block* reuse() {
    if (Block* block = take_own(core_, demand_)) return block;
    return take_finished(core_, demand_);
  }

  Block* grow(Effort effort) {
    if (demand_.pool().paged) return remap_for(core_, demand_, effort);
    if (!add_segment(core_, lock_, demand_, effort)) return nullptr;
    core_.live.reserve();
    return take_own(core_, demand_);
  }

  Block* without_waiting() {
    if (Block* block = reuse()) return block;
    out_of_addresses_ = nullptr;
    try {
      if (Block* block = grow(Effort::kOrdinary)) return block;
      pool_finished_blocks(core_, *caller_);
      return grow(Effort::kOrdinary);
    } catch (const Error& error) {
      if (error.status() != REPAGE_OUT_OF_ADDRESS_SPACE) throw;
      out_of_addresses_ = std::current_exception();  // other streams may be about to leave some
      return nullptr;
    }
  }

  bool waiting_could_do() const { return demand_.size <= room_on_device(core_) + unused_bytes(core_); }

  Block* by_waiting() {
    for (bool first = true; wait_for_more(); first = false) {
      if (first) ++core_.counters.retries;
      if (Block* block = without_waiting()) return block;
    }
    return nullptr;
  }

  bool wait_for_more() {
    // A pool's own source ran without the lock, and a capture may have begun since.
    if (demand_.pool().has_own_source() && capture_under_way(core_, caller_)) return false;
    if (wait_for_a_stream(core_, demand_.cache, excess(demand_.size, room_on_device(core_)))) return true;
    if (waited_for_device_ || !device_wait_would_help(core_) || capture_under_way(core_, nullptr))
      return false;
    wait_for_device(core_, caller_);
    return waited_for_device_ = true;
  }

  bool can_spill() {
    if (!core_.settings.spill) return false;
    // The probe unmaps.
    if (!demand_.capturing) attempt([this] { core_.gpu.host_pages(); });
    const auto& probe = core_.gpu.host_pages_known();
    return probe && probe->kind;
  }

  // Host pages that are already in place serve only if the device could not contribute a single page.
  Block* by_spilling() {
    if (!available_bytes(core_)) {
      if (Block* block = take_spilled(core_, demand_)) return block;
    }
    if (Block* block = grow(Effort::kSpill)) return block;
    return take_spilled(core_, demand_);
  }

  // A buffer must have the addresses after its end, even if another stream gave them up only just now.
  void clear_the_way() {
    const Address end = *demand_.at + demand_.size;
    for (Address at = *demand_.at; at < end;) {
      Block* block = locate(demand_.heap().regions.front()->after, at);
      if (block->state == State::kStale)
        fail(REPAGE_DRIVER_ERROR, "the buffer's addresses cannot be unmapped yet");
      if (block->state == State::kFree && block->home != demand_.cache) {
        if (!lane_of(block).has_passed(block->epoch)) {
          finish(lane_of(block));
          continue;
        }
        block = adopt(core_, block, *demand_.cache);
      }
      at = block->end();
    }
  }

  void finish(Lane& lane) {
    refuse_in_capture(core_, caller_, "waiting for a buffer's other stream");
    if (!lane.fences.empty() && !core_.lanes.separate()) return wait_for_stream(core_, lane);
    refuse_in_capture(core_, nullptr, "waiting for a buffer's other stream");
    wait_for_device(core_, caller_);
  }

  Core& core_;
  Lock& lock_;
  Demand& demand_;
  Lane* caller_;
  bool waited_for_device_ = false;
  std::exception_ptr out_of_addresses_;
};

}  // namespace

Block* climb(Core& core, Lock& lock, Demand& demand, bool may_spill) {
  const DriverScope scope(core.gpu.context());
  return Ladder(core, lock, demand).climb(may_spill);
}

}  // namespace repage
