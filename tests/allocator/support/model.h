#pragma once

// A program that uses an allocator correctly, and knows what must come of each call without sharing any code
// with it. Kernels on late streams write and read every block, so the simulator checks order and contents.

#include <functional>
#include <list>

#include "tests/allocator/support/ledger.h"

namespace repage::test {

struct Setup {
  sim_config card;
  size_t limit = 0;  // 0: none
  size_t spill = 0;
  bool vmm = true;
  bool separate_streams = false;
};

using Call = std::function<repage_status()>;

// Makes something go wrong inside calls to the allocator.
class Saboteur {
 public:
  virtual ~Saboteur() = default;
  // `lasting` is false for the calls that have nowhere to keep what the driver will not take back.
  virtual repage_status run(const Call& call, bool lasting) = 0;
  bool struck() const { return struck_; }

 protected:
  bool struck_ = false;
};

class Model {
 public:
  struct Stream {
    CUstream handle;
    CUevent event;
    bool transient;
    bool alive = true;
  };
  struct Pool {
    repage_pool* handle = nullptr;
    repage_pool_kind kind = REPAGE_POOL_SHARED;
    size_t budget = 0;
    uint64_t key = 0;
    size_t live = 0;
    size_t buffers = 0;
    size_t given_back = 0;  // by its sleep
    bool alive = true, asleep = false, discarded = false;
    CUgraphExec graph = nullptr;  // then nothing else uses the pool
  };
  struct Block {
    Range range;  // what counts as live
    size_t size;  // what the program uses
    Stream* stream;
    Pool* pool;
    repage_buffer* buffer = nullptr;
    size_t max_size = 0;
    uint64_t pattern = 0;
    std::vector<Range> stamps{};  // where the pattern was written
    std::vector<Extent> extents{};
  };

  explicit Model(const Setup& setup, Saboteur* saboteur = nullptr);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  Stream& add_stream(bool transient = false);
  // Forgets the stream, unless it is transient, and destroys it with its work pending.
  void retire(Stream& stream);
  Pool& add_pool(repage_pool_kind kind, size_t budget = 0);
  void destroy(Pool& pool);

  // Null if the request was refused, and rightly so.
  Block* allocate(size_t size, Stream& stream, Pool& pool, size_t alignment = 0, uint64_t flags = 0);
  void free(Block& block);
  void free_on(Block& block, Stream& stream);
  void use_on(Block& block, Stream& stream);
  // A thread that ends at once allocates, writes and frees a block on its per-thread stream.
  void visit_from_a_thread(size_t size);
  // Exports, imports, reads through the import, and closes it.
  void share(Block& block);

  Block* add_buffer(size_t max_size, Stream& stream, Pool& pool);
  bool resize(Block& buffer, size_t size, Stream& stream, bool only_prepare = false);

  void trim(size_t keep);
  void prewarm(Pool& pool, size_t bytes);
  void sleep(Pool& pool, bool keep);
  bool wake(Pool& pool);
  // Captures a graph that uses and frees scratch blocks of a new pool. `victim` is freed in the capture.
  Pool& capture(Stream& stream, const std::vector<size_t>& sizes, Block* victim = nullptr);
  // On a stream that the allocator never hears of.
  void replay(Pool& pool);
  // Another process takes up to this much of the card.
  void squeeze(size_t bytes) { taken_ = sim_set_taken(0, bytes); }

  // Compares statistics and backing with the model's, and has every live block read.
  void audit();
  // Frees everything, and checks that a trim gives all memory back.
  void empty();
  // Destroys the allocator, and checks that nothing is left.
  void finish();

  const Setup& setup() const { return setup_; }
  repage_stats stats() const { return stats_of(allocator_); }
  Stream& null_stream() { return streams.front(); }
  Pool& default_pool() { return pools.front(); }

  std::list<Stream> streams;
  std::list<Pool> pools;
  std::list<Block> blocks;

 private:
  struct Room {
    size_t device, host;
  };

  repage_status call(const Call& function, bool lasting = true);
  bool is_paged(const Pool& pool) const { return setup_.vmm && pool.kind != REPAGE_POOL_PLAIN; }
  bool granted(repage_status status, const Pool& pool, size_t size, size_t span, bool may_spill);
  Room room();
  void order(Stream& later, Stream& earlier);
  void write(Block& block);
  void read(const Block& block, CUstream stream, Address base);
  void read(const Block& block);
  void enter(Block& block);
  void leave(Block& block);
  void erase(Block& block);
  void refresh_extents(Pool& pool);
  void check_statistics();

  Setup setup_;
  Saboteur* saboteur_;
  repage_allocator* allocator_ = nullptr;
  CUstream replays_ = nullptr;
  Ledger ledger_;
  bool capturing_ = false, importing_ = false;
  size_t live_ = 0, peak_live_ = 0, taken_ = 0;
  uint64_t serial_ = 0, contexts_retained_ = 0;
};

}  // namespace repage::test
