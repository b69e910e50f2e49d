// A session's calls on FlowGraphs.
#include "compat/sessions/feeding.h"

#include <algorithm>
#include <utility>

#include "compat/common/access.h"
#include "compat/dataflow/dataflow_graph.h"
#include "compat/graphs/tensors.h"
#include "compat/sessions/flow_messages.h"
#include "compat/sessions/session_state.h"

namespace hr::compat {
namespace {

using Indexes = std::vector<uint32_t>;

// The end of the range that the Graph Engine leaves to users' codes.
constexpr uint32_t kLargestMessageCode = FlowFunc::FLOW_FUNC_ERR_USER_DEFINE_END;

/// `make_inputs` is called only once the graph has started, and its errors are the feed's.
template <class MakeInputs>
ge::Status feed_with(ge::Session& session, uint32_t id, const Indexes& indexes, int32_t timeout,
                     const MakeInputs& make_inputs) {
  return catch_errors("FeedDataFlowGraph", [&] {
    try {
      const std::shared_ptr<RunningFlow> flow =
          Access::state(session)->find_dataflow_graph(id)->started_flow();
      Envelopes inputs = make_inputs();
      // Programs often use one DataFlowInfo both to fetch and to feed.
      for (Envelope& input : inputs) {
        if (Access::is_fetched(input.info) && !flow->settings.keeps_fetched_ids)
          input.info.SetTransactionId(0);
        Access::set_batch(input.info, {}, 0);
      }
      flow->feed(indexes, std::move(inputs), timeout_from_ms(timeout));
    } catch (const TimeoutError& error) {
      fail_with_status(ACL_ERROR_RT_QUEUE_FULL, error.what());
    }
  });
}

/// `convert` gets what was fetched even if a message has a code.
template <class Convert>
ge::Status fetch_with(ge::Session& session, uint32_t id, const Indexes& indexes, int32_t timeout,
                      const Convert& convert) {
  Envelopes envelopes;
  const ge::Status fetch_status = fetch(session, id, indexes, envelopes, timeout);
  const ge::Status convert_status = catch_errors("FetchDataFlowGraph", [&] { convert(envelopes); });
  return convert_status != ge::SUCCESS ? convert_status : fetch_status;
}

/// Throws the first code as a status. A failure, which has a cause to tell, comes before a code that was only
/// set.
void check_codes(const Envelopes& outputs) {
  auto culprit = std::ranges::find_if(
      outputs, [](const Envelope& output) { return output.has_failed() && output.code != 0; });
  if (culprit == outputs.end())
    culprit = std::ranges::find_if(outputs, [](const Envelope& output) { return output.code != 0; });
  if (culprit == outputs.end()) return;

  const uint64_t id = culprit->info.GetTransactionId();
  if (culprit->code == FlowFunc::FLOW_FUNC_ERR_DATA_ALIGN_FAILED)
    fail_with_status(ACL_ERROR_GE_DATA_NOT_ALIGNED, "message ", id, " did not meet all its partners");
  const auto code = static_cast<uint32_t>(culprit->code);
  const ge::Status status = code <= kLargestMessageCode ? code : ge::FAILED;
  if (culprit->has_failed()) fail_with_status(status, culprit->failure);
  fail_with_status(status, "message ", id, " has the code ", culprit->code);
}

}  // namespace

ge::Status feed(ge::Session& session, uint32_t id, const Indexes& indexes, Envelopes inputs,
                int32_t timeout) {
  return feed_with(session, id, indexes, timeout, [&] { return std::move(inputs); });
}

ge::Status fetch(ge::Session& session, uint32_t id, const Indexes& indexes, Envelopes& outputs,
                 int32_t timeout) {
  outputs.clear();
  return catch_errors("FetchDataFlowGraph", [&] {
    try {
      const std::shared_ptr<RunningFlow> flow =
          Access::state(session)->find_dataflow_graph(id)->started_flow();
      outputs = flow->fetch(indexes, timeout_from_ms(timeout));
    } catch (const TimeoutError& error) {
      fail_with_status(timeout == 0 ? ACL_ERROR_RT_QUEUE_EMPTY : ACL_ERROR_GE_MODEL_EXECUTE_TIMEOUT,
                       error.what());
    }
    for (Envelope& output : outputs) Access::is_fetched(output.info) = true;
    check_codes(outputs);
  });
}

ge::Status finish(ge::Session& session, uint32_t id) {
  return catch_errors("finalize", [&] { Access::state(session)->find(id)->finish(); });
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

Status Session::FeedDataFlowGraph(uint32_t id, const Indexes& indexes, const std::vector<Tensor>& inputs,
                                  const DataFlowInfo& info, int32_t timeout) {
  return feed_with(*this, id, indexes, timeout, [&] {
    Envelopes envelopes;
    for (const hr::Tensor& view : views_of(inputs))
      envelopes.push_back({.info = info, .body = Envelope::kTensor, .tensors = {view.clone()}});
    const bool ends_stream = (info.GetFlowFlags() & DATA_FLOW_FLAG_EOS) != 0;
    if (inputs.empty() && ends_stream) envelopes.push_back({.info = info});
    return envelopes;
  });
}

Status Session::FeedDataFlowGraph(uint32_t id, const Indexes& indexes, const std::vector<FlowMsgPtr>& inputs,
                                  int32_t timeout) {
  return feed_with(*this, id, indexes, timeout, [&] {
    Envelopes envelopes;
    for (const FlowMsgPtr& input : inputs)
      envelopes.push_back(from_flow_message(not_null(input.get(), "a message")));
    return envelopes;
  });
}

Status Session::FeedRawData(uint32_t id, const std::vector<RawData>& pieces, uint32_t index,
                            const DataFlowInfo& info, int32_t timeout) {
  return feed_with(*this, id, {index}, timeout, [&] {
    Envelopes envelopes = {from_raw_data(pieces)};
    envelopes[0].info = info;
    return envelopes;
  });
}

Status Session::FetchDataFlowGraph(uint32_t id, const Indexes& indexes, std::vector<Tensor>& outputs,
                                   DataFlowInfo& info, int32_t timeout) {
  return fetch_with(*this, id, indexes, timeout, [&](const Envelopes& envelopes) {
    outputs.clear();
    if (!envelopes.empty()) info = envelopes[0].info;
    for (const Envelope& envelope : envelopes) {
      for (const Tensor& tensor : to_api_tensors<Tensor>(envelope.tensors)) outputs.push_back(tensor);
    }
  });
}

Status Session::FetchDataFlowGraph(uint32_t id, const Indexes& indexes, std::vector<FlowMsgPtr>& outputs,
                                   int32_t timeout) {
  return fetch_with(*this, id, indexes, timeout, [&](const Envelopes& envelopes) {
    outputs.clear();
    for (const Envelope& envelope : envelopes) outputs.push_back(to_flow_message(envelope));
  });
}

}  // namespace ge
