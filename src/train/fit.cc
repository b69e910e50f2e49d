// Epochs: shuffling, validation and early stopping.
#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "base/element.h"
#include "base/fail.h"
#include "base/progress.h"
#include "engine/inputs.h"
#include "train/session.h"

namespace hr::train {
namespace {

using Rows = std::vector<int64_t>;
using Prepare = decltype(FitOptions::prepare);

// Some rows of a dataset, served in batches.
class Batches {
 public:
  Batches(Session& session, Dataset data, Rows rows, const Prepare& prepare)
      : rows(std::move(rows)),
        session_(session),
        data_(std::move(data)),
        prepare_(prepare),
        batch_size_(*session.settings().batch_size) {}

  int64_t size() const { return std::ssize(rows); }

  Dataset at(const Rows& order, int64_t first) const {
    Dataset batch =
        data_.pick(std::span(order).subspan(first, std::min(batch_size_, std::ssize(order) - first)));
    if (prepare_) batch.inputs = prepare_(std::move(batch.inputs));
    return batch;
  }

  // Finds what is wrong with any batch now, with its row among all the samples.
  std::vector<Signature> check(bool drops_last) {
    for (size_t i = 0; !prepare_ && i < data_.inputs.size(); ++i) {
      const TensorSpec& spec = session_.model().inputs[i];
      if (!is_float(spec.dtype) && data_.inputs[i].dtype() != spec.dtype)
        data_.inputs[i] =
            converted_harmlessly(data_.inputs[i], spec.dtype, "input " + quote(spec.name), "the model");
    }
    std::vector<Signature> signatures;
    for (const int64_t count : {std::min(batch_size_, size()), drops_last ? 0 : size() % batch_size_}) {
      if (count > 0)
        signatures.push_back(session_.signature_of(at(Rows(rows.begin(), rows.begin() + count), 0)));
    }
    Dataset copy = data_;
    session_.conform_targets(copy, signatures[0]);
    return signatures;
  }

  Metrics evaluate() const {
    Metrics total;
    for (int64_t first = 0; first < size(); first += batch_size_) {
      const double share =
          static_cast<double>(std::min(batch_size_, size() - first)) / static_cast<double>(size());
      for (const auto& [name, value] : session_.evaluate(at(rows, first)))
        total[name] += name == "loss" && session_.settings().sums() ? value : value * share;
    }
    return total;
  }

  Rows rows;

 private:
  Session& session_;
  Dataset data_;
  const Prepare& prepare_;
  const int64_t batch_size_;
};

class Fit {
 public:
  Fit(Session& session, const Dataset& data, const FitOptions& options)
      : session_(session),
        position_(session.position),
        options_(options),
        epochs_(options.epochs.value_or(session.settings().epochs)),
        training_(session, data, axis_range(0, data.size()), options.prepare) {
    if (epochs_ < 0) fail<InputError>("epochs is ", epochs_, ", but must be 0 or more");
    if (options.patience.value_or(1) < 1)
      fail<InputError>("patience is ", *options.patience, ", but must be 1 or more");
    set_validation_aside(data);
    const int64_t batch_size = *session.settings().batch_size;
    used_ = training_.size() - (options.drop_last ? training_.size() % batch_size : 0);
    if (used_ == 0)
      fail<InputError>("drop_last leaves nothing of ", count_of(training_.size(), "sample"),
                       " in batches of ", batch_size);
    if (validation_) validation_->check(false);
    const ThreadPool::Caller caller(ThreadPool::shared());
    for (const Signature& signature : training_.check(options.drop_last)) session.compile(signature);
    if (position_.samples != used_ || position_.samples_done > used_)
      position_.samples = used_, position_.samples_done = 0, position_.loss_so_far = 0;
  }

  History run() {
    History history;
    if (!options_.patience) forget_best();
    while (std::ssize(history) < epochs_ && !has_stalled() && train_epoch(std::ssize(history))) {
      const Metrics& metrics = history.emplace_back(end_epoch());
      if (options_.patience) keep_if_best(metrics.at(validation_ ? "val_loss" : "loss"));
      if (options_.on_epoch && options_.on_epoch(metrics)) break;
    }
    for (size_t i = 0; position_.stale_epochs > 0 && i < session_.best.size(); ++i)
      std::memcpy(session_.network().parameters()[i].value.mutable_data(), session_.best[i].data(),
                  session_.best[i].byte_size());
    forget_best();
    return history;
  }

 private:
  // Which are held out depends on the seed alone, so it is the same in every call.
  void set_validation_aside(const Dataset& data) {
    if (const auto* given = std::get_if<std::pair<Samples, Samples>>(&options_.validation)) {
      const Dataset other(session_.model(), given->first, given->second);
      return void(validation_.emplace(session_, other, axis_range(0, other.size()), options_.prepare));
    }
    const double share = std::get<double>(options_.validation);
    if (!(share >= 0 && share < 1))
      fail<InputError>("validation is ", share, ", but must be at least 0 and below 1");
    if (share == 0) return;
    const int64_t kept =
        data.size() - std::max<int64_t>(std::llround(share * static_cast<double>(data.size())), 1);
    if (kept < 1)
      fail<InputError>("a validation of ", share, " leaves nothing of ", count_of(data.size(), "sample"),
                       " to train on");
    Rows& rows = training_.rows;
    if (options_.shuffle) rows = shuffled(rows, position_.seed, 0);
    validation_.emplace(session_, data, Rows(rows.begin() + kept, rows.end()), options_.prepare);
    rows.resize(kept);
  }

  // Says whether it came to the end.
  bool train_epoch(int64_t epoch) {
    const Rows order =
        options_.shuffle ? shuffled(training_.rows, position_.seed, position_.epochs + 1) : training_.rows;
    while (position_.samples_done < used_) {
      Dataset batch = training_.at(order, position_.samples_done);
      const int64_t count = batch.targets[0].shape()[0];
      const double loss = session_.step(std::move(batch));
      position_.samples_done += count,
          position_.loss_so_far += session_.settings().sums() ? loss : loss * static_cast<double>(count);
      if (options_.shows_progress) {
        bar_.show(seen_ += count,
                  (static_cast<double>(epoch) +
                   static_cast<double>(position_.samples_done) / static_cast<double>(used_)) /
                      static_cast<double>(epochs_),
                  fmt::format(", epoch {}/{}, loss {:.4g}", epoch + 1, epochs_, loss));
      }
      if (options_.on_step && options_.on_step(loss)) return false;
    }
    return true;
  }

  Metrics end_epoch() {
    session_.flush();
    Metrics metrics = {
        {"loss", position_.loss_so_far / (session_.settings().sums() ? 1 : static_cast<double>(used_))}};
    if (validation_) {
      for (const auto& [name, value] : validation_->evaluate()) metrics["val_" + name] = value;
    }
    ++position_.epochs, position_.samples_done = 0, position_.loss_so_far = 0;
    std::string line = join("epoch ", position_.epochs, ":");
    for (const auto& [name, value] : metrics) line += fmt::format(" {} {:.4g}", printable(name), value);
    if (options_.shows_progress) bar_.hide(), std::fputs((line + "\n").c_str(), stderr);
    if (validation_ && !std::isfinite(metrics.at("val_loss")))
      fail<Error>("the validation loss is not finite after epoch ", position_.epochs,
                  ", so training stops; check the validation data, or lower the rate");
    return metrics;
  }

  void keep_if_best(double loss) {
    if (!session_.best.empty() && loss >= position_.best_loss) return void(++position_.stale_epochs);
    forget_best();
    position_.best_loss = loss;
    for (const Parameter& parameter : session_.network().parameters())
      session_.best.push_back(parameter.value.clone());
  }
  void forget_best() { session_.best.clear(), position_.stale_epochs = 0, position_.best_loss = 0; }
  bool has_stalled() const { return position_.stale_epochs >= options_.patience.value_or(INT64_MAX); }

  Session& session_;
  Position& position_;
  const FitOptions& options_;
  const int64_t epochs_;
  Batches training_;
  std::optional<Batches> validation_;
  int64_t used_ = 0, seen_ = 0;
  Progress bar_{"samples"};
};

}  // namespace

History fit(Session& session, const Dataset& data, const FitOptions& options) {
  return Fit(session, data, options).run();
}

Metrics evaluate(Session& session, const Dataset& data) {
  const Prepare none;
  Batches batches(session, data, axis_range(0, data.size()), none);
  return batches.check(false), batches.evaluate();
}

}  // namespace hr::train
