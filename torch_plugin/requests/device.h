// What the adapter keeps for one device. Devices creates it at the device's first request, and never destroys
// it.
#pragma once

#include "../base/streams.h"
#include "../history/listeners.h"
#include "../history/statistics.h"
#include "../pools/private_pools.h"

namespace repage::adapter {

struct Device {
  Device(DeviceIndex index, repage_allocator* core)
      : index(index),
        core(core),
        pools(core, index),
        history(index),
        watched{core, history},
        statistics(core) {}

  const DeviceIndex index;
  repage_allocator* const core;
  std::atomic<Device*> next{nullptr};  // links the open devices, in order of first use
  std::atomic<double> memory_fraction{1.0};
  Streams streams;
  PrivatePools pools;
  History history;
  Watched watched;
  Statistics statistics;
};

}  // namespace repage::adapter
