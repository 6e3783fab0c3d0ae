#include "allocator/report/shortage.h"

#include <unistd.h>

#include <utility>

#include "allocator/base/text.h"
#include "allocator/device/idle.h"
#include "allocator/device/policy.h"
#include "allocator/driver/processes.h"
#include "allocator/report/snapshot.h"

namespace repage {
namespace {

size_t device_bytes_of(const Core& core, const Pool& pool, const Block* block) {
  if (!pool.paged) return block->size;
  size_t bytes = 0;
  for (const auto& [address, handle] : core.pages.overlapping(block->range())) {
    if (handle->tier == Tier::kDevice) bytes += block->range().overlap({address, handle->size}).size;
  }
  return bytes;
}

void rank(repage_fw_shortage& account, const Block* block) {
  repage_fw_block candidate = describe_block(block);
  for (repage_fw_block& kept : account.largest) {
    if (candidate.size > kept.size) std::swap(candidate, kept);
  }
}

void count_block(Core& core, const Pool& pool, const Block* block, repage_fw_shortage& account) {
  if (block->state == State::kHole || block->state == State::kStale) return;
  const size_t bytes = device_bytes_of(core, pool, block);
  if (block->state == State::kLive) {
    account.live += bytes;
    if (bytes) rank(account, block);
  } else if (block->state == State::kPending) {
    account.pending += bytes;
  } else if (pool.pinned()) {
    account.pooled += bytes;
  }
}

// The rest of the step may need far more than the request that failed, and the setting is only a limit.
std::string spill_setting(const Core& core, size_t shortfall) {
  const size_t bytes = core.settings.spill + std::max(2 * shortfall, core.gpu.capacity() / 2);
  return concat("spill:", round_up(bytes, kGiB) / kGiB, "GiB");
}

std::string spill_advice(Core& core, const Shortage& shortage, size_t shortfall) {
  const auto& probe = core.gpu.host_pages_known();
  if (!core.gpu.has_pages())
    return "Use a smaller batch or model: without virtual memory management nothing can spill.";
  if (!shortage.may_spill) return "Free or shrink something first: this kind of request never spills.";
  if (!core.settings.spill) {
    return concat("Set REPAGE_CONF=", spill_setting(core, shortfall),
                  " to go on with host memory, more slowly; or use a smaller batch or model.");
  }
  if (probe && !probe->kind)
    return concat("Use a smaller batch or model: spilling is on, but the driver has no host pages (",
                  probe->failure, ").");
  const size_t held = core.pages.held(Tier::kHost);
  if (held + shortfall <= core.settings.spill)
    return "Free some host memory: spilling is on, but the driver could not get host pages.";
  return concat("The spill limit of ", Bytes{core.settings.spill}, " is too low, with ",
                Bytes{core.counters.spilled.now()},
                " spilled. Set REPAGE_CONF=", spill_setting(core, shortfall), '.');
}

// Only a change that would cover the whole shortfall is offered.
std::string advice(Core& core, const Shortage& shortage, const repage_fw_shortage& account) {
  const size_t withheld = excess(account.free, room_on_device(core, {account.free, account.total}));
  const bool limited = excess(limit_of(core), core.held()) < excess(account.free, headroom_of(core));
  if (limited && withheld >= account.shortfall) {
    return concat("Raise the limit of ", Bytes{limit_of(core)},
                  " (the `limit` setting, or PyTorch's memory fraction).");
  }
  if (core.settings.headroom && withheld >= account.shortfall)
    return concat("Lower the `headroom` setting of ", Bytes{headroom_of(core)}, '.');
  if (account.pooled >= account.shortfall)
    return "Delete CUDA graphs or memory pools that are not needed, or let graphs share a pool.";
  // A CUDA context and its libraries take several hundred MiB that nobody can give back.
  if (excess(account.outside, kGiB) >= account.shortfall) {
    return concat("Stop what else uses this GPU (nvidia-smi lists it). Otherwise: ",
                  spill_advice(core, shortage, account.shortfall));
  }
  return spill_advice(core, shortage, account.shortfall);
}

// PyTorch's own sentences, from which public tools take the figures. As there, the free blocks of private
// pools count as allocated.
std::string in_pytorchs_words(const Core& core, const repage_fw_shortage& account) {
  std::string text = concat("GPU ", core.gpu.ordinal(), " has a total capacity of ", Bytes{account.total},
                            " of which ", Bytes{account.free}, " is free. ");
  for (const auto& [process, bytes] : processes_on(core.gpu.owner())) {
    const bool is_this = process == static_cast<unsigned>(getpid());
    text += concat(is_this ? "Including non-PyTorch memory, this process" : concat("Process ", process),
                   " has ", Bytes{bytes}, " memory in use. ");
  }
  if (core.settings.limit) text += concat(Bytes{limit_of(core)}, " allowed; ");
  text +=
      concat("Of the allocated memory ", Bytes{account.live + account.pooled}, " is allocated by PyTorch, ");
  if (account.pooled)
    text += concat("with ", Bytes{account.pooled}, " allocated in private pools (e.g., CUDA Graphs), ");
  return text + concat("and ", Bytes{account.pending + account.stranded + account.idle},
                       " is reserved by PyTorch but unallocated.\n");
}

}  // namespace

repage_fw_shortage account_for(Core& core, size_t request) {
  const DriverScope scope(core.gpu.context());
  const MemoryInfo info = core.gpu.memory_info();
  repage_fw_shortage account{};
  core.for_each_block(
      [&](const Heap& heap, const Block* block) { count_block(core, *heap.pool, block, account); });
  account.request = request;
  account.total = std::max(info.total, core.held());
  account.idle = idle_bytes(core);
  account.stranded = excess(core.held(), account.live + account.pending + account.pooled + account.idle);
  account.free = std::min(info.free, account.total - core.held());
  account.outside = account.total - core.held() - account.free;
  const size_t within_reach = room_on_device(core, info) + account.idle + account.pending;
  account.shortfall = std::max(excess(request, within_reach), kQuantum);
  return account;
}

std::string explain(Core& core, const Shortage& shortage, const repage_fw_shortage& account) {
  std::string text =
      concat("CUDA out of memory. Tried to allocate ", Bytes{account.request}, ". ",
             core.serves_torch ? in_pytorchs_words(core, account) : "", "Repage is ",
             Bytes{account.shortfall}, " short on GPU ", core.gpu.ordinal(), ", whose ", Bytes{account.total},
             " are:\n  ", Bytes{account.live}, " live, ", Bytes{account.pending},
             " waiting on other streams, ", Bytes{account.pooled}, " held by graphs and pools,\n  ",
             Bytes{account.stranded}, " stranded in partly used pages, ", Bytes{account.idle}, " idle, ",
             Bytes{account.outside}, " used outside Repage, ", Bytes{account.free}, " free.\n");
  const char* lead = "Largest live blocks: ";
  for (const repage_fw_block& block : account.largest) {
    if (block.size)
      text += concat(std::exchange(lead, ", "), Bytes{block.size}, " at ", to_address(block.pointer));
  }
  if (account.largest[0].size) text += ".\n";
  return text + advice(core, shortage, account);
}

}  // namespace repage
