// Finds the line of the user's Python code that is allocating, such as "train.py:12 (step)".
//
// The stacks in PyTorch's history will not do for that. They are opaque, and decoding them symbolises their
// C++ frames too, which takes seconds. So this reads the thread's Python frames as the block is allocated.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>
#include <string_view>
#include <tuple>
#include <vector>

#include "../base/basics.h"

namespace repage::adapter {

// The strings are interned, and last as long as the process. Without a file, `function` is a description.
struct Line {
  const char* file = nullptr;
  const char* function = nullptr;
  int number = 0;

  auto key() const {
    return std::tuple(reinterpret_cast<uintptr_t>(file), reinterpret_cast<uintptr_t>(function), number);
  }
  std::string text() const {
    return file != nullptr ? c10::str(file, ":", number, " (", function, ")") : function;
  }
};

// Where a block came from. If train.py calls a model of transformers, which calls torch, then `line` is in
// train.py and `through` is the innermost line in transformers.
struct Site {
  Line line;
  Line through;

  bool operator<(const Site& other) const {
    return std::pair(line.key(), through.key()) < std::pair(other.line.key(), other.through.key());
  }
};

// The few functions of Python's C API that it takes. The adapter is not compiled against Python, and also
// serves programs that have none.
struct PythonApi {
  using Lookup = void* (*)(const char* name);
  struct Object;

  // Converts to a pointer to any function.
  struct Symbol {
    void* address;
    template <typename Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<Function*>(address);
    }
  };

  Lookup lookup;
  Symbol find(const char* name) const { return {lookup(name)}; }

  int (*is_running)() = find("Py_IsInitialized");
  void* (*thread_state)() = find("PyGILState_GetThisThreadState");
  int (*take_gil)() = find("PyGILState_Ensure");
  void (*release_gil)(int) = find("PyGILState_Release");
  Object* (*error)() = find("PyErr_Occurred");
  void (*clear_error)() = find("PyErr_Clear");
  void (*drop)(Object*) = find("Py_DecRef");
  Object* (*new_name)(const char*) = find("PyUnicode_InternFromString");
  Object* (*attribute)(Object*, Object*) = find("PyObject_GetAttr");
  Object* (*encode)(Object*, const char*, const char*) = find("PyUnicode_AsEncodedString");
  const char* (*characters)(Object*) = find("PyBytes_AsString");
  Object* (*innermost_frame)(void*) = find("PyThreadState_GetFrame");
  Object* (*caller)(Object*) = find("PyFrame_GetBack");
  Object* (*code)(Object*) = find("PyFrame_GetCode");
  int (*line_number)(Object*) = find("PyFrame_GetLineNumber");
};

class SourceLines {
 public:
  using Lookup = PythonApi::Lookup;

  // `lookup` gives the address of a function of Python's C API. A file whose path starts with one of
  // `plumbing` is named only if there is no other: those are torch's and the standard library's folders.
  static void start(Lookup lookup, std::vector<std::string> plumbing) {
    if (!available()) instance_ = new SourceLines(lookup, std::move(plumbing));
  }

  // False in a C++ program.
  static bool available() { return instance_ != nullptr; }

  // Where this thread is. It takes the GIL, so never call it with the core's lock held.
  //
  // Autograd's threads run little Python, and beside a busy Python thread each wait for the GIL would cost
  // them 5 ms. So unless `always`, a thread that was once found with no Python frame is not asked again.
  static const Site* here(bool always) {
    static thread_local bool native = false;
    if (native && !always) return &kNoPython;
    const Site* site = instance_.load()->find_site();
    native = site == &kNoPython && syscall(SYS_gettid) != getpid();
    return site;
  }

 private:
  using Object = PythonApi::Object;
  using Owned = std::unique_ptr<Object, void (*)(Object*)>;
  enum Owner : uint8_t { kUser, kLibrary, kPlumbing };

  // Programs that generate code could make sites without end.
  static constexpr size_t kMostSites = 1 << 16;
  static constexpr Site kNoPython{{nullptr, "the backward pass, or another thread with no Python code"}, {}};
  static constexpr Site kTooMany{{nullptr, "lines beyond the first 65,536 that allocated"}, {}};

  struct Gil {
    const PythonApi& python;
    int state = python.take_gil();
    ~Gil() { python.release_gil(state); }
  };

  struct Frame {
    std::string file;
    std::string function;
    int number = 0;
  };

  SourceLines(Lookup lookup, std::vector<std::string> plumbing)
      : python_{lookup}, plumbing_(std::move(plumbing)) {
    const Gil gil{python_};
    file_name_ = python_.new_name("co_filename");
    function_name_ = python_.new_name("co_name");
  }

  const Site* find_site() {
    if (python_.is_running() == 0 || python_.thread_state() == nullptr) return &kNoPython;
    const auto [user, library, plumbing] = innermost_frames();
    if (!user.file.empty()) return intern(user, library);
    if (!library.file.empty()) return intern(library, {});
    return plumbing.file.empty() ? &kNoPython : intern(plumbing, {});
  }

  // Of each Owner, going outwards as far as the user's.
  std::array<Frame, 3> innermost_frames() const {
    std::array<Frame, 3> found;
    const Gil gil{python_};
    if (python_.error() != nullptr) return found;
    for (Owned frame = own(python_.innermost_frame(python_.thread_state()));
         frame && found[kUser].file.empty(); frame = own(python_.caller(frame.get()))) {
      const Owned code = own(python_.code(frame.get()));
      const Owned file = encoded(code, file_name_);
      Frame& kept = found[owner_of(text_of(file))];
      if (kept.file.empty())
        kept = {text_of(file), text_of(encoded(code, function_name_)), python_.line_number(frame.get())};
    }
    python_.clear_error();  // only a lack of host memory can have set one
    return found;
  }

  Owned own(Object* object) const { return {object, python_.drop}; }

  Owned encoded(const Owned& code, Object* name) const {
    const Owned value = own(python_.attribute(code.get(), name));
    return own(value ? python_.encode(value.get(), "utf-8", "backslashreplace") : nullptr);
  }

  const char* text_of(const Owned& bytes) const { return bytes ? python_.characters(bytes.get()) : "?"; }

  Owner owner_of(std::string_view file) const {
    // Installed packages may lie inside the standard library's folder, and torch lies among them.
    const size_t packages = std::min(file.find("/site-packages/"), file.find("/dist-packages/"));
    const bool installed = packages != std::string_view::npos;
    const auto holds_it = [&](const std::string& folder) {
      return file.starts_with(folder) && (!installed || folder.size() > packages + 1);
    };
    const bool compiled = file.find("/torchinductor_") != std::string_view::npos;
    if (compiled || std::ranges::any_of(plumbing_, holds_it)) return kPlumbing;
    return installed ? kLibrary : kUser;
  }

  const Site* intern(const Frame& line, const Frame& through) {
    const std::lock_guard lock(mutex_);
    const bool full = sites_.size() >= kMostSites;
    const auto name = [&](const std::string& text) -> const char* {
      const auto found = full ? names_.find(text) : names_.insert(text).first;
      return found != names_.end() ? found->c_str() : "";
    };
    const auto kept = [&](const Frame& frame) {
      return frame.file.empty() ? Line{} : Line{name(frame.file), name(frame.function), frame.number};
    };
    const Site site{kept(line), kept(through)};
    const auto found = full ? sites_.find(site) : sites_.insert(site).first;
    return found != sites_.end() ? &*found : &kTooMany;
  }

  static inline std::atomic<SourceLines*> instance_{nullptr};  // never destroyed

  const PythonApi python_;
  const std::vector<std::string> plumbing_;
  Object* file_name_ = nullptr;
  Object* function_name_ = nullptr;
  std::mutex mutex_;
  std::set<std::string> names_;
  std::set<Site> sites_;
};

}  // namespace repage::adapter
