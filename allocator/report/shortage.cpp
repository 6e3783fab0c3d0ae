#include "allocator/report/shortage.h"

#include <unistd.h>

#include <utility>
#include <vector>

#include "allocator/base/text.h"
#include "allocator/driver/processes.h"

namespace repage {
namespace {

// What this reader does to get a setting, as a clause.
std::string how_to_set(repage_fw_reader reader, std::string_view key, std::string_view value) {
  if (reader == REPAGE_FW_READER_PYTHON)
    return concat("run `import repage; repage.configure(\"", key, ':', value, "\")`");
  if (reader == REPAGE_FW_READER_COMMAND && key == "spill")
    return concat("start the job with `repage run --spill ", value, '`');
  return concat("set REPAGE_CONF=", key, ':', value);
}

// A size as somebody would type it, rounded up.
std::string as_setting(size_t bytes) {
  const size_t unit = bytes > kGiB ? kGiB : kMiB;
  return concat(round_up(bytes, unit) / unit, unit == kGiB ? "GiB" : "MiB");
}

std::string spill_advice(const Shortage& shortage, repage_fw_reader reader) {
  if (!shortage.has_pages)
    return "Use a smaller batch or model: without virtual memory management nothing can spill.";
  if (!shortage.may_spill) return "Free or shrink something first: this kind of request never spills.";
  if (!shortage.settings.spill) {
    const std::string advice =
        concat("Use a smaller batch or model, or ", how_to_set(reader, "spill", "auto"),
               " to go on with host memory, more slowly.");
    // Only PyTorch in Python has its tensors copied ahead of need.
    return shortage.for_torch && reader != REPAGE_FW_READER_NATIVE ? concat(advice, ' ', paging_cost())
                                                                   : advice;
  }
  if (shortage.host_pages_failure)
    return concat("Use a smaller batch or model: spilling is on, but the driver has no host pages (",
                  *shortage.host_pages_failure, ").");
  if (shortage.host_needed <= shortage.settings.spill)
    return "Free some host memory: spilling is on, but the driver could not get host pages.";
  return concat("The spill limit of ", Bytes{shortage.settings.spill},
                " is too low, since a block spills whole. Use a smaller batch or model or, if the host has "
                "that much, ",
                how_to_set(reader, "spill", as_setting(shortage.host_needed)),
                " for this request. Later ones may need more.");
}

// Names `limit`, the memory fraction, or both if neither leaves room for the request.
std::string limit_advice(const Shortage& shortage, repage_fw_reader reader) {
  const size_t needed = shortage.limit + shortage.account.shortfall;
  std::string text;
  if (const size_t limit = bound(shortage.settings.limit, shortage.account.total); limit < needed)
    text = concat("Raise the limit of ", Bytes{limit}, ": ", how_to_set(reader, "limit", "none"),
                  " to lift it.");
  if (const size_t fraction = bound(shortage.settings.fraction, shortage.account.total); fraction < needed) {
    text += concat(text.empty() ? "" : " ", "Raise PyTorch's memory fraction, which allows ", Bytes{fraction},
                   reader == REPAGE_FW_READER_PYTHON
                       ? concat(": run `import torch; torch.cuda.set_per_process_memory_fraction(1.0, ",
                                shortage.context->ordinal(), ")` to lift it.")
                       : ".");
  }
  return text;
}

// Only a change that would cover the whole shortfall is offered.
std::string advice(const Shortage& shortage, repage_fw_reader reader) {
  const repage_fw_shortage& account = shortage.account;
  if (shortage.limit_binds && shortage.withheld >= account.shortfall) return limit_advice(shortage, reader);
  if (shortage.settings.headroom && shortage.withheld >= account.shortfall) {
    return concat("Lower the `headroom` setting of ", Bytes{shortage.headroom}, ": ",
                  how_to_set(reader, "headroom", "0"), " to have none.");
  }
  if (account.pooled >= account.shortfall)
    return "Delete CUDA graphs or memory pools that are not needed, or let graphs share a pool.";
  if (account.other_allocators >= account.shortfall)
    return "Trim the other allocators or give them a `limit`, or use one allocator with several pools.";
  // A CUDA context and its libraries take several hundred MiB that nobody can give back.
  if (excess(account.outside, kGiB) >= account.shortfall)
    return "Stop what else uses this GPU (nvidia-smi lists it). Otherwise: " + spill_advice(shortage, reader);
  return spill_advice(shortage, reader);
}

// A line such as "Lead: first, second.", or nothing if there are no items.
std::string line_of(const char* lead, const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += concat(std::exchange(lead, ", "), item);
  return items.empty() ? "" : text + ".\n";
}

std::string off_the_card(const Shortage& shortage) {
  std::vector<std::string> items;
  for (const auto& [bytes, where] :
       {std::pair{shortage.account.spilled, " spilled to the host"},
        {shortage.asleep, " asleep"},
        {shortage.elsewhere, " that a pool's own allocator has put to sleep or keeps elsewhere"}}) {
    if (bytes) items.push_back(concat(Bytes{bytes}, where));
  }
  return line_of("Not on the card: ", items);
}

// An address is of use only in a native debugger.
std::string largest_blocks(const repage_fw_shortage& account, repage_fw_reader reader) {
  std::vector<std::string> items;
  for (const repage_fw_block& block : account.largest) {
    if (!block.size) break;
    items.push_back(concat(Bytes{block.size}));
    if (reader == REPAGE_FW_READER_NATIVE) items.back() += concat(" at ", to_address(block.pointer));
  }
  return line_of("Largest live blocks: ", items);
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
  if (shortage.limit != kUnlimited) text += concat(Bytes{shortage.limit}, " allowed; ");
  text +=
      concat("Of the allocated memory ", Bytes{account.live + account.pooled}, " is allocated by PyTorch, ");
  if (account.pooled)
    text += concat("with ", Bytes{account.pooled}, " allocated in private pools (e.g., CUDA Graphs), ");
  return text + concat("and ", Bytes{account.pending + account.stranded + account.idle},
                       " is reserved by PyTorch but unallocated.\n");
}

}  // namespace

const char* paging_cost() {
  return "With spill, a step of LoRA training or of prefill takes about 1.0 to 1.4 times as long on half of "
         "its peak. Short steps with much optimizer state, and decoding, take several times as long.";
}

std::string explain(const Shortage& shortage, repage_fw_reader reader) {
  const repage_fw_shortage& account = shortage.account;
  const std::string others =
      account.other_allocators
          ? concat(Bytes{account.other_allocators}, " in this process's other Repage allocators,\n  ")
          : "";
  const std::string text =
      concat("CUDA out of memory. Tried to allocate ", Bytes{account.request}, ". ",
             shortage.for_torch ? in_pytorchs_words(shortage) : "", "Repage is ", Bytes{account.shortfall},
             " short on GPU ", shortage.context->ordinal(), ", whose ", Bytes{account.total}, " are:\n  ",
             Bytes{account.live}, " live, ", Bytes{account.pending}, " waiting on other streams, ",
             Bytes{account.pooled}, " held by graphs and pools,\n  ", Bytes{account.stranded},
             " stranded in partly used pages, ", Bytes{account.idle}, " idle, ", others,
             Bytes{account.outside}, " used outside Repage, ", Bytes{account.free}, " free.\n");
  return text + off_the_card(shortage) + largest_blocks(account, reader) + advice(shortage, reader);
}

}  // namespace repage
