// Reports a failed request as PyTorch's allocator would: to the profiler, the history and the out-of-memory
// observers, and then as a torch.OutOfMemoryError.
#pragma once

#include <sstream>

#include "../history/listeners.h"
#include "../history/source_lines.h"
#include "device.h"

namespace repage::adapter {

// The core's message gives the addresses of the largest live blocks. Where the history has a block's stack,
// this turns "0x7f2a00000000" into "0x7f2a00000000 from train.py:12 (forward)".
inline std::string with_source_lines(std::string message, Device& device,
                                     const repage_fw_shortage& shortage) {
  for (const repage_fw_block& block : shortage.largest) {
    if (block.size == 0) continue;
    const std::string line = SourceLines::of(device.history.block_stack(block.pointer));
    const std::string address = c10::str(block.pointer);
    const size_t place = message.find(address);
    if (!line.empty() && place != std::string::npos) message.insert(place + address.size(), " from " + line);
  }
  return message;
}

// Call this before any other call to the core on this thread, which could replace the message and the figures
// of the failure.
[[noreturn]] inline void throw_failure(repage_status status, Device& device, const repage_request& request,
                                       Listeners& listeners) {
  std::string message = repage_last_error();
  repage_fw_shortage shortage{};
  if (status == REPAGE_OUT_OF_MEMORY) {
    shortage = *repage_fw_last_shortage();
  } else {
    // These statuses become out-of-memory errors too. A program that catches that error to try a smaller
    // batch expects it also for a request so large that no addresses can be reserved for it.
    TORCH_CHECK(status == REPAGE_OUT_OF_ADDRESS_SPACE || status == REPAGE_SIZE_OVERFLOW ||
                    status == REPAGE_OUT_OF_HOST_MEMORY,
                "Repage: ", message);
    const std::string size =
        request.size >> 60 != 0 ? "more than 1EB memory" : c10::CachingAllocator::format_size(request.size);
    message = "CUDA out of memory. Tried to allocate " + size + ". Repage: " + message;
  }
  const repage_fw_counters counters = counters_of(device.core, false);
  c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(request.size), counters.bytes[0].current,
                                   counters.reserved_bytes[0].current, {c10::DeviceType::CUDA, device.index});
  Tap::on_failure(device.index, request.size, request.stream);
  device.history.note(History::Action::OOM, shortage.free, request.size, request.stream, kDefaultPool,
                      ThreadNotes::mine().stack);
  message = with_source_lines(std::move(message), device, shortage);
  const auto allowed = static_cast<size_t>(static_cast<double>(shortage.total) * device.memory_fraction);
  for (const auto& observer : listeners.observers())
    observer(device.index, request.size, allowed, shortage.free);
  C10_THROW_ERROR(OutOfMemoryError, message);
}

}  // namespace repage::adapter
