// Tensors that torch.multiprocessing sends to another process.
//
// The sender's allocator describes a block in a string, the handle, which the receiver's allocator opens. A
// handle is a version byte, a kind byte and a body. Repage writes two forms:
//
// - For plain memory, PyTorch's own form, whose body is a cudaIpcMemHandle_t. Any process can open it.
// - For paged memory, which legacy IPC cannot share, the body is a ticket: a name under which the core lets
//   another process map the block. Its version is so high that PyTorch's own allocator refuses it.
#pragma once

#include <unordered_map>

#include "devices.h"

namespace repage::adapter {

class Sharing {
 public:
  static cca::ShareableHandle share(const Devices& devices, void* pointer) {
    const auto [device, base, size] = devices.segment_around(pointer);
    if (!is_paged(device, pointer)) {
      cudaIpcMemHandle_t handle{};
      C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, base));
      return {static_cast<char*>(pointer) - static_cast<char*>(base),
              kPlain + std::string(handle.reserved, sizeof handle.reserved)};
    }
    std::string ticket(REPAGE_FW_TICKET_BYTES, '\0');
    size_t offset = 0;
    check(repage_fw_export(device.core, pointer, ticket.data(), &offset));
    return {static_cast<ptrdiff_t>(offset), kPaged + ticket};
  }

  static bool is_ticket(const std::string& handle) {
    return handle.starts_with(kPaged) && handle.size() == std::strlen(kPaged) + REPAGE_FW_TICKET_BYTES;
  }

  // Maps the memory that a ticket names. Tensors that arrive with equal tickets share one mapping, which is
  // closed when the last of them is freed.
  std::shared_ptr<void> open(Device& device, const std::string& handle) {
    const std::lock_guard lock(mutex_);
    std::erase_if(mappings_, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<void>& known = mappings_[std::to_string(device.index) + handle];
    if (auto mapping = known.lock()) return mapping;
    void* base = nullptr;
    check(repage_fw_import(device.core, handle.data() + std::strlen(kPaged), &base));
    std::shared_ptr<void> mapping(base, [core = device.core](void* mapped) {
      const repage_status status = repage_fw_close_import(core, mapped);
      if (status != REPAGE_OK && status != REPAGE_FORKED) say(repage_last_error());
    });
    known = mapping;
    return mapping;
  }

 private:
  static constexpr const char* kPlain = "\001c";
  static constexpr const char* kPaged = "\177r";

  static bool is_paged(Device& device, void* pointer) {
    if (counters_of(device.core, false).segments[0].current == 0) return true;
    const auto found = live_block_around(device.core, pointer);
    return !found || found->paged;
  }

  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<void>> mappings_;
};

}  // namespace repage::adapter
