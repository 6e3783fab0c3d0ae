// The model's streams, blocks and buffers.

#include <array>
#include <thread>

#include "allocator/sharing/ticket.h"
#include "tests/allocator/support/model.h"

namespace repage::test {
namespace {

Model::Stream with_event(CUstream handle, bool transient) {
  CUevent event = nullptr;
  ok(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return {handle, event, transient};
}

bool lasting_streams(const Setup& setup) { return setup.card.seed % 2 == 0; }

std::string settings_for(const Setup& setup) {
  std::string text = "validate:on,headroom:0,spill:" + std::to_string(setup.spill);
  if (setup.limit) text += ",limit:" + std::to_string(setup.limit);
  if (setup.separate_streams) text += ",streams:separate";
  if (lasting_streams(setup)) text += ",lasting_streams:on";
  return text + (setup.vmm ? ",vmm:on" : ",vmm:off");
}

}  // namespace

Model::Model(const Setup& setup, Saboteur* saboteur) : pools(1), setup_(setup), saboteur_(saboteur) {
  plug_in(setup.card);
  contexts_retained_ = sim_read_counters().primary_context_retains;
  replays_ = new_stream();
  streams.push_back(with_event(nullptr, false));
  // The validators' own allocations are not the ones to sabotage.
  const std::string settings = settings_for(setup) + (saboteur ? ",validate:off" : "");
  const repage_options options{sizeof options, 0, nullptr, settings.c_str()};
  ok(call([&] { return repage_create(&options, &allocator_); }, false));
}

Model::~Model() { repage_destroy(allocator_); }

Model::Stream& Model::add_stream(bool transient) {
  return streams.emplace_back(with_event(new_stream(), transient));
}

void Model::retire(Stream& stream) {
  ok(cuEventRecord(stream.event, stream.handle));
  if (!stream.transient && lasting_streams(setup_))
    ok(call([&] { return repage_forget_stream(allocator_, stream.handle); }));
  ok(cuStreamDestroy(stream.handle));
  stream.alive = false;
}

void Model::order(Stream& later, Stream& earlier) {
  if (&later == &earlier) return;
  if (earlier.alive) ok(cuEventRecord(earlier.event, earlier.handle));
  ok(cuStreamWaitEvent(later.handle, earlier.event, 0));
}

// The simulator checks the order of every byte. Real bytes are dear, so only a few places get them.
void Model::write(Block& block) {
  block.pattern = ++serial_ << 48;
  block.stamps.clear();
  if (!block.size || !block.stream->alive) return;
  const Range used{block.range.begin, block.size};
  ok(sim_launch_write(block.stream->handle, bits(used.begin), used.size, 0));
  for (size_t i = 0; i < block.extents.size(); i += 1 + block.extents.size() / 6) {
    const Range stamp = used.overlap({block.extents[i].range.begin, kQuantum / 2});
    if (stamp.size) block.stamps.push_back(stamp);
  }
  if (used.end() - 8 >= block.stamps.back().end()) block.stamps.push_back({used.end() - 8, 8});
  for (const Range stamp : block.stamps)
    ok(sim_launch_write(block.stream->handle, bits(stamp.begin), stamp.size,
                        block.pattern ^ bits(stamp.begin)));
}

void Model::read(const Block& block, CUstream stream, Address base) {
  if (block.pool->asleep || !block.size) return;
  ok(sim_launch_read(stream, bits(base), block.size, 0));
  for (const Range stamp : block.stamps) {
    const Address at = base + (stamp.begin - block.range.begin);
    ok(sim_launch_read(stream, bits(at), stamp.size, block.pattern ^ bits(stamp.begin)));
  }
}

void Model::read(const Block& block) {
  if (block.stream->alive) read(block, block.stream->handle, block.range.begin);
}

void Model::enter(Block& block) {
  block.extents = extents_of(block.range);
  const size_t backed = bytes_of(block.extents, false) + bytes_of(block.extents, true);
  check(block.pool->asleep || backed == block.range.size, "a live block is wholly backed");
  check(!bytes_of(block.extents, false) || !bytes_of(block.extents, true), "a block lies on one tier");
  ledger_.claim(block.range, block.extents);
  block.pool->live += block.range.size;
  peak_live_ = std::max(peak_live_, live_ += block.range.size);
}

void Model::leave(Block& block) {
  ledger_.release(block.range, block.extents);
  block.pool->live -= block.range.size;
  live_ -= block.range.size;
}

void Model::erase(Block& block) {
  leave(block);
  if (block.buffer) --block.pool->buffers;
  blocks.remove_if([&block](const Block& other) { return &other == &block; });
}

Model::Block* Model::allocate(size_t size, Stream& stream, Pool& pool, size_t alignment, uint64_t flags) {
  if (stream.transient) flags |= REPAGE_TRANSIENT_STREAM;
  const repage_request request{sizeof request, size, alignment, stream.handle, pool.handle, flags};
  void* pointer = nullptr;
  const bool may_probe = setup_.spill && !sim_read_counters().peak_host_bytes;
  const repage_status status =
      call([&] { return repage_allocate_with(allocator_, &request, &pointer); }, !may_probe);
  const size_t rounded = round_up(size, kQuantum);
  const bool may_spill = !(flags & REPAGE_NO_SPILL);
  if (!granted(status, pool, rounded, rounded + excess(alignment, kQuantum), may_spill)) return nullptr;
  check(pointer && raw(pointer) % std::max(alignment, kQuantum) == 0, "a block is aligned");
  Block& block = blocks.emplace_back(Block{{to_address(pointer), rounded}, size, &stream, &pool});
  enter(block);
  check(may_spill || !bytes_of(block.extents, true), "a block spills only if it may");
  write(block);
  return &block;
}

void Model::free(Block& block) {
  if (block.buffer) return free_on(block, block.stream->alive ? *block.stream : null_stream());
  read(block);
  ok(call([&] { return repage_free(allocator_, to_pointer(block.range.begin)); }));
  erase(block);
}

void Model::free_on(Block& block, Stream& stream) {
  order(stream, *block.stream);
  block.stream = &stream;
  read(block);
  ok(call([&] {
    return block.buffer ? repage_buffer_destroy(block.buffer, stream.handle)
                        : repage_free_on(allocator_, to_pointer(block.range.begin), stream.handle);
  }));
  erase(block);
}

void Model::use_on(Block& block, Stream& stream) {
  ok(call([&] { return repage_record_stream(allocator_, to_pointer(block.range.begin), stream.handle); }));
  order(stream, *block.stream);
  read(block, stream.handle, block.range.begin);
}

void Model::visit_from_a_thread(size_t size) {
  std::exception_ptr failure;
  std::thread([&] {
    try {
      ok(cuCtxSetCurrent(primary_context(0)));
      Stream own{CU_STREAM_PER_THREAD, nullptr, false};
      if (Block* block = allocate(size, own, default_pool())) free(*block);
    } catch (...) {
      failure = std::current_exception();
    }
  }).join();
  if (failure) std::rethrow_exception(failure);
}

void Model::share(Block& block) {
  std::array<char, REPAGE_FW_TICKET_BYTES> ticket{};
  size_t offset = 0;
  void* base = nullptr;
  ok(call(
      [&] { return repage_fw_export(allocator_, to_pointer(block.range.begin), ticket.data(), &offset); }));
  ok(call([&] { return repage_fw_import(allocator_, ticket.data(), &base); }, false));
  importing_ = true;
  order(null_stream(), *block.stream);
  read(block, nullptr, to_address(base) + offset);
  ok(call([&] { return repage_fw_close_import(allocator_, base); }, false));
  importing_ = false;
  // The owner's thread serves one importer at a time: once it has refused this one, it holds no descriptor.
  ticket[offsetof(Ticket, token)] ^= 1;
  check(repage_fw_import(allocator_, ticket.data(), &base) == REPAGE_INVALID_ARGUMENT, "a secret is needed");
}

Model::Block* Model::add_buffer(size_t max_size, Stream& stream, Pool& pool) {
  repage_buffer* buffer = nullptr;
  const repage_status status =
      call([&] { return repage_buffer_create(allocator_, pool.handle, max_size, &buffer); });
  if (!granted(status, pool, 0, 0, false)) return nullptr;
  ++pool.buffers;
  return &blocks.emplace_back(
      Block{{to_address(repage_buffer_data(buffer)), 0}, 0, &stream, &pool, buffer, max_size});
}

bool Model::resize(Block& buffer, size_t size, Stream& stream, bool only_prepare) {
  order(stream, *buffer.stream);
  buffer.stream = &stream;
  read(buffer);
  const bool shrinks = !only_prepare && size < buffer.size;
  const size_t backed = std::max(round_up(size, kPage), shrinks ? 0 : buffer.range.size);
  const auto change = only_prepare ? repage_buffer_prepare : repage_buffer_resize;
  const repage_status status = call([&] { return change(buffer.buffer, size, stream.handle); });
  const size_t added = excess(backed, buffer.range.size);
  if (!granted(status, *buffer.pool, added, added, false)) return false;
  if (!shrinks) read(buffer);
  leave(buffer);
  buffer.range.size = backed;
  if (!only_prepare) buffer.size = size;
  enter(buffer);
  check(!bytes_of(buffer.extents, true), "a buffer never spills");
  check(repage_buffer_size(buffer.buffer) == buffer.size, "a buffer has the size asked for");
  check(to_address(repage_buffer_data(buffer.buffer)) == buffer.range.begin, "a buffer stays in place");
  write(buffer);
  return true;
}

}  // namespace repage::test
