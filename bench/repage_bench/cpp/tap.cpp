// The library behind `repage record`. The adapter loads it and calls repage_tap on each operation.
//
// Each line is written at once and nothing is kept, so a job that is killed loses nothing and a long one
// takes no memory. A block's ID is its address.
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace {

// The trace of one device in this process. record.py reads the rank, process and device from its name.
class TraceFile {
 public:
  explicit TraceFile(int device) {
    const char* folder = std::getenv("_REPAGE_TAP_FOLDER");
    const char* rank = std::getenv("RANK");
    path_ = std::string(folder != nullptr ? folder : ".") + "/rank" +
            std::to_string(rank != nullptr ? std::strtoul(rank, nullptr, 10) : 0) + ".process" +
            std::to_string(getpid()) + ".device" + std::to_string(device);
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor_ < 0) give_up(errno);
    append("repage-trace 1\n");
  }

  // Version 2 added the `e` line. A trace that has none stays version 1, which every release can read.
  void append_empty_cache() {
    static constexpr std::string_view kHeader = "repage-trace 2\n";
    if (descriptor_ < 0) return;
    if (pwrite(descriptor_, kHeader.data(), kHeader.size(), 0) < 0) give_up(errno);
    append("e\n");
  }

  void append(std::string_view line) {
    if (descriptor_ < 0) return;
    const ssize_t written = write(descriptor_, line.data(), line.size());
    if (written == static_cast<ssize_t>(line.size())) {
      size_ += written;
      return;
    }
    give_up(written < 0 ? errno : ENOSPC);
  }

 private:
  // The job matters more than its trace, so it goes on. What was written stays valid.
  void give_up(int error) {
    std::fprintf(stderr, "repage record: %s ends here: %s\n", path_.c_str(), std::strerror(error));
    if (descriptor_ < 0) return;
    if (ftruncate(descriptor_, size_) != 0) std::perror("repage record: its last line may be cut");
    close(descriptor_);
    descriptor_ = -1;
  }

  std::string path_;
  int descriptor_ = -1;
  off_t size_ = 0;
};

struct Recorder {
  std::mutex mutex;
  std::map<int, TraceFile> files;
};

void append(char kind, int device, std::string_view line) {
  static auto* const recorder = new Recorder;  // tensors are still freed after static objects have gone
  const std::lock_guard lock(recorder->mutex);
  if (kind != 'e') {
    recorder->files.try_emplace(device, device).first->second.append(line);
  } else if (const auto file = recorder->files.find(device); file != recorder->files.end()) {
    file->second.append_empty_cache();  // a device on which nothing was allocated gets no trace
  }
}

}  // namespace

extern "C" void repage_tap(char kind, int device, void* pointer, size_t size, void* stream) noexcept {
  const auto id = reinterpret_cast<uintptr_t>(pointer);
  const auto lane = reinterpret_cast<uintptr_t>(stream);
  char line[80] = "";
  if (kind == 'a') std::snprintf(line, sizeof line, "a %" PRIuPTR " %zu %" PRIuPTR "\n", id, size, lane);
  if (kind == 'f') std::snprintf(line, sizeof line, "f %" PRIuPTR "\n", id);
  if (kind == 'u') std::snprintf(line, sizeof line, "u %" PRIuPTR " %" PRIuPTR "\n", id, lane);
  if (kind == 'x') std::snprintf(line, sizeof line, "x %zu %" PRIuPTR "\n", size, lane);

  // A forked child, such as a data loader's worker, may drop tensors that are still live in its parent.
  static const pid_t owner = getpid();
  if (getpid() != owner) return;
  append(kind, device, line);
}
