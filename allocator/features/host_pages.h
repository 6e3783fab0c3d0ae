#pragma once

#include "allocator/features/host_page_timer.h"
#include "allocator/supply/supply.h"

namespace repage {

// Blocks on host pages: those that ask for them, and those that spill because the card is full. It keeps idle
// host pages for the next spill, and gives them back when none comes.
class HostPages final : public Overflow {
 public:
  void set_spill_hook(void (*hook)(void*, const char*), void* user) { on_spill_ = {hook, user}; }

  bool is_open(const Parts& parts) const override { return parts.settings().spill; }
  Block* take(Section& held, const Miss& miss) override;
  // The same for a request with REPAGE_PREFER_HOST. It may wait for idle host pages.
  Block* take_by_choice(Section& held, const Supply& supply, const Order& order);

  // A block on host pages has become live, or is being freed.
  void note_live(Parts& parts, Block* block, bool by_choice) noexcept;
  void note_freed(const Parts& parts) noexcept { timer_.note_use(now(parts)); }

  bool idle_pages_are_due(const Parts& parts) const {
    return timer_.is_due(now(parts)) && !parts.policy.is_paging();
  }
  // Never waits. What a stream may still be using is left for a later call.
  void release_due_pages(Section& held) noexcept;

 private:
  static uint64_t now(const Parts& parts) { return parts.usage.now().blocks.added(); }

  HostPageTimer timer_;
  Hook<void(void*, const char*)> on_spill_;
  bool has_spilled_ = false;
};

// Those that no stream can still be using. It runs inside a DriverScope and outside any capture.
void release_idle_host_pages(Parts& parts);

// Where a live block lies, and whether a framework could move it; see framework.h.
repage_fw_placement placement_of(Parts& parts, Address address);

}  // namespace repage
