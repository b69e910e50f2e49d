#include "compat/functions/function_runner.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "compat/functions/balance.h"
#include "compat/functions/messages.h"
#include "compat/functions/parameters.h"
#include "compat/graphs/tensors.h"

namespace hr::compat {
namespace {

using FlowFunc::FLOW_FUNC_SUCCESS;
using FlowFunc::MsgType;
using FlowFunc::TensorDataType;
using MessagePtr = std::shared_ptr<FlowFunc::FlowMsg>;

constexpr size_t kMaxKeptExceptions = 1024;

Envelopes to_envelopes(const std::vector<MessagePtr>& messages) {
  Envelopes envelopes;
  for (const MessagePtr& message : messages)
    envelopes.push_back(from_function_message(not_null(message.get(), "a message")));
  return envelopes;
}

/// Calls one function, and is the context that the function sees.
class FunctionRunner final : public DataFlowStage, public FlowFunc::MetaContext {
 public:
  FunctionRunner(StageWiring wiring, NodeInstance& node, FlowFunc::Registration function)
      : DataFlowStage(std::move(wiring)),
        node_(node),
        function_(std::move(function)),
        context_(std::shared_ptr<void>(), this),
        sent_in_call_(node.outputs.size()),
        last_ids_(node.outputs.size()) {
    if (!reads_queues()) return;
    for (const size_t port : input_ports_) queues_.push_back(std::make_shared<InputQueue>(*this, port));
  }

  void start() override {
    std::shared_ptr<FlowFunc::MetaMultiFunc>& shared = node_.objects[function_.owner];
    const bool is_new = shared == nullptr;
    if (is_new) shared = function_.make();
    object_ = shared.get();
    if (!is_new) return;
    const int32_t code = object_->Init(context_);
    if (code != FLOW_FUNC_SUCCESS)
      fail<ModelError>("Init of function ", quote(text_of(function_.name)), " returned ", code,
                       likely_cause());
  }

  void step() override {
    if (reads_queues()) {
      step_with_queues();
    } else {
      deliver_exceptions();
      step_with_messages();
    }
  }

  // MetaParams.

  const char* GetName() const override { return node_.point->name.c_str(); }
  std::shared_ptr<const FlowFunc::AttrValue> GetAttr(const char* name) const override {
    const auto found = node_.point->parameters.find(name != nullptr ? name : "");
    return found == node_.point->parameters.end() ? nullptr : to_function_parameter(found->second);
  }
  size_t GetInputNum() const override { return node_.input_count; }
  size_t GetOutputNum() const override { return node_.outputs.size(); }
  const char* GetWorkPath() const override { return node_.work_path.c_str(); }
  int32_t GetRunningDeviceId() const override { return node_.device; }
  int32_t GetRunningInstanceId() const override { return node_.id; }
  int32_t GetRunningInstanceNum() const override { return node_.instance_count; }

  // MetaRunContext.

  MessagePtr AllocTensorMsgWithAlign(const Shape& shape, TensorDataType type, uint32_t align) override {
    return allocate_message(Envelope::kTensor, MsgType::MSG_TYPE_TENSOR_DATA, {shape}, {type}, align);
  }
  MessagePtr AllocTensorListMsg(const std::vector<Shape>& shapes, const std::vector<TensorDataType>& types,
                                uint32_t align) override {
    return allocate_message(Envelope::kList, MsgType::MSG_TYPE_TENSOR_LIST, shapes, types, align);
  }
  MessagePtr AllocRawDataMsg(int64_t size, uint32_t align) override {
    return allocate_message(Envelope::kRaw, MsgType::MSG_TYPE_RAW_MSG, {{size}}, {TensorDataType::DT_UINT8},
                            align);
  }
  MessagePtr AllocEmptyDataMsg(MsgType type) override {
    return to_function_message({.info = current_info(), .type = static_cast<uint16_t>(type)});
  }

  int32_t SetMultiOutputs(uint32_t output, const std::vector<MessagePtr>& messages,
                          const FlowFunc::OutOptions& options) override {
    return catch_as_code("SetOutput", [&] {
      if (output >= node_.outputs.size())
        fail<InputError>("there is no output ", output, "; the process point has ", node_.outputs.size());
      const FlowFunc::BalanceConfig* balance = options.GetBalanceConfig();
      if (balance != nullptr) check_balance(*balance, messages.size());
      Envelopes envelopes = to_envelopes(messages);
      for (size_t i = 0; i < envelopes.size(); ++i) {
        if (balance != nullptr)
          envelopes[i].balance_position = balance_position(*balance, balance->GetDataPos()[i]);
        send(output, std::move(envelopes[i]));
      }
    });
  }

  int32_t RunFlowModel(const char* key, const std::vector<MessagePtr>& inputs,
                       std::vector<MessagePtr>& outputs, int32_t timeout) override {
    int32_t first_result_code = FLOW_FUNC_SUCCESS;
    const int32_t code = catch_as_code("RunFlowModel", [&] {
      check_not_null(key, "the key");
      const auto closure = node_.closures.find(key);
      if (closure == node_.closures.end())
        fail<InputError>("there is no closure ", quote(key), "; add it with AddInvokedClosure");
      const Envelopes results = closure->second(to_envelopes(inputs), timeout);
      outputs.clear();
      for (const Envelope& result : results) {
        outputs.push_back(to_function_message(result));
        if (first_result_code == FLOW_FUNC_SUCCESS) first_result_code = result.code;
      }
    });
    return code != FLOW_FUNC_SUCCESS ? code : first_result_code;
  }

  int32_t GetUserData(void* data, size_t size, size_t offset) const override {
    const ge::Status status = current_info().GetUserData(data, size, offset);
    return status == ge::SUCCESS ? FLOW_FUNC_SUCCESS : FlowFunc::FLOW_FUNC_ERR_PARAM_INVALID;
  }

  void RaiseException(int32_t code, uint64_t user_context) override {
    catch_as_code("RaiseException", [&] {
      {
        const std::lock_guard lock(mutex_);
        if (has_raised_) return;
        // A function that reads its queues itself goes on with its next message in the same call.
        has_raised_ = !reads_queues();
      }
      if (wiring_.scope->settings.catches_exceptions)
        publish_exception({code, user_context, current_info(), this});
      channels_->wake_functions();
      fail_current_message(static_cast<int32_t>(ACL_ERROR_GE_USER_RAISE_EXCEPTION),
                           join("it raised exception ", code, " with context ", user_context));
    });
  }

  bool GetException(int32_t& code, uint64_t& user_context) override {
    const std::lock_guard lock(mutex_);
    if (!delivered_exception_) return false;
    code = delivered_exception_->code;
    user_context = delivered_exception_->user_context;
    return true;
  }

 private:
  class InputQueue final : public FlowFunc::FlowMsgQueue {
   public:
    InputQueue(FunctionRunner& runner, size_t port) : runner_(runner), port_(port) {}

    int32_t Dequeue(MessagePtr& message, int32_t timeout) override {
      return runner_.catch_as_code("Dequeue", [&] { message = runner_.dequeue(port_, timeout); });
    }
    int32_t Depth() const override {
      const flow::StageLayout& stage = runner_.channels_->layout().stages[runner_.wiring_.reading_stage];
      return static_cast<int32_t>(stage.inlets[port_].capacity);
    }
    int32_t Size() const override { return static_cast<int32_t>(runner_.queue_size(port_)); }

   private:
    FunctionRunner& runner_;
    size_t port_;
  };

  bool reads_queues() const { return function_.on_queues != nullptr; }
  int64_t queue_size(size_t port) const { return channels_->queue_size(wiring_.reading_stage, port); }

  void step_with_messages() {
    std::optional<Envelopes> inputs = take_inputs();
    if (!inputs) return;
    begin_message(inputs->front().info);
    std::vector<MessagePtr> messages;
    for (Envelope& input : *inputs) messages.push_back(to_function_message(std::move(input)));
    call_function(function_.on_messages, messages);
  }

  void step_with_queues() {
    if (std::ranges::none_of(input_ports_, [&](size_t port) { return queue_size(port) > 0; })) return;
    const uint64_t count_before = dequeue_count_;
    const int32_t code = call_function(function_.on_queues, queues_);
    if (dequeue_count_ != count_before) return;
    // It has taken nothing, so it would be called again at once for the same messages.
    if (code != FLOW_FUNC_SUCCESS) {
      channels_->try_take(wiring_.reading_stage, input_ports_, {Pairing::kNone});
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  /// If it throws or returns a code, that fails its current message. Gives the code.
  template <class Input>
  int32_t call_function(const FlowFunc::Registration::Method<Input>& method,
                        const std::vector<std::shared_ptr<Input>>& inputs) {
    int32_t code = FlowFunc::FLOW_FUNC_FAILED;
    std::string cause;
    try {
      const trace::Span span = call_span(current_info().GetTransactionId());
      code = method(*object_, context_, inputs);
      if (code == FLOW_FUNC_SUCCESS) return code;
      cause = join("its function returned ", code, likely_cause());
    } catch (...) {
      // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
      if (!std::current_exception()) throw;
      cause = message_of(std::current_exception());
    }
    if (!has_raised() && !channels_->is_cancelled()) fail_current_message(code, cause);
    return code;
  }

  MessagePtr dequeue(size_t port, int32_t timeout) {
    while (true) {
      PacketSet set = channels_->take(wiring_.reading_stage, {&port, 1}, {}, timeout_from_ms(timeout));
      ++dequeue_count_;
      std::optional<Envelope> envelope = from_packet(std::move(*set[0]));
      if (!envelope) continue;
      if (envelope->has_failed()) {
        // A failure goes past this function, as it does past any other.
        put_to_all(*envelope);
        continue;
      }
      begin_message(envelope->info);
      return to_function_message(std::move(*envelope));
    }
  }

  /// Does nothing once the call has raised an exception.
  void send(size_t output, Envelope envelope) {
    {
      const std::lock_guard lock(mutex_);
      if (has_raised_) return;
      ++sent_in_call_[output];
      if (reads_queues()) {
        ++last_ids_[output];
        envelope.info.SetTransactionId(last_ids_[output]);
      }
    }
    put(node_.outputs[output], std::move(envelope));
  }

  MessagePtr allocate_message(Envelope::Body body, MsgType type, const std::vector<Shape>& shapes,
                              const std::vector<TensorDataType>& types, uint32_t align) {
    Envelope envelope = {.info = current_info(), .body = body, .type = static_cast<uint16_t>(type)};
    const int32_t code = catch_as_code("allocating a message", [&] {
      if (shapes.size() != types.size())
        fail<InputError>("it got ", count_of(shapes.size(), "shape"), " and ",
                         count_of(types.size(), "type"));
      for (size_t i = 0; i < shapes.size(); ++i) {
        const DType dtype = dtype_from_code(static_cast<int>(types[i]));
        envelope.tensors.push_back(aligned_zeros(dtype, shapes[i], align));
      }
    });
    return code == FLOW_FUNC_SUCCESS ? to_function_message(std::move(envelope)) : nullptr;
  }

  void publish_exception(RaisedException exception) {
    FlowScope& scope = *wiring_.scope;
    const std::lock_guard lock(scope.mutex);
    scope.exceptions.push_back(std::move(exception));
    ++scope.exception_count;
    if (scope.exceptions.size() > kMaxKeptExceptions) scope.exceptions.pop_front();
  }

  /// The next that another function has raised.
  std::optional<RaisedException> next_exception() {
    FlowScope& scope = *wiring_.scope;
    const std::lock_guard lock(scope.mutex);
    const uint64_t oldest_kept = scope.exception_count - scope.exceptions.size();
    exceptions_seen_ = std::max(exceptions_seen_, oldest_kept);
    while (exceptions_seen_ < scope.exception_count) {
      const RaisedException& exception = scope.exceptions[exceptions_seen_ - oldest_kept];
      ++exceptions_seen_;
      if (exception.raiser != this) return exception;
    }
    return std::nullopt;
  }

  /// The function hears of each in a call without inputs.
  void deliver_exceptions() {
    while (const std::optional<RaisedException> exception = next_exception()) {
      begin_message(exception->info, exception);
      call_function(function_.on_messages, {});
    }
  }

  void begin_message(const ge::DataFlowInfo& info, std::optional<RaisedException> exception = std::nullopt) {
    const std::lock_guard lock(mutex_);
    current_info_ = info;
    delivered_exception_ = std::move(exception);
    has_raised_ = false;
    last_context_error_.clear();
    std::ranges::fill(sent_in_call_, 0);
  }

  // If it had sent to only some outputs, the failure fills the others' places, so that they stay paired.
  void fail_current_message(int32_t code, const std::string& cause) {
    const std::vector<size_t> lagging = lagging_outputs();
    report_failure(make_failure(wiring_.name, current_info(), code, cause),
                   lagging.empty() ? wiring_.outputs : lagging);
  }

  /// Those of this function's outputs that have got fewer messages in this call than another.
  std::vector<size_t> lagging_outputs() const {
    const std::lock_guard lock(mutex_);
    if (sent_in_call_.empty()) return {};
    const uint64_t most_sent = std::ranges::max(sent_in_call_);
    std::vector<size_t> lagging;
    for (size_t i = 0; i < sent_in_call_.size(); ++i) {
      const bool is_served = std::ranges::count(wiring_.outputs, node_.outputs[i]) > 0;
      if (is_served && sent_in_call_[i] < most_sent) lagging.push_back(node_.outputs[i]);
    }
    return lagging;
  }

  /// Runs the body of the context's call `name`. Its error is kept, in case the function goes on to fail for
  /// it.
  template <class Action>
  int32_t catch_as_code(const char* name, const Action& action) {
    try {
      action();
      return FLOW_FUNC_SUCCESS;
    } catch (const std::exception& error) {
      return record_context_error(name, error);
    }
  }

  int32_t record_context_error(const char* name, const std::exception& error) {
    const std::lock_guard lock(mutex_);
    last_context_error_ = join(name, ": ", error.what());
    if (channels_->is_cancelled()) return FlowFunc::FLOW_FUNC_STATUS_EXIT;
    if (dynamic_cast<const TimeoutError*>(&error) != nullptr) return FlowFunc::FLOW_FUNC_ERR_TIME_OUT_ERROR;
    if (dynamic_cast<const InputError*>(&error) != nullptr) return FlowFunc::FLOW_FUNC_ERR_PARAM_INVALID;
    return FlowFunc::FLOW_FUNC_FAILED;
  }

  /// For the end of a message about a code that the function returned.
  std::string likely_cause() const {
    const std::lock_guard lock(mutex_);
    return last_context_error_.empty() ? "" : join(" after ", last_context_error_);
  }

  ge::DataFlowInfo current_info() const {
    const std::lock_guard lock(mutex_);
    return current_info_;
  }

  bool has_raised() const {
    const std::lock_guard lock(mutex_);
    return has_raised_;
  }

  NodeInstance& node_;
  const FlowFunc::Registration function_;
  /// This runner. It owns nothing: the objects that hold it are destroyed first.
  const std::shared_ptr<FlowFunc::MetaContext> context_;
  FlowFunc::MetaMultiFunc* object_ = nullptr;
  std::vector<std::shared_ptr<FlowFunc::FlowMsgQueue>> queues_;
  std::atomic<uint64_t> dequeue_count_ = 0;
  uint64_t exceptions_seen_ = 0;

  /// Guards what follows, which threads that the function starts may use too.
  mutable std::mutex mutex_;
  /// Of the first input of this call, or of the last message that was dequeued.
  ge::DataFlowInfo current_info_;
  std::optional<RaisedException> delivered_exception_;
  bool has_raised_ = false;
  std::string last_context_error_;
  /// Both are by the process point's output. A function that reads queues numbers its results itself.
  std::vector<uint64_t> sent_in_call_;
  std::vector<uint64_t> last_ids_;
};

}  // namespace

std::unique_ptr<DataFlowStage> make_function_runner(StageWiring wiring, NodeInstance& node,
                                                    FlowFunc::Registration function) {
  return std::make_unique<FunctionRunner>(std::move(wiring), node, std::move(function));
}

}  // namespace hr::compat
