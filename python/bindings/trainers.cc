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
#include "samples.h"
#include "values.h"

namespace hr::python {
namespace {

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

// Empty for None.
template <class Result, class Argument>
std::function<Result(Argument)> to_callback(nb::handle function) {
  if (function.is_none()) return {};
  return [held = hold(function)](Argument argument) {
    Result result = {};
    with_gil([&] {
      const nb::object given = from_native(argument);
      const nb::object returned = checked([&] { return PyObject_CallOneArg(held.get(), given.ptr()); });
      if constexpr (std::is_arithmetic_v<Result>) {
        result = nb::cast<Result>(returned);
      } else {
        result = to_tensors(returned);
      }
      // Earlier batches would otherwise be kept until `fit` returns.
      collect();
    });
    return result;
  };
}

template <class T>
void read_option(T& option, nb::handle value) {
  option = nb::cast<T>(value);
}

TrainerOptions to_trainer_options(const nb::dict& given) {
  TrainerOptions options;
  read_option(options.loss, given["loss"]);
  read_option(options.reduction, given["reduction"]);
  read_option(options.optimizer, given["optimizer"]);
  read_option(options.trainable, given["trainable"]);
  read_option(options.batch_size, given["batch_size"]);
  read_option(options.seed, given["seed"]);
  read_option(options.clip_norm, given["clip_norm"]);
  read_option(options.accumulate, given["accumulate"]);
  read_option(options.classes, given["classes"]);
  read_option(options.lora, given["lora"]);
  read_option(options.memory_budget, given["memory_budget"]);
  read_option(options.model, given["model"]);
  read_option(options.distributed, given["distributed"]);
  options.schedule = to_callback<double, int64_t>(given["schedule"]);
  return options;
}

FitOptions to_fit_options(const nb::dict& given) {
  FitOptions options;
  read_option(options.epochs, given["epochs"]);
  read_option(options.shuffle, given["shuffle"]);
  read_option(options.drop_last, given["drop_last"]);
  read_option(options.patience, given["patience"]);
  read_option(options.shows_progress, given["progress"]);
  options.prepare = to_callback<std::vector<Tensor>, std::vector<Tensor>>(given["prepare"]);
  options.on_step = to_callback<bool, double>(given["on_step"]);
  options.on_epoch = to_callback<bool, const Metrics&>(given["on_epoch"]);
  const nb::object validation = given["validation"];
  if (PyTuple_Check(validation.ptr())) {
    options.validation = std::pair(to_samples(validation[0]), to_samples(validation[1]));
  } else {
    options.validation = nb::cast<double>(validation);
  }
  return options;
}

nb::list fit(const Trainer& trainer, nb::handle x, nb::handle y, const nb::dict& given) {
  const FitOptions options = to_fit_options(given);
  const History epochs =
      released([&, x = to_samples(x), y = to_samples(y)] { return trainer.fit(x, y, options); });
  nb::list history;
  for (const Metrics& metrics : epochs) history.append(from_native(metrics));
  return history;
}

template <auto kMethod>
nb::object call_with_samples(const Trainer& trainer, nb::handle x, nb::handle y) {
  return from_native(
      released([&, x = to_samples(x), y = to_samples(y)] { return (trainer.*kMethod)(x, y); }));
}

template <auto kMethod>
void call_with_path(const Trainer& trainer, const std::filesystem::path& path) {
  released([&] { (trainer.*kMethod)(path); });
}

template <class Source>
Trainer make_trainer(const Source& source, const nb::dict& given) {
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
      .def_static("from_path", make_trainer<std::filesystem::path>)
      .def_static("from_graph", make_trainer<Graph>)
      .def("inputs", [](const Trainer& trainer) { return from_specs(trainer.inputs()); })
      .def("outputs", [](const Trainer& trainer) { return from_specs(trainer.outputs()); })
      .def("compile",
           [](const Trainer& trainer, const NamedShapes& shapes) {
             return from_summary(released([&] { return trainer.compile(shapes); }));
           })
      .def("step", call_with_samples<&Trainer::step>)
      .def("evaluate", call_with_samples<&Trainer::evaluate>)
      .def("gradients", call_with_samples<&Trainer::gradients>)
      .def("fit", fit)
      .def("weights",
           [](const Trainer& trainer) { return from_native(released([&] { return trainer.weights(); })); })
      .def("save", call_with_path<&Trainer::save>)
      .def("restore", call_with_path<&Trainer::restore>)
      .def("export", call_with_path<&Trainer::export_model>)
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
