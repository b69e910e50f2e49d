#include "train/feeds/feeds.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/shape.h"
#include "data/classes.h"
#include "data/description.h"
#include "data/image_set.h"
#include "train/feeds/array_feed.h"
#include "train/feeds/stream_feed.h"

namespace hr::train {
namespace {

// The number of samples that are left to train on, if `share` of them are held out.
int64_t count_training_samples(int64_t samples, double share) {
  if (!(share >= 0 && share < 1))
    fail<InputError>("validation is ", share, ", but must be at least 0 and below 1");
  if (share == 0) return samples;
  const int64_t held_out = std::max<int64_t>(std::llround(share * static_cast<double>(samples)), 1);
  if (held_out >= samples) {
    fail<InputError>("a validation of ", share, " leaves nothing of ", count_of(samples, "sample"),
                     " to train on");
  }
  return samples - held_out;
}

const DataStream* stream_in(const GivenData& given) {
  return std::get_if<DataStream>(std::get_if<DataSource>(&given));
}

class FeedMaker {
 public:
  FeedMaker(Session& session, const FitOptions& options, ProcessGroup* group)
      : session_(session), options_(options), group_(group), description_(session.description) {}

  FitFeeds for_fit(const GivenData& given) {
    FitFeeds feeds;
    const double* share = std::get_if<double>(&options_.validation);
    if (const DataStream* stream = stream_in(given)) {
      if (share != nullptr && *share != 0)
        fail<InputError>(
            "a share of batches that come one by one cannot be held out; give other data as validation");
      feeds.training = std::make_unique<StreamFeed>(session_, *stream, augmented(options_.prepare), group_);
    } else {
      feeds = split(rows_of(given, Use::kTraining), share != nullptr ? *share : 0);
    }
    if (const auto* arrays = std::get_if<std::pair<Samples, Samples>>(&options_.validation))
      feeds.validation = whole(*arrays, Use::kValidation);
    if (const auto* source = std::get_if<DataSource>(&options_.validation))
      feeds.validation = whole(*source, Use::kValidation);
    feeds.description = description_;
    return feeds;
  }

  std::unique_ptr<Feed> for_evaluation(const GivenData& given) { return whole(given, Use::kEvaluation); }

 private:
  enum class Use : uint8_t { kTraining, kValidation, kEvaluation };
  struct Rows {
    Dataset data;
    Prepare prepare;
    /// Then the last rows are no fair choice to hold out.
    bool is_sorted_by_class = false;
  };

  std::unique_ptr<Feed> feed_of(const Rows& all, std::vector<int64_t> rows) const {
    return std::make_unique<ArrayFeed>(session_, all.data, std::move(rows), all.prepare, group_);
  }

  Prepare augmented(const Prepare& prepare) const {
    const Prepare& augment = options_.augment;
    if (!prepare || !augment) return prepare ? prepare : augment;
    return [prepare, augment](std::vector<Tensor> batch) { return augment(prepare(std::move(batch))); };
  }

  std::unique_ptr<Feed> whole(const GivenData& given, Use use) {
    if (const DataStream* stream = stream_in(given))
      return std::make_unique<StreamFeed>(session_, *stream, options_.prepare, group_);
    const Rows all = rows_of(given, use);
    return feed_of(all, axis_range(0, all.data.size()));
  }

  // Which rows are held out depends on the seed alone, so it is the same in every call.
  FitFeeds split(const Rows& all, double share) const {
    std::vector<int64_t> rows = axis_range(0, all.data.size());
    const int64_t kept = count_training_samples(all.data.size(), share);
    const Rows varied = {all.data, augmented(all.prepare)};
    if (kept == all.data.size()) return {feed_of(varied, std::move(rows))};
    if (options_.shuffle || all.is_sorted_by_class)
      rows = shuffled(std::move(rows), session_.position.seed, /*round=*/0);
    std::vector<int64_t> held_out(rows.begin() + kept, rows.end());
    rows.resize(kept);
    if (!options_.shuffle) std::ranges::sort(rows);
    return {feed_of(varied, std::move(rows)), feed_of(all, std::move(held_out))};
  }

  Rows rows_of(const GivenData& given, Use use) {
    if (const auto* arrays = std::get_if<std::pair<Samples, Samples>>(&given))
      return {Dataset(session_.model(), arrays->first, arrays->second), options_.prepare};
    const auto& folder = std::get<ImageFolder>(std::get<DataSource>(given));
    const auto images = std::make_shared<data::ImageSet>(
        data::find_images_by_class(folder.path), session_.model().inputs,
        data::completed(folder.options, description_.images), session_.settings().model.threads);
    const data::ImageFiles& files = images->files();
    if (files.classes.empty())
      fail<InputError>(quote(folder.path.native()), " needs a folder of images for each class");
    const std::vector<int64_t> numbers =
        use == Use::kTraining ? adopt_classes(files.classes)
                              : data::numbers_for_measuring(files.classes, description_.classes, scores());
    if (use == Use::kTraining) adopt_image_options(images->options());
    if (use != Use::kEvaluation) images->check_all(options_.shows_progress && session_.rank() == 0);
    const Tensor labels = data::renumbered(Tensor::of(files.labels), numbers);
    return {Dataset(session_.model(), images->samples(), labels), images->preparation(options_.prepare),
            /*is_sorted_by_class=*/true};
  }

  TensorSpec scores() const { return data::scores_of(session_.model()); }

  bool has_trained() const { return session_.position.batches > 0; }

  void adopt_image_options(const ImageOptions& options) {
    const ImageOptions& learnt = description_.images;
    if (has_trained() && !data::normalise_alike(learnt, options)) {
      fail<InputError>(fmt::format(
          "training has begun with a mean of {} and a std of {}; leave them out to go on, or start anew",
          learnt.mean, learnt.deviation));
    }
    description_.images = options;
  }

  // Gives each name's number.
  std::vector<int64_t> adopt_classes(const std::vector<std::string>& names) {
    if (const auto numbers = data::numbers_by_name(names, description_.classes)) return *numbers;
    if (has_trained() && !description_.classes.empty()) {
      fail<InputError>(
          "the trainer has learnt other classes than the folder's; rename its folders, or make a "
          "new trainer with classes=",
          names.size());
    }
    const int64_t count = std::ssize(names);
    const int64_t model_count = data::class_count_of(scores()).value_or(count);
    // Spare scores and other names are a mistake, unless the user has asked for this head or has trained it.
    const bool is_own_head = session_.settings().classes || has_trained();
    if (!is_own_head && count == 1 && model_count > 2)
      fail<InputError>("the folder has only the class ", quote(names[0]),
                       "; give it a folder for each of two or more");
    if (count > model_count || (!is_own_head && std::max<int64_t>(count, 2) < model_count)) {
      fail<InputError>("the folder has ", count, " classes, but the model has ", model_count,
                       "; give the trainer classes=", count, ", for a new last layer");
    }
    if (!is_own_head && !description_.classes.empty()) {
      fail<InputError>("the folder's classes are not the model's; give the trainer classes=", count,
                       ", for a new last layer");
    }
    description_.classes = names;
    return axis_range(0, count);
  }

  Session& session_;
  const FitOptions& options_;
  ProcessGroup* const group_;
  DataDescription description_;
};

}  // namespace

FitFeeds feeds_for_fit(Session& session, const GivenData& data, const FitOptions& options) {
  return FeedMaker(session, options, session.group()).for_fit(data);
}

std::unique_ptr<Feed> feed_for_evaluation(Session& session, const GivenData& data) {
  const FitOptions options;
  return FeedMaker(session, options, /*group=*/nullptr).for_evaluation(data);
}

}  // namespace hr::train
