#include "allocator/sharing/exports.h"

#include "allocator/base/error.h"

namespace repage {

size_t Exports::export_paged(Range block, bool has_host_pages, Ticket& ticket) {
  if (!gpu_.exportable(Tier::kDevice) || (has_host_pages && !gpu_.exportable(Tier::kHost)))
    fail(REPAGE_UNSUPPORTED,
         "this driver cannot share mapped pages between processes; allocate the block in plain memory");
  if (!listener_) listener_.emplace([this](const Connection& connection) { answer(connection); });
  const Range extent = pages_.extent(block);
  const Extent key{extent.begin, extent.end()};
  Token fresh{};
  fill_randomly(std::as_writable_bytes(std::span(fresh)));
  // The entries are made aside and then merged, which cannot fail.
  decltype(blocks_) new_block({{block.begin, key}}, blocks_.get_allocator());
  decltype(extents_) new_extent({{key, {fresh, 0}}}, extents_.get_allocator());
  decltype(by_token_) new_token({{fresh, key}}, by_token_.get_allocator());
  blocks_.merge(new_block);
  extents_.merge(new_extent);
  if (new_extent.empty()) by_token_.merge(new_token);
  Shared& shared = extents_.at(key);
  if (new_block.empty()) ++shared.blocks;
  ticket = {};
  ticket.kind = Ticket::Kind::kPaged;
  ticket.size = extent.size;
  ticket.token = shared.token;
  listener_->name().copy(ticket.socket.data(), ticket.socket.size() - 1);
  return block.begin - extent.begin;
}

size_t Exports::export_plain(Address block, Address segment, Ticket& ticket) const {
  const DriverScope scope(gpu_.context());
  ticket = {};
  ticket.kind = Ticket::Kind::kPlain;
  driver().segment_export(&ticket.plain, CUdeviceptr{bits(segment)});
  return block - segment;
}

void Exports::withdraw(Address block) noexcept {
  const auto extent = extents_.find(blocks_.extract(block).mapped());
  if (--extent->second.blocks) return;
  by_token_.erase(extent->second.token);
  extents_.erase(extent);
}

void Exports::withdraw_all() noexcept {
  blocks_.clear();
  extents_.clear();
  by_token_.clear();
}

HandleBatch Exports::batch(const Token& token, size_t& offset) const {
  HandleBatch batch;
  const auto found = by_token_.find(token);
  if (found == by_token_.end()) return batch;
  const Range extent = Range::between(found->second.first, found->second.second);
  if (offset == extent.size) return batch;
  batch.files.reserve(batch.sizes.size());
  const DriverScope scope(gpu_.context());
  for (const auto& [address, handle] :
       pages_.overlapping(Range::between(extent.begin + offset, extent.end()))) {
    if (batch.files.size() == batch.sizes.size()) break;
    int descriptor = -1;
    driver().handle_export(static_cast<void*>(&descriptor),
                           static_cast<CUmemGenericAllocationHandle>(handle->id), kHandleAsFile, 0ULL);
    batch.sizes[batch.files.size()] = handle->size;
    batch.files.emplace_back(descriptor);
    offset += handle->size;
  }
  return batch;
}

void Exports::answer(const Connection& connection) const {
  Token token{};
  connection.receive(std::as_writable_bytes(std::span(token)));
  for (size_t offset = 0;;) {
    const HandleBatch next = fetch_(token, offset);
    connection.send(std::as_bytes(std::span(next.sizes)), next.files);
    if (next.files.empty()) return;
  }
}

}  // namespace repage
