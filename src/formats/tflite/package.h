// An nnpackage: models, the MANIFEST that joins them, and a configuration.
#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"
#include "formats/tflite/translate.h"

namespace hr::tflite {

class Package {
 public:
  /// Both throw FileError or ModelError. A zip archive with no MANIFEST gives nothing.
  static Package of_folder(const std::filesystem::path& folder);
  static std::optional<Package> of_zip(std::string_view bytes);

  GraphDef translate(const std::string& signature) const;
  /// What `headrace inspect` shows.
  Json describe() const;

 private:
  /// Gives the file at a path that stays inside the package.
  using Opener = std::function<Contents(const std::string& path)>;
  explicit Package(const Opener& open);
  /// Gives the paths of the configuration files.
  std::vector<std::string> read_manifest(std::string_view text);
  void read_config(std::string_view text, const std::string& path);

  std::vector<std::string> paths_;
  std::deque<File> files_;
  /// Without one, the first model is the package.
  std::optional<Wiring> wiring_;
  std::map<std::string, std::string> config_;
  int threads_ = 0;
};

}  // namespace hr::tflite
