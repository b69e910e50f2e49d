// Finding the images in a folder. Hidden files are passed over, and all else is in the order of the names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace hr::data {

struct ImageFiles {
  std::vector<std::filesystem::path> paths;
  /// If the images are in classes: their folders' names, and each image's place among those.
  std::vector<std::string> classes;
  std::vector<int64_t> labels;
  /// Those that are no images, or are in no class.
  std::vector<std::filesystem::path> left_out;
};

bool is_image_name(const std::filesystem::path& path);

// These throw InputError if they find no image, and FileError if they cannot read a folder.
/// At any depth, and without classes.
ImageFiles find_images(const std::filesystem::path& folder);
/// Each folder in it is a class. If it has none, its own images have no classes.
ImageFiles find_images_by_class(const std::filesystem::path& folder);
/// By class if most of the images lie so, and otherwise all of them without classes.
ImageFiles find_images_with_any_classes(const std::filesystem::path& folder);

void warn_of_left_out(const ImageFiles& files);

}  // namespace hr::data
