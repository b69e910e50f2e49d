// What the public classes of this layer keep private.
#pragma once

#include "flow_graph/flow_graph.h"
#include "ge/ge_api_v2.h"

namespace hr::compat {

struct Access {
  /// Of an Operator, a Graph, a ProcessPoint, a Session or a ge::Tensor.
  template <class Handle>
  static auto& state(Handle& handle) {
    return handle.state_;
  }
  template <class Shape>
  static auto& dims(Shape& shape) {
    return shape.dims_;
  }
  template <class Desc>
  static auto& shape(Desc& desc) {
    return desc.shape_;
  }
  /// Of a gert::TensorData or a FlowMsg.
  template <class Holder>
  static auto& data(Holder& holder) {
    return holder.data_;
  }
  static bool& has_tensor(ge::FlowMsg& message) { return message.has_tensor_; }

  /// Whether its id is one that a fetch wrote.
  static bool& is_fetched(ge::DataFlowInfo& info) { return info.is_fetched_; }
  static void set_batch(ge::DataFlowInfo& info, std::vector<uint64_t> ids, uint64_t padding) {
    info.batch_ids_ = std::move(ids), info.padding_ = padding;
  }
  static auto fields(ge::CompiledGraphSummary& summary) {
    return std::tie(summary.is_static_, summary.is_refreshable_, summary.weight_bytes_, summary.arena_bytes_,
                    summary.shapes_, summary.types_);
  }
};

}  // namespace hr::compat
