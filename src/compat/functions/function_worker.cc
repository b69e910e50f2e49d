// A user's function, and the context that it sees.
#include <algorithm>
#include <thread>

#include "compat/functions/balance.h"
#include "compat/functions/function_values.h"
#include "compat/graphs/tensors.h"
#include "compat/stages/workers.h"

namespace hr::compat {
namespace {

using namespace FlowFunc;
using Msg = std::shared_ptr<FlowMsg>;

constexpr size_t kMostExceptions = 1024;

class FunctionWorker final : public Worker, public MetaContext {
 public:
  FunctionWorker(Place place, FunctionNode& node, Registration function)
      : Worker(std::move(place)),
        node_(node),
        function_(std::move(function)),
        self_(std::shared_ptr<void>(), this),
        sent_(node.outputs.size()),
        numbered_(node.outputs.size()) {
    for (size_t port = 0; function_.on_queues && port < place_.inputs; ++port)
      queues_.push_back(std::make_shared<Queue>(*this, port));
  }

  void start() override {
    const auto [entry, is_new] = node_.objects.try_emplace(function_.owner);
    if (is_new) entry->second = function_.make();
    object_ = entry->second.get();
    if (const int32_t code = is_new ? object_->Init(self_) : 0; code != 0)
      fail<ModelError>("Init of function ", quote(text_of(function_.name)), " returned ", code, remark());
  }

  void step() override {
    if (function_.on_queues) return step_on_queues();
    while (std::optional<FlowScope::Raised> raised = next_exception()) {
      begin(raised->info, raised);
      call([&] { return function_.on_messages(*object_, self_, {}); });
    }
    std::optional<Envelopes> inputs = take();
    if (!inputs) return;
    begin((*inputs)[0].info, std::nullopt);
    std::vector<Msg> messages;
    for (Envelope& input : *inputs) messages.push_back(wrapped(std::move(input)));
    call([&] { return function_.on_messages(*object_, self_, messages); });
  }

  const char* GetName() const override { return node_.point->name.c_str(); }
  std::shared_ptr<const AttrValue> GetAttr(const char* name) const override {
    const auto found = node_.point->parameters.find(name != nullptr ? name : "");
    return found == node_.point->parameters.end() ? nullptr : parameter_of(found->second);
  }
  size_t GetInputNum() const override { return node_.inputs; }
  size_t GetOutputNum() const override { return node_.outputs.size(); }
  const char* GetWorkPath() const override { return node_.work_path.c_str(); }
  int32_t GetRunningDeviceId() const override { return node_.device; }
  int32_t GetRunningInstanceId() const override { return node_.instance; }
  int32_t GetRunningInstanceNum() const override { return node_.instances; }

  Msg AllocTensorMsgWithAlign(const Shape& shape, TensorDataType type, uint32_t align) override {
    return allocate(Envelope::kTensor, MsgType::MSG_TYPE_TENSOR_DATA, {shape}, {type}, align);
  }
  Msg AllocTensorListMsg(const std::vector<Shape>& shapes, const std::vector<TensorDataType>& types,
                         uint32_t align) override {
    return allocate(Envelope::kList, MsgType::MSG_TYPE_TENSOR_LIST, shapes, types, align);
  }
  Msg AllocRawDataMsg(int64_t size, uint32_t align) override {
    return allocate(Envelope::kRaw, MsgType::MSG_TYPE_RAW_MSG, {{size}}, {TensorDataType::DT_UINT8}, align);
  }
  Msg AllocEmptyDataMsg(MsgType type) override { return allocate(Envelope::kEmpty, type, {}, {}, 0); }

  int32_t SetMultiOutputs(uint32_t output, const std::vector<Msg>& messages,
                          const OutOptions& options) override {
    return coded("SetOutput", [&] {
      if (output >= sent_.size())
        fail<InputError>("there is no output ", output, "; the process point has ", sent_.size());
      const BalanceConfig* balance = options.GetBalanceConfig();
      if (balance != nullptr) check_balance(*balance, messages.size());
      for (size_t i = 0; Envelope & envelope : opened(messages)) {
        if (balance != nullptr) envelope.share = share_of(*balance, balance->GetDataPos()[i++]);
        {
          const std::lock_guard lock(mutex_);
          if (has_raised_) return;
          ++sent_[output];
          if (function_.on_queues) envelope.info.SetTransactionId(++numbered_[output]);
        }
        put(node_.outputs[output], std::move(envelope));
      }
    });
  }

  int32_t RunFlowModel(const char* key, const std::vector<Msg>& inputs, std::vector<Msg>& outputs,
                       int32_t timeout) override {
    int32_t carried = 0;
    const int32_t code = coded("RunFlowModel", [&] {
      const auto closure = node_.closures.find(&not_null(key, "the key"));
      if (closure == node_.closures.end())
        fail<InputError>("there is no closure ", quote(key), "; add it with AddInvokedClosure");
      const Envelopes results = closure->second(opened(inputs), timeout);
      outputs.clear();
      for (const Envelope& result : results)
        outputs.push_back(wrapped(result)), carried = carried != 0 ? carried : result.code;
    });
    return code != 0 ? code : carried;
  }

  int32_t GetUserData(void* data, size_t size, size_t offset) const override {
    return header().GetUserData(data, size, offset) == ge::SUCCESS ? FLOW_FUNC_SUCCESS
                                                                   : FLOW_FUNC_ERR_PARAM_INVALID;
  }

  void RaiseException(int32_t code, uint64_t context) override {
    coded("RaiseException", [&] {
      if (const std::lock_guard lock(mutex_); std::exchange(has_raised_, !function_.on_queues)) return;
      if (FlowScope& scope = *place_.scope; scope.settings.catches) {
        const std::lock_guard lock(scope.mutex);
        scope.exceptions.push_back({code, context, header(), this}), ++scope.raised;
        if (scope.exceptions.size() > kMostExceptions) scope.exceptions.pop_front();
      }
      channels_->nudge_functions();
      fail_message(static_cast<int32_t>(ACL_ERROR_GE_USER_RAISE_EXCEPTION),
                   join("it raised exception ", code, " with context ", context));
    });
  }

  bool GetException(int32_t& code, uint64_t& context) override {
    const std::lock_guard lock(mutex_);
    if (told_) code = told_->code, context = told_->context;
    return told_.has_value();
  }

 private:
  class Queue final : public FlowMsgQueue {
   public:
    Queue(FunctionWorker& worker, size_t port) : worker_(worker), port_(port) {}
    int32_t Dequeue(Msg& message, int32_t timeout) override {
      return worker_.coded("Dequeue", [&] { message = worker_.dequeue(port_, timeout); });
    }
    int32_t Depth() const override {
      return static_cast<int32_t>(
          worker_.channels_->layout().stages[worker_.place_.stage].inlets[port_].capacity);
    }
    int32_t Size() const override {
      return static_cast<int32_t>(worker_.channels_->waiting(worker_.place_.stage, port_));
    }

   private:
    FunctionWorker& worker_;
    size_t port_;
  };

  // The cause is kept, in case the function goes on to fail for it.
  template <class Action>
  int32_t coded(const char* name, const Action& action) {
    try {
      return action(), FLOW_FUNC_SUCCESS;
    } catch (const std::exception& error) {
      const std::lock_guard lock(mutex_);
      last_refusal_ = join(name, ": ", error.what());
      return channels_->is_cancelled()                              ? FLOW_FUNC_STATUS_EXIT
             : dynamic_cast<const TimeoutError*>(&error) != nullptr ? FLOW_FUNC_ERR_TIME_OUT_ERROR
             : dynamic_cast<const InputError*>(&error) != nullptr   ? FLOW_FUNC_ERR_PARAM_INVALID
                                                                    : FLOW_FUNC_FAILED;
    }
  }

  std::string remark() const {
    const std::lock_guard lock(mutex_);
    return last_refusal_.empty() ? "" : join(" after ", last_refusal_);
  }

  static Envelopes opened(const std::vector<Msg>& messages) {
    Envelopes envelopes;
    for (const Msg& message : messages) envelopes.push_back(unwrapped(not_null(message.get(), "a message")));
    return envelopes;
  }

  ge::DataFlowInfo header() const {
    const std::lock_guard lock(mutex_);
    return header_;
  }

  Msg allocate(Envelope::Body body, MsgType type, const std::vector<Shape>& shapes,
               const std::vector<TensorDataType>& types, uint32_t align) {
    Envelope envelope = {.info = header(), .body = body, .type = static_cast<uint16_t>(type)};
    const int32_t code = coded("allocating a message", [&] {
      if (shapes.size() != types.size())
        fail<InputError>("it got ", count_of(shapes.size(), "shape"), " and ",
                         count_of(types.size(), "type"));
      for (size_t i = 0; i < shapes.size(); ++i)
        envelope.tensors.push_back(aligned_zeros(dtype_from(static_cast<int>(types[i])), shapes[i], align));
    });
    return code == 0 ? wrapped(std::move(envelope)) : nullptr;
  }

  void begin(const ge::DataFlowInfo& info, std::optional<FlowScope::Raised> told) {
    const std::lock_guard lock(mutex_);
    header_ = info, told_ = std::move(told), has_raised_ = false;
    last_refusal_.clear();
    std::ranges::fill(sent_, 0);
  }

  std::optional<FlowScope::Raised> next_exception() {
    FlowScope& scope = *place_.scope;
    const std::lock_guard lock(scope.mutex);
    const uint64_t oldest = scope.raised - scope.exceptions.size();
    for (heard_ = std::max(heard_, oldest); heard_ < scope.raised;) {
      if (const FlowScope::Raised& raised = scope.exceptions[heard_++ - oldest]; raised.raiser != this)
        return raised;
    }
    return std::nullopt;
  }

  // Where it had sent to only some outputs, the failure fills the others' places, so that they stay paired.
  void fail_message(int32_t code, const std::string& cause) {
    std::vector<size_t> behind;
    std::unique_lock lock(mutex_);
    for (size_t i = 0; i < sent_.size(); ++i) {
      if (sent_[i] < std::ranges::max(sent_) && std::ranges::count(place_.outputs, node_.outputs[i]) > 0)
        behind.push_back(node_.outputs[i]);
    }
    lock.unlock();
    put_failure(failure_of(place_.name, header(), code, cause), behind.empty() ? place_.outputs : behind);
  }

  template <class Body>
  void call(const Body& body) {
    int32_t code = FLOW_FUNC_FAILED;
    std::string cause;
    try {
      const trace::Span span = call_span(header().GetTransactionId());
      code = body();
      if (code != 0) cause = join("its function returned ", code, remark());
    } catch (...) {
      // A thread that is being ended unwinds with a foreign exception, which must not be swallowed.
      if (!std::current_exception()) throw;
      cause = message_of(std::current_exception());
    }
    if (const std::lock_guard lock(mutex_); code == 0 || has_raised_ || channels_->is_cancelled()) return;
    fail_message(code, cause);
  }

  // A failure goes past the function, as it does for any other.
  Msg dequeue(size_t port, int32_t timeout) {
    for (;;) {
      std::optional<Envelope> envelope =
          from_packet(std::move(*channels_->take(place_.stage, {&port, 1}, {}, timeout_from(timeout))[0]));
      ++dequeued_;
      if (envelope && envelope->failure.empty())
        return begin(envelope->info, std::nullopt), wrapped(std::move(*envelope));
      for (size_t i = 0; envelope && i < place_.outputs.size(); ++i) put(place_.outputs[i], *envelope);
    }
  }

  void step_on_queues() {
    const auto has_messages = [&](size_t port) { return channels_->waiting(place_.stage, port) > 0; };
    if (std::ranges::none_of(ports_, has_messages)) return;
    const uint64_t before = dequeued_;
    bool has_failed = true;
    call([&] {
      const int32_t code = function_.on_queues(*object_, self_, queues_);
      return has_failed = code != 0, code;
    });
    if (dequeued_ != before) return;
    // It would be called again at once for the same messages.
    if (has_failed) {
      channels_->take_ready(place_.stage, ports_, {flow::Pairing::kNone});
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  FunctionNode& node_;
  const Registration function_;
  /// Owns nothing: the objects that hold it are destroyed first.
  const std::shared_ptr<MetaContext> self_;
  MetaMultiFunc* object_ = nullptr;
  std::vector<std::shared_ptr<FlowMsgQueue>> queues_;
  std::atomic<uint64_t> dequeued_ = 0;
  uint64_t heard_ = 0;

  /// Guards what follows, which the function's own threads may use too.
  mutable std::mutex mutex_;
  ge::DataFlowInfo header_;
  std::optional<FlowScope::Raised> told_;
  bool has_raised_ = false;
  std::string last_refusal_;
  /// For each output: in this call, and ever.
  std::vector<uint64_t> sent_, numbered_;
};

}  // namespace

std::unique_ptr<Worker> make_function_worker(Worker::Place place, FunctionNode& node,
                                             FlowFunc::Registration function) {
  return std::make_unique<FunctionWorker>(std::move(place), node, std::move(function));
}

}  // namespace hr::compat
