#include "allocator/sharing/imports.h"

#include <cstring>
#include <utility>

#include "allocator/base/error.h"

namespace repage {

HandleBatch TicketOwner::next_batch() {
  if (!connection_) {
    const std::string name(ticket_.socket.data(), strnlen(ticket_.socket.data(), ticket_.socket.size()));
    connection_.emplace(Connection::to(name)).send(std::as_bytes(std::span(ticket_.token)));
  }
  HandleBatch batch;
  batch.files = connection_->receive(std::as_writable_bytes(std::span(batch.sizes)));
  return batch;
}

Address Imports::open(const Ticket& ticket, const std::function<HandleBatch()>& next_batch) {
  std::pmr::list<Import> fresh(1, imports_.get_allocator());
  Import& import = fresh.front();
  if (ticket.kind == Ticket::Kind::kPlain) {
    CUdeviceptr address = 0;
    driver().segment_import(&address, ticket.plain, unsigned{CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS});
    import = {{Address{address}, 0}, 0, true};
  } else if (ticket.kind == Ticket::Kind::kPaged && ticket.size && ticket.size <= kLargestSize &&
             ticket.size % gpu_.page_size() == 0) {
    open_paged(ticket.size, next_batch, import);
  } else {
    fail(REPAGE_INVALID_ARGUMENT, "this is not a ticket of this version of Repage");
  }
  imports_.splice(imports_.end(), fresh);
  return import.range.begin;
}

void Imports::check_open(Address base) const {
  if (std::ranges::none_of(
          imports_, [base](const Import& import) { return !import.closed && import.range.begin == base; }))
    fail(REPAGE_FOREIGN_POINTER, "foreign pointer: ", base, " is not imported memory");
}

// The driver gives a plain segment that is opened twice the same address, so only one entry is closed.
void Imports::close(Address base, uint64_t next_wait) noexcept {
  for (Import& import : imports_) {
    if (import.range.begin == base && !import.closed) return void(import.closed = next_wait);
  }
}

void Imports::unmap_closed(uint64_t finished_wait) noexcept {
  imports_.remove_if(
      [&](Import& import) { return import.closed && import.closed <= finished_wait && unmap(import); });
}

void Imports::unmap_all() noexcept {
  for (Import& import : imports_) unmap(import);
}

void Imports::update_access() {
  for (const Import& import : imports_) {
    if (import.mapped) grant({import.range.begin, import.mapped}, pages_.access());
  }
}

void Imports::open_paged(size_t size, const std::function<HandleBatch()>& next_batch, Import& import) {
  const auto address = gpu_.reserve(size);
  if (!address)
    fail(REPAGE_OUT_OF_ADDRESS_SPACE, "out of address space for ", Bytes{size}, " of shared memory");
  import.range = {*address, size};
  try {
    while (import.mapped < size) {
      const HandleBatch batch = next_batch();
      if (batch.files.empty())
        fail(REPAGE_INVALID_ARGUMENT, "the shared block was freed by its owner before it was opened here");
      for (size_t i = 0; i < batch.files.size(); ++i) map_file(batch.files[i], batch.sizes[i], import);
    }
    grant(import.range, pages_.access());
  } catch (...) {
    unmap(import);
    throw;
  }
}

// The mapping keeps the memory, so the handle is released at once.
void Imports::map_file(const File& file, size_t size, Import& import) {
  if (size > import.range.size - import.mapped)
    fail(REPAGE_INVALID_ARGUMENT, "the ticket does not match the shared block");
  const Range range{import.range.begin + import.mapped, size};
  CUmemGenericAllocationHandle handle = 0;
  driver().handle_import(&handle, reinterpret_cast<void*>(intptr_t{file.get()}), kHandleAsFile);
  const CUresult mapped =
      driver().map.unchecked(CUdeviceptr{bits(range.begin)}, size, size_t{0}, handle, 0ULL);
  CUmemAllocationProp properties{};
  const CUresult described = driver().handle_properties.unchecked(&properties, handle);
  gpu_.release(HandleId{handle});
  if (mapped != CUDA_SUCCESS) fail_driver_call(driver().map.name, mapped);
  import.mapped += size;
  if (described != CUDA_SUCCESS) fail_driver_call(driver().handle_properties.name, described);
  if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE)
    grant(range, std::array{access_for(properties.location)});
}

void Imports::grant(Range range, std::span<const CUmemAccessDesc> access) {
  if (!gpu_.set_access(range, access)) fail_driver_call(driver().set_access.name, CUDA_ERROR_OUT_OF_MEMORY);
}

// If this fails, it can be tried again.
bool Imports::unmap(Import& import) noexcept {
  if (import.plain) return driver().segment_close.undo(CUdeviceptr{bits(import.range.begin)});
  if (import.mapped && !gpu_.unmap({import.range.begin, import.mapped})) return false;
  import.mapped = 0;
  return gpu_.unreserve(import.range);
}

}  // namespace repage
