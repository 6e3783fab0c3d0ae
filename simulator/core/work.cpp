#include "simulator/core/work.h"

#include <algorithm>
#include <utility>

#include "simulator/core/address_space.h"
#include "simulator/core/context.h"
#include "simulator/core/machine.h"
#include "simulator/core/scheduler.h"

namespace sim {
namespace {

bool may_use(const Mapping& mapping, const Use& use, int device) {
  const Label& label = mapping.physical->label;
  if (use.mode == Use::Mode::kUnknown) return (mapping.readers & kDeviceBits) != 0;
  if (label.plain && (use.is_copy || (the<Contexts>().peers[device] & bit_of(label.device)) != 0))
    return true;
  return ((use.mode == Use::Mode::kWrite ? mapping.writers : mapping.readers) & bit_of(device)) != 0;
}

// Checks and records one use by the operation that ends at `user`. False if it cannot be carried out.
bool admit(const Work& work, const Use& use, const Point& user, View* view) {
  const bool writes = use.mode == Use::Mode::kWrite;
  const int device = use.device.value_or(user.stream->context->device);
  const auto describe = [&](uint64_t address) {
    const char* verb = writes ? " writes " : use.mode == Use::Mode::kRead ? " reads " : " uses ";
    return work.name + (" on " + user.stream->name()) + verb + hex(address);
  };

  bool raced = false;
  bool starts_on_host = false;
  for (uint64_t done = 0; done < use.size;) {
    const uint64_t address = use.address + done;
    auto* entry = holding(the<AddressSpace>().mappings, address);
    if (entry == nullptr) {
      violate(SIM_VIOLATION_UNMAPPED, describe(address) + ", which is unmapped");
      return false;
    }
    Mapping& mapping = entry->second;
    if (!may_use(mapping, use, device)) {
      violate(SIM_VIOLATION_NO_ACCESS,
              describe(address) + ", to which device " + std::to_string(device) + " has no access");
      return false;
    }
    Physical& physical = *mapping.physical;
    const bool on_host = physical.label.device == kHost;
    if (done == 0) starts_on_host = on_host;
    if (work.is_copy_or_memset && on_host != starts_on_host) {
      violate(SIM_VIOLATION_MIXED_RANGE,
              describe(use.address) + ", a range that mixes host and device pages at " + hex(address));
      return false;
    }
    const uint64_t offset = address - entry->first;
    const uint64_t size = std::min(mapping.size - offset, use.size - done);
    done += size;
    mapping.users.add(user);
    if (use.mode == Use::Mode::kUnknown) continue;

    const auto conflict = physical.shadow.use(offset, offset + size, user, writes);
    if (conflict && !std::exchange(raced, true)) {
      violate(SIM_VIOLATION_RACE, describe(entry->first + conflict->offset) + ", unordered with a " +
                                      (conflict->other_wrote ? "write" : "read") +
                                      " of the same physical byte on " + conflict->other.stream->name());
    }
    if (view != nullptr) {
      view->append(physical.store, physical.piece + offset, size);
      physical.written |= writes;
    }
  }
  return true;
}

}  // namespace

void launch(Stream& stream, const Work& work) {
  the<Timeline>().spend(Timeline::kQueueUs);
  Contexts::order_implicitly(stream);
  Operation operation{{}, {}, work.host_function, work.effort};
  std::vector<View> views(work.effect ? work.uses.size() : 0);
  bool admitted = true;
  if (!work.uses.empty()) {
    const Point user{stream.shared_from_this(), stream.submitted + 1};
    stream.last_memory_use = user.ticket;
    for (size_t i = 0; i < work.uses.size() && admitted; ++i) {
      admitted = admit(work, work.uses[i], user, work.effect ? &views[i] : nullptr);
    }
  }
  if (work.effect && admitted) {
    operation.effect = [effect = work.effect, views = std::move(views)] { effect(views); };
  }
  the<Scheduler>().enqueue(stream, std::move(operation));
}

}  // namespace sim
