// Epochs: shuffling, validation and early stopping.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/bytes.h"
#include "base/element.h"
#include "base/fail.h"
#include "base/progress.h"
#include "base/shape.h"
#include "engine/inputs.h"
#include "formats/json.h"
#include "train/session.h"

namespace hr::train {
namespace {

using Rows = std::vector<int64_t>;
using Prepare = decltype(FitOptions::prepare);

// Some rows of a dataset, served in batches. With `ranks`, each batch is shared out among them.
class Batches {
 public:
  Batches(Session& session, Dataset data, Rows rows, const Prepare& prepare, Ranks* ranks)
      : rows(std::move(rows)),
        session_(session),
        data_(std::move(data)),
        prepare_(prepare),
        ranks_(ranks),
        batch_size_(*session.settings().batch_size * rank_count()) {}

  int64_t size() const { return std::ssize(rows); }
  /// Over all ranks.
  int64_t batch_size() const { return batch_size_; }

  /// Nothing if the batch has no sample for this rank. Rank 0 always has one.
  std::optional<Dataset> at(const Rows& order, int64_t first) const {
    const int64_t count = std::min(batch_size_, std::ssize(order) - first),
                  rank = ranks_ != nullptr ? ranks_->mpi.rank() : 0;
    const int64_t from = ceil_div(count * rank, rank_count()),
                  to = ceil_div(count * (rank + 1), rank_count());
    if (from == to) return std::nullopt;
    Dataset batch = data_.pick(std::span(order).subspan(first + from, to - from));
    if (prepare_) batch.inputs = prepare_(std::move(batch.inputs));
    return batch;
  }

  void add_to(Hasher& hasher) const {
    hasher.add(size());
    for (const Tensor& target : data_.targets) hasher.add(digest_of(bytes_in(target)));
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
      if (const auto batch = at(Rows(rows.begin(), rows.begin() + count), 0))
        signatures.push_back(session_.signature_of(*batch));
    }
    if (signatures.empty()) return signatures;
    Dataset targets = data_;
    targets.inputs.clear();
    session_.conform_targets(targets, signatures[0]);
    if (size() < data_.size()) targets = targets.pick(rows);
    tally_ = Tally::of(targets, signatures[0].targets, session_.model().outputs.size());
    return signatures;
  }

  /// After `check`.
  bool ignores_all() const { return tally_.samples > 0 && tally_.counted() == 0; }

  Metrics evaluate() const {
    if (ranks_ == nullptr) return evaluate_own();
    using Entries = std::vector<std::pair<std::string, uint64_t>>;  // Bits, since JSON has no NaN.
    Metrics total;
    for (const Ranks::Word& word : ranks_->meet(Ranks::Act::kValidate, [&](Ranks::Word& own) {
           Entries entries;
           for (const auto& [name, value] : evaluate_own())
             entries.emplace_back(name, std::bit_cast<uint64_t>(value));
           own.text = to_text(Json(entries));
         })) {
      for (const auto& [name, bits] : Json::parse(word.text).get<Entries>())
        total[name] += std::bit_cast<double>(bits);
    }
    return total;
  }

  Rows rows;

 private:
  int64_t rank_count() const { return ranks_ != nullptr ? ranks_->mpi.size() : 1; }

  Metrics evaluate_own() const {
    Metrics total;
    for (int64_t first = 0; first < size(); first += batch_size_) {
      const std::optional<Dataset> batch = at(rows, first);
      if (!batch) continue;
      for (const auto& [name, value] : session_.evaluate(*batch, tally_)) total[name] += value;
    }
    return total;
  }

  Session& session_;
  Dataset data_;
  const Prepare& prepare_;
  Ranks* const ranks_;
  const int64_t batch_size_;
  Tally tally_;
};

class Fit {
 public:
  Fit(Session& session, const Dataset& data, const FitOptions& options)
      : session_(session),
        position_(session.position),
        options_(options),
        epochs_(options.epochs.value_or(session.settings().epochs)),
        training_(session, data, axis_range(0, data.size()), options.prepare, session.ranks()),
        shows_progress_(options.shows_progress && session.rank() == 0) {
    if (epochs_ < 0) fail<InputError>("epochs is ", epochs_, ", but must be 0 or more");
    if (options.patience.value_or(1) < 1)
      fail<InputError>("patience is ", *options.patience, ", but must be 1 or more");
    set_validation_aside(data);
    const int64_t batch_size = training_.batch_size();
    used_ = training_.size() - (options.drop_last ? training_.size() % batch_size : 0);
    if (used_ == 0)
      fail<InputError>("drop_last leaves nothing of ", count_of(training_.size(), "sample"),
                       " in batches of ", batch_size);
    if (validation_) validation_->check(false);
    const ThreadPool::Caller caller(ThreadPool::shared());
    for (const Signature& signature : training_.check(options.drop_last)) session.compile(signature);
    if (training_.ignores_all() || (validation_ && validation_->ignores_all()))
      fail<InputError>("all labels to ", training_.ignores_all() ? "train" : "validate", " on are ",
                       kIgnoredLabel, ", which leaves them out; give some that count");
    if (position_.samples != used_ || position_.samples_done > used_) start_epoch();
  }

  History run() {
    History history;
    if (shows_progress_) show_constants();
    if (!options_.patience) session_.forget_best();
    while (std::ssize(history) < epochs_ && !has_stalled() && train_epoch(std::ssize(history))) {
      const Metrics& metrics = history.emplace_back(end_epoch());
      if (options_.patience) keep_if_best(metrics.at(validation_ ? "val_loss" : "loss"));
      if (is_stopped_by(options_.on_epoch, metrics)) break;
    }
    if (position_.stale_epochs > 0 && session_.has_best()) session_.go_back_to_best();
    session_.forget_best();
    return history;
  }

  /// Of what all ranks must agree on.
  Digest digest() const {
    Hasher hasher;
    training_.add_to(hasher);
    if (validation_) validation_->add_to(hasher);
    hasher.add(epochs_), hasher.add(used_), hasher.add(options_.shuffle),
        hasher.add(options_.patience.value_or(0));
    return hasher.finish();
  }

 private:
  // Any rank's callback stops them all.
  template <class Callback, class Argument>
  bool is_stopped_by(const Callback& callback, const Argument& argument) const {
    const auto stops = [&] { return callback && callback(argument); };
    if (session_.ranks() == nullptr) return stops();
    const auto words =
        session_.ranks()->meet(Ranks::Act::kGoOn, [&](Ranks::Word& own) { own.count = stops() ? 1 : 0; });
    return std::ranges::count(words, 1, &Ranks::Word::count) > 0;
  }

  // Which are held out depends on the seed alone, so it is the same in every call.
  void set_validation_aside(const Dataset& data) {
    if (const auto* given = std::get_if<std::pair<Samples, Samples>>(&options_.validation)) {
      const Dataset other(session_.model(), given->first, given->second);
      return void(validation_.emplace(session_, other, axis_range(0, other.size()), options_.prepare,
                                      session_.ranks()));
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
    validation_.emplace(session_, data, Rows(rows.begin() + kept, rows.end()), options_.prepare,
                        session_.ranks());
    rows.resize(kept);
  }

  void start_epoch() {
    position_.samples = used_;
    position_.samples_done = 0;
    position_.loss_so_far = position_.ignored_so_far = 0;
  }

  // Says whether it came to the end.
  bool train_epoch(int64_t epoch) {
    const Rows order =
        options_.shuffle ? shuffled(training_.rows, position_.seed, position_.epochs + 1) : training_.rows;
    while (position_.samples_done < used_) {
      const auto [loss, count, ignored] =
          session_.step([&] { return training_.at(order, position_.samples_done); });
      position_.samples_done += count;
      position_.ignored_so_far += ignored;
      position_.loss_so_far +=
          session_.settings().sums() ? loss : loss * (static_cast<double>(count) - ignored);
      if (shows_progress_) {
        bar_.show(seen_ += count,
                  (static_cast<double>(epoch) +
                   static_cast<double>(position_.samples_done) / static_cast<double>(used_)) /
                      static_cast<double>(epochs_),
                  fmt::format(", epoch {}/{}, loss {:.4g}", epoch + 1, epochs_, loss));
      }
      if (is_stopped_by(options_.on_step, loss)) return false;
    }
    return true;
  }

  void show_constants() const {
    constexpr size_t kMostNames = 20;
    const Network& network = session_.network();
    if (!network.constants().empty())
      std::fputs((network.note_on_constants(kMostNames) + "\n").c_str(), stderr);
  }

  Metrics end_epoch() {
    session_.flush();
    const double counted = static_cast<double>(used_) - position_.ignored_so_far;
    Metrics metrics = {
        {"loss", position_.loss_so_far / (session_.settings().sums() || counted <= 0 ? 1 : counted)}};
    if (validation_) {
      for (const auto& [name, value] : validation_->evaluate()) metrics["val_" + name] = value;
    }
    ++position_.epochs;
    start_epoch();
    std::string line = join("epoch ", position_.epochs, ":");
    for (const auto& [name, value] : metrics) line += fmt::format(" {} {:.4g}", printable(name), value);
    if (shows_progress_) bar_.hide(), std::fputs((line + "\n").c_str(), stderr);
    if (validation_ && !std::isfinite(metrics.at("val_loss")))
      fail<Error>("the validation loss is not finite after epoch ", position_.epochs,
                  ", so training stops; check the validation data, or lower the rate");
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
  bool has_stalled() const { return position_.stale_epochs >= options_.patience.value_or(INT64_MAX); }

  Session& session_;
  Position& position_;
  const FitOptions& options_;
  const int64_t epochs_;
  Batches training_;
  const bool shows_progress_;
  std::optional<Batches> validation_;
  int64_t used_ = 0, seen_ = 0;
  Progress bar_{"samples"};
};

}  // namespace

History fit(Session& session, const Dataset& data, const FitOptions& options) {
  if (session.ranks() == nullptr) return Fit(session, data, options).run();
  std::optional<Fit> own;
  session.ranks()->meet(Ranks::Act::kFit, [&](Ranks::Word& word) {
    word.digest = own.emplace(session, data, options).digest();
  });
  return own->run();
}

Metrics evaluate(Session& session, const Dataset& data) {
  const Prepare none;
  Batches batches(session, data, axis_range(0, data.size()), none, nullptr);
  return batches.check(false), batches.evaluate();
}

}  // namespace hr::train
