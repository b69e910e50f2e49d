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
  description.images = data::completed(folder.options, description.images);
  const auto images = std::make_shared<data::ImageSet>(data::find_images_with_any_classes(folder.path),
                                                       model.inputs, description.images, /*threads=*/0);
  options.data = images->samples();
  options.prepare = images->preparation(options.prepare);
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

// For a model of one input whose first axis is open, arrays that have all its axes are batches.
std::optional<DataStream> as_list_of_batches(const Samples& data, const GraphDef& model) {
  const auto* list = std::get_if<std::vector<Tensor>>(&data);
  if (list == nullptr || list->size() < 2 || model.inputs.size() != 1) return std::nullopt;
  const std::vector<Dim> declared = model.inputs[0].shape.value_or(std::vector<Dim>());
  const auto is_batch = [&](const Tensor& tensor) { return tensor.shape().size() == declared.size(); };
  if (declared.empty() || !std::ranges::all_of(*list, is_batch)) return std::nullopt;
  const bool are_alike =
      std::ranges::count(*list, list->front().shape(), &Tensor::shape) == std::ssize(*list);
  if (are_alike && (declared[0].size || declared.size() == 1)) return std::nullopt;
  const auto open = [batches = *list]() -> DataStream::Reader {
    return [batches, next = size_t{0}]() mutable -> std::optional<DataBatch> {
      if (next == batches.size()) return std::nullopt;
      return DataBatch{batches[next++]};
    };
  };
  return DataStream{open, std::ssize(*list)};
}

// For a model of one input, a second array with fewer axes than the first is its labels.
void take_labels_from_pair(const GraphDef& model, QuantizeOptions& options) {
  const auto* list = std::get_if<std::vector<Tensor>>(&options.data.value());
  if (list == nullptr || list->size() != 2 || model.inputs.size() != 1) return;
  const Tensor x = list->front();
  const Tensor y = list->back();
  if (y.shape().size() >= x.shape().size()) return;
  options.data = x;
  options.labels = y;
}

}  // namespace

QuantizeOptions with_data_as_arrays(QuantizeOptions options, GraphDef& model) {
  std::optional<DataSource> source = std::exchange(options.data_source, std::nullopt);
  if (options.data && !options.labels) take_labels_from_pair(model, options);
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
