#include "data/image_files.h"

#include <strings.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.h"
#include "base/log.h"
#include "base/paths.h"
#include "formats/unicode.h"
#include "headrace/interrupt.h"

namespace hr::data {
namespace {

using Path = std::filesystem::path;

constexpr std::string_view kNoImages = " has no PNG, JPEG, BMP or PNM images";

struct FolderContents {
  std::vector<Path> folders;
  std::vector<Path> images;
  std::vector<Path> others;
};

// Systems leave these in folders of pictures.
bool is_hidden(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db" || name == "desktop.ini";
}

FolderContents contents_of(const Path& folder) {
  InterruptScope::poll();
  FolderContents contents;
  std::error_code error;
  std::filesystem::directory_iterator entry(folder, error);
  for (; entry != std::filesystem::end(entry); entry.increment(error)) {
    const Path& path = entry->path();
    if (is_hidden(path.filename())) continue;
    std::error_code ignored;
    if (entry->is_directory(ignored)) {
      contents.folders.push_back(path);
    } else if (is_image_name(path) && !entry->is_fifo(ignored)) {
      contents.images.push_back(path);
    } else {
      contents.others.push_back(path);
    }
  }
  if (error)
    throw FileError(join("cannot read the folder ", quote(folder.native()), ": ", error.message()), error);
  for (std::vector<Path>* paths : {&contents.folders, &contents.images, &contents.others})
    std::ranges::sort(*paths);
  return contents;
}

void append_paths(std::vector<Path>& paths, const std::vector<Path>& more) {
  paths.insert(paths.end(), more.begin(), more.end());
}

// `visited` ends a loop of links.
void add_images_below(const Path& folder, std::set<Path>& visited, ImageFiles& files) {
  if (!visited.insert(resolve_links(folder)).second) return;
  const FolderContents contents = contents_of(folder);
  append_paths(files.paths, contents.images);
  append_paths(files.left_out, contents.others);
  for (const Path& inner : contents.folders) add_images_below(inner, visited, files);
}

void add_class(const Path& folder, ImageFiles& files) {
  const FolderContents contents = contents_of(folder);
  if (contents.images.empty()) {
    const char* advice =
        contents.folders.empty() ? "" : ", only folders; if those are the classes, give it instead";
    fail<InputError>(quote(folder.native()), kNoImages, advice);
  }
  append_paths(files.paths, contents.images);
  append_paths(files.left_out, contents.others);
  append_paths(files.left_out, contents.folders);
  files.labels.resize(files.paths.size(), std::ssize(files.classes));
  // macOS spells the accents in names apart from their letters.
  const std::string name = folder.filename();
  files.classes.push_back(is_utf8(name) ? composed(name) : printable(name));
}

std::string count_files_and_folders(const std::vector<Path>& paths) {
  std::error_code ignored;
  const int64_t folders =
      std::ranges::count_if(paths, [&](const Path& path) { return is_directory(path, ignored); });
  std::string files = count_of(std::ssize(paths) - folders, "file");
  if (folders == 0) return files;
  return join(folders < std::ssize(paths) ? files + " and " : "", count_of(folders, "whole folder"));
}

}  // namespace

bool is_image_name(const Path& path) {
  constexpr const char* kExtensions[] = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".pgm", ".ppm", ".pnm"};
  const Path extension = path.extension();
  return std::ranges::any_of(kExtensions,
                             [&](const char* one) { return strcasecmp(extension.c_str(), one) == 0; });
}

ImageFiles find_images(const Path& folder) {
  ImageFiles files;
  std::set<Path> visited;
  add_images_below(folder, visited, files);
  if (files.paths.empty()) fail<InputError>(quote(folder.native()), kNoImages);
  return files;
}

ImageFiles find_images_by_class(const Path& folder) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(folder, ignored))
    fail<InputError>(quote(folder.native()),
                     " is a file, but only a folder of images goes by its path; load it first");
  const FolderContents contents = contents_of(folder);
  if (contents.folders.empty()) return find_images(folder);
  ImageFiles files = {.left_out = contents.images};
  for (const Path& inner : contents.folders) add_class(inner, files);
  return files;
}

ImageFiles find_images_with_any_classes(const Path& folder) {
  ImageFiles by_class;
  try {
    by_class = find_images_by_class(folder);
  } catch (const InputError&) {
    if (!std::filesystem::is_directory(folder)) throw;
  }
  ImageFiles all = find_images(folder);
  return 2 * by_class.paths.size() > all.paths.size() ? by_class : all;
}

void warn_of_left_out(const ImageFiles& files) {
  if (files.left_out.empty()) return;
  constexpr size_t kMostExamples = 5;
  std::map<Path, std::string> by_extension;
  for (const Path& path : files.left_out) by_extension.emplace(path.extension(), path);
  std::vector<std::string> examples;
  for (const auto& [extension, path] : by_extension) examples.push_back(path);
  examples.resize(std::min(examples.size(), kMostExamples));
  const char* reason = files.classes.empty() ? "" : " in a class's own folder";
  log(LogLevel::kWarning,
      join("left out ", count_files_and_folders(files.left_out), ", such as ", quote_all(examples),
           ". Only PNG, JPEG, BMP and PNM images", reason, " are read"));
}

}  // namespace hr::data
