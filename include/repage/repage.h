/* Repage's C interface: a stream-ordered allocator of CUDA device memory. It needs no CUDA header.
 *
 *   repage_allocator* allocator;
 *   void* block;
 *   repage_create(NULL, &allocator);                       (on device 0)
 *   repage_allocate(allocator, 64 << 20, stream, &block);
 *   ... launch kernels that use `block` on `stream` ...
 *   repage_free(allocator, block);                         (they need not have finished)
 *   repage_destroy(allocator);
 *
 * A block is the memory of one allocation, and is live until it is freed. Repage backs blocks with pages of
 * physical memory through CUDA's virtual memory API, and keeps the pages after a free. Pages that nothing
 * uses are idle. When a request fits no free range of addresses, Repage maps idle pages at addresses where it
 * does fit. A live block never moves.
 *
 * Every function may be called from any thread. None lets an exception out, except repage_torch_alloc. A call
 * that fails changes nothing that the caller owns. If the driver fails while pages are being mapped in a
 * graph capture, requests that need new pages fail until the capture ends. What the driver refuses to take
 * back is offered again later, except that repage_destroy and a failed import try twice and then leak it.
 * Pool handles are checked, and never reused. Allocator and buffer handles are not checked.
 *
 * Repage sees a CUDA graph capture on the stream that a call names, and on streams that are known to last
 * (the `lasting_streams` setting). Beside any other capture, a call may wait for the device and unmap idle
 * pages, in the relaxed capture mode, and never fails with REPAGE_CAPTURING.
 *
 * Each struct starts with struct_size. Set that to the size of the struct, and zero the fields that you do
 * not use. Later versions only append fields, so a program keeps working with a newer library. An older
 * library leaves statistics that it does not know at zero, and refuses an option that it does not know. */
#ifndef REPAGE_REPAGE_H_
#define REPAGE_REPAGE_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stddef.h>
#include <stdint.h>

#define REPAGE_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum repage_status {
  REPAGE_OK = 0,
  REPAGE_OUT_OF_MEMORY = 1,
  REPAGE_OVER_BUDGET = 2,
  REPAGE_OUT_OF_HOST_MEMORY = 3,
  REPAGE_OUT_OF_ADDRESS_SPACE = 4,
  REPAGE_INVALID_ARGUMENT = 5,
  REPAGE_BAD_SETTING = 6,
  REPAGE_BAD_ALIGNMENT = 7,
  REPAGE_SIZE_OVERFLOW = 8,
  REPAGE_DOUBLE_FREE = 9,
  REPAGE_FOREIGN_POINTER = 10,
  REPAGE_INTERIOR_POINTER = 11,
  REPAGE_WRONG_DEVICE = 12,
  REPAGE_NO_DRIVER = 13,
  REPAGE_DRIVER_ERROR = 14,
  REPAGE_UNSUPPORTED = 15,
  REPAGE_ASLEEP = 16,    /* the pool is asleep; call repage_pool_wake first */
  REPAGE_CAPTURING = 17, /* not possible while a CUDA graph is being captured */
  REPAGE_FORKED = 18,    /* this is a forked child, and the allocator belongs to its parent */
  REPAGE_INTERNAL_ERROR = 19
} repage_status;

/* The library's version, such as "0.1.0". */
REPAGE_API const char* repage_version(void);
/* A few words for a status, such as "double free". */
REPAGE_API const char* repage_status_name(repage_status status);
/* The full message of this thread's last failed call. It is valid until another call fails on this thread. */
REPAGE_API const char* repage_last_error(void);

/* ---- Allocators ---- */

/* An allocator manages memory on one device. Its pools (see below) divide that memory between users. */
typedef struct repage_allocator repage_allocator;
typedef struct repage_pool repage_pool;
/* A CUstream or cudaStream_t. NULL is the current context's default stream; pass cudaStreamPerThread for the
 * per-thread one. A thread that frees a block of another thread's per-thread stream should use
 * repage_free_on. */
typedef void* repage_stream;

typedef struct repage_options {
  size_t struct_size;
  int device;
  void* context;        /* a CUcontext on that device that outlives the allocator; NULL for the primary one */
  const char* settings; /* "key:value,key:value", applied after those in $REPAGE_CONF; may be NULL */
} repage_options;

/* Creates an allocator that shares nothing with any other. With NULL options, it is on device 0. */
REPAGE_API repage_status repage_create(const repage_options* options, repage_allocator** out);
/* Waits for the device, then gives all the allocator's memory back to the driver, including that of live
 * blocks, pools and buffers. No other call on the allocator may be under way. NULL is ignored. */
REPAGE_API repage_status repage_destroy(repage_allocator* allocator);
/* Gives the device's process-wide allocator: the one that every caller of this function shares, and that
 * PyTorch uses when it runs on Repage. It is never destroyed. */
REPAGE_API repage_status repage_device_allocator(int device, repage_allocator** out);
/* Changes an allocator's settings, as in repage_configure(allocator, "limit:20GiB,spill:8GiB").
 *
 * With a NULL allocator, it changes those of every process-wide allocator, including any created later. That
 * form also checks the environment variable REPAGE_CONF for mistakes, and needs no driver. */
REPAGE_API repage_status repage_configure(repage_allocator* allocator, const char* settings);

/* ---- Blocks ---- */

/* The flags of a request. */
enum {
  /* Under the `spill` setting, a request that does not fit on the device may spill: all of it is backed by
   * host memory. This flag makes it fail instead. */
  REPAGE_NO_SPILL = 1,
  /* Exempts the request's stream from the `lasting_streams` setting: it may be destroyed without
   * repage_forget_stream, as every stream may by default.
   *
   * To mark a stream that you have passed to repage_free_on, follow that call with a request for 0 bytes on
   * the stream, with this flag. */
  REPAGE_TRANSIENT_STREAM = 2,
  /* Backs the block with host pages even while the device has room, which suits large data that kernels
   * seldom touch. It counts against the `spill` setting, or with spill off against what `spill:auto` would
   * allow. Past that, and where there are no host pages, the request is served like any other. */
  REPAGE_PREFER_HOST = 4
};

typedef struct repage_request {
  size_t struct_size;
  size_t size;
  size_t alignment; /* a power of two up to 2 MiB, or 0 for the default of 512 */
  repage_stream stream;
  repage_pool* pool; /* NULL for the default pool */
  uint64_t flags;
} repage_request;

/* Allocates a block from the default pool. Work on `stream` may use it at once. Size 0 gives NULL. */
REPAGE_API repage_status repage_allocate(repage_allocator* allocator, size_t size, repage_stream stream,
                                         void** out);
/* The same, with a choice of alignment, pool and flags. */
REPAGE_API repage_status repage_allocate_with(repage_allocator* allocator, const repage_request* request,
                                              void** out);
/* Frees a block in stream order, like cudaFreeAsync: the free takes effect after the work now queued on the
 * stream that the block was allocated on. NULL is ignored. */
REPAGE_API repage_status repage_free(repage_allocator* allocator, void* pointer);
/* Frees a block after the work now queued on `stream` instead. The caller must have ordered `stream` after
 * the block's allocation and after every use of it, for example with cudaStreamWaitEvent. */
REPAGE_API repage_status repage_free_on(repage_allocator* allocator, void* pointer, repage_stream stream);
/* Tells Repage that work on `stream` uses the block too, like PyTorch's Tensor.record_stream. After the block
 * is freed, it is not reused until `stream` has finished the work that was queued on it at the free. In a
 * graph pool, that use may be part of a capture. So unless `stream` is known to last, the block also waits
 * until Repage sees the stream outside a capture, as in repage_forget_stream, or until its pool sleeps or is
 * destroyed. */
REPAGE_API repage_status repage_record_stream(repage_allocator* allocator, void* pointer,
                                              repage_stream stream);
/* Call this before destroying a stream, so that its memory passes to others as soon as its work ends. Without
 * it, what repage_free has freed there waits until memory is short and Repage waits for the whole device.
 * Under the `lasting_streams` setting the call is required. It does not wait. The stream's live blocks stay
 * valid; if you use one again, free it with repage_free_on. */
REPAGE_API repage_status repage_forget_stream(repage_allocator* allocator, repage_stream stream);
/* For a stream that runs one job after another: call this after a job's last free, and again before the next
 * job's first request. It records an event if need be, does not wait, and takes the large free blocks of
 * `pool` that `stream` has finished with out of that stream's cache. Otherwise a small job would keep all the
 * memory of an earlier, large one from other streams. It does nothing in a capture, or if streams are kept
 * separate. A null pool is the default one. */
REPAGE_API repage_status repage_share_cache(repage_allocator* allocator, repage_pool* pool,
                                            repage_stream stream);
/* Gives idle memory back to the driver, until at most `keep` idle bytes remain. It waits for streams that
 * were recorded on freed blocks, and for other streams that freed blocks only if a page can become idle by
 * it. */
REPAGE_API repage_status repage_trim(repage_allocator* allocator, size_t keep);
/* Maps `bytes` of idle memory for a pool now, so that later requests and buffers find it ready. NULL is the
 * default pool. */
REPAGE_API repage_status repage_prewarm(repage_allocator* allocator, repage_pool* pool, size_t bytes);

/* An eviction callback gives the program a chance to free something, such as the oldest entry of a cache,
 * before a request or a wake fails for lack of memory or of budget. Free something and return nonzero to have
 * the request tried again, or return 0 to let it fail. It also fails after 100 calls that free nothing.
 *
 * `over_budget` is the pool whose budget or cap is in the way, or NULL if the device is full. `shortfall` is
 * the number of bytes that are missing.
 *
 * The callback runs outside Repage's lock. A request that it makes itself does not call it again. */
typedef int (*repage_evict_fn)(void* user, repage_pool* over_budget, size_t shortfall);
REPAGE_API repage_status repage_set_evict_callback(repage_allocator* allocator, repage_evict_fn callback,
                                                   void* user);

/* ---- Pools ----
 *
 * A pool is a group of blocks that can have a name, a budget and statistics of its own, and can be put to
 * sleep as a whole. A server might give one to each model. Every allocator also has a default pool. */

typedef enum repage_pool_kind {
  /* The usual kind. Idle pages move freely between this pool and the allocator's other shared pools. */
  REPAGE_POOL_SHARED = 0,
  /* For blocks that a CUDA graph captures. A replay uses their addresses even after they are freed, so every
   * address keeps its memory until the pool is destroyed. A block is reused only on the stream that freed
   * it. */
  REPAGE_POOL_GRAPH = 1,
  /* Like a graph pool, but its memory comes from cuMemAlloc. Legacy CUDA IPC (cudaIpcGetMemHandle) and RDMA
   * registration need such memory. */
  REPAGE_POOL_PLAIN = 2
} repage_pool_kind;

typedef struct repage_pool_options {
  size_t struct_size;
  const char* name; /* unique among live pools, up to 200 bytes, no control characters; may be NULL */
  size_t budget;    /* the most live bytes that the pool may hold, or 0 for no limit */
  repage_pool_kind kind;
} repage_pool_options;

REPAGE_API repage_status repage_pool_create(repage_allocator* allocator, const repage_pool_options* options,
                                            repage_pool** out);
/* Destroys a pool, after which `pool` must not be used. Its live blocks stay valid until they are freed. This
 * fails for a pool that is asleep and has live blocks. */
REPAGE_API repage_status repage_pool_destroy(repage_allocator* allocator, repage_pool* pool);

/* What a pool may take, and what it is sure of. In each field, 0 means none.
 *
 * A pool *holds* the pages under its live blocks, and its idle ones. That is more than its live bytes, since
 * a block keeps every page that it touches. */
typedef struct repage_pool_limits {
  size_t struct_size;
  size_t budget;  /* the most live bytes, as in repage_pool_options */
  size_t minimum; /* held bytes that other pools, trims and `release_after` leave to it while it is awake */
  size_t cap;     /* the most held bytes; a request that would need more fails with REPAGE_OVER_BUDGET */
} repage_pool_limits;

/* Replaces all of a pool's limits. NULL is the default pool. The minimum is mapped at once, and if it does
 * not fit, this fails and the old limits stay. A budget or cap below what the pool has already frees no
 * block: requests that need more fail until enough has been freed. A sleeping pool lends its minimum out, and
 * wakes with all that it had, even if its cap was lowered meanwhile. */
REPAGE_API repage_status repage_pool_set_limits(repage_allocator* allocator, repage_pool* pool,
                                                const repage_pool_limits* limits);

typedef enum repage_sleep_mode { REPAGE_SLEEP_KEEP = 0, REPAGE_SLEEP_DISCARD = 1 } repage_sleep_mode;

/* Puts a pool to sleep: waits for the device, then gives the pool's device memory back and keeps only the
 * addresses. REPAGE_SLEEP_KEEP saves the contents in host memory, and REPAGE_SLEEP_DISCARD drops them. If the
 * pool is already asleep, this does nothing. If it fails, the pool stays awake. If the driver fails or a
 * capture begins once some memory has gone, the pool sleeps with the rest still mapped, and a warning says
 * so.
 *
 * Pinning host memory is slow, so its pages are kept after the wake, for the next sleep. They do not count
 * against the `spill` setting. They go back when the pool is destroyed, when a spill finds the host full, and
 * under `release_after`. A trim leaves as much of them as the pool then holds on the device.
 *
 * Until the pool wakes, its blocks may be freed, but nothing may read or write them. It wakes with other
 * physical pages, so blocks that were registered with NCCL or for RDMA must be registered again. */
REPAGE_API repage_status repage_pool_sleep(repage_allocator* allocator, repage_pool* pool,
                                           repage_sleep_mode mode);
/* Backs a sleeping pool with device memory again, at the same addresses. If this fails, the pool stays asleep
 * and keeps its contents. */
REPAGE_API repage_status repage_pool_wake(repage_allocator* allocator, repage_pool* pool);

/* Replaces the host pages under a pool's spilled blocks with device pages, at the same addresses and with the
 * same contents. A block stays on the host unless the device has room for all of it. NULL is the default
 * pool. It leaves blocks that asked for REPAGE_PREFER_HOST or are shared with another process. `moved`, which
 * may be NULL, gets the bytes that left the host.
 *
 * Call it at a quiet moment. It waits for the work that is queued, but an address is briefly unmapped, so
 * until it returns no thread may launch work on the pool's blocks, or read them. As after a wake, blocks that
 * were registered with NCCL or for RDMA must be registered again. */
REPAGE_API repage_status repage_pool_unspill(repage_allocator* allocator, repage_pool* pool, size_t* moved);

/* ---- Growable buffers ---- */

/* A buffer grows and shrinks without changing its address or copying, as a KV cache needs. It reserves
 * addresses for its largest size, and backs only the first part of them, in whole pages. Those are always
 * device pages: a buffer never spills to host memory.
 *
 * Only one thread at a time may resize or destroy a buffer, but repage_buffer_prepare may run at the same
 * time as a resize. If a call names a different stream from the buffer's previous call, the caller must have
 * ordered the new stream after the work queued on the old one. */
typedef struct repage_buffer repage_buffer;

/* Creates a buffer of size 0, which has addresses for `max_size` bytes and no memory. `pool` is a shared
 * pool, or NULL for the default one. */
REPAGE_API repage_status repage_buffer_create(repage_allocator* allocator, repage_pool* pool, size_t max_size,
                                              repage_buffer** out);
/* Grows or shrinks the buffer in place. After growing, work on `stream` may use the new bytes at once;
 * growing into prepared memory takes no lock. Shrinking gives up the bytes beyond `size`, including prepared
 * ones, and they are reused after the work now queued on `stream`. */
REPAGE_API repage_status repage_buffer_resize(repage_buffer* buffer, size_t size, repage_stream stream);
/* Backs the first `size` bytes ahead of need, for use on `stream`, without changing the buffer's size. These
 * prepared bytes count against the pool's budget. */
REPAGE_API repage_status repage_buffer_prepare(repage_buffer* buffer, size_t size, repage_stream stream);
REPAGE_API void* repage_buffer_data(const repage_buffer* buffer);
REPAGE_API size_t repage_buffer_size(const repage_buffer* buffer);
/* Frees the buffer after the work now queued on `stream`. NULL is ignored. */
REPAGE_API repage_status repage_buffer_destroy(repage_buffer* buffer, repage_stream stream);
/* Frees the buffer after the work now queued on its own stream, which may have been destroyed since. That is
 * the stream that its calls have named; announce a change of it with repage_buffer_set_stream. */
REPAGE_API repage_status repage_buffer_free(repage_buffer* buffer);
REPAGE_API repage_status repage_buffer_set_stream(repage_buffer* buffer, repage_stream stream);

/* ---- Statistics ---- */

typedef struct repage_stats {
  size_t struct_size;
  uint64_t live_bytes; /* not yet freed; blocks are rounded up to 512 bytes, and buffers to whole pages */
  uint64_t peak_live_bytes;
  uint64_t live_blocks;
  uint64_t pending_bytes; /* freed, but other streams may still use them */
  uint64_t held_bytes;    /* device memory taken from the driver */
  uint64_t peak_held_bytes;
  uint64_t spilled_bytes; /* of live and pending blocks that are backed by host memory */
  uint64_t peak_spilled_bytes;
  uint64_t host_held_bytes; /* host memory taken for spilling, including idle pages */
  uint64_t sleeping_bytes;  /* device memory that waking every pool would take */
  uint64_t allocations;
  uint64_t frees;
  uint64_t cache_misses;       /* requests that their stream's free blocks could not serve */
  uint64_t failed_requests;    /* those refused for lack of memory or of budget */
  uint64_t moved_pages;        /* moved_bytes in units of the driver's granularity, usually 2 MiB */
  uint64_t moved_bytes;        /* idle memory that was mapped at another address */
  uint64_t driver_calls;       /* those that create, map, unmap or release memory */
  uint64_t driver_nanoseconds; /* time spent in those calls */
  uint64_t stream_waits;       /* times the host waited for one stream */
  uint64_t device_waits;       /* times it waited for the whole device */
  uint64_t handles;            /* physical allocations held, such as those of cuMemCreate */
  uint64_t address_bytes;      /* address space reserved */
  uint64_t metadata_bytes;     /* host memory that this allocator's bookkeeping takes */
  uint64_t sleep_host_bytes;   /* host pages that hold sleeping pools' contents, or are kept to do so again */
} repage_stats;

typedef struct repage_pool_stats {
  size_t struct_size;
  uint64_t live_bytes;
  uint64_t peak_live_bytes;
  uint64_t budget;
  uint64_t asleep;          /* 0 or 1 */
  uint64_t held_bytes;      /* device memory; see repage_pool_limits */
  uint64_t failed_requests; /* requests and wakes refused for lack of memory or of budget */
  uint64_t minimum;
  uint64_t cap;
} repage_pool_stats;

typedef enum repage_format { REPAGE_FORMAT_JSON = 0, REPAGE_FORMAT_PROMETHEUS = 1 } repage_format;

/* Set out->struct_size before calling this or repage_get_pool_stats. */
REPAGE_API repage_status repage_get_stats(repage_allocator* allocator, repage_stats* out);
/* A NULL pool is the default pool. */
REPAGE_API repage_status repage_get_pool_stats(repage_allocator* allocator, repage_pool* pool,
                                               repage_pool_stats* out);
/* Gives the statistics of the allocator and of its named pools as text. The text is valid until this thread
 * calls this function again. */
REPAGE_API repage_status repage_format_stats(repage_allocator* allocator, repage_format format,
                                             const char** out);

/* ---- For torch.cuda.memory.CUDAPluggableAllocator ----
 *
 * That class takes the path of this library and the names of these two functions. */

/* PyTorch does not check the result, so this never returns NULL for a nonzero size. On failure it throws
 * std::runtime_error instead. Call it from C++ only. */
REPAGE_API void* repage_torch_alloc(size_t size, int device, void* stream);
/* This has no way to return a failure, so it prints one on standard error. */
REPAGE_API void repage_torch_free(void* pointer, size_t size, int device, void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* REPAGE_REPAGE_H_ */
