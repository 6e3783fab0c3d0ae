/* What a framework's adapter needs beyond repage.h. These calls serve the adapters that ship with Repage and
 * are compiled with it: they may change in any release, and programs should not use them. */
#ifndef REPAGE_FRAMEWORK_H_
#define REPAGE_FRAMEWORK_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include "repage/repage.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Blocks ---- */

typedef struct repage_fw_range {
  void* pointer;
  size_t size;
} repage_fw_range;

/* A request flag: the call comes from PyTorch.
 * - From then on, `streams:auto` keeps the allocator's streams separate, and its out-of-memory message opens
 *   with PyTorch's sentences.
 * - A thread that has no current context is given the allocator's, as cudaMalloc would.
 * - Unless it is marked transient, the stream is one of PyTorch's own, which are never destroyed.
 * - A transient stream that is recorded on a block lasts until the block is freed. */
#define REPAGE_FW_FROM_TORCH ((uint64_t)1 << 48)

/* A request flag: the caller can do without the block. If the memory that it asks for is not to be had, host
 * pages included, the call succeeds with NULL and counts no failure. */
#define REPAGE_FW_OPTIONAL ((uint64_t)1 << 49)
/* Two flags that go with REPAGE_FW_OPTIONAL. With the first, the request gives up rather than wait for a
 * stream or the device. With the second it may enter the headroom, although spill is on. */
#define REPAGE_FW_AT_ONCE ((uint64_t)1 << 50)
#define REPAGE_FW_INTO_HEADROOM ((uint64_t)1 << 51)

/* repage_allocate with REPAGE_FW_FROM_TORCH. */
REPAGE_API repage_status repage_fw_allocate(repage_allocator* allocator, size_t size, repage_stream stream,
                                            void** out);
/* The device's process-wide allocator if anything has asked for it yet, and otherwise NULL. */
REPAGE_API repage_allocator* repage_fw_existing_allocator(int device);
/* The device whose allocator has this address, or -1. It waits for no allocator. */
REPAGE_API int repage_fw_device_of(const void* pointer);
/* Frees like repage_free and returns the block's rounded size, or returns 0 at little cost if the allocator
 * has no such live block or could not free it (repage_free then says why). */
REPAGE_API size_t repage_fw_try_free(repage_allocator* allocator, void* pointer);
/* Like repage_record_stream, for a stream of any device, with the flags of a request. */
REPAGE_API repage_status repage_fw_record_stream(repage_allocator* allocator, void* pointer,
                                                 repage_stream stream, int device, uint64_t flags);
/* Allocates exactly at `pointer`, which must lie in free memory of the request's pool. */
REPAGE_API repage_status repage_fw_allocate_at(repage_allocator* allocator, const repage_request* request,
                                               void* pointer);
/* Reserves exactly `region` for the request's pool, and makes the pages under the ascending ranges `backed`
 * free memory of its stream. The request's size is ignored. A plain pool must be empty, and is paged from
 * then on. */
REPAGE_API repage_status repage_fw_restore(repage_allocator* allocator, const repage_request* request,
                                           repage_fw_range region, int small, const repage_fw_range* backed,
                                           size_t count);
/* The contiguous backed range around any byte of a live block. */
REPAGE_API repage_status repage_fw_segment_of(repage_allocator* allocator, void* pointer, void** base,
                                              size_t* size);
/* The largest request that would succeed now without waiting or spilling. */
REPAGE_API repage_status repage_fw_available(repage_allocator* allocator, size_t* bytes);
/* Lets `device` reach present, future and imported mappings. Plain segments need cudaDeviceEnablePeerAccess.
 */
REPAGE_API repage_status repage_fw_enable_peer(repage_allocator* allocator, int device);

/* ---- ONNX Runtime, CuPy and Numba ---- */

/* For a library whose hooks pass only a size or a pointer, and which does all its work on the default stream.
 * The function for a device allocates from `pool` of its process-wide allocator, and throws
 * std::runtime_error if it cannot. Only the first 32 devices have one; others give NULL. The free serves all
 * devices. */
typedef void* (*repage_fw_allocate_hook)(size_t size);
REPAGE_API repage_fw_allocate_hook repage_fw_allocate_hook_for(int device, repage_pool* pool);
REPAGE_API void repage_fw_free_hook(void* pointer);

/* Waits for every stream of the device's primary context as cuMemFree does, which leaves captures alone. */
REPAGE_API repage_status repage_fw_wait_for_device(int device);

/* These let a CUDA graph own a pool. The ending is the pointer of a CUDA user object, and
 * repage_fw_end_pool_soon is its destructor. That may neither block nor call CUDA, so another thread destroys
 * the pool. Once repage_fw_end_due_pools returns, every pool whose destructor has run is destroyed. */
typedef struct repage_fw_pool_ending repage_fw_pool_ending;
REPAGE_API repage_status repage_fw_prepare_ending(repage_allocator* allocator, repage_pool* pool,
                                                  repage_fw_pool_ending** out);
REPAGE_API void repage_fw_end_pool_soon(repage_fw_pool_ending* ending);
REPAGE_API void repage_fw_end_due_pools(void);

/* ---- Pools ---- */

typedef struct repage_fw_pool_options {
  repage_pool_kind kind;
  uint64_t key[2]; /* repeated in events and snapshots; {0, 0} for other pools */
  /* A plain pool may bring its own source of segments. So may a shared one, which then caches its segments
   * until a trim or a shortage, as PyTorch's default pool does. These run outside Repage's lock. allocate
   * returns NULL on failure; finish is called once, after the last release. */
  void* (*allocate)(void* user, size_t size, repage_stream stream);
  void (*release)(void* user, void* pointer, size_t size);
  void (*finish)(void* user);
  void* user;
  int replaceable; /* nobody chose the source, so repage_fw_restore may use pages instead */
} repage_fw_pool_options;

typedef enum repage_fw_pool_flag {
  /* Requests are being routed to the pool, so a capture may be under way on any stream. Calls nest. */
  REPAGE_FW_POOL_ROUTED,
  REPAGE_FW_POOL_NO_SPLIT,   /* a plain pool's segments hold one block each */
  REPAGE_FW_POOL_USE_ON_OOM, /* the default pool may borrow the pool's free blocks rather than fail */
  /* A plain pool's wholly free segments go back before one of its own requests fails. */
  REPAGE_FW_POOL_RELEASE_ON_OOM
} repage_fw_pool_flag;

/* End it with repage_pool_destroy. A destroyed graph or plain pool keeps its memory until a trim or a
 * shortage, which wait for the device first, since a replay may still be running. */
REPAGE_API repage_status repage_fw_pool_create(repage_allocator* allocator,
                                               const repage_fw_pool_options* options, repage_pool** out);
REPAGE_API repage_status repage_fw_pool_set(repage_allocator* allocator, repage_pool* pool,
                                            repage_fw_pool_flag flag, int on);
/* Gives back the memory of destroyed graph and plain pools, and no other. If there is any, it waits for the
 * device first. */
REPAGE_API repage_status repage_fw_drop_dead_pools(repage_allocator* allocator);

/* ---- Events ---- */

typedef enum repage_fw_action {
  REPAGE_FW_ALLOC,
  REPAGE_FW_FREE_REQUESTED,
  REPAGE_FW_FREE_COMPLETED,
  REPAGE_FW_SEGMENT_ALLOC, /* plain segments only: these never move, so they can be registered */
  REPAGE_FW_SEGMENT_FREE,  /* sent before the memory goes */
  REPAGE_FW_SEGMENT_MAP,
  REPAGE_FW_SEGMENT_UNMAP,
  REPAGE_FW_STREAM_RECORDED /* `stream` is another user of the block */
} repage_fw_action;

typedef struct repage_fw_event {
  repage_fw_action action;
  void* pointer;
  size_t size; /* of a block: as requested */
  repage_stream stream;
  uint64_t pool_key[2];
} repage_fw_event;

/* Runs under the allocator's lock, on the thread that caused the event. It must not call Repage, take
 * Python's lock, or throw. NULL turns it off. */
REPAGE_API repage_status repage_fw_set_event_hook(repage_allocator* allocator,
                                                  void (*hook)(void* user, const repage_fw_event* event),
                                                  void* user);
/* Runs outside the lock when a request misses the cache, before memory is moved or created. It may free. */
REPAGE_API repage_status repage_fw_set_miss_hook(repage_allocator* allocator, void (*hook)(void* user),
                                                 void* user);

/* ---- Snapshots ---- */

typedef enum repage_fw_block_state {
  REPAGE_FW_BLOCK_LIVE,
  REPAGE_FW_BLOCK_PENDING,
  REPAGE_FW_BLOCK_FREE
} repage_fw_block_state;

typedef struct repage_fw_block {
  void* pointer;
  size_t size;
  size_t requested; /* 0 if free */
  repage_stream stream;
  repage_fw_block_state state;
} repage_fw_block;

/* A contiguous backed range. Its blocks tile it in address order. A paged one ends where the stream changes.
 */
typedef struct repage_fw_segment {
  void* pointer;
  size_t size;
  repage_stream stream;
  uint64_t pool_key[2];
  int small; /* holds blocks of at most 1 MiB */
  int paged; /* not a plain segment */
  const repage_fw_block* blocks;
  size_t block_count;
  repage_fw_range region; /* the reservation that a paged one lies in */
  size_t page_size;
} repage_fw_segment;

/* Visits every segment under the allocator's lock, with the rules of the event hook. */
REPAGE_API repage_status repage_fw_snapshot(repage_allocator* allocator,
                                            void (*visit)(void* user, const repage_fw_segment* segment),
                                            void* user);
/* Visits every live block that has memory behind it, on the device or spilled, with the rules of the event
 * hook. `bytes` is how much. */
REPAGE_API repage_status repage_fw_visit_awake(repage_allocator* allocator,
                                               void (*visit)(void* user, void* pointer, size_t bytes),
                                               void* user);
/* Checks every internal invariant; REPAGE_INTERNAL_ERROR names the first that is broken. */
REPAGE_API repage_status repage_fw_validate(repage_allocator* allocator);

/* ---- Counters ---- */

typedef struct repage_fw_gauge {
  int64_t current, peak, added, removed;
} repage_fw_gauge;

/* Each array holds: all, small blocks (at most 1 MiB), large blocks. */
typedef struct repage_fw_counters {
  repage_fw_gauge blocks[3];
  repage_fw_gauge bytes[3];
  repage_fw_gauge requested_bytes[3]; /* of active blocks, unrounded */
  repage_fw_gauge active_blocks[3];   /* live or pending */
  repage_fw_gauge active_bytes[3];
  repage_fw_gauge segments[3];       /* plain segments */
  repage_fw_gauge reserved_bytes[3]; /* addresses backed by the device, and spilled_bytes */
  repage_fw_gauge spilled_bytes[3];  /* of active blocks, on host pages */
  int64_t retries;                   /* requests that had to wait */
  int64_t failures;
  int64_t driver_allocations;
  int64_t driver_frees;
} repage_fw_counters;

/* With `poll`, pending frees that have finished are collected first. */
REPAGE_API repage_status repage_fw_get_counters(repage_allocator* allocator, int poll,
                                                repage_fw_counters* out);
/* repage_get_stats without collecting pending frees: it changes nothing and calls no driver. */
REPAGE_API repage_status repage_fw_peek_stats(repage_allocator* allocator, repage_stats* out);
/* Resets these counters' peaks, or their totals. repage_stats is not affected. */
REPAGE_API repage_status repage_fw_reset_peaks(repage_allocator* allocator);
REPAGE_API repage_status repage_fw_reset_totals(repage_allocator* allocator);

/* ---- Out of memory ---- */

enum { REPAGE_FW_LARGEST = 3 };

/* live + pending + pooled + stranded + idle + other_allocators + outside + free == total. Only device
 * memory is counted. */
typedef struct repage_fw_shortage {
  size_t request;
  size_t total;
  size_t live;
  size_t pending;          /* freed, and waiting on other streams */
  size_t pooled;           /* free, but held by graphs and private pools */
  size_t stranded;         /* free, in partly used pages */
  size_t idle;             /* whole idle pages, too few for the request */
  size_t other_allocators; /* all that the process's other Repage allocators hold */
  size_t outside;          /* used outside this allocator */
  size_t free;
  size_t shortfall;
  repage_fw_block largest[REPAGE_FW_LARGEST]; /* live blocks; unused entries have size 0 */
  int device;
  size_t spilled; /* live on host pages, and so no part of the sum */
} repage_fw_shortage;

/* The figures behind this thread's last REPAGE_OUT_OF_MEMORY, whose text repage_last_error gives. That text
 * starts "CUDA out of memory. Tried to allocate ", and its last line is advice. */
REPAGE_API const repage_fw_shortage* repage_fw_last_shortage(void);

/* Who reads this process's out-of-memory messages, which decides how they say to change a setting. */
typedef enum repage_fw_reader {
  REPAGE_FW_READER_NATIVE,  /* REPAGE_CONF=spill:auto */
  REPAGE_FW_READER_COMMAND, /* repage run --spill auto */
  REPAGE_FW_READER_PYTHON   /* repage.configure("spill:auto") */
} repage_fw_reader;

REPAGE_API void repage_fw_set_reader(repage_fw_reader reader);

/* What spill costs a Python job on PyTorch, as sentences for advice. */
REPAGE_API const char* repage_fw_paging_cost(void);

/* ---- Spill ---- */

/* Whether the settings of the process-wide allocators allow spill. It needs no driver. */
REPAGE_API repage_status repage_fw_spill_is_on(int* on);
/* Runs whenever a block spills, with the rules of the event hook. The first time it gets the notice that is
 * otherwise printed, and afterwards NULL. */
REPAGE_API repage_status repage_fw_set_spill_hook(repage_allocator* allocator,
                                                  void (*hook)(void* user, const char* notice), void* user);

/* What a framework must know to replace a live block with a copy on other pages. */
typedef struct repage_fw_placement {
  size_t size;
  size_t host_bytes;
  repage_stream stream;
  repage_pool* pool;
  /* A request for that stream and pool gives an equal block: the pool is shared, paged and awake, the stream
   * still exists, and neither another stream nor another process was told of the block. */
  int replaceable;
  int64_t era; /* in which the block was allocated */
} repage_fw_placement;

/* Call this when a graph capture ends. It returns a number greater than the era of every block so far, on any
 * device. So a block whose era is at least that number came later, and the graph cannot hold its address. */
REPAGE_API int64_t repage_fw_end_era(void);

REPAGE_API repage_status repage_fw_placement_of(repage_allocator* allocator, void* pointer,
                                                repage_fw_placement* out);

/* The bytes of live and pending blocks that stand on device memory. It calls no driver. */
REPAGE_API repage_status repage_fw_bytes_on_card(repage_allocator* allocator, size_t* bytes);

/* A pager has a second copy of some tensors, which the statistics of live and reserved bytes should leave
 * out. It passes a `change` of 1 before it allocates such a block, and -1 once the block is freed or was
 * refused. */
REPAGE_API repage_status repage_fw_count_copy(repage_allocator* allocator, size_t size, int change);

/* Says that a pager keeps the card full, and turns its contents over at every step. Idle host pages are then
 * kept until a trim, since they take 0.2 s a GiB to create. And far more of the addresses that moved pages
 * have left stay mapped, so that the wait for the device which lets them go is rare. */
REPAGE_API repage_status repage_fw_set_paging(repage_allocator* allocator, int on);

/* ---- Sharing between processes ---- */

enum { REPAGE_FW_TICKET_BYTES = 128 };

/* Writes a ticket by which another process of the same user can map the live block that starts at `pointer`,
 * until it is freed. The block lies `offset` bytes into what the ticket maps. Equal tickets map equal memory.
 */
REPAGE_API repage_status repage_fw_export(repage_allocator* allocator, void* pointer,
                                          char ticket[REPAGE_FW_TICKET_BYTES], size_t* offset);
REPAGE_API repage_status repage_fw_import(repage_allocator* allocator,
                                          const char ticket[REPAGE_FW_TICKET_BYTES], void** base);
/* Waits for the device, then unmaps. */
REPAGE_API repage_status repage_fw_close_import(repage_allocator* allocator, void* base);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* REPAGE_FRAMEWORK_H_ */
