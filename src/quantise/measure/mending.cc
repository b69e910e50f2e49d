#include "quantise/measure/mending.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/log.h"
#include "quantise/measure/harms.h"
#include "quantise/measure/limits.h"

namespace hr::quantise {
namespace {

class Mender {
 public:
  Mender(Recipe& recipe, Judge& judge, Forms forms, const QuantizeOptions& options)
      : recipe_(recipe),
        judge_(judge),
        limits_(options),
        forms_(std::move(forms)),
        verdict_(measure(forms_)) {}

  Mended run(const std::vector<double>& layer_errors) {
    const bool is_worth_improving = limits_.is_worth_improving(verdict_);
    if (!is_worth_improving && limits_.excess(verdict_) <= 1) return {forms_, verdict_};
    harms_.emplace(layer_errors, [this](std::span<const size_t> layers) { return probe(layers); });
    const Verdict first = verdict_;
    if (is_worth_improving) raise_the_worst();
    for (int round = 0; limits_.excess(verdict_) > 1; ++round) {
      raise_enough(round);
      if (forms_.are_all_floats()) refuse(first);
      verdict_ = measure(forms_);
    }
    return {forms_, verdict_};
  }

 private:
  Verdict measure(const Forms& forms) {
    const Verdict verdict =
        judge_.measure(recipe_.build(forms), judge_.batch_count(), "measuring the result");
    log(LogLevel::kInfo, fmt::format("quantising: the error is {:.4f}, and the agreement {:.4f}",
                                     verdict.error, verdict.agreement));
    return verdict;
  }

  double probe(std::span<const size_t> layers) {
    constexpr int64_t kFewestBatches = 4;
    constexpr int64_t kShareOfBatches = 16;
    const int64_t batches =
        std::min(std::max(judge_.batch_count() / kShareOfBatches, kFewestBatches), judge_.batch_count());
    const double error =
        judge_.measure(recipe_.build(forms_.with_only(layers)), batches, "finding the worst layers").error;
    log(LogLevel::kInfo,
        fmt::format("quantising: {} from {} on cause an error of {:.4f}", count_of(layers.size(), "layer"),
                    quote(recipe_.layers()[layers[0]].name()), error));
    return error * error;
  }

  // Those that can be raised, with the most harm for their cost first.
  std::vector<size_t> ranked(const std::vector<double>& harms) const {
    // Raising even the smallest layer takes conversions around it.
    constexpr double kLeastCost = 0.005;
    std::vector<size_t> layers;
    for (size_t i = 0; i < forms_.size(); ++i) {
      if (forms_[i] != Form::kFloat) layers.push_back(i);
    }
    std::ranges::stable_sort(layers, std::greater(), [&](size_t layer) {
      return harms[layer] / (forms_.cost_of_raising(layer) + kLeastCost);
    });
    return layers;
  }

  // Each measurement changes the estimates of the layers near it.
  void measure_the_likeliest(double least_share) {
    constexpr int kProbes = 4;
    for (int i = 0; i < kProbes; ++i) {
      const std::vector<double> harms = harms_->estimates();
      const double least_harm = least_share * std::reduce(harms.begin(), harms.end());
      const std::vector<size_t> layers = ranked(harms);
      const auto likeliest = std::ranges::find_if(
          layers, [&](size_t layer) { return !harms_->is_measured(layer) && harms[layer] > least_harm; });
      if (likeliest == layers.end()) return;
      harms_->measure(*likeliest);
    }
  }

  void adopt(Forms raised) {
    for (size_t i = 0; i < forms_.size(); ++i) {
      if (raised[i] != forms_[i])
        harms_->replace(i, raised[i] == Form::kFloat ? 0 : recipe_.codes(i, raised[i]).error);
    }
    forms_ = std::move(raised);
  }

  // If a few cheap layers do most of the harm, they are raised even where the limits do not ask for it.
  void raise_the_worst() {
    constexpr double kLeastShareOfOne = 0.1;
    constexpr double kLeastShareOfAll = 0.5;
    constexpr double kMostCost = 0.1;
    constexpr double kErrorToFallBelow = 0.85;
    measure_the_likeliest(kLeastShareOfOne);
    const std::vector<double> harms = harms_->estimates();
    const double all_harm = std::reduce(harms.begin(), harms.end());
    Forms raised = forms_;
    double cost = 0;
    double removed = 0;
    for (const size_t layer : ranked(harms)) {
      const bool stands_out = harms_->is_measured(layer) && harms[layer] >= kLeastShareOfOne * all_harm;
      if (!stands_out || cost + forms_.cost_of_raising(layer) > kMostCost) continue;
      raised.raise(layer, "it did much of the harm");
      cost += forms_.cost_of_raising(layer);
      removed += harms[layer];
    }
    if (removed <= kLeastShareOfAll * all_harm) return;
    const Verdict verdict = measure(raised);
    if (verdict.error > kErrorToFallBelow * verdict_.error) return;
    verdict_ = verdict;
    adopt(std::move(raised));
  }

  // Raises layers until the rest is expected to be within the limits. Later rounds take more, so that their
  // number stays small whatever the estimates are worth.
  void raise_enough(int round) {
    measure_the_likeliest(/*least_share=*/0.02);
    const std::vector<double> harms = harms_->estimates();
    const std::vector<size_t> layers = ranked(harms);
    const double excess = limits_.excess(verdict_);
    const double share_to_remove = std::clamp(1 - 0.9 / (excess * excess), 0.25, 0.75);
    double to_remove = share_to_remove * std::reduce(harms.begin(), harms.end());
    const size_t least_count = size_t{1} << std::clamp(round - 2, 0, 30);
    Forms raised = forms_;
    for (size_t i = 0; i < layers.size() && (to_remove > 0 || i < least_count); ++i) {
      raised.raise(layers[i], "the result was too far from the source");
      to_remove -= harms[layers[i]];
    }
    adopt(std::move(raised));
  }

  [[noreturn]] void refuse(const Verdict& first) const {
    fail<ModelError>(
        fmt::format("the quantised model is too far from its source, with an error of {:.1f}% and an "
                    "agreement of {:.1f}%",
                    100 * first.error, 100 * first.agreement),
        ", and only keeping every layer in float mends that; check that the data is typical and that the "
        "model is not random, or allow more loss with max_drop");
  }

  Recipe& recipe_;
  Judge& judge_;
  const Limits limits_;
  Forms forms_;
  Verdict verdict_;
  std::optional<Harms> harms_;
};

}  // namespace

Mended mend(Recipe& recipe, Judge& judge, Forms forms, const std::vector<double>& layer_errors,
            const QuantizeOptions& options) {
  return Mender(recipe, judge, std::move(forms), options).run(layer_errors);
}

}  // namespace hr::quantise
