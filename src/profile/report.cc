// report.html: the page in report/, with this profile's findings and data put in.
#include <algorithm>
#include <map>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "profile/outputs.h"
#include "profile/timeline.h"

namespace hr::profile {

// The build makes it from the files in report/.
extern const char* const kReportPage;

namespace {

// Beyond this, a page is slow to open. The trace has them all.
constexpr size_t kMaxBars = 60'000;

std::string html_escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    switch (letter) {
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '&': result += "&amp;"; break;
      default: result += letter;
    }
  }
  return result;
}

std::string list_items(const Json& sentences) {
  std::string html;
  for (const Json& sentence : sentences)
    html += join("<li>", html_escaped(sentence.get<std::string>()), "</li>\n");
  return html;
}

// The data that report/timeline.js draws. To keep the page small, a bar is a list, and refers to its texts by
// their numbers.
class TimelineEncoder {
 public:
  explicit TimelineEncoder(const Analysis& analysis) : analysis_(analysis) {}

  Json encode() {
    std::vector<std::pair<const Event*, const trace::Lane*>> events;
    for (const trace::Lane& lane : analysis_.recording.lanes) {
      for (const Event& event : lane.events) {
        if (layer_of(event)) events.emplace_back(&event, &lane);
        if (event.kind == Kind::kMember) batch_members_[{event.start, &lane}].push_back(message_of(event));
      }
    }
    std::ranges::stable_sort(events, {}, [](const auto& entry) { return entry.first->start; });
    const size_t shown = std::min(events.size(), kMaxBars);
    Json bars = Json::array();
    for (size_t i = 0; i < shown; ++i) bars.push_back(encode_bar(*events[i].first, *events[i].second));
    return {{"texts", texts_}, {"bars", std::move(bars)}, {"left_out", events.size() - shown}};
  }

 private:
  size_t number_of_text(const std::string& text) {
    const auto [known, is_new] = text_numbers_.try_emplace(text, texts_.size());
    if (is_new) texts_.push_back(text);
    return known->second;
  }

  // Requests have a row, as has each queue and each thread, with another for its all-reduces.
  std::string row_name(const Event& event, const trace::Lane& lane) const {
    if (event.kind == Kind::kQueueWait || event.kind == Kind::kRequest) return analysis_.name_of(event);
    return join(lane.name, " ", lane.thread, event.kind == Kind::kAllReduce ? ", all-reduces" : "");
  }

  Json encode_bar(const Event& event, const trace::Lane& lane) {
    const bool is_wait = layer_of(event) == kQueues || event.kind == Kind::kAllReduce;
    std::vector<int64_t> messages;
    if (event.kind == Kind::kNodeCall) messages = batch_members_[{event.start, &lane}];
    if (message_of(event) != 0) messages.push_back(message_of(event));
    Json details = details_of(analysis_, event);
    details.erase("message");
    return {analysis_.at(event.start),
            microseconds(event.duration()),
            number_of_text(row_name(event, lane)),
            is_wait ? 1 : 0,
            number_of_text(analysis_.name_of(event)),
            number_of_text(category_of(analysis_, event)),
            number_of_text(to_text(details)),
            messages};
  }

  const Analysis& analysis_;
  std::vector<std::string> texts_;
  std::map<std::string, size_t> text_numbers_;
  /// The messages of a batch besides its first, by the call's start and lane.
  std::map<std::pair<Time, const trace::Lane*>, std::vector<int64_t>> batch_members_;
};

}  // namespace

void write_report(const Analysis& analysis, const Json& summary, const std::filesystem::path& path) {
  const std::pair<std::string_view, std::string> parts[] = {
      {"<!--findings-->", list_items(summary["findings"])},
      {"<!--notes-->", list_items(summary["notes"])},
      {"<!--data-->",
       to_script_text({{"summary", summary}, {"timeline", TimelineEncoder(analysis).encode()}})}};
  AtomicFile file(path);
  std::string_view rest = kReportPage;
  for (const auto& [placeholder, text] : parts) {
    const size_t at = rest.find(placeholder);
    file.write(rest.substr(0, at));
    file.write(text);
    rest.remove_prefix(at + placeholder.size());
  }
  file.write(rest);
  file.commit();
}

}  // namespace hr::profile
