// The layer's access to what its public classes keep private.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "exe_graph/runtime/tensor.h"
#include "ge/ge_data_flow_api.h"
#include "ge/ge_graph_compile_summary.h"

namespace hr::compat {

struct Access {
  /// Of an Operator, a Graph, a ProcessPoint, a Session or a ge::Tensor.
  template <class Handle>
  static auto& state(Handle& handle) {
    return handle.state_;
  }
  /// Of a ge::Shape or a gert::Shape.
  template <class Shape>
  static auto& dims(Shape& shape) {
    return shape.dims_;
  }
  /// Of a TensorDesc.
  template <class Desc>
  static auto& shape(Desc& desc) {
    return desc.shape_;
  }
  /// Of a gert::TensorData or a FlowMsg.
  template <class Holder>
  static auto& data(Holder& holder) {
    return holder.data_;
  }

  static bool is_only_memory(const ge::Tensor&) { return false; }
  static bool is_only_memory(const gert::Tensor& tensor) {
    return !tensor.has_type_ && tensor.GetStorageShape().IsScalar() && tensor.GetOriginShape().IsScalar();
  }

  static bool& has_tensor(ge::FlowMsg& message) { return message.has_tensor_; }
  /// Whether its transaction id is one that a fetch wrote.
  static bool& is_fetched(ge::DataFlowInfo& info) { return info.is_fetched_; }
  static void set_batch(ge::DataFlowInfo& info, std::vector<uint64_t> ids, uint64_t padding) {
    info.batch_ids_ = std::move(ids);
    info.padding_ = padding;
  }

  static void set_types(ge::CompiledGraphSummary& summary, std::vector<ge::DataType> output_types) {
    summary.types_ = std::move(output_types);
  }
  static void set_refreshable(ge::CompiledGraphSummary& summary, bool is_refreshable) {
    summary.is_refreshable_ = is_refreshable;
  }
  /// Adds what is known only of a static graph.
  static void set_static(ge::CompiledGraphSummary& summary, size_t weight_bytes, size_t arena_bytes,
                         std::vector<ge::Shape> output_shapes) {
    summary.is_static_ = true;
    summary.weight_bytes_ = weight_bytes;
    summary.arena_bytes_ = arena_bytes;
    summary.shapes_ = std::move(output_shapes);
  }
};

}  // namespace hr::compat
