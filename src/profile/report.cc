// report.html: the page in report/, with this profile's findings and data put in.
#include "base/file.h"
#include "base/text.h"
#include "profile/outputs.h"
#include "profile/timeline.h"

namespace hr::profile {

// The build makes it from the files in report/.
extern const char* const kReportPage;

namespace {

// Beyond this, a page is slow to open. The trace has them all.
constexpr size_t kMostBars = 60'000;

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text)
    result += letter == '<'   ? "&lt;"
              : letter == '>' ? "&gt;"
              : letter == '&' ? "&amp;"
                              : std::string(1, letter);
  return result;
}

std::string list_items(const Json& sentences) {
  std::string html;
  for (const Json& sentence : sentences)
    html += join("<li>", escaped(sentence.get<std::string>()), "</li>\n");
  return html;
}

// Gives each distinct text a number.
struct Texts {
  std::vector<std::string> all;
  std::map<std::string, size_t> numbers;

  size_t number(const std::string& text) {
    const auto [known, is_new] = numbers.try_emplace(text, all.size());
    if (is_new) all.push_back(text);
    return known->second;
  }
};

Json timeline_json(const Analysis& analysis) {
  std::vector<std::pair<const Event*, const trace::Lane*>> events;
  std::map<std::pair<Time, const trace::Lane*>, std::vector<int64_t>> members;
  for (const trace::Lane& lane : analysis.recording.lanes) {
    for (const Event& event : lane.events) {
      if (layer_of(event)) events.emplace_back(&event, &lane);
      if (event.kind == Kind::kMember) members[{event.start, &lane}].push_back(event.a);
    }
  }
  std::ranges::stable_sort(events, {}, [](const auto& entry) { return entry.first->start; });
  Texts texts;
  Json bars = Json::array();
  for (const auto& [event, lane] : std::span(events).first(std::min(events.size(), kMostBars))) {
    const bool waits = event->kind == Kind::kQueueWait, reduces = event->kind == Kind::kAllReduce;
    std::vector<int64_t> messages =
        event->kind == Kind::kNodeCall ? members[{event->start, lane}] : std::vector<int64_t>();
    if (message_of(*event) != 0) messages.push_back(event->a);
    Json details = details_of(analysis, *event);
    details.erase("message");
    bars.push_back({analysis.at(event->start), microseconds(event->duration()),
                    texts.number(waits ? analysis.name_of(*event)
                                       : join(lane->name, " ", lane->thread, reduces ? ", all-reduces" : "")),
                    waits || reduces ? 1 : 0, texts.number(analysis.name_of(*event)),
                    texts.number(category_of(analysis, *event)), texts.number(to_text(details)), messages});
  }
  return {{"texts", texts.all},
          {"bars", std::move(bars)},
          {"left_out", events.size() - std::min(events.size(), kMostBars)}};
}

// No text inside may end the script element that holds it.
std::string script_data(const Json& json) {
  std::string result;
  for (const char letter : to_text(json)) letter == '<' ? result += "\\u003c" : result += letter;
  return result;
}

}  // namespace

void write_report(const Analysis& analysis, const Json& summary, const std::filesystem::path& path) {
  const std::pair<std::string_view, std::string> parts[] = {
      {"<!--findings-->", list_items(summary["findings"])},
      {"<!--notes-->", list_items(summary["notes"])},
      {"<!--data-->", script_data({{"summary", summary}, {"timeline", timeline_json(analysis)}})}};
  AtomicFile file(path);
  std::string_view rest = kReportPage;
  for (const auto& [mark, text] : parts) {
    const size_t at = rest.find(mark);
    file.write(rest.substr(0, at)), file.write(text);
    rest.remove_prefix(at + mark.size());
  }
  file.write(rest);
  file.commit();
}

}  // namespace hr::profile
