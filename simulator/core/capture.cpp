#include "simulator/core/capture.h"

#include <algorithm>

#include "simulator/core/machine.h"
#include "simulator/core/scheduler.h"

namespace sim {
namespace {

using NodeKind = Graph::Node::Kind;

void join(const std::shared_ptr<Capture>& capture, Stream& stream) {
  stream.capture = capture;
  stream.lane = capture->graph.lanes++;
  capture->streams.push_back(stream.shared_from_this());
  capture->progress.emplace_back(stream.lane + 1);
}

Capture& valid_capture(const Stream& stream) {
  require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  return *stream.capture;
}

[[noreturn]] void invalidate(Capture& capture, CUresult error) {
  capture.invalidated = true;
  throw Refusal{error};
}

bool all_lanes_joined(const Capture& capture) {
  Capture::Progress joined = capture.progress[0];
  joined.resize(capture.graph.lanes);
  for (size_t lane = 0; lane < joined.size(); ++lane) {
    if (joined[lane] < capture.progress[lane][lane]) return false;
  }
  return true;
}

}  // namespace

template <class Affected>
void Captures::forbid(Affected affected, CUresult error) {
  bool refused = false;
  for (const auto& capture : open_) {
    if (affected(*capture)) refused = capture->invalidated = true;
  }
  require(!refused, error);
}

void Captures::begin(Stream& stream, CUstreamCaptureMode mode) {
  require(!is_legacy(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE);
  const auto& capture = open_.emplace_back(std::make_shared<Capture>());
  capture->id = new_handle();
  capture->thread = this_thread_id();
  capture->mode = mode;
  join(capture, stream);
  any_open_ = true;
}

GraphRef Captures::end(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture;
  require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
  if (stream.lane != 0) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == this_thread_id(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  close(*capture);
  require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  require(all_lanes_joined(*capture), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  return std::make_shared<Graph>(std::move(capture->graph));
}

Graph& Captures::graph_being_captured(uint64_t handle) {
  const auto found = std::ranges::find_if(open_, [&](const auto& capture) { return capture->id == handle; });
  require(found != open_.end(), CUDA_ERROR_NOT_SUPPORTED);
  return (*found)->graph;
}

bool Captures::record(Stream& stream, Event& event) {
  forbid_implicit_use(stream);
  if (!stream.capture) return false;
  Capture& capture = valid_capture(stream);
  event.capture = stream.capture;
  event.node = capture.graph.nodes.size();
  capture.progress_at_record[event.node] = capture.progress[stream.lane];
  capture.graph.nodes.push_back({NodeKind::kRecord, stream.lane, {}, 0});
  return true;
}

bool Captures::wait(Stream& stream, const Event& event) {
  forbid_implicit_use(stream);
  if (!event.capture) {
    if (!stream.capture) return false;
    if (event.mark.point.stream) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return true;
  }
  require(!event.capture->ended);
  if (is_legacy(stream)) invalidate(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) join(event.capture, stream);
  if (stream.capture != event.capture) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);

  Capture& capture = valid_capture(stream);
  const Capture::Progress& awaited = capture.progress_at_record.at(event.node);
  Capture::Progress& own = capture.progress[stream.lane];
  own.resize(capture.graph.lanes);
  for (size_t lane = 0; lane < awaited.size(); ++lane) own[lane] = std::max(own[lane], awaited[lane]);
  capture.graph.nodes.push_back({NodeKind::kWait, stream.lane, {}, event.node});
  return true;
}

void Captures::submit(Stream& stream, const Work& work) {
  forbid_implicit_use(stream);
  if (!stream.capture) return launch(stream, work);
  Capture& capture = valid_capture(stream);
  ++capture.progress[stream.lane][stream.lane];
  capture.graph.nodes.push_back({NodeKind::kWork, stream.lane, work, 0});
  for (Use& use : capture.graph.nodes.back().work.uses)
    use.device = use.device.value_or(stream.context->device);
}

// The other lanes run on streams of their own, so that a race between branches of the graph is found too.
void Captures::replay(Stream& stream, const Graph& graph) {
  forbid_waiting_for(stream);
  Contexts::order_implicitly(stream);
  std::vector<Stream*> lanes{&stream};
  while (lanes.size() < graph.lanes) {
    lanes.push_back(&the<Contexts>().create_hidden_stream(*stream.context, CU_STREAM_NON_BLOCKING));
  }
  std::unordered_map<size_t, Mark> marks;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Graph::Node& node = graph.nodes[index];
    Stream& lane = *lanes[node.lane];
    if (node.kind == NodeKind::kWork) launch(lane, node.work);
    if (node.kind == NodeKind::kRecord) marks[index] = lane.mark();
    if (node.kind == NodeKind::kWait) the<Scheduler>().enqueue_wait(lane, marks.at(node.awaited));
  }
  for (size_t lane = 1; lane < lanes.size(); ++lane) the<Contexts>().destroy_stream(*lanes[lane]);
}

bool Captures::meets_capture_implicitly(const Stream& stream) {
  const auto& blocking = stream.context->blocking;
  return is_legacy(stream) && std::any_of(blocking.begin(), blocking.end(),
                                          [](const StreamRef& other) { return !!other->capture; });
}

void Captures::forbid_implicit_use(const Stream& stream) {
  if (open_.empty() || !meets_capture_implicitly(stream)) return;
  for (const StreamRef& other : stream.context->blocking) {
    if (other->capture) other->capture->invalidated = true;
  }
  throw Refusal{CUDA_ERROR_STREAM_CAPTURE_IMPLICIT};
}

void Captures::forbid_waiting_for(Stream& stream) {
  forbid_implicit_use(stream);
  forbid_while_captured(stream);
}

void Captures::forbid_while_captured(const Stream& stream) {
  if (stream.capture) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void Captures::forbid_waiting_for(const Context& context) {
  forbid(
      [&](const Capture& capture) {
        return std::any_of(capture.streams.begin(), capture.streams.end(),
                           [&](const StreamRef& stream) { return context.covers(*stream); });
      },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void Captures::forbid_waiting_for(const Event& event) {
  if (event.capture) invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
}

void Captures::forbid_unsafe_call() {
  const CUstreamCaptureMode mode = this_thread().capture_mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  forbid(
      [&](const Capture& capture) {
        if (capture.thread == this_thread_id()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        return mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
      },
      CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void Captures::forbid_in_own_capture() {
  forbid([](const Capture& capture) { return capture.thread == this_thread_id(); },
         CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

void Captures::reset() {
  while (!open_.empty()) close(*std::shared_ptr(open_.back()));
  graphs.clear();
  instances.clear();
}

void Captures::close(Capture& capture) {
  capture.ended = true;
  for (const StreamRef& stream : capture.streams) stream->capture = nullptr;
  capture.streams.clear();
  if (capture.invalidated) capture.graph.owned.clear();
  std::erase_if(open_, [](const auto& other) { return other->ended; });
  any_open_ = !open_.empty();
}

}  // namespace sim
