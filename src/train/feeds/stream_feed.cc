#include "train/feeds/stream_feed.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "data/batches.h"

namespace hr::train {

static constexpr std::string_view kWeightOf = "weight of ";

static bool is_lone_number(const Samples& targets) {
  const auto* list = std::get_if<std::vector<Tensor>>(&targets);
  const Tensor* first = list != nullptr && !list->empty() ? list->data() : std::get_if<Tensor>(&targets);
  return first != nullptr && first->shape().empty();
}

StreamFeed::StreamFeed(Session& session, DataStream stream, Prepare prepare, ProcessGroup* group)
    : session_(session), stream_(std::move(stream)), prepare_(std::move(prepare)), group_(group) {
  if (!stream_.open) fail<InputError>("the DataStream has no function that opens it");
}

void StreamFeed::check_for_training(const FitOptions& options) {
  if (options.drop_last)
    fail<InputError>("drop_last is for arrays and folders; set it where the batches are made");
}

void StreamFeed::begin_epoch() {
  reader_ = nullptr;
  batches_read_ = 0;
}

void StreamFeed::rethrow_at_batch() const { rethrow_at(join("batch ", batches_read_)); }

std::optional<Dataset> StreamFeed::next_batch() {
  if (!reader_) reader_ = stream_.open();
  std::optional<DataBatch> given = reader_();
  if (!given && batches_read_ == 0)
    fail<InputError>(
        "the data has no batches; if it can be read only once, give a function that makes it anew");
  if (!given) return std::nullopt;
  ++batches_read_;
  try {
    const DataBatch batch = data::with_targets_apart(std::move(*given), session_.model());
    if (!batch.y) {
      fail<InputError>(R"(it has no targets. A batch is (x, y), or a dict with numbers under "labels"; )",
                       "whole arrays go in as two arguments");
    }
    if (is_lone_number(*batch.y))
      fail<InputError>("it is one sample; group the samples into batches, as a DataLoader does");
    Dataset dataset(session_.model(), batch.x, *batch.y);
    if (prepare_) dataset.inputs = prepare_(std::move(dataset.inputs));
    return dataset;
  } catch (const InputError&) {
    rethrow_at_batch();
  }
}

std::optional<Dataset> StreamFeed::next_batch_on_all_ranks() {
  using Contribution = ProcessGroup::Contribution;
  if (group_ == nullptr) return next_batch();
  std::optional<Dataset> batch;
  const std::vector<Contribution> answers =
      group_->rendezvous(ProcessGroup::Action::kReadBatch, [&](Contribution& local) {
        batch = next_batch();
        local.count = batch ? 1 : 0;
      });
  if (std::ranges::count(answers, answers[0].count, &Contribution::count) != std::ssize(answers))
    fail<InputError>(
        "the ranks have different numbers of batches; give each as many, as a DistributedSampler does");
  return batch;
}

std::optional<StepResult> StreamFeed::step() {
  std::optional<Dataset> batch = next_batch_on_all_ranks();
  if (!batch) return std::nullopt;
  try {
    return session_.step([&] { return batch; });
  } catch (const InputError&) {
    rethrow_at_batch();
  }
}

std::optional<double> StreamFeed::share_of_epoch() const {
  if (stream_.batches.value_or(0) < batches_read_) return std::nullopt;
  return static_cast<double>(batches_read_) / static_cast<double>(stream_.batches.value());
}

void StreamFeed::add_weighted_metrics(const Dataset& batch, Metrics& sums) {
  const BatchSignature signature = session_.signature_of(batch);
  Dataset conformed = batch;
  session_.conform_targets(conformed, signature);
  const LossCounts counts = LossCounts::of(conformed, signature.targets, session_.model().outputs.size());

  Metrics weights = {{"loss", session_.settings().sums_losses() ? 1 : counts.valid_terms()}};
  for (const Target& target : signature.targets) {
    if (target.has_accuracy())
      weights[session_.accuracy_name(target, signature)] =
          static_cast<double>(counts.outputs[target.output].valid_terms);
  }
  for (const auto& [name, value] : session_.evaluate(batch, counts)) {
    sums[name] += value * weights.at(name);
    sums[join(kWeightOf, name)] += weights.at(name);
  }
}

Metrics StreamFeed::evaluate() {
  const Metrics sums = sum_over_ranks(group_, [&] {
    begin_epoch();
    Metrics local;
    while (const std::optional<Dataset> batch = next_batch()) {
      try {
        add_weighted_metrics(*batch, local);
      } catch (const InputError&) {
        rethrow_at_batch();
      }
    }
    return local;
  });
  Metrics metrics;
  for (const auto& [name, sum] : sums) {
    if (name.starts_with(kWeightOf)) continue;
    const bool is_mean = name != "loss" || !session_.settings().sums_losses();
    metrics[name] = is_mean ? sum / std::max(sums.at(join(kWeightOf, name)), 1.0) : sum;
  }
  return metrics;
}

}  // namespace hr::train
