#include "functions.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <thread>
#include <utility>

#include "compat/functions/messages.h"
#include "compat/graphs/hosted_functions.h"
#include "headrace/error.h"
#include "module.h"

namespace hr::python::dataflow {
namespace {

using compat::Envelope;
using compat::Envelopes;
using FlowFunc::FlowMsgQueue;
using FlowFunc::MetaContext;
using FlowFunc::MetaRunContext;
using MessagePtr = std::shared_ptr<FlowFunc::FlowMsg>;

/// A reference that Python may keep after its graph has gone.
template <class Target>
struct WeakHandle {
  Target* target;
  std::weak_ptr<void> alive;

  /// Calls `action(*target)` without the GIL. Throws Error if the graph has gone.
  template <class Action>
  auto use(const Action& action) const {
    std::optional<decltype(action(*target))> result;
    without_gil([&] {
      if (const std::shared_ptr<void> pinned = alive.lock()) result.emplace(action(*target));
    });
    if (!result) throw Error("this function's FlowGraph has ended");
    return std::move(*result);
  }
};
using ContextHandle = WeakHandle<MetaContext>;
using QueueHandle = WeakHandle<FlowMsgQueue>;

/// One instance of a node whose functions are written in Python.
class PythonInstance final : public FlowFunc::MetaMultiFunc {
 public:
  explicit PythonInstance(Reference start) : start_(std::move(start)) {}

  // Waits for calls from Python's own threads. They end promptly, since the flow is cancelled by now.
  ~PythonInstance() override {
    const std::weak_ptr<void> in_use = alive_;
    alive_.reset();
    while (!in_use.expired()) std::this_thread::yield();
  }

  int32_t Init(const std::shared_ptr<FlowFunc::MetaParams>& params) override {
    with_gil([&] {
      call_ = hold(checked([&] {
        return PyObject_CallFunction(start_.get(), "iii", params->GetRunningDeviceId(),
                                     params->GetRunningInstanceId(), params->GetRunningInstanceNum());
      }));
    });
    return FlowFunc::FLOW_FUNC_SUCCESS;
  }

  /// `Input` is a message or a queue.
  template <class Input>
  int32_t call(size_t function, MetaRunContext& context,
               const std::vector<std::shared_ptr<Input>>& inputs) const {
    int32_t code = 0;
    with_gil([&] {
      const InterruptScope sleeps_without_gil({}, without_gil);
      nb::list list;
      for (const auto& input : inputs) list.append(to_argument(*input));
      ContextHandle handle = {static_cast<MetaContext*>(&context), alive_};
      const nb::tuple arguments = nb::make_tuple(function, std::move(handle), list);
      code = nb::cast<int32_t>(checked([&] { return PyObject_CallObject(call_.get(), arguments.ptr()); }));
      collect();
    });
    return code;
  }

 private:
  static Envelope to_argument(FlowFunc::FlowMsg& message) { return compat::from_function_message(message); }
  QueueHandle to_argument(FlowMsgQueue& queue) const { return {&queue, alive_}; }

  Reference start_;
  Reference call_;
  /// What the handles watch.
  std::shared_ptr<void> alive_ = std::make_shared<char>();
};

std::vector<MessagePtr> to_messages(const Envelopes& envelopes) {
  std::vector<MessagePtr> messages;
  for (const Envelope& envelope : envelopes) messages.push_back(compat::to_function_message(envelope));
  return messages;
}

Envelope new_envelope(const ContextHandle& self) {
  return self.use(
      [](MetaContext& context) { return compat::from_function_message(*context.AllocEmptyDataMsg({})); });
}

int32_t send(const ContextHandle& self, uint32_t output, const Envelope& message) {
  return self.use(
      [&](MetaContext& context) { return context.SetOutput(output, compat::to_function_message(message)); });
}

int32_t scatter(const ContextHandle& self, uint32_t output, const Envelopes& envelopes, int32_t rows,
                int32_t columns, int policy, const std::vector<std::pair<int32_t, int32_t>>& cells) {
  FlowFunc::OutOptions options;
  FlowFunc::BalanceConfig& config = *options.MutableBalanceConfig();
  config.SetBalanceWeight({rows, columns, nullptr});
  config.SetDataPos(cells);
  config.SetAffinityPolicy(static_cast<FlowFunc::AffinityPolicy>(policy));
  const std::vector<MessagePtr> messages = to_messages(envelopes);
  return self.use([&](MetaContext& context) { return context.SetMultiOutputs(output, messages, options); });
}

std::pair<int32_t, Envelopes> invoke_closure(const ContextHandle& self, const std::string& key,
                                             const Envelopes& inputs, int32_t timeout) {
  return self.use([&](MetaContext& context) {
    std::vector<MessagePtr> messages;
    const int32_t code = context.RunFlowModel(key.c_str(), to_messages(inputs), messages, timeout);
    Envelopes outputs;
    for (const MessagePtr& message : messages) outputs.push_back(compat::from_function_message(*message));
    return std::pair(code, std::move(outputs));
  });
}

void raise_exception(const ContextHandle& self, int32_t code, uint64_t user_context) {
  self.use([&](MetaContext& context) {
    context.RaiseException(code, user_context);
    return true;
  });
}

std::tuple<bool, int32_t, uint64_t> get_exception(const ContextHandle& self) {
  return self.use([](MetaContext& context) {
    int32_t code = 0;
    uint64_t user_context = 0;
    const bool found = context.GetException(code, user_context);
    return std::tuple(found, code, user_context);
  });
}

std::pair<int32_t, Envelope> dequeue(const QueueHandle& self, int32_t timeout) {
  return self.use([&](FlowMsgQueue& queue) {
    MessagePtr message;
    const int32_t code = queue.Dequeue(message, timeout);
    return std::pair(code, message ? compat::from_function_message(*message) : Envelope());
  });
}

std::pair<int32_t, int32_t> size_and_depth(const QueueHandle& self) {
  return self.use([](FlowMsgQueue& queue) { return std::pair(queue.Size(), queue.Depth()); });
}

}  // namespace

void host_python_functions(ge::dflow::FunctionPp& point, const nb::list& ports, nb::handle start) {
  using Row = std::tuple<std::string, std::vector<size_t>, std::vector<size_t>, bool>;
  compat::HostedFunctions hosted;
  const auto make = [start = hold(start)] { return std::make_shared<PythonInstance>(start); };
  for (const nb::handle row : ports) {
    const auto [name, inputs, outputs, is_stream] = nb::cast<Row>(row);
    const size_t index = hosted.ports.size();
    const auto call = [index](FlowFunc::MetaMultiFunc& instance,
                              const std::shared_ptr<MetaRunContext>& context, const auto& given) {
      return static_cast<PythonInstance&>(instance).call(index, *context, given);
    };
    FlowFunc::Registration function = {.name = name, .owner = nullptr, .make = make};
    if (is_stream) {
      function.on_queues = call;
    } else {
      function.on_messages = call;
    }
    hosted.ports.push_back({name, inputs, outputs, is_stream});
    hosted.functions.push_back(std::move(function));
  }
  compat::host_functions(point, std::move(hosted));
}

void bind_function_context(nb::module_& module) {
  nb::class_<ContextHandle>(module, "Context")
      .def("new_envelope", new_envelope)
      .def("send", send)
      .def("scatter", scatter)
      .def("invoke_closure", invoke_closure)
      .def("raise_exception", raise_exception)
      .def("get_exception", get_exception);
  nb::class_<QueueHandle>(module, "Queue").def("dequeue", dequeue).def("size_and_depth", size_and_depth);
}

}  // namespace hr::python::dataflow
