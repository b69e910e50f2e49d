#include "train/fit.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <optional>

#include "base/fail.h"
#include "base/progress.h"
#include "train/step/losses.h"

namespace hr::train {
namespace {

void print_line(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

void check_labels_count(const Feed& feed, std::string_view purpose) {
  if (!feed.are_all_labels_ignored()) return;
  fail<InputError>("all labels to ", purpose, " on are ", kIgnoredLabel,
                   ", which leaves them out; give some that count");
}

// One call of `fit`. The constructor makes all checks, so bad data changes nothing.
class TrainingLoop {
 public:
  TrainingLoop(Session& session, const GivenData& data, const FitOptions& options)
      : session_(session),
        position_(session.position),
        options_(options),
        epochs_(options.epochs.value_or(session.settings().epochs)),
        shows_progress_(options.shows_progress && session.rank() == 0) {
    if (epochs_ < 0) fail<InputError>("epochs is ", epochs_, ", but must be 0 or more");
    if (options.patience && *options.patience < 1)
      fail<InputError>("patience is ", *options.patience, ", but must be 1 or more");
    FitFeeds feeds = feeds_for_fit(session, data, options);
    training_ = std::move(feeds.training);
    validation_ = std::move(feeds.validation);
    if (validation_) validation_->check_for_evaluation();
    training_->check_for_training(options);
    check_labels_count(*training_, "train");
    if (validation_) check_labels_count(*validation_, "validate");

    session.description = std::move(feeds.description);
    const int64_t samples = training_->epoch_samples();
    const bool resumes_epoch =
        samples > 0 && position_.samples == samples && position_.samples_done <= samples;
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
    hasher.add(training_->epoch_samples());
    hasher.add(options_.shuffle);
    hasher.add(options_.patience.value_or(0));
    return hasher.finish();
  }

 private:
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
    position_.samples = training_->epoch_samples();
    position_.samples_done = 0;
    position_.loss_so_far = 0;
    position_.ignored_so_far = 0;
  }

  // Returns false if a callback has stopped it. `epoch` counts from the start of this call.
  bool train_epoch(int64_t epoch) {
    training_->begin_epoch();
    while (const std::optional<StepResult> next = training_->step()) {
      const StepResult& step = *next;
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
    const double valid_samples = static_cast<double>(position_.samples_done) - position_.ignored_so_far;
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
    std::optional<double> share_done = training_->share_of_epoch();
    if (share_done) share_done = (static_cast<double>(epoch) + *share_done) / static_cast<double>(epochs_);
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
  std::unique_ptr<Feed> training_;
  std::unique_ptr<Feed> validation_;
  int64_t samples_shown_ = 0;
  Progress bar_{"samples"};
};

}  // namespace

History fit(Session& session, const GivenData& data, const FitOptions& options) {
  if (session.group() == nullptr) return TrainingLoop(session, data, options).run();
  // It is made within the rendezvous, so that one rank's bad data is an error on all.
  std::optional<TrainingLoop> loop;
  session.group()->rendezvous(ProcessGroup::Action::kFit, [&](ProcessGroup::Contribution& local) {
    loop.emplace(session, data, options);
    local.digest = loop->digest();
  });
  return loop->run();
}

Metrics evaluate(Session& session, const GivenData& data) {
  const std::unique_ptr<Feed> feed = feed_for_evaluation(session, data);
  feed->check_for_evaluation();
  return feed->evaluate();
}

}  // namespace hr::train
