#include "quantise/data/sources.h"

#include <memory>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "data/classes.h"
#include "data/description.h"
#include "data/image_set.h"
#include "quantise/data/reservoir.h"

namespace hr::quantise {
namespace {

void take_folder(const ImageFolder& folder, GraphDef& model, QuantizeOptions& options) {
  DataDescription description = data::description_of(model);
  const auto images =
      std::make_shared<data::ImageSet>(folder, model.inputs, description.images, /*threads=*/0);
  options.data = images->samples();
  options.prepare = images->preparation(options.prepare);
  description.images = data::completed(folder.options, description.images);
  data::set_description(model, description);

  const data::ImageFiles& files = images->files();
  if (files.classes.empty()) return;
  try {
    const auto numbers =
        data::numbers_for_measuring(files.classes, description.classes, data::scores_of(model));
    options.labels = data::renumbered(Tensor::of(files.labels), numbers);
  } catch (const InputError& error) {
    log(LogLevel::kWarning, join(error.what(), ", so its labels are left out"));
  }
}

// For a model of one input, arrays that have all its axes and differ in shape can only be batches.
std::optional<DataStream> as_list_of_batches(const Samples& data, const GraphDef& model) {
  const auto* list = std::get_if<std::vector<Tensor>>(&data);
  if (list == nullptr || list->empty() || model.inputs.size() != 1 || !model.inputs[0].shape)
    return std::nullopt;
  const Shape& first = list->front().shape();
  const bool are_alike = std::ranges::count(*list, first, &Tensor::shape) == std::ssize(*list);
  if (are_alike || first.size() != model.inputs[0].shape->size()) return std::nullopt;
  const auto open = [batches = *list]() -> DataStream::Reader {
    return [batches, next = size_t{0}]() mutable -> std::optional<DataBatch> {
      if (next == batches.size()) return std::nullopt;
      return DataBatch{batches[next++]};
    };
  };
  return DataStream{open, std::ssize(*list)};
}

}  // namespace

QuantizeOptions with_data_as_arrays(QuantizeOptions options, GraphDef& model) {
  std::optional<DataSource> source = std::exchange(options.data_source, std::nullopt);
  if (options.data && !options.labels && !options.prepare) source = as_list_of_batches(*options.data, model);
  if (!source) return options;
  if (model.inputs.empty()) fail<InputError>("the model has no inputs, so it takes no data");
  if (const auto* folder = std::get_if<ImageFolder>(&*source)) {
    take_folder(*folder, model, options);
    return options;
  }
  DataBatch chosen = choose_samples(std::get<DataStream>(*source), model, options.shows_progress);
  options.data = std::move(chosen.x);
  options.labels = std::move(chosen.y);
  return options;
}

}  // namespace hr::quantise
