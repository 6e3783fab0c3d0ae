// Driver calls on captures and graphs.
#include <algorithm>

#include "simulator/core/capture.h"
#include "simulator/driver/entry.h"

namespace sim {
namespace {

const GraphRef& find_graph(const std::unordered_map<uint64_t, GraphRef>& graphs, const void* handle) {
  const auto found = graphs.find(to_number(handle));
  require(found != graphs.end());
  return found->second;
}

CUstreamCaptureStatus capture_status(const Stream& stream) {
  require(!Captures::meets_capture_implicitly(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

SIM_EXPORT CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  if (status == nullptr || the<Captures>().find_uncaptured(handle) == 0 ||
      !skip_lock("cuStreamIsCapturing")) {
    return enter("cuStreamIsCapturing",
                 [&] { out(status) = capture_status(the<Contexts>().stream(handle)); });
  }
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

// A graph is not open to inspection while it is captured, so the dependencies come back empty.
SIM_EXPORT CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** dependencies,
                                              const CUgraphEdgeData** edges, size_t* count) {
  return enter("cuStreamGetCaptureInfo", [&] {
    const Stream& stream = the<Contexts>().stream(handle);
    out(status) = capture_status(stream);
    if (id != nullptr && stream.capture) *id = stream.capture->id;
    if (graph != nullptr) *graph = to_pointer<CUgraph>(stream.capture ? stream.capture->id : 0);
    if (dependencies != nullptr) *dependencies = nullptr;
    if (edges != nullptr) *edges = nullptr;
    if (count != nullptr) *count = 0;
  });
}

SIM_EXPORT CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** dependencies,
                                              size_t* count) {
  return cuStreamGetCaptureInfo_v3(handle, status, id, graph, dependencies, nullptr, count);
}

SIM_EXPORT CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  const auto exchange = [&] { std::swap(out(mode), this_thread().capture_mode); };
  if (mode == nullptr || !skip_lock("cuThreadExchangeStreamCaptureMode")) {
    return enter("cuThreadExchangeStreamCaptureMode", exchange);
  }
  exchange();
  return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  return enter("cuStreamBeginCapture", [&] { the<Captures>().begin(the<Contexts>().stream(handle), mode); });
}

SIM_EXPORT CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return enter("cuStreamEndCapture", [&] {
    out(graph) = nullptr;
    Stream& stream = the<Contexts>().stream(handle);
    const uint64_t id = stream.capture ? stream.capture->id : 0;
    GraphRef captured = the<Captures>().end(stream);
    *graph = to_pointer<CUgraph>(id);
    the<Captures>().graphs[to_number(*graph)] = std::move(captured);
  });
}

SIM_EXPORT CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return enter("cuGraphGetNodes", [&] {
    require(nodes == nullptr, CUDA_ERROR_NOT_SUPPORTED);
    const auto& all = find_graph(the<Captures>().graphs, graph)->nodes;
    out(count) = std::count_if(all.begin(), all.end(),
                               [](const Graph::Node& node) { return node.kind == Graph::Node::Kind::kWork; });
  });
}

SIM_EXPORT CUresult cuGraphInstantiateWithFlags(CUgraphExec* instance, CUgraph graph,
                                                unsigned long long /*flags*/) {
  return enter("cuGraphInstantiateWithFlags", [&] {
    const GraphRef& found = find_graph(the<Captures>().graphs, graph);
    out(instance) = to_pointer<CUgraphExec>(new_handle());
    the<Captures>().instances[to_number(*instance)] = found;
  });
}

SIM_EXPORT CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  return enter("cuGraphLaunch", [&] {
    the<Captures>().replay(the<Contexts>().stream(stream), *find_graph(the<Captures>().instances, instance));
  });
}

SIM_EXPORT CUresult cuGraphDestroy(CUgraph graph) {
  return enter("cuGraphDestroy", [&] { require(the<Captures>().graphs.erase(to_number(graph)) == 1); });
}

SIM_EXPORT CUresult cuGraphExecDestroy(CUgraphExec instance) {
  return enter("cuGraphExecDestroy",
               [&] { require(the<Captures>().instances.erase(to_number(instance)) == 1); });
}

// Only one use of a user object is simulated: its one reference moves to a graph that is being captured.
SIM_EXPORT CUresult cuUserObjectCreate(CUuserObject* object, void* pointer, CUhostFn destroy,
                                       unsigned references, unsigned flags) {
  return enter("cuUserObjectCreate", [&] {
    require(destroy != nullptr && references > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    require(references == 1, CUDA_ERROR_NOT_SUPPORTED);
    out(object) = to_pointer<CUuserObject>(new_handle());
    the<Captures>().user_objects[to_number(*object)] = UserObject(pointer, destroy);
  });
}

SIM_EXPORT CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                            unsigned flags) {
  return enter("cuGraphRetainUserObject", [&] {
    require(count == 1 && flags == CU_GRAPH_USER_OBJECT_MOVE, CUDA_ERROR_NOT_SUPPORTED);
    Graph& owner = the<Captures>().graph_being_captured(to_number(graph));
    auto moved = the<Captures>().user_objects.extract(to_number(object));
    require(!moved.empty());
    owner.owned.push_back(std::move(moved.mapped()));
  });
}

}  // namespace sim
