#include "allocator/driver/device_wait.h"

#include <atomic>
#include <chrono>
#include <memory>
#include <thread>

#include "allocator/base/error.h"

namespace repage {
namespace {

// What is known of a call that frees a token. It holds for the whole process, which has one driver.
enum class Finding : uint8_t { kUntried, kWaits, kReturnsEarly };
std::atomic<Finding> device_free{Finding::kUntried};
std::atomic<Finding> pinned_free{Finding::kUntried};

// Work on a stream of its own, which lasts much longer than a free that does not wait: that takes under 1 ms
// on an H100.
class SlowWork {
 public:
  SlowWork() = default;
  SlowWork(const SlowWork&) = delete;
  SlowWork& operator=(const SlowWork&) = delete;
  ~SlowWork() {
    if (stream_) driver().stream_destroy.undo(stream_);
  }

  void start() {
    finished_ = std::make_shared<std::atomic<bool>>(false);
    driver().stream_create(&stream_, unsigned{CU_STREAM_NON_BLOCKING});
    auto share = std::make_unique<Flag>(finished_);
    driver().launch_on_host(stream_, &run, static_cast<void*>(share.get()));
    std::ignore = share.release();
  }
  bool finished() const { return *finished_; }

 private:
  using Flag = std::shared_ptr<std::atomic<bool>>;  // the work may outlive this object
  static constexpr std::chrono::milliseconds kDuration{20};

  static void run(void* share) {
    const std::unique_ptr<Flag> finished(static_cast<Flag*>(share));
    std::this_thread::sleep_for(kDuration);
    **finished = true;
  }

  Flag finished_;
  CUstream stream_ = nullptr;
};

template <class Signature, class Token>
void give_back(const DriverCall<Signature>& free, Token& token) {
  if (token && free.unchecked(token) != CUDA_SUCCESS) free(token);  // a second try, which throws
  token = {};
}

}  // namespace

void DeviceWait::run(bool has_room) {
  free_token();
  if (has_room && device_free != Finding::kReturnsEarly &&
      driver().segment_allocate.unless_full(&on_device_, kDeviceTokenBytes) && free_token_and_wait())
    return;
  if (pinned_free != Finding::kReturnsEarly) {
    driver().pinned_allocate(&on_host_, size_t{1}, 0U);
    if (free_token_and_wait()) return;
  }
  driver().context_wait();
}

bool DeviceWait::free_token_and_wait() {
  std::atomic<Finding>& finding = on_device_ ? device_free : pinned_free;
  if (finding != Finding::kUntried) {
    free_token();
    return finding == Finding::kWaits;
  }
  SlowWork work;
  bool started = false;
  attempt([&] {  // the card may have no room for a stream, and the next wait then tries again
    work.start();
    started = true;
  });
  free_token();
  if (started) finding = work.finished() ? Finding::kWaits : Finding::kReturnsEarly;
  return finding == Finding::kWaits;
}

void DeviceWait::free_token() {
  give_back(driver().segment_free, on_device_);
  give_back(driver().pinned_free, on_host_);
}

}  // namespace repage
