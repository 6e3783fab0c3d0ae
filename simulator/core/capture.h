// Stream capture: recording work as a graph, the calls that a capture forbids, and replay.
#pragma once

#include <atomic>
#include <unordered_map>

#include "simulator/core/context.h"
#include "simulator/core/work.h"

namespace sim {

// Its deleter is the program's destructor, which so runs when the last graph or instance that owns it goes.
using UserObject = std::shared_ptr<void>;

// Each stream that took part in the capture is a lane; lane 0 began it.
struct Graph {
  struct Node {
    enum class Kind { kWork, kRecord, kWait };
    Kind kind;
    size_t lane;
    Work work;
    size_t awaited;  // The record that a wait is for.
  };
  size_t lanes = 0;
  std::vector<Node> nodes;
  std::vector<UserObject> owned;
};
using GraphRef = std::shared_ptr<const Graph>;

struct Capture {
  using Progress = std::vector<size_t>;  // How much of each lane's work precedes some node.

  uint64_t id = 0;  // Also the handle of its graph.
  uint64_t thread = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  bool invalidated = false;
  bool ended = false;
  Graph graph;
  std::vector<StreamRef> streams;  // By lane, as is the next.
  std::vector<Progress> progress;
  std::unordered_map<size_t, Progress> progress_at_record;
};

// Each `forbid_` call that refuses also invalidates the captures that it is refused for.
class Captures {
 public:
  // The id of a stream that is sure to be alive and in no capture, or 0. Needs no lock.
  uint64_t find_uncaptured(CUstream handle) const {
    return any_open_ ? 0 : the<Contexts>().find_stream_id(handle);
  }

  void begin(Stream& stream, CUstreamCaptureMode mode);
  GraphRef end(Stream& stream);
  Graph& graph_being_captured(uint64_t handle);
  // These return false if no capture is involved, and the caller is to do the real thing.
  bool record(Stream& stream, Event& event);
  bool wait(Stream& stream, const Event& event);
  // Captures the work if the stream is capturing, and else launches it.
  void submit(Stream& stream, const Work& work);
  void replay(Stream& stream, const Graph& graph);

  // Whether using this stream would synchronise with a capturing one, as only the legacy stream can.
  static bool meets_capture_implicitly(const Stream& stream);
  void forbid_waiting_for(Stream& stream);
  void forbid_waiting_for(const Context& context);
  static void forbid_waiting_for(const Event& event);
  // For calls that no thread may make on a capturing stream, in any mode.
  static void forbid_while_captured(const Stream& stream);
  // For calls that a capture would miss, which need the thread to be in relaxed mode.
  void forbid_unsafe_call();
  // For calls that the capturing thread may not make in any mode.
  void forbid_in_own_capture();

  void reset();

  std::unordered_map<uint64_t, GraphRef> graphs;
  std::unordered_map<uint64_t, GraphRef> instances;
  std::unordered_map<uint64_t, UserObject> user_objects;  // Those that no graph owns yet.

 private:
  template <class Affected>
  void forbid(Affected affected, CUresult error);
  void forbid_implicit_use(const Stream& stream);
  void close(Capture& capture);

  std::vector<std::shared_ptr<Capture>> open_;
  std::atomic<bool> any_open_ = false;
};

}  // namespace sim
