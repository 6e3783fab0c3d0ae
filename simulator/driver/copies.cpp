// Copies and fills. The host waits for no more of each than CUDA documents ("API synchronization behavior"):
// even cuMemcpyHtoD may return before pageable bytes have reached the device.
#include <cstring>

#include "simulator/core/address_space.h"
#include "simulator/core/capture.h"
#include "simulator/core/scheduler.h"
#include "simulator/driver/entry.h"

namespace sim {
namespace {

using Views = std::vector<View>;

// Counting mode carries scalars, shapes and indices. Where a larger copy or fill lands, the device reads
// zero.
bool carries_bytes(uint64_t size) { return config().data != 0 || size <= kMiB; }

// One end of a copy.
struct End {
  enum class Kind { kDevice, kPinned, kPageable };

  uint64_t address;
  Kind kind;
  std::optional<int> device{};

  Use use(uint64_t size, Use::Mode mode) const { return {address, size, mode, true, device}; }

  Place place() const {
    if (kind != Kind::kDevice) return kind == Kind::kPinned ? Place::kPinned : Place::kPageable;
    const auto* entry = holding(the<AddressSpace>().mappings, address);
    return entry != nullptr && entry->second.physical->label.device == kHost ? Place::kPinned : Place::kCard;
  }
};

// An address that the driver does not know is what the call says it is.
End end_at(uint64_t address, End::Kind otherwise) {
  if (holding(the<AddressSpace>().reservations, address) != nullptr) return {address, End::Kind::kDevice};
  return {address, holding(the<AddressSpace>().pinned, address) != nullptr ? End::Kind::kPinned : otherwise};
}
End device_end(uint64_t address) { return end_at(address, End::Kind::kDevice); }
End any_end(uint64_t address) { return end_at(address, End::Kind::kPageable); }

void zero_first(const Views& views) { views[0].zero(); }

void copy_on_device(const Views& views) {
  if (!carries_bytes(views[0].size()) || views[1].is_blank()) return views[0].zero();
  views[0].in_chunks([&](uint64_t position, uint8_t* buffer, uint64_t size) {
    views[1].read(position, buffer, size);
    views[0].write(position, buffer, size);
  });
}

Work copy_work(const End& to, const End& from, uint64_t size, bool stage) {
  Work work{.name = "a copy", .is_copy_or_memset = true};
  if (to.kind == End::Kind::kDevice) work.uses.push_back(to.use(size, Use::Mode::kWrite));
  if (from.kind == End::Kind::kDevice) work.uses.push_back(from.use(size, Use::Mode::kRead));
  work.effort = the<Timeline>().copy(to.place(), from.place(), size);
  void* target = to_pointer(to.address);
  const char* source = to_pointer<const char*>(from.address);

  if (work.uses.size() == 2) {
    work.effect = copy_on_device;
  } else if (work.uses.empty()) {
    work.effect = [=](const Views&) { std::memmove(target, source, size); };
  } else if (!carries_bytes(size)) {
    if (to.kind == End::Kind::kDevice) work.effect = zero_first;
  } else if (from.kind == End::Kind::kDevice) {
    work.effect = [=](const Views& views) { views[0].read(0, target, size); };
  } else if (stage) {
    work.effect = [staged = std::make_shared<std::string>(source, size)](const Views& views) {
      views[0].write(0, staged->data(), staged->size());
    };
  } else {
    work.effect = [=](const Views& views) { views[0].write(0, source, size); };
  }
  return work;
}

void finish(Stream& stream) {
  const Mark mark = stream.mark();
  the<Scheduler>().wait(mark.point);
  mark.learn();
}

void copy_async(const End& to, const End& from, uint64_t size, CUstream handle) {
  Stream& stream = the<Contexts>().stream(handle);
  if (size == 0) return;
  require(to.address != 0 && from.address != 0);
  const bool captured = stream.capture != nullptr;
  the<Captures>().submit(stream, copy_work(to, from, size, from.kind == End::Kind::kPageable && !captured));
  const bool host_only = to.kind != End::Kind::kDevice && from.kind != End::Kind::kDevice;
  if (!captured && (to.kind == End::Kind::kPageable || host_only)) finish(stream);
}

void copy_now(const End& to, const End& from, uint64_t size) {
  const StreamRef legacy = current_context().legacy;
  the<Captures>().forbid_waiting_for(*legacy);
  the<Captures>().forbid_unsafe_call();
  if (from.kind == End::Kind::kPageable) {
    Contexts::order_implicitly(*legacy);
    finish(*legacy);
  }
  copy_async(to, from, size, nullptr);
  if (to.kind == End::Kind::kPinned || from.kind == End::Kind::kPinned) finish(*legacy);
}

// Repeats the four bytes of `word`.
void fill(uint64_t address, uint32_t word, uint64_t size, CUstream handle) {
  Stream& stream = the<Contexts>().stream(handle);
  if (size == 0) return;
  const auto repeat = [word](uint8_t* bytes, uint64_t count) {
    if (word == (word & 0xff) * 0x01010101) return static_cast<void>(std::memset(bytes, word & 0xff, count));
    for (uint64_t at = 0; at < count; at += sizeof word) std::memcpy(bytes + at, &word, sizeof word);
  };
  Work work{"a memset", {{address, size, Use::Mode::kWrite}}, zero_first};
  work.is_copy_or_memset = true;
  work.effort = the<Timeline>().fill(device_end(address).place(), size);
  if (device_end(address).kind == End::Kind::kPinned) {
    work.uses.clear();
    work.effect = [=](const Views&) { repeat(to_pointer<uint8_t*>(address), size); };
  } else if (word != 0 && carries_bytes(size)) {
    work.effect = [=](const Views& views) {
      views[0].in_chunks([&](uint64_t position, uint8_t* buffer, uint64_t count) {
        if (position == 0) repeat(buffer, count);
        views[0].write(position, buffer, count);
      });
    };
  }
  the<Captures>().submit(stream, work);
}

CUresult fill_words(Call call, uint64_t address, uint32_t word, uint64_t count, CUstream stream) {
  return enter(call, [&] {
    require(address % sizeof word == 0);
    fill(address, word, count * sizeof word, stream);
  });
}

}  // namespace

SIM_EXPORT CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return enter("cuMemcpy", [&] { copy_now(any_end(to), any_end(from), size); });
}

SIM_EXPORT CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t size) {
  return enter("cuMemcpyHtoD", [&] { copy_now(device_end(to), any_end(to_number(from)), size); });
}

SIM_EXPORT CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t size) {
  return enter("cuMemcpyDtoH", [&] { copy_now(any_end(to_number(to)), device_end(from), size); });
}

SIM_EXPORT CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return enter("cuMemcpyDtoD", [&] { copy_now(device_end(to), device_end(from), size); });
}

SIM_EXPORT CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return enter("cuMemcpyAsync", [&] { copy_async(any_end(to), any_end(from), size, stream); });
}

SIM_EXPORT CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return enter("cuMemcpyHtoDAsync",
               [&] { copy_async(device_end(to), any_end(to_number(from)), size, stream); });
}

SIM_EXPORT CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return enter("cuMemcpyDtoHAsync",
               [&] { copy_async(any_end(to_number(to)), device_end(from), size, stream); });
}

SIM_EXPORT CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return enter("cuMemcpyDtoDAsync", [&] { copy_async(device_end(to), device_end(from), size, stream); });
}

SIM_EXPORT CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                                      CUcontext from_context, size_t size, CUstream stream) {
  return enter("cuMemcpyPeerAsync", [&] {
    copy_async({to, End::Kind::kDevice, the<Contexts>().context(to_context).device},
               {from, End::Kind::kDevice, the<Contexts>().context(from_context).device}, size, stream);
  });
}

SIM_EXPORT CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char byte, size_t size) {
  return enter("cuMemsetD8", [&] { fill(address, byte * 0x01010101U, size, nullptr); });
}

SIM_EXPORT CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char byte, size_t size, CUstream stream) {
  return enter("cuMemsetD8Async", [&] { fill(address, byte * 0x01010101U, size, stream); });
}

SIM_EXPORT CUresult cuMemsetD32_v2(CUdeviceptr address, unsigned word, size_t count) {
  return fill_words("cuMemsetD32", address, word, count, nullptr);
}

SIM_EXPORT CUresult cuMemsetD32Async(CUdeviceptr address, unsigned word, size_t count, CUstream stream) {
  return fill_words("cuMemsetD32Async", address, word, count, stream);
}

SIM_EXPORT CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t word,
                                            unsigned /*flags*/) {
  return fill_words("cuStreamWriteValue32", address, word, 1, stream);
}

}  // namespace sim
