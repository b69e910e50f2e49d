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
      const nb::object returned =
          checked([&] { return PyObject_CallFunctionObjArgs(held.get(), given.ptr(), nullptr); });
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

std::pair<Samples, Samples> to_pair(nb::handle data) { return {to_samples(data[0]), to_samples(data[1])}; }

FitOptions to_fit_options(const nb::dict& given) {
  FitOptions options;
  read_option(options.epochs, given["epochs"]);
  read_option(options.shuffle, given["shuffle"]);
  read_option(options.drop_last, given["drop_last"]);
  read_option(options.patience, given["patience"]);
  read_option(options.shows_progress, given["progress"]);
  options.prepare = to_callback<std::vector<Tensor>, std::vector<Tensor>>(given["prepare"]);
  options.augment = to_callback<std::vector<Tensor>, std::vector<Tensor>>(given["augment"]);
  options.on_step = to_callback<bool, double>(given["on_step"]);
  options.on_epoch = to_callback<bool, const Metrics&>(given["on_epoch"]);
  const nb::object validation = given["validation"];
  if (PyFloat_Check(validation.ptr())) {
    options.validation = nb::cast<double>(validation);
  } else if (PyTuple_Check(validation.ptr())) {
    options.validation = to_pair(validation);
  } else {
    options.validation = to_data_source(validation);
  }
  return options;
}

// `data` is a tuple of samples and targets, or else a source. `call` takes those two, or that one.
template <class Call>
auto released_with_data(nb::handle data, const Call& call) {
  if (PyTuple_Check(data.ptr()))
    return released([&, pair = to_pair(data)] { return call(pair.first, pair.second); });
  return released([&, source = to_data_source(data)] { return call(source); });
}

nb::object evaluate(const Trainer& trainer, nb::handle data) {
  return from_native(
      released_with_data(data, [&](const auto&... parts) { return trainer.evaluate(parts...); }));
}

void export_model(const Trainer& trainer, const std::filesystem::path& path, nb::handle classes,
                  nb::handle images) {
  DataDescription description = {.images = to_image_options(images)};
  for (const nb::handle name : classes) description.classes.push_back(to_bytes(name));
  released([&] { trainer.export_model(path, description); });
}

nb::list class_names(const Trainer& trainer) {
  const DataDescription description = released([&] { return trainer.description(); });
  nb::list names;
  for (const std::string& name : description.classes) names.append(to_str(name));
  return names;
}

nb::list fit(const Trainer& trainer, nb::handle data, const nb::dict& given) {
  const FitOptions options = to_fit_options(given);
  const History epochs =
      released_with_data(data, [&](const auto&... parts) { return trainer.fit(parts..., options); });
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
      .def("evaluate", evaluate)
      .def("gradients", call_with_samples<&Trainer::gradients>)
      .def("fit", fit)
      .def("weights",
           [](const Trainer& trainer) { return from_native(released([&] { return trainer.weights(); })); })
      .def("save", call_with_path<&Trainer::save>)
      .def("restore", call_with_path<&Trainer::restore>)
      .def("export", export_model)
      .def("class_names", class_names)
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
