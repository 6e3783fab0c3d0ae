/* Repage's C interface. It needs no CUDA header.
 *
 * Every function may be called from any thread, and none lets an exception out (but see
 * repage_torch_alloc). A call that fails changes nothing that the caller owns.
 *
 * Structs start with struct_size, which the caller sets to sizeof the struct, with unused fields zero.
 * Later versions only append fields, so old programs keep working. */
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
  REPAGE_ASLEEP = 16,    /* the pool sleeps; wake it first */
  REPAGE_CAPTURING = 17, /* not possible while a CUDA graph is being captured */
  REPAGE_FORKED = 18,    /* the allocator belongs to the parent process */
  REPAGE_INTERNAL_ERROR = 19
} repage_status;

/* Such as "0.1.0". */
REPAGE_API const char* repage_version(void);
/* Such as "double free". */
REPAGE_API const char* repage_status_name(repage_status status);
/* What this thread's last failed call had to say. Valid until its next failure. */
REPAGE_API const char* repage_last_error(void);

/* ---- Allocators ---- */

typedef struct repage_allocator repage_allocator;
typedef struct repage_pool repage_pool;
/* A CUstream or cudaStream_t. */
typedef void* repage_stream;

typedef struct repage_options {
  size_t struct_size;
  int device;
  void* context;        /* a CUcontext on that device that outlives the allocator; NULL: the primary one */
  const char* settings; /* "key:value,key:value", applied after REPAGE_CONF; may be NULL */
} repage_options;

/* An allocator that shares nothing with any other. NULL options mean device 0. */
REPAGE_API repage_status repage_create(const repage_options* options, repage_allocator** out);
/* Waits for the device and gives everything back, live blocks, pools and buffers included. No other call
 * on the allocator may be under way. NULL is ignored. */
REPAGE_API repage_status repage_destroy(repage_allocator* allocator);
/* The process-wide allocator of a device, which PyTorch uses too. It is never destroyed. */
REPAGE_API repage_status repage_device_allocator(int device, repage_allocator** out);
/* Changes settings. With NULL: those of every process-wide allocator, present and future; that also checks
 * REPAGE_CONF, and needs no driver. */
REPAGE_API repage_status repage_configure(repage_allocator* allocator, const char* settings);

/* ---- Blocks ---- */

enum {
  REPAGE_NO_SPILL = 1, /* fail rather than use host pages */
  /* The stream may be destroyed without repage_forget_stream. Repage then never names it to the driver after
   * this call, at a price: other streams get its memory only after a device-wide wait. After a
   * repage_free_on, a request of size 0 says this of that stream. */
  REPAGE_TRANSIENT_STREAM = 2
};

typedef struct repage_request {
  size_t struct_size;
  size_t size;
  size_t alignment; /* a power of two up to 2 MiB; 0: the default, 512 */
  repage_stream stream;
  repage_pool* pool; /* NULL: the default pool */
  uint64_t flags;
} repage_request;

/* The block may be used at once by work on `stream`. Size 0 gives NULL. */
REPAGE_API repage_status repage_allocate(repage_allocator* allocator, size_t size, repage_stream stream,
                                         void** out);
REPAGE_API repage_status repage_allocate_with(repage_allocator* allocator, const repage_request* request,
                                              void** out);
/* Frees after the work now queued on the block's own stream. NULL is ignored. */
REPAGE_API repage_status repage_free(repage_allocator* allocator, void* pointer);
/* Frees after the work now queued on `stream`, which the caller has ordered after the block's allocation
 * and every use of it. */
REPAGE_API repage_status repage_free_on(repage_allocator* allocator, void* pointer, repage_stream stream);
/* Says that `stream` uses the block too: once freed, it is not reused until that stream has passed the free.
 */
REPAGE_API repage_status repage_record_stream(repage_allocator* allocator, void* pointer,
                                              repage_stream stream);
/* Call before destroying a stream that the allocator has seen. Does not wait. Its live blocks stay valid;
 * free those that are used again with repage_free_on. */
REPAGE_API repage_status repage_forget_stream(repage_allocator* allocator, repage_stream stream);
/* Gives idle memory back to the driver until at most `keep` idle bytes remain. Waits for pending frees,
 * unless no page could become idle. */
REPAGE_API repage_status repage_trim(repage_allocator* allocator, size_t keep);
/* Maps `bytes` of idle memory now, for a pool or (NULL) the default one, so that requests find it ready. */
REPAGE_API repage_status repage_prewarm(repage_allocator* allocator, repage_pool* pool, size_t bytes);

/* Called, outside Repage's lock, before a request fails for lack of memory or of budget. `over_budget` is
 * the pool whose budget is the obstacle, or NULL if the device is full. Free something and return nonzero to
 * have the request tried again. Requests made inside the callback do not call it again. The request
 * fails after 100 calls that free nothing. */
typedef int (*repage_evict_fn)(void* user, repage_pool* over_budget, size_t shortfall);
REPAGE_API repage_status repage_set_evict_callback(repage_allocator* allocator, repage_evict_fn callback,
                                                   void* user);

/* ---- Pools ---- */

typedef enum repage_pool_kind {
  /* Idle pages move freely between this pool and the other shared ones. */
  REPAGE_POOL_SHARED = 0,
  /* For blocks that a CUDA graph captures: every address stays backed until the pool is destroyed, and a
   * block is reused only on the stream that freed it. */
  REPAGE_POOL_GRAPH = 1,
  /* Like a graph pool, but of ordinary cuMemAlloc memory, as legacy IPC and RDMA registration need. */
  REPAGE_POOL_PLAIN = 2
} repage_pool_kind;

typedef struct repage_pool_options {
  size_t struct_size;
  const char* name; /* unique among live pools; up to 200 bytes, no control characters; NULL: unnamed */
  size_t budget;    /* the most live bytes that the pool may hold; 0: no limit */
  repage_pool_kind kind;
} repage_pool_options;

REPAGE_API repage_status repage_pool_create(repage_allocator* allocator, const repage_pool_options* options,
                                            repage_pool** out);
/* Ends the handle. The pool's live blocks stay valid until freed. A sleeping pool with live blocks is
 * refused. */
REPAGE_API repage_status repage_pool_destroy(repage_allocator* allocator, repage_pool* pool);

typedef enum repage_sleep_mode { REPAGE_SLEEP_KEEP = 0, REPAGE_SLEEP_DISCARD = 1 } repage_sleep_mode;

/* Waits for the device, then gives the pool's device memory back, keeping the contents on the host or not.
 * Nothing may touch its blocks until it wakes, though they may be freed. Does nothing to a sleeping pool.
 * The pool wakes with other physical pages, so register its blocks with NCCL or for RDMA again. */
REPAGE_API repage_status repage_pool_sleep(repage_allocator* allocator, repage_pool* pool,
                                           repage_sleep_mode mode);
/* Restores the pool at the same addresses. After a failure it still sleeps, with its contents. */
REPAGE_API repage_status repage_pool_wake(repage_allocator* allocator, repage_pool* pool);

/* ---- Growable buffers ---- */

/* A range of addresses whose first part is backed, in whole pages, which never spill.
 * One thread at a time may resize or destroy a buffer;
 * repage_buffer_prepare may run beside a resize. A call that names another stream than the last one did
 * needs that stream to be ordered after the work queued on the last. */
typedef struct repage_buffer repage_buffer;

/* Reserves addresses for `max_size` bytes and no memory. `pool` is a shared pool, or NULL. */
REPAGE_API repage_status repage_buffer_create(repage_allocator* allocator, repage_pool* pool, size_t max_size,
                                              repage_buffer** out);
/* Grows or shrinks in place. New bytes may be used at once by work on `stream`; bytes given up, prepared ones
 * included, are reused after the work now queued there. Growth into prepared memory takes no lock. */
REPAGE_API repage_status repage_buffer_resize(repage_buffer* buffer, size_t size, repage_stream stream);
/* Backs the first `size` bytes ahead of need, for use on `stream`. They count against the pool's budget. */
REPAGE_API repage_status repage_buffer_prepare(repage_buffer* buffer, size_t size, repage_stream stream);
REPAGE_API void* repage_buffer_data(const repage_buffer* buffer);
REPAGE_API size_t repage_buffer_size(const repage_buffer* buffer);
/* Frees after the work now queued on `stream`. NULL is ignored. */
REPAGE_API repage_status repage_buffer_destroy(repage_buffer* buffer, repage_stream stream);

/* ---- Statistics ---- */

typedef struct repage_stats {
  size_t struct_size;
  uint64_t live_bytes; /* not yet freed: blocks rounded up to 512, buffers to whole pages */
  uint64_t peak_live_bytes;
  uint64_t live_blocks;
  uint64_t pending_bytes; /* freed, but other streams may still use them */
  uint64_t held_bytes;    /* device memory taken from the driver */
  uint64_t peak_held_bytes;
  uint64_t spilled_bytes; /* of live and pending blocks, on host pages */
  uint64_t peak_spilled_bytes;
  uint64_t host_held_bytes; /* host pages, idle ones included */
  uint64_t sleeping_bytes;  /* device memory that waking every pool would take */
  uint64_t allocations;
  uint64_t frees;
  uint64_t cache_misses;
  uint64_t failed_requests; /* for lack of memory or of budget */
  uint64_t moved_pages;     /* in units of the driver's granularity, usually 2 MiB */
  uint64_t moved_bytes;
  uint64_t driver_calls; /* those that create, map, unmap or release memory */
  uint64_t driver_nanoseconds;
  uint64_t stream_waits; /* times the host waited for one stream */
  uint64_t device_waits; /* times it waited for the whole device */
  uint64_t handles;      /* physical allocations held */
  uint64_t address_bytes;
  uint64_t metadata_bytes; /* host memory that this allocator's bookkeeping takes */
} repage_stats;

typedef struct repage_pool_stats {
  size_t struct_size;
  uint64_t live_bytes;
  uint64_t peak_live_bytes;
  uint64_t budget;
  uint64_t asleep; /* 0 or 1 */
} repage_pool_stats;

typedef enum repage_format { REPAGE_FORMAT_JSON = 0, REPAGE_FORMAT_PROMETHEUS = 1 } repage_format;

REPAGE_API repage_status repage_get_stats(repage_allocator* allocator, repage_stats* out);
/* NULL means the default pool. */
REPAGE_API repage_status repage_get_pool_stats(repage_allocator* allocator, repage_pool* pool,
                                               repage_pool_stats* out);
/* The statistics of the allocator and its named pools as text, valid until this thread calls this again. */
REPAGE_API repage_status repage_format_stats(repage_allocator* allocator, repage_format format,
                                             const char** out);

/* ---- For torch.cuda.memory.CUDAPluggableAllocator ---- */

/* PyTorch does not check this result, so on failure it throws std::runtime_error and never returns NULL for
 * a nonzero size. Call it from C++ only. */
REPAGE_API void* repage_torch_alloc(size_t size, int device, void* stream);
/* A failure is reported on standard error. */
REPAGE_API void repage_torch_free(void* pointer, size_t size, int device, void* stream);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* REPAGE_REPAGE_H_ */
