#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "headrace/trainer.h"
#include "models.h"
#include "module.h"
#include "values.h"

namespace hr::python {
namespace {

std::vector<Tensor> to_tensors(nb::handle arrays) {
  std::vector<Tensor> listed;
  for (const nb::handle array : arrays) listed.push_back(to_tensor(array, "the data"));
  return listed;
}

// From a dict or a list.
Samples to_samples(nb::handle given) {
  if (!PyDict_Check(given.ptr())) return to_tensors(given);
  NamedTensors named;
  for (const auto [name, array] : nb::borrow<nb::dict>(given))
    named[to_bytes(name)] = to_tensor(array, "the data");
  return named;
}

nb::object from_native(const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[to_str(name)] = to_array(tensor, true);
  return arrays;
}

nb::object from_native(const Metrics& metrics) {
  nb::dict numbers;
  for (const auto& [name, number] : metrics) numbers[to_str(name)] = number;
  return numbers;
}

nb::object from_native(const std::vector<Tensor>& tensors) {
  nb::list arrays;
  for (const Tensor& tensor : tensors) arrays.append(to_array(tensor, true));
  return arrays;
}

nb::object from_native(double number) { return nb::float_(number); }
nb::object from_native(int64_t number) { return nb::int_(number); }

// Leaves `target` empty for None.
template <class Result, class Argument>
void take_function(std::function<Result(Argument)>& target, nb::handle function) {
  if (function.is_none()) return;
  target = [held = hold(function)](Argument argument) {
    Result result = {};
    with_gil([&] {
      const nb::object given = from_native(argument),
                       made = checked([&] { return PyObject_CallOneArg(held.get(), given.ptr()); });
      if constexpr (std::is_arithmetic_v<Result>) {
        result = nb::cast<Result>(made);
      } else {
        result = to_tensors(made);
      }
      // Earlier batches would otherwise be kept until `fit` returns.
      collect();
    });
    return result;
  };
}

template <class T>
void take(T& target, nb::handle value) {
  target = nb::cast<T>(value);
}

TrainerOptions to_trainer_options(const nb::dict& given) {
  TrainerOptions options;
  take(options.loss, given["loss"]), take(options.reduction, given["reduction"]),
      take(options.optimizer, given["optimizer"]);
  take(options.trainable, given["trainable"]), take(options.batch_size, given["batch_size"]),
      take(options.seed, given["seed"]);
  take(options.clip_norm, given["clip_norm"]), take(options.accumulate, given["accumulate"]),
      take(options.classes, given["classes"]);
  take(options.lora, given["lora"]), take(options.memory_budget, given["memory_budget"]),
      take(options.model, given["model"]);
  take(options.distributed, given["distributed"]);
  take_function(options.schedule, given["schedule"]);
  return options;
}

nb::list fit(const Trainer& trainer, nb::handle x, nb::handle y, const nb::dict& given) {
  FitOptions options;
  take(options.epochs, given["epochs"]), take(options.shuffle, given["shuffle"]),
      take(options.drop_last, given["drop_last"]);
  take(options.patience, given["patience"]), take(options.shows_progress, given["progress"]);
  take_function(options.prepare, given["prepare"]), take_function(options.on_step, given["on_step"]),
      take_function(options.on_epoch, given["on_epoch"]);
  const nb::object validation = given["validation"];
  if (PyTuple_Check(validation.ptr()))
    options.validation = std::pair(to_samples(validation[0]), to_samples(validation[1]));
  if (!PyTuple_Check(validation.ptr())) options.validation = nb::cast<double>(validation);
  nb::list history;
  for (const Metrics& metrics :
       released([&, x = to_samples(x), y = to_samples(y)] { return trainer.fit(x, y, options); }))
    history.append(from_native(metrics));
  return history;
}

template <auto kMethod>
nb::object on_samples(const Trainer& trainer, nb::handle x, nb::handle y) {
  return from_native(
      released([&, x = to_samples(x), y = to_samples(y)] { return (trainer.*kMethod)(x, y); }));
}

template <auto kMethod>
void on_file(const Trainer& trainer, const std::filesystem::path& path) {
  released([&] { (trainer.*kMethod)(path); });
}

template <class Source>
Trainer open(const Source& source, const nb::dict& given) {
  return released([&, options = to_trainer_options(given)] { return Trainer(source, options); });
}

}  // namespace

void bind_trainers(nb::module_& module) {
  using Betas = std::array<double, 2>;
  nb::class_<SGD>(module, "SGD").def(nb::init<double, double, double>());
  nb::class_<Adam>(module, "Adam").def(nb::init<double, Betas, double, double>());
  nb::class_<AdamW>(module, "AdamW").def(nb::init<double, Betas, double, double>());
  nb::class_<LoRA>(module, "LoRA").def(nb::init<std::vector<std::string>, int64_t, double>());
  module.def("schedule_factor",
             [](std::string kind, int64_t steps, int64_t warmup, double final, int64_t step) {
               return Schedule{std::move(kind), steps, warmup, final}(step);
             });

  nb::class_<Trainer>(module, "Trainer")
      .def_static("from_path", open<std::filesystem::path>)
      .def_static("from_graph", open<Graph>)
      .def("inputs", [](const Trainer& trainer) { return from_specs(trainer.inputs()); })
      .def("outputs", [](const Trainer& trainer) { return from_specs(trainer.outputs()); })
      .def("compile",
           [](const Trainer& trainer, const NamedShapes& shapes) {
             return from_summary(released([&] { return trainer.compile(shapes); }));
           })
      .def("step", on_samples<&Trainer::step>)
      .def("evaluate", on_samples<&Trainer::evaluate>)
      .def("gradients", on_samples<&Trainer::gradients>)
      .def("fit", fit)
      .def("weights",
           [](const Trainer& trainer) { return from_native(released([&] { return trainer.weights(); })); })
      .def("save", on_file<&Trainer::save>)
      .def("restore", on_file<&Trainer::restore>)
      .def("export", on_file<&Trainer::export_model>)
      .def("as_function", &Trainer::as_function)
      .def("stats",
           [](const Trainer& trainer) { return from_stats(released([&] { return trainer.stats(); })); })
      .def("batch_size", &Trainer::batch_size)
      .def("rank", &Trainer::rank)
      .def("ranks", &Trainer::ranks)
      .def("epochs_done",
           [](const Trainer& trainer) { return released([&] { return trainer.epochs_done(); }); });
}

}  // namespace hr::python
