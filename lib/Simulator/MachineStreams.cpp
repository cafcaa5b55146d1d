// Streams, graphs and events. Work is done as it is given, so nothing waits.
#include "Machine.h"
#include "Message.h"

#include <algorithm>

namespace nf::sim {

using cuda::Code;

Code Machine::findStream(StreamHandle handle, Stream *&stream) {
  // Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
  if (reinterpret_cast<uintptr_t>(handle) <= 2) {
    stream = nullptr;
    return currentContext() ? Code::Success : Code::InvalidContext;
  }
  stream = find(streams_, handle);
  return stream ? Code::Success : Code::InvalidHandle;
}

Code Machine::enqueue(StreamHandle handle, Node node) {
  Stream *stream = nullptr;
  NF_SIM_CHECK(findStream(handle, stream));
  if (!stream || stream->status == CaptureStatus::None)
    return node.work();
  if (stream->status == CaptureStatus::Invalidated)
    return fail(Code::StreamCaptureInvalidated, "an earlier call broke the capture");
  node.handle = newHandle<GraphNodeHandle>();
  stream->captured.push_back(std::move(node));
  return Code::Success;
}

Code Machine::checkNotCapturing(std::string_view what) {
  CaptureMode mode = thread().captureMode;
  for (auto &[handle, stream] : streams_) {
    if (stream.status != CaptureStatus::Active || mode == CaptureMode::Relaxed)
      continue;
    if (stream.capturer == &thread()
            ? stream.mode != CaptureMode::Relaxed
            : stream.mode == CaptureMode::Global && mode == CaptureMode::Global) {
      stream.status = CaptureStatus::Invalidated;
      return fail(Code::StreamCaptureUnsupported,
                  concat(what, " while a stream is being captured"));
    }
  }
  return Code::Success;
}

Code Machine::streamCreate(StreamHandle *handle, unsigned) {
  if (!currentContext())
    return Code::InvalidContext;
  *handle = add(streams_, Stream{.context = thread().contexts.back()});
  return Code::Success;
}

Code Machine::streamDestroy(StreamHandle handle) { return destroy(streams_, handle); }

Code Machine::streamGetCtx(StreamHandle handle, ContextHandle *context) {
  Stream *stream = nullptr;
  NF_SIM_CHECK(findStream(handle, stream));
  *context = stream ? stream->context : thread().contexts.back();
  return Code::Success;
}

Code Machine::streamSynchronize(StreamHandle handle) {
  Stream *stream = nullptr;
  NF_SIM_CHECK(findStream(handle, stream));
  if (!stream || stream->status == CaptureStatus::None)
    return checkNotCapturing("waiting for a stream");
  stream->status = CaptureStatus::Invalidated;
  return fail(Code::StreamCaptureUnsupported, "waiting for a stream that is being captured");
}

Code Machine::streamIsCapturing(StreamHandle handle, CaptureStatus *status) {
  Stream *stream = nullptr;
  NF_SIM_CHECK(findStream(handle, stream));
  *status = stream ? stream->status : CaptureStatus::None;
  return Code::Success;
}

Code Machine::threadExchangeCaptureMode(CaptureMode *mode) {
  std::swap(*mode, thread().captureMode);
  return Code::Success;
}

Code Machine::streamBeginCapture(StreamHandle handle, CaptureMode mode) {
  Stream *stream = nullptr;
  NF_SIM_CHECK(findStream(handle, stream));
  if (!stream)
    return fail(Code::StreamCaptureUnsupported, "a default stream cannot be captured");
  if (stream->status != CaptureStatus::None)
    return fail(Code::IllegalState, "the stream is already being captured");
  *stream = {stream->context, CaptureStatus::Active, mode, &thread(), {}};
  return Code::Success;
}

Code Machine::streamEndCapture(StreamHandle handle, GraphHandle *graph) {
  *graph = nullptr;
  Stream *stream = nullptr;
  NF_SIM_CHECK(findStream(handle, stream));
  if (!stream || stream->status == CaptureStatus::None)
    return fail(Code::IllegalState, "the stream is not being captured");
  Stream ended = std::exchange(*stream, Stream{.context = stream->context});
  if (ended.status == CaptureStatus::Invalidated)
    return fail(Code::StreamCaptureInvalidated, "an earlier call broke the capture");
  *graph = add(graphs_, std::move(ended.captured));
  return Code::Success;
}

Code Machine::streamGetCaptureInfo(StreamHandle handle, CaptureStatus *status, uint64_t *id,
                                   GraphHandle *graph, const GraphNodeHandle **dependencies,
                                   size_t *count) {
  if (id || graph)
    return fail(Code::NotSupported, "the id and the graph of a capture are not simulated");
  NF_SIM_CHECK(streamIsCapturing(handle, status));
  if (*status != CaptureStatus::Active)
    return Code::Success;
  const std::vector<Node> &nodes = streams_[handle].captured;
  if (dependencies)
    *dependencies = nodes.empty() ? nullptr : &nodes.back().handle;
  if (count)
    *count = nodes.empty() ? 0 : 1;
  return Code::Success;
}

Code Machine::graphExecKernelNodeSetParams(GraphExecHandle executable, GraphNodeHandle handle,
                                           const KernelNodeParameters *values) {
  Executable *found = find(executables_, executable);
  if (!found)
    return Code::InvalidHandle;
  auto node = std::ranges::find(found->nodes, handle, &Node::handle);
  if (node == found->nodes.end() || node->context == 0 || !graphs_.contains(found->source))
    return fail(Code::InvalidValue, "the node is not a kernel of a live graph that made this one");
  Node changed = *node; // Its cluster is an attribute, which stays.
  changed.shape = {values->grid, values->block, node->shape.cluster, node->shape.explicitCluster,
                   values->sharedBytes};
  NF_SIM_CHECK(bindLaunch(values->function, values->parameters, values->extra, changed));
  *node = std::move(changed);
  return Code::Success;
}

Code Machine::graphInstantiate(GraphExecHandle *executable, GraphHandle graph, unsigned long long) {
  std::vector<Node> *nodes = find(graphs_, graph);
  if (!nodes)
    return Code::InvalidHandle;
  *executable = add(executables_, Executable{graph, *nodes});
  return Code::Success;
}

Code Machine::graphLaunch(GraphExecHandle executable, StreamHandle stream) {
  Executable *found = find(executables_, executable);
  if (!found)
    return Code::InvalidHandle;
  return enqueue(stream, [nodes = found->nodes] {
    for (const Node &node : nodes)
      NF_SIM_CHECK(node.work());
    return Code::Success;
  });
}

Code Machine::graphExecDestroy(GraphExecHandle executable) {
  NF_SIM_CHECK(checkNotCapturing("destroying an executable graph"));
  return destroy(executables_, executable);
}

Code Machine::graphDestroy(GraphHandle graph) { return destroy(graphs_, graph); }

Code Machine::eventCreate(EventHandle *event, unsigned) {
  if (!currentContext())
    return Code::InvalidContext;
  *event = add(events_, Event{});
  return Code::Success;
}

Code Machine::eventDestroy(EventHandle event) { return destroy(events_, event); }

Code Machine::eventRecord(EventHandle event, StreamHandle stream) {
  return enqueue(
      stream, [this, event] { return find(events_, event) ? Code::Success : Code::InvalidHandle; });
}

Code Machine::eventSynchronize(EventHandle event) {
  return find(events_, event) ? checkNotCapturing("waiting for an event") : Code::InvalidHandle;
}

Code Machine::eventElapsedTime(float *, EventHandle, EventHandle) {
  return fail(Code::NotSupported, "the simulator gives counts, never times");
}

} // namespace nf::sim
