// Feeding and fetching.
#include "compat/dataflow/data_flow.h"

#include <algorithm>

#include "compat/sessions/runtime.h"
#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

using flow::Channels;

constexpr uint32_t kLargestCode = 9999999;

std::vector<size_t> ports_from(const std::vector<uint32_t>& indexes, size_t count, const char* side) {
  std::vector<size_t> ports;
  for (const uint32_t index : indexes) {
    if (index >= count)
      fail<InputError>("the graph has ", count_of(count, side), ", so there is no ", side, " ", index);
    if (std::ranges::count(ports, index) > 0) fail<InputError>("the index ", index, " is given twice");
    ports.push_back(index);
  }
  while (indexes.empty() && ports.size() < count) ports.push_back(ports.size());
  if (ports.empty()) fail<InputError>("the graph has no ", side);
  return ports;
}

std::shared_ptr<Machinery> flow_at(ge::Session& session, uint32_t id) {
  const auto flow = std::dynamic_pointer_cast<DataFlow>(Access::state(session)->find(id));
  if (!flow) refuse(ge::UNSUPPORTED, "graph ", id, " is not a FlowGraph; use RunGraph");
  return flow->running();
}

template <class Make>
ge::Status feed_made(ge::Session& session, uint32_t id, const std::vector<uint32_t>& indexes, int32_t timeout,
                     const Make& make) {
  return guarded("FeedDataFlowGraph", [&] {
    try {
      const std::shared_ptr<Machinery> flow = flow_at(session, id);
      Envelopes inputs = make();
      // Programs often use one DataFlowInfo both to feed and to fetch.
      for (Envelope& input : inputs) {
        if (Access::is_fetched(input.info) && !flow->settings.keeps_fetched_ids)
          input.info.SetTransactionId(0);
        Access::set_batch(input.info, {}, 0);
      }
      flow->feed(indexes, std::move(inputs), timeout_from(timeout));
    } catch (const TimeoutError& error) {
      refuse(ACL_ERROR_RT_QUEUE_FULL, error.what());
    }
  });
}

// `convert` gets what was fetched even if a message has a code.
template <class Convert>
ge::Status fetch_converted(ge::Session& session, uint32_t id, const std::vector<uint32_t>& indexes,
                           int32_t timeout, const Convert& convert) {
  Envelopes envelopes;
  const ge::Status fetched = fetch(session, id, indexes, envelopes, timeout);
  const ge::Status converted = guarded("FetchDataFlowGraph", [&] { convert(envelopes); });
  return converted != ge::SUCCESS ? converted : fetched;
}

Envelope from_message(ge::FlowMsg& message) {
  Envelope envelope = {
      .info = message, .type = static_cast<uint16_t>(message.GetMsgType()), .code = message.GetRetCode()};
  if (const ge::Tensor& data = Access::data(message);
      Access::has_tensor(message) || data.GetData() != nullptr)
    envelope.body = Access::has_tensor(message) ? Envelope::kTensor : Envelope::kRaw,
    envelope.tensors = {view_of(data)};
  return envelope;
}

ge::FlowMsgPtr to_message(const Envelope& envelope) {
  if (envelope.tensors.size() > 1)
    refuse(ge::UNSUPPORTED, "an output is a list of tensors; fetch it as tensors, not as a message");
  auto message = std::make_shared<ge::FlowMsg>();
  static_cast<ge::DataFlowInfo&>(*message) = envelope.info;
  message->SetMsgType(static_cast<ge::MsgType>(envelope.type)), message->SetRetCode(envelope.code);
  if (!envelope.tensors.empty()) assign(Access::data(*message), envelope.tensors[0]);
  Access::has_tensor(*message) = !envelope.tensors.empty() && envelope.body != Envelope::kRaw;
  return message;
}

Envelope raw_message(std::span<const ge::RawData> pieces) {
  size_t size = 0;
  for (const ge::RawData& piece : pieces) size += piece.len;
  Tensor bytes = Tensor::empty(DType::kUInt8, {static_cast<int64_t>(size)});
  auto next = bytes.mutable_values<uint8_t>().begin();
  for (const ge::RawData& piece : pieces)
    next = std::copy_n(&not_null(static_cast<const uint8_t*>(piece.addr), "the data"), piece.len, next);
  return {.body = Envelope::kRaw,
          .tensors = {bytes},
          .type = static_cast<uint16_t>(ge::MsgType::MSG_TYPE_RAW_MSG)};
}

template <class Make>
ge::FlowMsgPtr allocated(const Make& make) {
  ge::FlowMsgPtr message;
  guarded("FlowBufferFactory", [&] { message = to_message(make()); });
  return message;
}

}  // namespace

void Machinery::cancel() {
  if (channels && !channels->is_forked()) channels->cancel();
  for (const auto& closure : closures) closure->cancel();
}

Machinery::~Machinery() {
  cancel();
  // If a function removes its own graph, or after a fork, what the threads use must stay.
  bool has_ended = !channels;
  try {
    has_ended = has_ended || (!channels->is_forked() && channels->join_threads(std::nullopt));
  } catch (const std::exception&) {
    // The wait was interrupted.
  }
  if (!has_ended) new std::tuple(std::move(workers), std::move(nodes), std::move(closures), channels);
  for (FunctionNode& node : nodes) node.objects.clear();
}

uint64_t Machinery::feed(const std::vector<uint32_t>& indexes, Envelopes inputs, Timeout timeout) const {
  const std::vector<size_t> ports = ports_from(indexes, channels->layout().inputs.size(), "input");
  // One message that ends the stream may stand for all.
  if (inputs.size() == 1 && inputs[0].body == Envelope::kEmpty &&
      (inputs[0].info.GetFlowFlags() & ge::DATA_FLOW_FLAG_EOS) != 0)
    inputs.resize(ports.size(), Envelope(inputs[0]));
  if (inputs.size() != ports.size())
    fail<InputError>("it got ", count_of(inputs.size(), "message"), " for ", count_of(ports.size(), "input"),
                     inputs.empty() ? "; only the EOS flag can be fed alone" : "");
  std::vector<flow::Packet> packets;
  for (Envelope& input : inputs) packets.push_back(to_packet(std::move(input)));
  return channels->put(Channels::kCaller, ports, packets, timeout);
}

Envelopes Machinery::fetch(const std::vector<uint32_t>& indexes, Timeout timeout) const {
  const std::vector<size_t> ports = ports_from(indexes, channels->layout().outputs.size(), "output");
  const flow::Time started = flow::Clock::now();
  for (Timeout left = timeout;;) {
    if (std::optional<Envelopes> outputs =
            from_set(channels->take(Channels::kCaller, ports, pairing_of(settings), left), settings))
      return std::move(*outputs);
    if (timeout) left = std::max<Timeout::value_type>(*timeout - (flow::Clock::now() - started), {});
  }
}

std::shared_ptr<Machinery> DataFlow::running() {
  const std::lock_guard lock(mutex_);
  if (is_closed_) refuse(ge::GE_GRAPH_GRAPH_NOT_EXIST, "the graph has been removed");
  if (!machinery_)
    machinery_ = assemble(*graph_, options_, variables_, read_deployment(options_[kDeployOption]));
  return machinery_;
}

void DataFlow::finish() {
  constexpr auto kPatience = std::chrono::seconds(3);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Machinery> machinery = machinery_;
  lock.unlock();
  if (machinery && !machinery->channels->is_forked()) machinery->channels->finish(kPatience);
}

void DataFlow::close() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  const std::shared_ptr<Machinery> last = std::exchange(machinery_, nullptr);
  lock.unlock();
  if (last) last->cancel();
}

ge::Status feed(ge::Session& session, uint32_t id, const std::vector<uint32_t>& indexes, Envelopes inputs,
                int32_t timeout) {
  return feed_made(session, id, indexes, timeout, [&] { return std::move(inputs); });
}

ge::Status finish(ge::Session& session, uint32_t id) {
  return guarded("finalize", [&] {
    if (const auto flow = std::dynamic_pointer_cast<DataFlow>(Access::state(session)->find(id)))
      flow->finish();
  });
}

ge::Status fetch(ge::Session& session, uint32_t id, const std::vector<uint32_t>& indexes, Envelopes& outputs,
                 int32_t timeout) {
  outputs.clear();
  return guarded("FetchDataFlowGraph", [&] {
    try {
      outputs = flow_at(session, id)->fetch(indexes, timeout_from(timeout));
    } catch (const TimeoutError& error) {
      refuse(timeout == 0 ? ACL_ERROR_RT_QUEUE_EMPTY : ACL_ERROR_GE_MODEL_EXECUTE_TIMEOUT, error.what());
    }
    for (Envelope& output : outputs) Access::is_fetched(output.info) = true;
    const Envelope& worst = *std::ranges::max_element(outputs, {}, [](const Envelope& output) {
      return std::pair(!output.failure.empty(), output.code != 0);
    });
    const auto code = static_cast<uint32_t>(worst.code);
    const uint64_t transaction = worst.info.GetTransactionId();
    if (worst.code == FlowFunc::FLOW_FUNC_ERR_DATA_ALIGN_FAILED)
      refuse(ACL_ERROR_GE_DATA_NOT_ALIGNED, "message ", transaction, " did not meet all its partners");
    if (code != 0)
      refuse(code > kLargestCode ? ge::FAILED : code,
             worst.failure.empty() ? join("message ", transaction, " has the code ", worst.code)
                                   : worst.failure);
  });
}

}  // namespace hr::compat

namespace ge {

using namespace hr::compat;

Status Session::FeedDataFlowGraph(uint32_t id, const Indexes& indexes, const std::vector<Tensor>& inputs,
                                  const DataFlowInfo& info, int32_t timeout) {
  return feed_made(*this, id, indexes, timeout, [&] {
    Envelopes envelopes;
    for (const hr::Tensor& view : views_of(inputs))
      envelopes.push_back({info, Envelope::kTensor, {view.clone()}});
    if (inputs.empty() && (info.GetFlowFlags() & DATA_FLOW_FLAG_EOS) != 0) envelopes.push_back({info});
    return envelopes;
  });
}

Status Session::FeedDataFlowGraph(uint32_t id, const Indexes& indexes, const std::vector<FlowMsgPtr>& inputs,
                                  int32_t timeout) {
  return feed_made(*this, id, indexes, timeout, [&] {
    Envelopes envelopes;
    for (const FlowMsgPtr& input : inputs)
      envelopes.push_back(from_message(not_null(input.get(), "a message")));
    return envelopes;
  });
}

Status Session::FeedRawData(uint32_t id, const std::vector<RawData>& pieces, uint32_t index,
                            const DataFlowInfo& info, int32_t timeout) {
  return feed_made(*this, id, {index}, timeout, [&] {
    Envelopes envelopes = {raw_message(pieces)};
    envelopes[0].info = info;
    return envelopes;
  });
}

Status Session::FetchDataFlowGraph(uint32_t id, const Indexes& indexes, std::vector<Tensor>& outputs,
                                   DataFlowInfo& info, int32_t timeout) {
  return fetch_converted(*this, id, indexes, timeout, [&](const Envelopes& envelopes) {
    outputs.clear();
    if (!envelopes.empty()) info = envelopes[0].info;
    for (const Envelope& envelope : envelopes)
      std::ranges::copy(exported<Tensor>(envelope.tensors), std::back_inserter(outputs));
  });
}

Status Session::FetchDataFlowGraph(uint32_t id, const Indexes& indexes, std::vector<FlowMsgPtr>& outputs,
                                   int32_t timeout) {
  return fetch_converted(*this, id, indexes, timeout, [&](const Envelopes& envelopes) {
    outputs.clear();
    std::ranges::transform(envelopes, std::back_inserter(outputs), to_message);
  });
}

FlowMsgPtr FlowBufferFactory::AllocTensorMsg(const std::vector<int64_t>& shape, DataType type,
                                             uint32_t align) {
  return allocated([&] {
    return Envelope{{}, Envelope::kTensor, {aligned_zeros(dtype_from(type), shape, align)}};
  });
}

std::shared_ptr<Tensor> FlowBufferFactory::AllocTensor(const std::vector<int64_t>& shape, DataType type,
                                                       uint32_t align) {
  const FlowMsgPtr message = AllocTensorMsg(shape, type, align);
  return message ? std::shared_ptr<Tensor>(message, message->GetTensor()) : nullptr;
}

FlowMsgPtr FlowBufferFactory::AllocRawDataMsg(size_t size, uint32_t align) {
  return allocated([&] {
    Envelope envelope = raw_message({});
    envelope.tensors = {aligned_zeros(hr::DType::kUInt8, {static_cast<int64_t>(size)}, align)};
    return envelope;
  });
}

FlowMsgPtr FlowBufferFactory::AllocEmptyDataMsg(MsgType type) {
  return allocated([&] { return Envelope{.type = static_cast<uint16_t>(type)}; });
}

FlowMsgPtr FlowBufferFactory::ToFlowMsg(const Tensor& tensor) {
  return allocated([&] { return Envelope{{}, Envelope::kTensor, {view_of(tensor).clone()}}; });
}

FlowMsgPtr FlowBufferFactory::ToFlowMsg(const RawData& data) {
  return allocated([&] { return raw_message({&data, 1}); });
}

}  // namespace ge
