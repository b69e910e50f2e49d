// Choosing the feeds for what a user has given.
#pragma once

#include <memory>
#include <utility>
#include <variant>

#include "train/feeds/feed.h"

namespace hr::train {

using GivenData = std::variant<std::pair<Samples, Samples>, DataSource>;

struct FitFeeds {
  std::unique_ptr<Feed> training;
  /// May be null.
  std::unique_ptr<Feed> validation;
  /// What the session's is to become.
  DataDescription description;
};

// These throw InputError, and change nothing.
FitFeeds feeds_for_fit(Session& session, const GivenData& data, const FitOptions& options);
/// On this rank alone.
std::unique_ptr<Feed> feed_for_evaluation(Session& session, const GivenData& data);

}  // namespace hr::train
