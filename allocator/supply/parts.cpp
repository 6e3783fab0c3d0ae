#include "allocator/supply/parts.h"

#include "allocator/base/error.h"

namespace repage {
namespace {

// Says what a pointer is, given that no live block starts there.
[[noreturn]] void diagnose(Address address, const Block* around, int our_device) {
  if (around && around->state() != State::kLive)
    fail(REPAGE_DOUBLE_FREE, "double free: the block at ", address, " has already been freed");
  if (around && heap_of(around).role() == Heap::Role::kBuffer)
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " is in a growable buffer, not a block");
  if (around)
    fail(REPAGE_INTERIOR_POINTER, "interior pointer: ", address, " is ", address - around->address(),
         " bytes into the block at ", around->address());
  const std::optional<int> device = directory().device_of(address);
  if (!device)
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " is not Repage's, or was freed long ago");
  if (*device == our_device)
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", address, " belongs to another allocator");
  fail(REPAGE_WRONG_DEVICE, "wrong device: ", address, " belongs to device ", *device, ", not to device ",
       our_device);
}

}  // namespace

Parts::Parts(int device, CUcontext context, const Settings& settings, const Tuning& tuning)
    : gpu(device, context, settings.vmm),
      pages(gpu, &memory),
      stock(gpu, &memory),
      segments(gpu, &memory),
      streams(gpu.owner(), &memory),
      pools(gpu.has_pages(), usage, &memory),
      policy(gpu.capacity(), gpu.page_size(), tuning),
      budget(gpu, pages, segments, streams, pools, usage, policy),
      retired(pages, streams, &memory),
      idle(pools, pages, segments, retired, streams, gpu.page_size(), &memory),
      collector(streams, pools, segments, retired, idle),
      remapper(pools, pages, streams, retired, idle, budget, policy, gpu.page_size(), &memory) {
  configure(settings);
}

void Parts::configure(const Settings& settings) {
  policy.configure(settings);
  streams.trust_streams(settings.lasting_streams);
  streams.keep_separate(settings.streams == StreamMode::kAuto ? serves_torch
                                                              : settings.streams == StreamMode::kSeparate);
}

Block** Parts::live_link(Address address) {
  Block** link = pools.live_blocks().find(address);
  if (!*link) diagnose(address, pools.block_around(address), gpu.ordinal());
  return link;
}

bool Parts::has_room_with_headroom(const Pool* taker, size_t bytes) const {
  const Budget::Room room = budget.room(taker, Effort::kOrdinary);
  return room.headroom && bytes + retired.bytes() <= room.bytes + room.headroom;
}

bool Parts::make_room(const Pool& taker, size_t bytes, Effort effort, bool may_release) {
  const size_t room = budget.on_card(&taker, effort);
  if (bytes > room + budget.unused()) return false;
  const size_t freely = budget.within_slack(room, bytes);
  if (bytes <= freely || !may_release) return bytes <= room;
  idle.release(bytes - freely, IdleMemory::Kind::kPages);
  // Above a lowered limit, what is released at first makes no room, so the amount doubles until some does.
  // Freeing a segment waits for the device, so segments are kept until memory is short.
  size_t lacking = excess(bytes, budget.on_card(&taker, effort));
  for (const IdleMemory::Kind kind : {IdleMemory::Kind::kPages, IdleMemory::Kind::kSegments}) {
    for (size_t step = lacking; lacking && idle.release(step, kind); step *= 2)
      lacking = excess(bytes, budget.on_card(&taker, effort));
  }
  return !lacking;
}

void Parts::note_time_on(Block* freed) noexcept {
  if (pool_of(freed).paged()) return pages.note_use(freed->range(), Moment::clock::now());
  Heap::note_use_of_segment(freed, Moment::clock::now());
}

}  // namespace repage
