#include "allocator/supply/need.h"

#include "allocator/supply/wait_choice.h"

namespace repage {
namespace {

// What other threads' waits for the device may have of the card, until they end.
size_t in_tokens(const Parts& parts) {
  return parts.streams.device_waits_under_way() *
         round_up(DeviceWait::kDeviceTokenBytes, parts.gpu.page_size());
}

}  // namespace

bool Need::could_fit(const Parts& parts, Effort effort) const {
  return terms_.bytes <= parts.budget.on_card(&pool_, effort) + parts.budget.unused() + in_tokens(parts);
}

Step Need::wait_for_memory(Section& held) {
  const auto order = next_device_wait(*held);
  return order ? wait(held, *order) : Step::kShort;
}

std::optional<WaitOrder> Need::next_device_wait(Parts& parts) const {
  if (!waits_.for_device) {
    if (!device_wait_would_help(parts.streams, parts.pools, parts.retired)) return {};
    return WaitOrder{};
  }
  // Other threads have used the memory that the last wait was to free, or have taken it.
  if (!waits_.disturbed || waits_.for_device >= Tuning::kMostDeviceWaits) return {};
  const size_t room = parts.budget.on_card(&pool_, Effort::kIntoHeadroom);
  const size_t ends = Tuning::kHandlesAtEnds;
  const size_t own = pool_.releases_when_short() ? excess(pool_.reserved(), pool_.live()) : 0;
  const size_t to_come = in_tokens(parts) + parts.idle.bytes_after_waiting() + own + parts.retired.bytes();
  if (terms_.bytes > room + to_come + ends) return {};
  return WaitOrder{.set_aside = excess(terms_.bytes + ends, std::min(room, pool_.room_under_cap())),
                   .taker = &pool_};
}

Step Need::wait(Section& held, const WaitOrder& order) {
  const bool disturbed = held.wait(order);
  waits_.ever_disturbed |= disturbed;
  if (order.stream) {
    ++waits_.for_streams;
  } else {
    ++waits_.for_device;
    waits_.disturbed = disturbed;
  }
  return Step::kAgain;
}

}  // namespace repage
