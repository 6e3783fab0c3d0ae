/* Controls the simulated device from a test or a benchmark. Link `repage_sim`, or find these with dlsym.
 *
 * Every call is thread safe. A `stream` is a CUstream; null means the current context's null stream.
 * Calls that return `int` give a CUresult. A `call` is a driver function's base name, such as "cuMemMap";
 * null means every kind, and an unknown name aborts. Runtime calls count as the driver calls beneath them.
 *
 * A new stream always gets the handle that was destroyed last, with a new id and none of the old stream's
 * order, to catch an allocator that confuses the two. Asking a capturing stream for its id invalidates the
 * capture, as on an H100. The CPU faults on host pages until cuMemSetAccess grants it access. Without `data`,
 * only copies and memsets of up to 1 MiB carry bytes, so the simulator takes almost no RAM.
 */
#ifndef SIMULATOR_CONTROL_H_
#define SIMULATOR_CONTROL_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Set-up ---- */

enum sim_schedule {
  SIM_SCHEDULE_IDLE,   /* Work finishes as soon as it can. */
  SIM_SCHEDULE_LATE,   /* Work finishes in a seeded order, as the program makes calls and polls. */
  SIM_SCHEDULE_MANUAL, /* Work finishes only in sim_advance, sim_finish_all or a synchronisation. */
  SIM_SCHEDULE_TIMED   /* Work finishes when it would on an H100, by the modelled clock below. */
};

enum sim_vmm {
  SIM_VMM_WORKS,
  SIM_VMM_ABSENT, /* The attribute says so, and the calls fail. */
  SIM_VMM_LYING   /* The attribute promises it and addresses can be reserved, but cuMemCreate fails. */
};

/* A process starts from the defaults, overridden by the variables CUDA_SIM_<FIELD IN CAPITALS>. */
typedef struct sim_config {
  uint64_t capacity;           /* Bytes on each device. Default 80 GiB. */
  uint64_t devices;            /* 0 to 16. Default 1. */
  uint64_t data;               /* 1: pages hold bytes, and the CPU can touch device pages. Default 0. */
  uint64_t schedule;           /* A sim_schedule. Default idle. */
  uint64_t seed;               /* For SIM_SCHEDULE_LATE. */
  uint64_t collect;            /* 1: violations are kept for sim_violations. Default 0: they abort. */
  uint64_t deadlock_ms;        /* How long a wait on a parked stream may last. Default 20,000. */
  uint64_t taken;              /* Bytes of each device that another process holds at the start. */
  uint64_t host_capacity;      /* Bytes of host pages and pinned memory together. Default 1 TiB. */
  uint64_t address_space;      /* Bytes that cuMemAddressReserve may have out at once. Default 32 TiB. */
  uint64_t granularity;        /* Default 2 MiB. */
  uint64_t vmm;                /* A sim_vmm. */
  uint64_t rdma;               /* 0: cuMemCreate fails with the RDMA flag, which the attribute promises. */
  uint64_t host_pages;         /* 0: no HOST_NUMA or HOST handles. */
  uint64_t fd_export;          /* 0: no exportable handles. */
  uint64_t peer_access;        /* 0: devices cannot reach each other's memory. */
  uint64_t strict_capture;     /* 1: in a capture, mapping needs relaxed mode and unmapping is refused. */
  uint64_t driver_version;     /* Default 13000. */
  uint64_t compute_capability; /* Major * 10 + minor. Default 80. */
} sim_config;

sim_config sim_default_config(void);
sim_config sim_current_config(void);

/* Forgets all memory, streams, events, graphs, created and green contexts, counters, faults and violations,
 * then applies `config` (null: the defaults). cuInit and primary contexts stay in effect. No other thread may
 * be inside the driver. */
void sim_reset(const sim_config* config);

/* ---- Streams ---- */

void sim_set_schedule(int schedule, uint64_t seed);

/* Finishes up to `count` operations of a stream, and whatever they wait for. An event record is one
 * operation. Neither this nor sim_finish_all tells the program anything: work counts as complete only once
 * a query or a synchronisation has said so. */
int sim_advance(void* stream, uint64_t count);
/* Finishes all work that no parked stream holds up. */
void sim_finish_all(void);
/* The number of unfinished operations in a stream. */
uint64_t sim_pending(void* stream);

/* Work submitted after this call stays unfinished until sim_unpark, as behind a stalled collective. */
int sim_park(void* stream);
int sim_unpark(void* stream);

/* Launches a kernel that writes or reads a range. In data mode, a write fills each byte from `pattern` and
 * its distance from `address`, and a read checks for just that, so it must start where the write did.
 * Pattern 0 leaves the bytes alone. Both can be captured. */
int sim_launch_write(void* stream, uint64_t address, uint64_t size, uint64_t pattern);
int sim_launch_read(void* stream, uint64_t address, uint64_t size, uint64_t pattern);

/* ---- The modelled clock ---- */

/* Under SIM_SCHEDULE_TIMED, driver calls and waits take the host's time, copies and memsets take the bus's or
 * the card's, and events measure that time. The simulator cannot tell what a kernel does, so one takes no
 * time until sim_charge_kernel says how much. All threads share one clock, and all devices one card and one
 * bus. */
typedef struct sim_clock {
  double host_us;          /* The present. */
  double waited_us;        /* The part of it in which the host waited for the device. */
  double computing_us;     /* The part in which a kernel computed, and did not only wait for the bus. */
  uint64_t copied_to_card; /* Bytes, counted as they are queued. */
  uint64_t copied_to_host;
  uint64_t read_on_host;    /* By kernels. */
  uint64_t written_on_host; /* By kernels and memsets. */
  uint64_t kernels;         /* As in sim_counters, which is slower to read. */
} sim_clock;

sim_clock sim_read_clock(void);
/* Lets the host work for so long. */
void sim_charge_host(double us);
/* Queues `us` of computing, during which these bytes cross the bus. It ends when both have. */
int sim_charge_kernel(void* stream, double us, uint64_t host_read, uint64_t host_written);
/* How many bytes of a range are on host pages. */
uint64_t sim_bytes_on_host(uint64_t address, uint64_t size);

/* ---- Violations ---- */

enum sim_violation {
  SIM_VIOLATION_ANY,
  SIM_VIOLATION_UNMAP_PENDING, /* Unmapped or freed before the work that used it was known to be complete. */
  SIM_VIOLATION_UNMAPPED,      /* Work uses an address with nothing behind it. */
  SIM_VIOLATION_NO_ACCESS,     /* Work uses a mapping that its device may not. */
  SIM_VIOLATION_RACE,          /* Two unordered users of one physical byte, of which one writes. */
  SIM_VIOLATION_WRONG_DATA,    /* sim_launch_read found other bytes than its pattern. */
  SIM_VIOLATION_DEADLOCK,      /* A wait outlasted deadlock_ms; it returns CUDA_ERROR_TIMEOUT. */
  SIM_VIOLATION_MIXED_RANGE    /* One end of a copy, or a memset, has both host and device pages. */
};

/* With `collect` set: how many there were of a kind, and the first one's message ("" if none). */
uint64_t sim_violations(int kind);
const char* sim_first_violation(void);
void sim_clear_violations(void);

/* ---- Counters ---- */

typedef struct sim_counters {
  double modelled_us;    /* Driver time by the model in docs/design/simulator.md. */
  uint64_t device_syncs; /* cuCtxSynchronize, and the waits inside cuMemFree and cuMemFreeHost. */
  uint64_t stream_syncs; /* cuStreamSynchronize. */
  uint64_t event_syncs;  /* cuEventSynchronize. */
  uint64_t event_waits;  /* cuStreamWaitEvent. */
  uint64_t kernels;
  uint64_t
      rejected_calls;    /* Errors other than injected ones, NOT_READY, OUT_OF_MEMORY and missing features. */
  uint64_t device_bytes; /* Physical memory of this process, over all devices. */
  uint64_t peak_device_bytes;
  uint64_t host_bytes; /* Host pages from cuMemCreate. */
  uint64_t peak_host_bytes;
  uint64_t pinned_bytes;  /* From cuMemHostAlloc. */
  uint64_t address_bytes; /* From cuMemAddressReserve. */
  uint64_t live_handles;  /* Created or imported, and not yet released. */
  uint64_t live_mappings; /* From cuMemMap. */
  uint64_t live_reservations;
  uint64_t live_allocations; /* From cuMemAlloc and cuIpcOpenMemHandle. */
  uint64_t live_events;
  uint64_t live_streams;
  uint64_t live_graphs; /* Graphs and their instances. */
  uint64_t primary_context_retains;
} sim_counters;

sim_counters sim_read_counters(void);
/* How many calls were made, failed ones too. */
uint64_t sim_calls(const char* call);
/* Physical memory of this process on one device. */
uint64_t sim_device_bytes(int device);
/* Zeroes the call counts, the time and the totals, and lowers the peaks to the present. */
void sim_reset_counters(void);
/* The latest call counted in rejected_calls, as "cuMemMap: CUDA_ERROR_INVALID_VALUE" ("" if none). */
const char* sim_last_rejection(void);

typedef struct sim_backing {
  uint64_t physical;    /* Names the memory, the same through every alias; 0 where nothing is mapped. */
  uint64_t offset;      /* Of the address, within that memory. */
  uint64_t size;        /* Of that memory. */
  int64_t device;       /* -1 for host pages. */
  uint64_t access;      /* Bit d is set where device d may read and write. */
  uint64_t plain;       /* 1 for memory from cuMemAlloc. */
  uint64_t host_access; /* 1 where cuMemSetAccess lets the CPU read and write. Only host pages can have it. */
} sim_backing;

sim_backing sim_backing_of(uint64_t address);

/* ---- Faults ---- */

/* Makes the `nth` call from now (1: the next), and `count` calls in all from there on, return `error` and do
 * nothing. Several faults may be set at once. For a child process: CUDA_SIM_FAIL="CALL NTH ERROR COUNT",
 * where CALL may be "any". An `error` of 0 leaves a call out unnoticed. */
void sim_fail(const char* call, uint64_t nth, int error, uint64_t count);
/* The calls failed since the last sim_clear_faults, and the base name of the latest ("" if none). */
uint64_t sim_faults_fired(void);
const char* sim_last_fault(void);
void sim_clear_faults(void);

/* Sets what another process holds of a device. It gets at most what is free; returns what it got. */
uint64_t sim_set_taken(int device, uint64_t bytes);
uint64_t sim_taken(int device);
/* From now until sim_reset, calls return CUDA_ERROR_DEINITIALIZED, as at exit. */
void sim_shut_down(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* SIMULATOR_CONTROL_H_ */
