#pragma once

#include <functional>
#include <list>

#include "allocator/backing/page_store.h"
#include "allocator/sharing/ticket.h"

namespace repage {

// The importer's end of a paged ticket's socket. It blocks on the owner, who may be waiting for us, so use it
// without the allocator's lock.
class TicketOwner {
 public:
  explicit TicketOwner(const Ticket& ticket) : ticket_(ticket) {}
  HandleBatch next_batch();

 private:
  const Ticket& ticket_;
  std::optional<Connection> connection_;
};

// Other processes' memory, mapped here.
//
// Invariant: an import is listed from when it is whole until the driver has taken it back. Members run inside
// a DriverScope.
class Imports {
 public:
  Imports(Gpu& gpu, const PageStore& pages, std::pmr::memory_resource* memory)
      : gpu_(gpu), pages_(pages), imports_(memory) {}

  // Returns where the ticket's memory is mapped. For a paged one, `next_batch` supplies the handles.
  Address open(const Ticket& ticket, const std::function<HandleBatch()>& next_batch);
  // Throws unless `base` is an import that the program has not closed.
  void check_open(Address base) const;
  // It stays mapped until device wait number `next_wait`, or a later one, has finished.
  void close(Address base, uint64_t next_wait) noexcept;
  // Waits are numbered in the order in which they begin.
  void unmap_closed(uint64_t finished_wait) noexcept;
  void unmap_all() noexcept;
  // Gives them the access that the allocator's own pages have now.
  void update_access();

 private:
  struct Import {
    Range range;        // the reservation; a plain segment's size is not known
    size_t mapped = 0;  // how much of it has handles
    bool plain = false;
    uint64_t closed = 0;  // the wait that it needs, or 0 while it is open
  };

  void open_paged(size_t size, const std::function<HandleBatch()>& next_batch, Import& import);
  void map_file(const File& file, size_t size, Import& import);
  void grant(Range range, std::span<const CUmemAccessDesc> access);
  bool unmap(Import& import) noexcept;

  Gpu& gpu_;
  const PageStore& pages_;
  std::pmr::list<Import> imports_;
};

}  // namespace repage
