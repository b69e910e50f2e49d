#include "runs.h"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "errors.h"
#include "headrace/error.h"
#include "values.h"

namespace hr::python {
namespace {

Datum to_input(nb::handle value, const std::string& name, bool is_sequence, bool copies) {
  Datum datum = to_datum(value, is_sequence, "input \"" + name + "\"");
  // The engine does not copy a read-only tensor again.
  const auto prepare = [&](Tensor& tensor) {
    if (copies) tensor = tensor.clone().read_only();
    if (!tensor.is_on_host()) tensor = tensor.read_only();
  };
  if (auto* tensor = std::get_if<Tensor>(&datum)) prepare(*tensor);
  if (auto* sequence = std::get_if<std::vector<Tensor>>(&datum)) std::ranges::for_each(*sequence, prepare);
  return datum;
}

NamedData to_inputs(const Model& model, const nb::dict& given, bool copies) {
  NamedData inputs;
  std::set<std::string_view> sequences;
  for (const TensorSpec& spec : model.inputs()) {
    if (spec.is_sequence) sequences.insert(spec.name);
  }
  for (const auto [key, value] : given) {
    const std::string name = to_bytes(nb::str(key));
    inputs.emplace(name, to_input(value, name, sequences.contains(name), copies));
  }
  return inputs;
}

std::vector<Datum> to_inputs(const Model& model, const nb::sequence& given, bool copies) {
  std::vector<Datum> inputs;
  size_t next = 0;
  for (const nb::handle value : given) {
    while (model.is_frozen(next)) ++next;
    if (next == model.inputs().size()) {
      // A surplus value is only counted, for the error that follows.
      inputs.emplace_back();
      continue;
    }
    const TensorSpec& spec = model.inputs()[next];
    inputs.push_back(to_input(value, spec.name, spec.is_sequence, copies));
    ++next;
  }
  return inputs;
}

std::vector<Tensor> to_buffers(const nb::sequence& arrays) {
  std::vector<Tensor> buffers;
  for (const nb::handle array : arrays) buffers.push_back(to_writable_tensor(array));
  return buffers;
}

nb::list from_outputs(const std::vector<Datum>& outputs) {
  nb::list list;
  for (const Datum& output : outputs) list.append(from_datum(output, /*writable=*/true));
  return list;
}

template <class Given>
nb::list run(const Model& model, const Given& given, const nb::sequence& outputs) {
  auto inputs = to_inputs(model, given, /*copies=*/false);
  std::vector<Tensor> buffers = to_buffers(outputs);
  const std::vector<Datum> results = released([&] {
    // Dropped in here, so that `released` lets go of their arrays before this call returns.
    auto taken = std::move(inputs);
    return model.run_any(std::move(taken), buffers);
  });
  return from_outputs(results);
}

/// Any thread may set it, to end the runs that were given it.
struct StopFlag {
  std::atomic<bool> is_set = false;

  void check() const {
    if (is_set) throw Error("the run was told to terminate");
  }
};

// Gives only the outputs at the places `chosen`, which spares making Python's objects for the others.
nb::list run_chosen(const Model& model, const nb::dict& given, const nb::sequence& outputs,
                    const nb::tuple& chosen, const StopFlag* stop) {
  NamedData inputs = to_inputs(model, given, /*copies=*/false);
  std::vector<Tensor> buffers = to_buffers(outputs);
  const std::vector<Datum> results = released([&] {
    const NamedData taken = std::move(inputs);
    if (stop == nullptr) return model.run_any(taken, buffers);
    stop->check();
    const InterruptScope scope([stop] { stop->check(); });
    return model.run_any(taken, buffers);
  });
  nb::list list;
  for (const nb::handle place : chosen)
    list.append(from_datum(results.at(nb::cast<size_t>(place)), /*writable=*/true));
  return list;
}

// `finish` takes the outputs and the error, one of which is None.
template <class Given>
Future launch(const Model& model, const Given& given, const nb::sequence& outputs,
              std::optional<Stream> stream, bool copies, nb::handle finish) {
  const Blocking blocking;
  const auto callback = [finish = hold(finish)](const Future& done) {
    with_gil([&] {
      const nb::object error = done.error() ? to_exception(done.error()) : nb::none();
      const nb::object values = done.error() ? nb::none() : nb::object(from_outputs(done.get_any()));
      checked([&] { return PyObject_CallFunctionObjArgs(finish.get(), values.ptr(), error.ptr(), nullptr); });
      collect();
    });
  };
  return model.run_any_async(
      to_inputs(model, given, copies),
      {.stream = std::move(stream), .outputs = to_buffers(outputs), .callback = callback});
}

template <class Waited>
void synchronize(const Waited& waited, std::optional<double> seconds) {
  const Blocking blocking;
  waited.synchronize(to_timeout(seconds));
}

// Raises the run's error, if any, which its stream then no longer reports.
void raise_error_of(const Future& future) {
  const Blocking blocking;
  future.get_any();
}

}  // namespace

void bind_runs(nb::module_& module, nb::class_<Model>& model_class) {
  nb::class_<Event>(module, "Event")
      .def("is_done", &Event::is_done)
      .def("synchronize", synchronize<Event>, nb::arg().none());
  nb::class_<Future>(module, "Future").def("get", raise_error_of);
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<>())
      .def("record", &Stream::record)
      .def("wait", &Stream::wait)
      .def("synchronize", synchronize<Stream>, nb::arg().none());
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const StopFlag& flag) { return flag.is_set.load(); },
          [](StopFlag& flag, bool is_set) { flag.is_set = is_set; });
  model_class.def("run_chosen", run_chosen, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  model_class.def("run_named", run<nb::dict>)
      .def("run_listed", run<nb::sequence>)
      .def("launch_named", launch<nb::dict>, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("launch_listed", launch<nb::sequence>, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg());
}

}  // namespace hr::python
