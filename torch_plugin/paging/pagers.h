// The devices' pagers, and when they run. A job that fits has no hook in PyTorch: the first spill adds one,
// and it goes again when the job has fitted for some steps.
#pragma once

#include <pthread.h>

#include <thread>

#include "pager.h"

namespace repage::paging {

class Pagers final : public adapter::PagingHooks {
 public:
  struct Python {
    void (*survey)();  // it answers through note_survey()
    int (*holds_its_lock)();
  };

  static inline std::atomic<bool> is_forked{false};  // a child has no CUDA, and may find a lock held

  std::atomic<bool> is_exiting{false};  // Python would never give a new thread its lock

  Pagers(const at::RecordFunctionCallback& callback, Python python) : callback_(callback), python_(python) {
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
  }

  // Null unless it is following the program. Check again once its lock is held.
  Pager* active(c10::DeviceIndex index) const {
    Pager* pager = existing(index);
    return pager != nullptr && pager->state >= Pager::State::kStarting ? pager : nullptr;
  }
  Pager* existing(c10::DeviceIndex index) const {
    return index >= 0 && !is_forked && !is_at_work ? pagers_[index].load() : nullptr;
  }

  Pager& of(adapter::Device& device) {
    const std::lock_guard lock(mutex_);
    if (pagers_[device.index] == nullptr) pagers_[device.index] = new Pager(device);
    return *pagers_[device.index];
  }

  template <typename Action>
  void for_each(const Action& action) {
    adapter::devices().for_each([&](adapter::Device& device) {
      if (Pager* pager = existing(device.index)) action(*pager);
    });
  }

  // Does what cannot be done under a lock, or inside a call. Call it before an outermost call.
  void attend() {
    for_each([this](Pager& pager) {
      if (pager.state == Pager::State::kWanted && may_survey()) start(pager);
      if (pager.wants_survey && may_survey() && pager.wants_survey.exchange(false)) survey();
      if (pager.wants_to_stop) stop(pager);
    });
  }

  void stop(Pager& pager) {
    if (adapter::newest_graph() < 0 || pager.state == Pager::State::kStarting) return;
    if (Held held = pager.hold(); pager.stop(held)) pager.state = Pager::State::kOff;
    const std::lock_guard lock(mutex_);
    const auto is_off = [](const auto& it) {
      return it == nullptr || it.load()->state == Pager::State::kOff;
    };
    if (!slow_path_ || !std::ranges::all_of(pagers_, is_off)) return;
    at::removeCallback(handle_);
    slow_path_.reset();
  }

  void on_spill(adapter::Device& device) noexcept override {
    adapter::or_say("starting to page", [&] {
      Pager& pager = of(device);
      const std::lock_guard lock(mutex_);
      auto off = Pager::State::kOff;
      if (!pager.state.compare_exchange_strong(off, Pager::State::kWanted) || slow_path_) return;
      handle_ = at::addGlobalCallback(callback_);
      slow_path_.emplace();
    });
  }

  void* allocate(adapter::Device& device, const repage_request& request, adapter::Purpose purpose) override {
    Pager* pager = active(device.index);
    if (pager == nullptr) return nullptr;
    Held held = pager->hold();
    if (!pager->is_following()) return nullptr;
    void* block = pager->allocate(held, request, purpose);
    if (Visit::current == nullptr)
      adapter::or_say("paging", [&] { pager->catch_up(held, static_cast<cudaStream_t>(request.stream)); });
    return block;
  }

  void on_allocated(void* pointer, size_t size) override {
    if (Visit::current != nullptr && size >= Roster::kLeastBytes)
      Visit::current->allocated.push_back(pointer);
  }

  void on_free(adapter::Device& device, void* pointer) noexcept override {
    if (Pager* pager = active(device.index)) {
      adapter::or_say("paging", [&] {
        Held held = pager->hold();
        pager->on_free(held, pointer);
      });
    }
  }

  void on_record_stream(adapter::Device& device, void* pointer, cudaStream_t stream) override {
    if (Pager* pager = active(device.index)) {
      Held held = pager->hold();
      pager->on_record_stream(held, pointer, stream);
    }
  }

  bool make_room(adapter::Device& device, size_t bytes) override {
    Pager* pager = active(device.index);
    if (pager == nullptr) return false;
    Held held = pager->hold();
    return pager->is_following() && pager->make_room(held, static_cast<int64_t>(bytes));
  }

  void settle() override {
    for_each([](Pager& pager) {
      Held held = pager.hold();
      pager.settle(held);
    });
  }

 private:
  bool may_survey() const { return !is_exiting && python_.holds_its_lock() == 0; }

  // This thread is inside an operator, where torch.compile or a dispatch mode may be in force, and where a
  // KeyboardInterrupt would be lost.
  void survey() const { std::thread(python_.survey).join(); }

  void start(Pager& pager) {
    const c10::cuda::CUDAGuard guard(pager.device.index);
    if (adapter::newest_graph() < 0 || is_capturing(c10::cuda::getCurrentCUDAStream())) return;
    {
      Held held = pager.hold();
      if (pager.state != Pager::State::kWanted) return;
      pager.start(held);
      pager.state = Pager::State::kStarting;
    }
    survey();
    adapter::check(repage_fw_wait_for_device(pager.device.index));
    pager.state = Pager::State::kOn;
  }

  at::RecordFunctionCallback callback_;
  Python python_;
  std::array<std::atomic<Pager*>, adapter::kMostDevices> pagers_{};
  std::mutex mutex_;  // no other lock of Repage's is taken under it
  at::CallbackHandle handle_ = 0;
  std::optional<adapter::SlowPathGuard> slow_path_;
};

inline Pagers* pagers = nullptr;

}  // namespace repage::paging
