// Schedules of the learning rate.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "base/fail.h"
#include "headrace/trainer.h"

namespace hr {

static void check_schedule(const Schedule& schedule) {
  const std::string& kind = schedule.kind;
  const std::vector<std::string> kinds = {"constant", "linear", "cosine", "step"};
  if (std::ranges::count(kinds, kind) == 0)
    fail<InputError>("there is no schedule ", quote(kind), suggest(kind, kinds));
  if (schedule.warmup < 0 || !(schedule.final >= 0))
    fail<InputError>("a schedule's warmup and final cannot be negative");
  if (kind == "constant") {
    if (schedule.steps != 0 || schedule.final != 0) fail<InputError>("a constant schedule has only a warmup");
    return;
  }
  const int64_t too_few_steps = kind == "step" ? 0 : schedule.warmup;
  if (schedule.steps <= too_few_steps)
    fail<InputError>("a ", kind, " schedule needs steps, and more of them than its warmup");
  if (kind == "step" && schedule.final == 0)
    fail<InputError>("a step schedule needs final, which is its factor");
}

double Schedule::operator()(int64_t step) const {
  check_schedule(*this);
  if (step < warmup) return static_cast<double>(step + 1) / static_cast<double>(warmup);
  if (kind == "constant") return 1;
  if (kind == "step") {
    const int64_t decays = (step - warmup) / steps;
    return std::pow(final, decays);
  }
  const double done = std::min(static_cast<double>(step - warmup) / static_cast<double>(steps - warmup), 1.0);
  const double remaining = kind == "linear" ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return final + (1 - final) * remaining;
}

}  // namespace hr
