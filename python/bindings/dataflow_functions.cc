// Python objects as DataFlow functions, and the messages and the context that they see.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <thread>

#include "compat/hosted.h"
#include "headrace/error.h"
#include "module.h"
#include "values.h"

namespace hr::python {
namespace {

using namespace FlowFunc;
using compat::Envelope;
using compat::Envelopes;
using compat::kUserBytes;
using Msg = std::shared_ptr<FlowMsg>;

// Python may keep it after its graph has gone.
template <class Target>
struct Borrowed {
  Target* target;
  std::weak_ptr<void> life;

  template <class Action>
  auto use(const Action& action) const {
    std::optional<decltype(action(*target))> result;
    without_gil([&] {
      if (const std::shared_ptr<void> alive = life.lock()) result.emplace(action(*target));
    });
    if (!result) throw Error("this function's FlowGraph has ended");
    return std::move(*result);
  }
};
using Context = Borrowed<MetaContext>;
using Queue = Borrowed<FlowMsgQueue>;

class PythonObject final : public MetaMultiFunc {
 public:
  explicit PythonObject(Reference make) : make_(std::move(make)) {}
  // Calls from Python's own threads end promptly, since the flow is cancelled by now.
  ~PythonObject() override {
    for (const std::weak_ptr<void> watched = std::exchange(life_, nullptr); !watched.expired();)
      std::this_thread::yield();
  }

  int32_t Init(const std::shared_ptr<MetaParams>& params) override {
    with_gil([&] {
      object_ = hold(checked([&] {
        return PyObject_CallFunction(make_.get(), "iii", params->GetRunningDeviceId(),
                                     params->GetRunningInstanceId(), params->GetRunningInstanceNum());
      }));
    });
    return FLOW_FUNC_SUCCESS;
  }

  template <class Input>
  int32_t call(size_t function, MetaRunContext& context,
               const std::vector<std::shared_ptr<Input>>& inputs) const {
    int32_t code = 0;
    with_gil([&] {
      const InterruptScope sleeps_without_gil({}, without_gil);
      nb::list list;
      for (const auto& input : inputs) list.append(lent(*input));
      const nb::tuple arguments =
          nb::make_tuple(function, Context{static_cast<MetaContext*>(&context), life_}, list);
      code = nb::cast<int32_t>(checked([&] { return PyObject_CallObject(object_.get(), arguments.ptr()); }));
      collect();
    });
    return code;
  }

 private:
  static Envelope lent(FlowMsg& message) { return compat::unwrapped(message); }
  Queue lent(FlowMsgQueue& queue) const { return {&queue, life_}; }

  Reference make_, object_;
  std::shared_ptr<void> life_ = std::make_shared<char>();
};

std::pair<int32_t, Envelopes> invoke(MetaContext& context, const std::string& key, const Envelopes& given,
                                     int32_t timeout) {
  std::vector<Msg> inputs, outputs;
  for (const Envelope& input : given) inputs.push_back(compat::wrapped(input));
  std::pair<int32_t, Envelopes> result = {context.RunFlowModel(key.c_str(), inputs, outputs, timeout), {}};
  for (const Msg& output : outputs) result.second.push_back(compat::unwrapped(*output));
  return result;
}

template <class T>
void bind_info(nb::class_<Envelope>& type, const char* name, T (ge::DataFlowInfo::*get)() const,
               void (ge::DataFlowInfo::*set)(T)) {
  type.def_prop_rw(
      name, [get](const Envelope& self) { return (self.info.*get)(); },
      [set](Envelope& self, T value) { (self.info.*set)(value); });
}

void bind_envelope(nb::module_& module) {
  using Info = ge::DataFlowInfo;
  nb::class_<Envelope> type(module, "Envelope");
  bind_info(type, "start_time", &Info::GetStartTime, &Info::SetStartTime);
  bind_info(type, "end_time", &Info::GetEndTime, &Info::SetEndTime);
  bind_info(type, "flow_flags", &Info::GetFlowFlags, &Info::SetFlowFlags);
  bind_info(type, "transaction_id", &Info::GetTransactionId, &Info::SetTransactionId);
  type.def(nb::init<>())
      .def_rw("type", &Envelope::type)
      .def_rw("code", &Envelope::code)
      .def_rw("route_label", &Envelope::route_label)
      .def_rw("is_array", &Envelope::is_array)
      .def_prop_ro("is_raw", [](const Envelope& self) { return self.body == Envelope::kRaw; })
      .def_prop_ro("batch",
                   [](const Envelope& self) {
                     return std::pair(self.info.GetBatchIds(), self.info.GetPaddingCount());
                   })
      .def_prop_rw(
          "user_data",
          [](const Envelope& self) {
            char bytes[kUserBytes];
            return self.info.GetUserData(bytes, kUserBytes), nb::bytes(bytes, kUserBytes);
          },
          [](Envelope& self, const nb::bytes& bytes) { self.info.SetUserData(bytes.c_str(), bytes.size()); })
      .def("blank", [](const Envelope& self) { return Envelope{self.info}; })
      .def("arrays", [](const Envelope& self, bool writable) { return from_datum(self.tensors, writable); })
      .def("fill",
           [](Envelope& self, nb::handle array, bool is_raw) {
             self.tensors = {to_tensor(array, "the message")},
             self.body = is_raw ? Envelope::kRaw : Envelope::kTensor;
           })
      .def("fill_list", [](Envelope& self, const nb::list& arrays) {
        self.tensors = std::get<std::vector<hr::Tensor>>(to_datum(arrays, true, "the message")),
        self.body = Envelope::kList;
      });
}

}  // namespace

void host_python_functions(ge::dflow::FunctionPp& point, const nb::list& ports, nb::handle make) {
  compat::HostedFunctions hosted;
  const auto maker = [make = hold(make)] { return std::make_shared<PythonObject>(make); };
  for (const nb::handle row : ports) {
    const auto [name, inputs, outputs, is_stream] =
        nb::cast<std::tuple<std::string, std::vector<size_t>, std::vector<size_t>, bool>>(row);
    const auto call = [index = hosted.ports.size()](MetaMultiFunc& object,
                                                    const std::shared_ptr<MetaRunContext>& context,
                                                    const auto& given) {
      return static_cast<PythonObject&>(object).call(index, *context, given);
    };
    hosted.ports.push_back({name, inputs, outputs, is_stream});
    Registration& function = hosted.functions.emplace_back(Registration{name, nullptr, maker});
    is_stream ? void(function.on_queues = call) : void(function.on_messages = call);
  }
  compat::host_functions(point, std::move(hosted));
}

void bind_dataflow_functions(nb::module_& module) {
  bind_envelope(module);
  nb::class_<Context>(module, "GeContext")
      .def("blank",
           [](const Context& self) {
             return self.use(
                 [](MetaContext& context) { return compat::unwrapped(*context.AllocEmptyDataMsg({})); });
           })
      .def("send",
           [](const Context& self, uint32_t output, const Envelope& message) {
             return self.use(
                 [&](MetaContext& context) { return context.SetOutput(output, compat::wrapped(message)); });
           })
      .def("scatter",
           [](const Context& self, uint32_t output, const Envelopes& given, int32_t rows, int32_t columns,
              int policy, const std::vector<std::pair<int32_t, int32_t>>& cells) {
             OutOptions options;
             BalanceConfig& config = *options.MutableBalanceConfig();
             config.SetBalanceWeight({rows, columns, nullptr}), config.SetDataPos(cells);
             config.SetAffinityPolicy(static_cast<AffinityPolicy>(policy));
             std::vector<Msg> messages;
             for (const Envelope& each : given) messages.push_back(compat::wrapped(each));
             return self.use(
                 [&](MetaContext& context) { return context.SetMultiOutputs(output, messages, options); });
           })
      .def("invoke",
           [](const Context& self, const std::string& key, const Envelopes& inputs, int32_t timeout) {
             return self.use([&](MetaContext& context) { return invoke(context, key, inputs, timeout); });
           })
      .def("raise_exception",
           [](const Context& self, int32_t code, uint64_t id) {
             self.use([&](MetaContext& context) { return context.RaiseException(code, id), 0; });
           })
      .def("exception", [](const Context& self) {
        return self.use([](MetaContext& context) {
          std::tuple<bool, int32_t, uint64_t> found;
          return std::get<0>(found) = context.GetException(std::get<1>(found), std::get<2>(found)), found;
        });
      });
  nb::class_<Queue>(module, "GeQueue")
      .def("take",
           [](const Queue& self, int32_t timeout) {
             return self.use([&](FlowMsgQueue& queue) {
               Msg message;
               const int32_t code = queue.Dequeue(message, timeout);
               return std::pair(code, message ? compat::unwrapped(*message) : Envelope());
             });
           })
      .def("size_and_depth", [](const Queue& self) {
        return self.use([](FlowMsgQueue& queue) { return std::pair(queue.Size(), queue.Depth()); });
      });
}

}  // namespace hr::python
