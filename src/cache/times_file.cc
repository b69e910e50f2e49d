#include "cache/times_file.h"

#include <exception>

#include "base/fail.h"
#include "base/log.h"
#include "formats/json.h"

namespace hr::cache {

static constexpr int kTimesVersion = 1;

std::string times_name(std::string_view target, int threads) {
  return join("times-", to_hex(digest_of(join(target, ", ", threads))), ".json");
}

bool is_times_name(const std::string& name) {
  return name.size() == times_name("", 0).size() && name.starts_with("times-") && name.ends_with(".json");
}

Times read_times(const Path& folder, const std::string& name) {
  constexpr double kMaxMicroseconds = 1e12;
  Times times;
  try {
    const Json json = parse_json(read_file(folder / name).value_or(""));
    if (json.at("version") != kTimesVersion) return {};
    for (const auto& [kind, samples] : json.at("times").items()) {
      for (const Json& sample : samples) {
        const int64_t size = whole_number(sample.at(0));
        const double time = sample.at(1);
        if (size < 1 || time < 0 || time > kMaxMicroseconds) return {};
        times.add({kind, size}, time);
      }
    }
  } catch (const std::exception&) {
    return {};
  }
  return times;
}

void add_times(const Path& folder, const std::string& name, const Times& fresh) {
  try {
    const Writer writer(folder);
    Times times = read_times(folder, name);
    times.add(fresh);
    writer.write(name, to_text({{"version", kTimesVersion}, {"times", times.by_kind}}) + "\n");
  } catch (const FileError& error) {
    log(LogLevel::kWarning, join("the measured times are not kept: ", error.what()));
  }
}

}  // namespace hr::cache
