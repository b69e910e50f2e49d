// Both ends of a node that runs in another process. `headrace._flow.workers` is what lies between them.
#include "flow/workers/workers.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "errors.h"
#include "functions.h"
#include "module.h"
#include "node_options.h"
#include "values.h"

namespace hr::python {
namespace {

using RecordingFields = std::tuple<uint64_t, uint32_t, int64_t>;

nb::object describe_point(const flow::Operator& node);

// In the order of their creation, which default names follow.
nb::object describe_flow(const flow::Wiring& wiring) {
  auto operators = flow::operators_in_order(wiring);
  std::ranges::sort(operators, {}, &flow::Operator::serial);
  const auto place_of = [&](const auto& target) {
    return std::ranges::find(operators, target) - operators.begin();
  };
  const auto ports = [&](const std::vector<flow::Port>& all) {
    nb::list list;
    for (const flow::Port& port : all) list.append(nb::make_tuple(place_of(port.target), port.index));
    return list;
  };
  nb::list nodes;
  nb::list inputs;
  for (const auto& node : operators)
    nodes.append(
        nb::make_tuple(describe_point(*node), from_node_options(node->options), ports(node->inputs)));
  for (const auto& input : wiring.inputs) inputs.append(place_of(input));
  return from_package("_flow.workers.blueprint", "Flow")(nodes, inputs, ports(wiring.outputs),
                                                         wiring.queue_depth);
}

nb::object describe_point(const flow::Operator& node) {
  if (node.is_data()) return nb::none();
  if (const auto* model = std::get_if<Model>(&node.point)) return nb::cast(Model(*model));
  if (const auto* nested = std::get_if<std::shared_ptr<const flow::Wiring>>(&node.point))
    return describe_flow(**nested);
  const FunctionPp::Definition& function = std::get<FunctionPp>(node.point).definition();
  if (const auto* origin = function.origin.find<Reference>()) return nb::borrow(origin->get());
  if (const auto* loaded = function.origin.find<flow::LibraryFunction>())
    return from_package("_flow.workers.blueprint", "Library")(loaded->library, to_str(loaded->name),
                                                              from_attributes(loaded->parameters));
  throw ModelError("its " + function.name +
                   " belongs to this process; build it in the constructor of a class, and place that");
}

// An input's or an answer's. A value that Python cannot read gives the error in place of them all.
template <class Source>
nb::object contents_of(const Source& source) {
  try {
    const nb::object header = source.header ? nb::object(from_header(*source.header)) : nb::none();
    if (source.error) return nb::make_tuple(header, to_exception(source.error));
    nb::list list;
    for (const Message& value : source.values) list.append(from_message(value));
    return nb::make_tuple(header, list);
  } catch (const InputError&) {
    return to_exception(std::current_exception());
  }
}

// `contents` is what `contents_of` gave.
template <class Target>
void fill(Target& target, nb::handle contents) {
  const bool has_header = PyTuple_Check(contents.ptr());
  if (has_header && !contents[0].is_none()) target.header = to_header(nb::cast<nb::tuple>(contents[0]));
  const nb::object values = has_header ? nb::object(contents[1]) : nb::borrow(contents);
  if (!PyList_Check(values.ptr())) {
    target.error = std::make_exception_ptr(PythonError(values));
    return;
  }
  for (const nb::handle value : values) target.values.push_back(adopted(value));
}

class PythonWorker final : public flow::Worker {
 public:
  explicit PythonWorker(nb::handle pool) {
    with_gil(
        [&] { replica_ = hold(checked([&] { return PyObject_CallMethod(pool.ptr(), "join", nullptr); })); });
  }
  ~PythonWorker() override {
    with_gil([&] {
      if (!nb::steal(PyObject_CallMethod(replica_.get(), "close", nullptr)))
        PyErr_WriteUnraisable(replica_.get());
    });
  }

  void run(const std::vector<flow::WorkerInput>& inputs,
           const std::function<void(flow::WorkerAnswer)>& on_answer) override {
    with_gil([&] {
      const InterruptScope sleeps_without_gil({}, without_gil);
      nb::list list;
      for (const flow::WorkerInput& input : inputs) list.append(nb::make_tuple(input.id, contents_of(input)));
      const nb::object answers =
          checked([&] { return PyObject_CallMethod(replica_.get(), "run", "(O)", list.ptr()); });
      while (const nb::object row = checked([&] { return PyIter_Next(answers.ptr()); })) {
        flow::WorkerAnswer answer = {.is_part = nb::cast<bool>(row[0]), .node = to_bytes(nb::object(row[1]))};
        fill(answer, nb::object(row[2]));
        on_answer(std::move(answer));
        collect();
      }
    });
  }

  void abandon() override {
    checked([&] { return PyObject_CallMethod(replica_.get(), "abandon", nullptr); });
  }

 private:
  Reference replica_;
};

flow::WorkerMaker make_pool(const flow::Placement& placement, const flow::WorkerLink& link) {
  Reference pool;
  try {
    with_gil([&] {
      nb::dict options = from_node_options(placement.node.options);
      options["outputs"] = placement.node.outputs;
      options["queue_depth"] = placement.queue_depth;
      pool = hold(from_package("_flow.workers.pool", "WorkerPool")(
          describe_point(placement.node), options, placement.inputs, placement.threads,
          placement.cache_dir.empty() ? nb::none() : nb::cast(placement.cache_dir), placement.key,
          flow::WorkerLink(link)));
    });
  } catch (const PythonInterruption&) {
    throw;
  } catch (const PythonError& error) {
    std::string cause;
    with_gil([&] { cause = to_bytes(nb::str(error.value())); });
    throw ModelError(cause);
  }
  return [pool] { return std::make_shared<PythonWorker>(pool.get()); };
}

nb::list collect_answers(const flow::WorkerFlow& worker, double linger) {
  const auto answers = released([&] { return worker.collect(std::chrono::duration<double>(linger)); });
  nb::list list;
  for (const flow::WorkerAnswer& answer : answers) {
    list.append(nb::make_tuple(answer.is_part, to_str(answer.node), contents_of(answer)));
  }
  return list;
}

void bind_worker_flow(nb::module_& module) {
  nb::class_<flow::WorkerFlow>(module, "WorkerFlow")
      .def("__init__",
           [](flow::WorkerFlow* self, const FlowOperator& node, std::vector<FlowData> inputs,
              int64_t queue_depth, const std::filesystem::path& cache_dir, const std::string& key,
              const std::string& label) {
             new (self) flow::WorkerFlow(node, {std::move(inputs), queue_depth, cache_dir, key}, label);
           })
      .def("record",
           [](const flow::WorkerFlow& worker, const RecordingFields& fields) {
             worker.record(std::make_from_tuple<flow::Recording>(fields));
           })
      .def("start",
           [](const flow::WorkerFlow& worker) {
             const Blocking blocking;
             worker.start();
           })
      .def("accept",
           [](const flow::WorkerFlow& worker, const nb::list& rows) {
             std::vector<flow::WorkerInput> inputs;
             for (const nb::handle row : rows) {
               inputs.push_back({.id = nb::cast<int64_t>(row[0])});
               fill(inputs.back(), nb::object(row[1]));
             }
             worker.accept(std::move(inputs));
           })
      .def("abandon", &flow::WorkerFlow::abandon)
      .def("collect", collect_answers)
      .def("report",
           [](const flow::WorkerFlow& worker) {
             const std::string report = worker.report();
             return nb::bytes(report.data(), report.size());
           })
      .def("stop", [](const flow::WorkerFlow& worker) {
        const Blocking blocking;
        worker.stop();
      });
}

void bind_recipes(nb::module_& module) {
  module.def("recipe_of", [](const Model& model, bool may_use_path) {
    const flow::ModelRecipe recipe = released([&] { return flow::recipe_of(model, may_use_path); });
    const ModelOptions& given = recipe.options;
    const auto text = [](const std::filesystem::path& path) { return to_str(path.native()); };
    return nb::make_tuple(
        text(recipe.path), recipe.digest, nb::bytes(recipe.bytes.data(), recipe.bytes.size()),
        nb::make_tuple(given.threads, text(given.cache_dir), given.key, nb::dict(), given.precision,
                       given.device, given.placement, given.signature, given.dump_level, text(given.dump_dir),
                       given.executor, given.scheduler, given.profiling_mode, given.outputs));
  });
  module.def("model_from", [](const std::filesystem::path& path, const std::string& digest,
                              const nb::bytes& bytes, const ModelOptions& options) {
    return released([&] { return flow::model_from({path, digest, {bytes.c_str(), bytes.size()}, options}); });
  });
}

}  // namespace

void bind_workers(nb::module_& module) {
  flow::set_launcher(make_pool);
  bind_worker_flow(module);
  bind_recipes(module);
  nb::class_<flow::WorkerLink>(module, "WorkerLink")
      .def("another", &flow::WorkerLink::another)
      .def_static("current_recording",
                  [] {
                    const auto [recording, switches, room] = flow::WorkerLink::current_recording();
                    return RecordingFields(recording, switches, room);
                  })
      .def("note", [](const flow::WorkerLink& link, const std::vector<int64_t>& v, const nb::bytes& report) {
        link.note({v.at(0), v.at(1), v.at(2), v.at(3), v.at(4), v.at(5), v.at(6), v.at(7), v.at(8)},
                  {report.c_str(), report.size()});
      });
  module.def("check_cancelled", &InterruptScope::poll);
}

}  // namespace hr::python
