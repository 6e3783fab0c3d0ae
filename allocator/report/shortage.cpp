#include "allocator/report/shortage.h"

#include <unistd.h>

#include <utility>

#include "allocator/base/text.h"
#include "allocator/driver/processes.h"

namespace repage {
namespace {

// The rest of the step may need far more than the request that failed, and the setting is only a limit.
std::string spill_setting(const Shortage& shortage, size_t shortfall) {
  const size_t bytes = shortage.settings.spill + std::max(2 * shortfall, shortage.capacity / 2);
  return concat("spill:", round_up(bytes, kGiB) / kGiB, "GiB");
}

std::string spill_advice(const Shortage& shortage, size_t shortfall) {
  if (!shortage.has_pages)
    return "Use a smaller batch or model: without virtual memory management nothing can spill.";
  if (!shortage.may_spill) return "Free or shrink something first: this kind of request never spills.";
  if (!shortage.settings.spill) {
    return concat("Set REPAGE_CONF=", spill_setting(shortage, shortfall),
                  " to go on with host memory, more slowly; or use a smaller batch or model.");
  }
  if (shortage.host_pages_failure)
    return concat("Use a smaller batch or model: spilling is on, but the driver has no host pages (",
                  *shortage.host_pages_failure, ").");
  if (shortage.host_held + shortfall <= shortage.settings.spill)
    return "Free some host memory: spilling is on, but the driver could not get host pages.";
  return concat("The spill limit of ", Bytes{shortage.settings.spill}, " is too low, with ",
                Bytes{shortage.spilled}, " spilled. Set REPAGE_CONF=", spill_setting(shortage, shortfall),
                '.');
}

// Only a change that would cover the whole shortfall is offered.
std::string advice(const Shortage& shortage) {
  const repage_fw_shortage& account = shortage.account;
  if (shortage.limit_binds && shortage.withheld >= account.shortfall) {
    return concat("Raise the limit of ", Bytes{shortage.limit},
                  " (the `limit` setting, or PyTorch's memory fraction).");
  }
  if (shortage.settings.headroom && shortage.withheld >= account.shortfall)
    return concat("Lower the `headroom` setting of ", Bytes{shortage.headroom}, '.');
  if (account.pooled >= account.shortfall)
    return "Delete CUDA graphs or memory pools that are not needed, or let graphs share a pool.";
  // A CUDA context and its libraries take several hundred MiB that nobody can give back.
  if (excess(account.outside, kGiB) >= account.shortfall) {
    return concat("Stop what else uses this GPU (nvidia-smi lists it). Otherwise: ",
                  spill_advice(shortage, account.shortfall));
  }
  return spill_advice(shortage, account.shortfall);
}

// PyTorch's own sentences, from which public tools take the figures. As there, the free blocks of private
// pools count as allocated.
std::string in_pytorchs_words(const Shortage& shortage) {
  const repage_fw_shortage& account = shortage.account;
  std::string text = concat("GPU ", shortage.context->ordinal(), " has a total capacity of ",
                            Bytes{account.total}, " of which ", Bytes{account.free}, " is free. ");
  for (const auto& [process, bytes] : processes_on(*shortage.context)) {
    const bool is_this = process == static_cast<unsigned>(getpid());
    text += concat(is_this ? "Including non-PyTorch memory, this process" : concat("Process ", process),
                   " has ", Bytes{bytes}, " memory in use. ");
  }
  if (shortage.settings.limit) text += concat(Bytes{shortage.limit}, " allowed; ");
  text +=
      concat("Of the allocated memory ", Bytes{account.live + account.pooled}, " is allocated by PyTorch, ");
  if (account.pooled)
    text += concat("with ", Bytes{account.pooled}, " allocated in private pools (e.g., CUDA Graphs), ");
  return text + concat("and ", Bytes{account.pending + account.stranded + account.idle},
                       " is reserved by PyTorch but unallocated.\n");
}

}  // namespace

std::string explain(const Shortage& shortage) {
  const repage_fw_shortage& account = shortage.account;
  std::string text =
      concat("CUDA out of memory. Tried to allocate ", Bytes{account.request}, ". ",
             shortage.for_torch ? in_pytorchs_words(shortage) : "", "Repage is ", Bytes{account.shortfall},
             " short on GPU ", shortage.context->ordinal(), ", whose ", Bytes{account.total}, " are:\n  ",
             Bytes{account.live}, " live, ", Bytes{account.pending}, " waiting on other streams, ",
             Bytes{account.pooled}, " held by graphs and pools,\n  ", Bytes{account.stranded},
             " stranded in partly used pages, ", Bytes{account.idle}, " idle, ", Bytes{account.outside},
             " used outside Repage, ", Bytes{account.free}, " free.\n");
  const char* lead = "Largest live blocks: ";
  for (const repage_fw_block& block : account.largest) {
    if (block.size)
      text += concat(std::exchange(lead, ", "), Bytes{block.size}, " at ", to_address(block.pointer));
  }
  if (account.largest[0].size) text += ".\n";
  return text + advice(shortage);
}

}  // namespace repage
