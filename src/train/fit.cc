#include "train/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <optional>

#include "base/fail.h"
#include "base/progress.h"
#include "base/shape.h"
#include "base/thread_pool.h"
#include "train/data_loader.h"
#include "train/step/losses.h"

namespace hr::train {
namespace {

void print_line(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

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

void check_labels_count(const DataLoader& loader, std::string_view purpose) {
  if (!loader.are_all_labels_ignored()) return;
  fail<InputError>("all labels to ", purpose, " on are ", kIgnoredLabel,
                   ", which leaves them out; give some that count");
}

// One call of `fit`. The constructor makes all checks, so bad data changes nothing.
class TrainingLoop {
 public:
  TrainingLoop(Session& session, const Dataset& data, const FitOptions& options)
      : session_(session),
        position_(session.position),
        options_(options),
        epochs_(options.epochs.value_or(session.settings().epochs)),
        shows_progress_(options.shows_progress && session.rank() == 0) {
    if (epochs_ < 0) fail<InputError>("epochs is ", epochs_, ", but must be 0 or more");
    if (options.patience && *options.patience < 1)
      fail<InputError>("patience is ", *options.patience, ", but must be 1 or more");
    split(data);

    epoch_samples_ = training_->size();
    if (options.drop_last) epoch_samples_ -= training_->size() % training_->batch_size();
    if (epoch_samples_ == 0) {
      fail<InputError>("drop_last leaves nothing of ", count_of(training_->size(), "sample"),
                       " in batches of ", training_->batch_size());
    }

    if (validation_) validation_->check(/*drops_last=*/false);
    const ThreadPool::Caller caller(ThreadPool::shared());
    for (const BatchSignature& signature : training_->check(options.drop_last)) session.compile(signature);
    check_labels_count(*training_, "train");
    if (validation_) check_labels_count(*validation_, "validate");

    const bool resumes_epoch =
        position_.samples == epoch_samples_ && position_.samples_done <= epoch_samples_;
    if (!resumes_epoch) start_epoch();
  }

  History run() {
    if (shows_progress_) show_constants();
    if (!options_.patience) session_.forget_best();
    History history;
    for (int64_t epoch = 0; epoch < epochs_ && !is_out_of_patience(); ++epoch) {
      const bool is_complete = train_epoch(epoch);
      if (!is_complete) break;
      history.push_back(end_epoch());
      const Metrics& metrics = history.back();
      if (options_.patience) keep_if_best(metrics.at(validation_ ? "val_loss" : "loss"));
      if (is_stopped_by(options_.on_epoch, metrics)) break;
    }
    if (position_.stale_epochs > 0 && session_.has_best()) session_.restore_best();
    session_.forget_best();
    return history;
  }

  /// Of what all ranks must agree on.
  Digest digest() const {
    Hasher hasher;
    training_->add_to(hasher);
    if (validation_) validation_->add_to(hasher);
    hasher.add(epochs_);
    hasher.add(epoch_samples_);
    hasher.add(options_.shuffle);
    hasher.add(options_.patience.value_or(0));
    return hasher.finish();
  }

 private:
  // Which rows are held out depends on the seed alone, so it is the same in every call.
  void split(const Dataset& data) {
    std::vector<int64_t> rows = axis_range(0, data.size());
    if (const auto* given = std::get_if<std::pair<Samples, Samples>>(&options_.validation)) {
      const Dataset other(session_.model(), given->first, given->second);
      validation_.emplace(session_, other, axis_range(0, other.size()), options_.prepare, session_.group());
    } else if (const int64_t kept =
                   count_training_samples(data.size(), std::get<double>(options_.validation));
               kept < data.size()) {
      if (options_.shuffle) rows = shuffled(rows, position_.seed, /*round=*/0);
      std::vector<int64_t> held_out(rows.begin() + kept, rows.end());
      validation_.emplace(session_, data, std::move(held_out), options_.prepare, session_.group());
      rows.resize(kept);
    }
    training_.emplace(session_, data, std::move(rows), options_.prepare, session_.group());
  }

  // Any rank's callback stops them all.
  template <class Callback, class Argument>
  bool is_stopped_by(const Callback& callback, const Argument& argument) const {
    using Contribution = ProcessGroup::Contribution;
    const auto wants_to_stop = [&] { return callback && callback(argument); };
    if (session_.group() == nullptr) return wants_to_stop();
    const std::vector<Contribution> answers =
        session_.group()->rendezvous(ProcessGroup::Action::kAskToStop,
                                     [&](Contribution& local) { local.count = wants_to_stop() ? 1 : 0; });
    return std::ranges::count(answers, 1, &Contribution::count) > 0;
  }

  void start_epoch() {
    position_.samples = epoch_samples_;
    position_.samples_done = 0;
    position_.loss_so_far = 0;
    position_.ignored_so_far = 0;
  }

  // Returns false if a callback has stopped it. `epoch` counts from the start of this call.
  bool train_epoch(int64_t epoch) {
    std::vector<int64_t> order = training_->rows();
    if (options_.shuffle) order = shuffled(std::move(order), position_.seed, /*round=*/position_.epochs + 1);
    while (position_.samples_done < epoch_samples_) {
      const StepResult step =
          session_.step([&] { return training_->batch_at(order, position_.samples_done); });
      const double valid_samples = static_cast<double>(step.samples) - step.ignored_samples;
      position_.samples_done += step.samples;
      position_.ignored_so_far += step.ignored_samples;
      position_.loss_so_far += session_.settings().sums_losses() ? step.loss : step.loss * valid_samples;
      if (shows_progress_) show_step(epoch, step);
      if (is_stopped_by(options_.on_step, step.loss)) return false;
    }
    return true;
  }

  Metrics end_epoch() {
    session_.flush();
    double loss = position_.loss_so_far;
    const double valid_samples = static_cast<double>(epoch_samples_) - position_.ignored_so_far;
    if (!session_.settings().sums_losses() && valid_samples > 0) loss /= valid_samples;
    Metrics metrics = {{"loss", loss}};
    if (validation_) {
      for (const auto& [name, value] : validation_->evaluate()) metrics["val_" + name] = value;
    }
    ++position_.epochs;
    start_epoch();

    if (shows_progress_) show_epoch(metrics);
    if (validation_ && !std::isfinite(metrics.at("val_loss"))) {
      fail<Error>("the validation loss is not finite after epoch ", position_.epochs,
                  ", so training stops; check the validation data, or lower the rate");
    }
    return metrics;
  }

  void keep_if_best(double loss) {
    if (session_.has_best() && loss >= position_.best_loss) {
      ++position_.stale_epochs;
      return;
    }
    session_.forget_best();
    session_.keep_as_best();
    position_.best_loss = loss;
  }

  bool is_out_of_patience() const {
    return options_.patience && position_.stale_epochs >= *options_.patience;
  }

  void show_constants() const {
    constexpr size_t kMaxNames = 20;
    const Network& network = session_.network();
    if (!network.constants().empty()) print_line(network.describe_constants(kMaxNames));
  }

  void show_step(int64_t epoch, const StepResult& step) {
    samples_shown_ += step.samples;
    const double share_of_epoch =
        static_cast<double>(position_.samples_done) / static_cast<double>(epoch_samples_);
    const double share_done = (static_cast<double>(epoch) + share_of_epoch) / static_cast<double>(epochs_);
    bar_.show(samples_shown_, share_done,
              fmt::format(", epoch {}/{}, loss {:.4g}", epoch + 1, epochs_, step.loss));
  }

  void show_epoch(const Metrics& metrics) {
    std::string line = join("epoch ", position_.epochs, ":");
    for (const auto& [name, value] : metrics) line += fmt::format(" {} {:.4g}", printable(name), value);
    bar_.hide();
    print_line(line);
  }

  Session& session_;
  Position& position_;
  const FitOptions& options_;
  const int64_t epochs_;
  const bool shows_progress_;
  std::optional<DataLoader> training_;
  std::optional<DataLoader> validation_;
  /// Without those that `drop_last` leaves out.
  int64_t epoch_samples_ = 0;
  int64_t samples_shown_ = 0;
  Progress bar_{"samples"};
};

}  // namespace

History fit(Session& session, const Dataset& data, const FitOptions& options) {
  if (session.group() == nullptr) return TrainingLoop(session, data, options).run();
  // It is made within the rendezvous, so that one rank's bad data is an error on all.
  std::optional<TrainingLoop> loop;
  session.group()->rendezvous(ProcessGroup::Action::kFit, [&](ProcessGroup::Contribution& local) {
    loop.emplace(session, data, options);
    local.digest = loop->digest();
  });
  return loop->run();
}

Metrics evaluate(Session& session, const Dataset& data) {
  const DataLoader::Prepare no_preparation;
  DataLoader loader(session, data, axis_range(0, data.size()), no_preparation, /*group=*/nullptr);
  loader.check(/*drops_last=*/false);
  return loader.evaluate();
}

}  // namespace hr::train
