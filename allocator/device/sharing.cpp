#include "allocator/device/sharing.h"

#include <cstring>

#include "allocator/base/error.h"
#include "allocator/device/blocks.h"
#include "allocator/device/progress.h"
#include "allocator/device/serve.h"

namespace repage {
namespace {

constexpr auto kAsFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

// The sizes of the handles whose descriptors come with the message. None means that the block is gone.
using Sizes = std::array<uint64_t, Connection::kMostFiles>;

// The next handles of an exported block, from `offset` on.
std::vector<File> describe(Core& core, const Token& token, size_t& offset, Sizes& sizes) {
  const Lock lock(core.mutex);
  const auto found = std::ranges::find(core.exports, token, [](const auto& entry) { return entry.second; });
  std::vector<File> files;
  if (found == core.exports.end()) return files;
  const Range extent = core.pages.extent(found->first->range());
  if (offset == extent.size) return files;
  files.reserve(sizes.size());
  const DriverScope scope(core.gpu.context());
  for (const auto& [address, handle] :
       core.pages.overlapping(Range::between(extent.begin + offset, extent.end()))) {
    if (files.size() == sizes.size()) break;
    int descriptor = -1;
    driver().handle_export(static_cast<void*>(&descriptor),
                           static_cast<CUmemGenericAllocationHandle>(handle->id), kAsFile, 0ULL);
    sizes[files.size()] = handle->size;
    files.emplace_back(descriptor);
    offset += handle->size;
  }
  return files;
}

void answer(Core& core, const Connection& connection) {
  Token token{};
  connection.receive(std::as_writable_bytes(std::span(token)));
  for (size_t offset = 0;;) {
    Sizes sizes{};
    const std::vector<File> files = describe(core, token, offset, sizes);
    connection.send(std::as_bytes(std::span(sizes)), files);
    if (files.empty()) return;
  }
}

size_t export_paged(Core& core, Block* block, Ticket& ticket) {
  if (!core.gpu.exportable(Tier::kDevice) ||
      ((block->marks & kSpilled) && !core.gpu.exportable(Tier::kHost))) {
    fail(REPAGE_UNSUPPORTED,
         "this driver cannot share mapped pages between processes; allocate the block in plain memory");
  }
  if (!core.listener)
    core.listener.emplace([&core](const Connection& connection) { answer(core, connection); });
  Token fresh{};
  fill_randomly(std::as_writable_bytes(std::span(fresh)));
  ticket.token = core.exports.try_emplace(block, fresh).first->second;
  block->marks |= kExported;
  const Range extent = core.pages.extent(block->range());
  ticket.kind = Ticket::Kind::kPaged;
  ticket.size = extent.size;
  core.listener->name().copy(ticket.socket.data(), ticket.socket.size() - 1);
  return block->address - extent.begin;
}

// If this fails, it can be tried again.
bool unmap_import(Core& core, Import& import) noexcept {
  if (import.plain) return driver().segment_close.undo(CUdeviceptr{bits(import.range.begin)});
  if (import.mapped && !core.gpu.unmap({import.range.begin, import.mapped})) return false;
  import.mapped = 0;
  return core.gpu.unreserve(import.range);
}

// The mapping keeps the memory, so the handle is released at once.
void map_file(Core& core, Import& import, const File& file, size_t size) {
  if (size > import.range.size - import.mapped)
    fail(REPAGE_INVALID_ARGUMENT, "the ticket does not match the shared block");
  CUmemGenericAllocationHandle handle = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the descriptor as a pointer.
  driver().handle_import(&handle, reinterpret_cast<void*>(intptr_t{file.get()}), kAsFile);
  const CUresult result = driver().map.unchecked(CUdeviceptr{bits(import.range.begin + import.mapped)}, size,
                                                 size_t{0}, handle, 0ULL);
  CUmemAllocationProp properties{};
  const CUresult described = driver().handle_properties.unchecked(&properties, handle);
  core.gpu.release(HandleId{handle});
  if (result != CUDA_SUCCESS) fail_driver_call(driver().map.name, result);
  const Range range{import.range.begin + std::exchange(import.mapped, import.mapped + size), size};
  if (described != CUDA_SUCCESS) fail_driver_call(driver().handle_properties.name, described);
  if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE &&
      !core.gpu.set_access(range, std::array{access_for(properties.location)})) {
    fail_driver_call(driver().set_access.name, CUDA_ERROR_OUT_OF_MEMORY);
  }
}

void map_from_owner(Core& core, Lock& lock, const Ticket& ticket, Import& import) {
  const std::string name(ticket.socket.data(), strnlen(ticket.socket.data(), ticket.socket.size()));
  std::optional<Connection> owner;
  while (import.mapped < import.range.size) {
    Sizes sizes{};
    std::vector<File> files;
    {
      const Unlocked unlocked(lock);
      if (!owner) owner.emplace(Connection::to(name)).send(std::as_bytes(std::span(ticket.token)));
      files = owner->receive(std::as_writable_bytes(std::span(sizes)));
    }
    if (files.empty())
      fail(REPAGE_INVALID_ARGUMENT, "the shared block was freed by its owner before it was opened here");
    for (size_t i = 0; i < files.size(); ++i) map_file(core, import, files[i], sizes[i]);
  }
  if (!core.gpu.set_access(import.range, core.pages.access()))
    fail_driver_call(driver().set_access.name, CUDA_ERROR_OUT_OF_MEMORY);
}

void import_paged(Core& core, Lock& lock, const Ticket& ticket, Import& import) {
  const auto address = core.gpu.reserve(ticket.size);
  if (!address)
    fail(REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space for ", Bytes{ticket.size}, " of shared memory");
  import.range = {*address, ticket.size};
  try {
    map_from_owner(core, lock, ticket, import);
  } catch (...) {
    unmap_import(core, import);
    throw;
  }
}

}  // namespace

size_t export_block(Core& core, Block* block, Ticket& ticket) {
  const Cache& cache = cache_of(block);
  refuse_if_asleep(*cache.pool);
  ticket = {};
  if (cache.pool->paged) return export_paged(core, block, ticket);
  const DriverScope scope(core.gpu.context());
  const Block* segment = region_around(*cache.heap, block->address);
  driver().segment_export(&ticket.plain, CUdeviceptr{bits(segment->address)});
  ticket.kind = Ticket::Kind::kPlain;
  return block->address - segment->address;
}

Address import_memory(Core& core, Lock& lock, const Ticket& ticket) {
  std::pmr::list<Import> fresh(1, &core.memory);
  Import& import = fresh.front();
  const DriverScope scope(core.gpu.context());
  if (ticket.kind == Ticket::Kind::kPlain) {
    CUdeviceptr address = 0;
    driver().segment_import(&address, ticket.plain, unsigned{CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS});
    import = {{Address{address}, 0}, 0, true};
  } else if (ticket.kind == Ticket::Kind::kPaged && ticket.size && ticket.size <= kLargestSize &&
             ticket.size % core.gpu.page_size() == 0) {
    import_paged(core, lock, ticket, import);
  } else {
    fail(REPAGE_INVALID_ARGUMENT, "this is not a ticket of this version of Repage");
  }
  core.imports.splice(core.imports.end(), fresh);
  return import.range.begin;
}

void close_import(Core& core, Address base) {
  const auto import = std::ranges::find_if(
      core.imports, [base](const Import& known) { return !known.closed && known.range.begin == base; });
  if (import == core.imports.end())
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", base, " is not imported memory");
  const DriverScope scope(core.gpu.context());
  // In a capture the unmapping is left to the next close.
  const bool capturing = capture_under_way(core, nullptr);
  if (!capturing) wait_for_device(core, nullptr);
  import->closed = true;
  if (!capturing)
    core.imports.remove_if([&core](Import& known) { return known.closed && unmap_import(core, known); });
}

void close_all_imports(Core& core) noexcept {
  for (Import& import : core.imports) unmap_import(core, import);
}

void enable_peer(Core& core, int device) {
  if (!core.gpu.has_pages()) return;
  const DriverScope scope(core.gpu.context());
  core.pages.add_peer(device);
  for (const Import& import : core.imports) {
    if (import.mapped && !core.gpu.set_access({import.range.begin, import.mapped}, core.pages.access())) {
      fail_driver_call(driver().set_access.name, CUDA_ERROR_OUT_OF_MEMORY);
    }
  }
}

}  // namespace repage
