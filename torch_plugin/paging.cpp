// The pager: while a job does not fit the card, it keeps the tensors that are not needed yet on the host, and
// copies them back ahead of need. docs/design/pager.md describes it. From the top down:
//
//   paging/observer.h   Hears of each call to an operator
//   paging/pagers.h     Starts and stops the pager of each device
//   paging/pager.h      Keeps the journal, and carries the plan out
//   paging/room.h       Chooses what leaves
//   paging/roster.h     Says what may move
//   paging/mover.h      Moves it, with the streams and events of copies.h
//   paging/plan/        Finds the step and plans it, with no knowledge of CUDA or PyTorch
//
// These are the C functions that python/repage/_spill calls, after repage_adapter_install.

#define PYTORCH_C10_DRIVER_API_SUPPORTED  // see adapter.cpp

#include "outcome.h"
#include "paging/observer.h"

using repage::adapter::attempt;
using namespace repage::paging;

extern "C" {

// Call it before the others. From then on, a spill starts the device's pager.
REPAGE_API int repage_adapter_allow_paging(void (*survey)(), int (*holds_pythons_lock)()) {
  return attempt([&] {
    if (pagers == nullptr) pagers = new Pagers(Observer::callback(), {survey, holds_pythons_lock});
    repage::adapter::PagingHooks::installed = pagers;
  });
}

REPAGE_API int repage_adapter_note_exit() {
  return attempt([] { pagers->is_exiting = true; });
}

REPAGE_API int repage_adapter_stop_paging() {
  return attempt([] {
    pagers->for_each([](Pager& pager) {
      pager.wants_to_stop = pager.state != Pager::State::kOff;
      pagers->stop(pager);
    });
  });
}

REPAGE_API int repage_adapter_note_survey(const Finding* findings, size_t count, const uintptr_t* addresses,
                                          size_t address_count) {
  return attempt([&] {
    pagers->for_each([&](Pager& pager) {
      Held held = pager.hold();
      pager.note_survey(held, {findings, count}, {addresses, address_count});
    });
  });
}

// The pager forgets the storages. With `for_good`, it does not move them again until this is called without.
REPAGE_API int repage_adapter_leave_alone(c10::StorageImpl** storages, size_t count, int for_good) {
  return attempt([&] {
    for (c10::StorageImpl* storage : std::span(storages, count)) {
      const auto owner = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage);
      Pager& pager = pagers->of(repage::adapter::devices().open(storage->device().index()));
      Held held = pager.hold();
      pager.leave_alone(held, WeakStorage(owner), for_good != 0);
    }
  });
}

// It leaves `figures` as they are for a device that has never paged, and calls no driver.
REPAGE_API int repage_adapter_paging_figures(int device, Figures* figures) {
  return attempt([&] {
    if (device >= repage::adapter::devices().count()) return;
    if (Pager* pager = pagers->existing(static_cast<c10::DeviceIndex>(device))) {
      Held held = pager->hold();
      *figures = pager->figures(held);
    }
  });
}

}  // extern "C"
