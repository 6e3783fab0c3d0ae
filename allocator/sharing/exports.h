#pragma once

#include <functional>
#include <map>

#include "allocator/backing/page_store.h"
#include "allocator/sharing/ticket.h"

namespace repage {

// The live paged blocks that other processes may map, and the socket on which they ask.
//
// Blocks that lie on the same handles get the same ticket, so that the importer maps those handles once.
//
// Invariant: a ticket opens its handles until its last block is withdrawn, and nothing afterwards. The caller
// keeps an exported block's pages where they are.
class Exports {
 public:
  // The socket's own thread calls this. It must take the allocator's lock and call batch().
  using Fetch = std::function<HandleBatch(const Token& token, size_t& offset)>;

  Exports(const Gpu& gpu, const PageStore& pages, Fetch fetch, std::pmr::memory_resource* memory)
      : gpu_(gpu),
        pages_(pages),
        fetch_(std::move(fetch)),
        blocks_(memory),
        extents_(memory),
        by_token_(memory) {}

  // Both write a ticket, and return how far into the ticket's memory the block lies.
  size_t export_paged(Range block, bool has_host_pages, Ticket& ticket);
  size_t export_plain(Address block, Address segment, Ticket& ticket) const;
  void withdraw(Address block) noexcept;
  void withdraw_all() noexcept;

  // The handles under a block from `offset` on, which it advances.
  HandleBatch batch(const Token& token, size_t& offset) const;

 private:
  using Extent =
      std::pair<Address, Address>;  // from the start of a block's first handle to the end of its last
  struct Shared {
    Token token;
    size_t blocks;
  };

  void answer(const Connection& connection) const;

  const Gpu& gpu_;
  const PageStore& pages_;
  Fetch fetch_;
  std::pmr::map<Address, Extent> blocks_;
  std::pmr::map<Extent, Shared> extents_;
  std::pmr::map<Token, Extent> by_token_;
  std::optional<Listener> listener_;  // last, so that its thread ends first; the lock must not be held then
};

}  // namespace repage
