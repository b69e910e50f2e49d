#include "language/models/architecture.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "base/fail.h"

namespace hr::language {

const ModelFamily& find_family(const Settings& name, std::string_view ModelFamily::*naming) {
  std::set<std::string> known;
  for (const ModelFamily& family : kModelFamilies) {
    if (family.*naming == name.text()) return family;
    known.emplace(family.*naming);
  }
  name.refuse(
      join("the architectures that Headrace has are ", quote_all(std::vector(known.begin(), known.end()))));
}

Rope Rope::with_base(double base, int64_t features) {
  Rope rope;
  for (int64_t feature = 0; feature + 1 < features; feature += 2)
    rope.frequencies.push_back(std::pow(base, -static_cast<double>(feature) / static_cast<double>(features)));
  return rope;
}

void Rope::divide_by(const std::vector<double>& factors) {
  if (factors.size() != frequencies.size())
    fail<ModelError>("its rotary embedding has ", frequencies.size(), " pairs, but ", factors.size(),
                     " factors");
  for (size_t i = 0; i < factors.size(); ++i) frequencies[i] /= factors[i];
}

// Slow pairs are slowed by the whole factor, fast ones are kept, and those between are blended.
void Rope::stretch_as_llama3(double factor, double low, double high, double trained_length) {
  for (double& frequency : frequencies) {
    const double turns = trained_length * frequency / (2 * std::numbers::pi);
    const double kept = turns >= high ? 1 : std::max((turns - low) / (high - low), 0.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

// The same, but the blend goes by a pair's number.
void Rope::stretch_as_yarn(double base, double factor, double trained_length, double fast, double slow) {
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_with_turns = [&](double turns) {
    return pairs * std::log(trained_length / (turns * 2 * std::numbers::pi)) / std::log(base);
  };
  const double first = std::max(std::floor(pair_with_turns(fast)), 0.0);
  const double last = std::min(std::ceil(pair_with_turns(slow)), 2 * pairs - 1);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed =
        std::clamp((static_cast<double>(i) - first) / std::max(last - first, 1e-3), 0.0, 1.0);
    frequencies[i] *= 1 - slowed + slowed / factor;
  }
  magnitude = factor > 1 ? 1 + 0.1 * std::log(factor) : 1;
}

void Architecture::set_windows(int64_t window, int64_t period) {
  windows.assign(layers, std::max<int64_t>(window, 0));
  for (int64_t layer = period - 1; period > 0 && layer < layers; layer += period) windows[layer] = 0;
}

void Architecture::check_sizes() const {
  constexpr int64_t kMaxCount = 1024;
  if (std::max({layers, heads, head_size}) > kMaxCount) {
    fail<ModelError>("it has ", layers, " layers, and ", heads, " heads of size ", head_size,
                     ", but the most of each is ", kMaxCount);
  }
  if (heads % key_heads != 0)
    fail<ModelError>("its ", heads, " heads cannot share ", key_heads, " heads of keys");
}

}  // namespace hr::language
