// The model's pools, with their sleep and their graphs.

#include "tests/allocator/support/model.h"

namespace repage::test {

Model::Pool& Model::add_pool(repage_pool_kind kind, size_t budget) {
  Pool pool{nullptr, kind, budget};
  if (kind == REPAGE_POOL_SHARED) {
    const std::string name = "a pool whose name needs memory " + std::to_string(++serial_);
    const repage_pool_options options{sizeof options, name.c_str(), budget, kind};
    ok(call([&] { return repage_pool_create(allocator_, &options, &pool.handle); }));
  } else {
    repage_fw_pool_options options{};
    options.kind = kind;
    options.key[0] = pool.key = ++serial_;
    ok(call([&] { return repage_fw_pool_create(allocator_, &options, &pool.handle); }));
  }
  return pools.emplace_back(pool);
}

void Model::destroy(Pool& pool) {
  const repage_status status = call([&] { return repage_pool_destroy(allocator_, pool.handle); });
  if (pool.buffers) return check(status == REPAGE_INVALID_ARGUMENT, "a pool with buffers stays");
  if (pool.asleep && pool.live) return check(status == REPAGE_ASLEEP, "a sleeping pool with blocks stays");
  ok(status);
  if (pool.graph) ok(cuGraphExecDestroy(pool.graph));
  pool.graph = nullptr;
  pool.alive = pool.asleep = false;
}

void Model::trim(size_t keep) {
  ok(call([&] { return repage_trim(allocator_, keep); }));
}

void Model::prewarm(Pool& pool, size_t bytes) {
  granted(call([&] { return repage_prewarm(allocator_, pool.handle, bytes); }), pool, 0, bytes, false);
}

void Model::refresh_extents(Pool& pool) {
  for (const auto change : {&Model::leave, &Model::enter}) {
    for (Block& block : blocks) {
      if (block.pool == &pool) (this->*change)(block);
    }
  }
}

void Model::sleep(Pool& pool, bool keep) {
  const size_t before = sim_device_bytes(0);
  const repage_sleep_mode mode = keep ? REPAGE_SLEEP_KEEP : REPAGE_SLEEP_DISCARD;
  // The probe for host pages cannot give its trial page back to a driver that fails for good.
  const bool may_probe = keep && !sim_read_counters().peak_host_bytes;
  const repage_status status =
      call([&] { return repage_pool_sleep(allocator_, pool.handle, mode); }, !may_probe);
  if (!is_paged(pool)) return check(status == REPAGE_UNSUPPORTED, "plain segments do not sleep");
  ok(status);
  if (pool.asleep) return;
  pool.asleep = true;
  pool.discarded = !keep;
  pool.given_back = saboteur_ ? before : before - sim_device_bytes(0);  // a release may have been put off
  refresh_extents(pool);
  for (const Block& block : blocks) {
    if (block.pool == &pool && !saboteur_)
      check(!bytes_of(block.extents, false), "a sleeping block has no pages");
  }
}

bool Model::wake(Pool& pool) {
  const repage_status status = call([&] { return repage_pool_wake(allocator_, pool.handle); });
  if (!granted(status, Pool{}, 0, pool.given_back, false)) return false;
  if (!pool.asleep) return true;
  pool.asleep = false;
  refresh_extents(pool);
  for (Block& block : blocks) {
    if (block.pool == &pool && pool.discarded) write(block);
  }
  return true;
}

Model::Pool& Model::capture(Stream& stream, const std::vector<size_t>& sizes, Block* victim) {
  Pool& pool = add_pool(REPAGE_POOL_GRAPH);
  ok(cuStreamBeginCapture(stream.handle, CU_STREAM_CAPTURE_MODE_GLOBAL));
  capturing_ = true;
  if (victim) {
    ok(call([&] { return repage_free(allocator_, to_pointer(victim->range.begin)); }));
    erase(*victim);
  }
  std::vector<void*> scratch;
  const auto free_oldest = [&] {
    ok(call([&] { return repage_free(allocator_, scratch.front()); }));
    scratch.erase(scratch.begin());
  };
  for (const size_t size : sizes) {
    const repage_request request{sizeof request, size, 0, stream.handle, pool.handle, 0};
    void* pointer = nullptr;
    const repage_status status = call([&] { return repage_allocate_with(allocator_, &request, &pointer); });
    // A capture can neither wait for memory, nor unmap what a failed driver call left behind.
    if (status == REPAGE_OUT_OF_MEMORY || (status == REPAGE_DRIVER_ERROR && saboteur_)) continue;
    ok(status);
    ok(sim_launch_write(stream.handle, raw(pointer), size, 0));
    scratch.push_back(pointer);
    peak_live_ = std::max(peak_live_, stats().live_bytes);
    if (scratch.size() > 1) free_oldest();
  }
  if (!scratch.empty()) free_oldest();
  capturing_ = false;
  CUgraph graph = nullptr;
  ok(cuStreamEndCapture(stream.handle, &graph));
  ok(cuGraphInstantiateWithFlags(&pool.graph, graph, 0));
  ok(cuGraphDestroy(graph));
  replay(pool);
  return pool;
}

void Model::replay(Pool& pool) {
  if (!pool.asleep) ok(cuGraphLaunch(pool.graph, replays_));
}

}  // namespace repage::test
