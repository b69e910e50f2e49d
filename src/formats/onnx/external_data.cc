#include "formats/onnx/external_data.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/fail.h"
#include "base/hash.h"
#include "base/paths.h"
#include "headrace/interrupt.h"

namespace hr::onnx {
namespace {

namespace fs = std::filesystem;

// True of a link that leads nowhere, too.
bool is_name_taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

// Unlike a comparison of the files, this is not misled by a save that replaces them meanwhile.
bool lead_to_one_place(const fs::path& first, const fs::path& second) {
  return resolve_links(first) == resolve_links(second);
}

bool is_in_model_folder(const fs::path& real_data, const fs::path& model) {
  const auto is_inside = [&](const fs::path& folder) {
    return std::ranges::mismatch(folder, real_data).in1 == folder.end();
  };
  std::error_code ignored;
  const fs::path folder = fs::canonical(fs::absolute(model, ignored).parent_path(), ignored);
  return (!folder.empty() && is_inside(folder)) || is_inside(resolve_links(model).parent_path());
}

// If the model is a link, the data beside the real file is preferred: that beside the link may be another
// model's.
fs::path find_data(const fs::path& model, const fs::path& location) {
  fs::path beside_path = model.parent_path() / location;
  fs::path beside_file = resolve_links(model).parent_path() / location;
  if (is_name_taken(beside_file) && !lead_to_one_place(beside_file, beside_path)) return beside_file;
  return beside_path;
}

// Saving through a link leaves a link to the data beside it. That one stays if the model's link is pointed
// elsewhere, and saving through it would then overwrite the weights of the old model.
void refuse_data_of_another_model(const fs::path& data, const fs::path& model) {
  const fs::path real_data = resolve_links(data);
  const fs::path owner = real_data.parent_path() / real_data.stem();
  std::error_code ignored;
  if (real_data.extension() == ".data" && fs::is_regular_file(owner, ignored) &&
      !lead_to_one_place(owner, model))
    fail<InputError>(quote(data.native()), " leads to the data of ", quote(owner.native()),
                     "; remove that link");
}

// Two saves of one model must not interleave. Locking the folder leaves no file behind.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder)
      : folder_(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (flock(folder_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      if (std::chrono::steady_clock::now() > deadline) {
        errno = EBUSY;
        fail_on_file("lock", folder);
      }
      InterruptScope::poll();
      InterruptScope::sleep([] { std::this_thread::sleep_for(std::chrono::milliseconds(2)); });
    }
  }
  // A forked child may share the descriptor.
  ~FolderLock() { flock(folder_.get(), LOCK_UN); }

 private:
  const Descriptor folder_;
};

// The temporary name of the data during a save. A killed save leaves its file behind, and the model may still
// use it, so each save takes the first free number.
fs::path interim_name(const fs::path& real_model, int number) {
  // A long name may leave no room for the suffix.
  constexpr size_t kLongestKept = 120;
  const std::string name = real_model.filename();
  const std::string stem = name.size() <= kLongestKept ? name : to_hex(digest_of(name));
  return real_model.parent_path() / join(stem, ".data.saving-", number);
}

// Two files cannot be replaced in one step. So the new model first takes over with its data under another
// name, which frees the usual one.
void replace_both(const fs::path& real_model, AtomicFile& model, AtomicFile& data,
                  const ModelEncoder& encode) {
  int number = 0;
  while (!data.try_save_as(interim_name(real_model, number))) ++number;
  try {
    AtomicFile interim(real_model);
    interim.write(encode(interim_name(real_model, number).filename(), nullptr));
    interim.commit();
  } catch (...) {
    unlink(interim_name(real_model, number).c_str());
    throw;
  }
  data.commit();
  model.commit();
  for (; number >= 0; --number) unlink(interim_name(real_model, number).c_str());
}

void check_places_for_saving(const fs::path& model, const fs::path& data) {
  if (is_stream(model) || is_stream(data)) {
    fail<InputError>("a model with external data needs two ordinary files, so it cannot go to ",
                     quote(model.native()));
  }
  if (!is_in_model_folder(resolve_links(data), model)) {
    fail<InputError>(quote(data.native()),
                     " leads out of the model's folder, where data is not read; remove that link");
  }
  refuse_data_of_another_model(data, model);
  const fs::path beside_path = model.parent_path() / data.filename();
  if (is_name_taken(beside_path) && !lead_to_one_place(beside_path, data)) {
    fail<InputError>("other runtimes would read ", quote(beside_path.native()),
                     " in place of the new data; save to ", quote(resolve_links(model).native()),
                     ", where the link leads");
  }
}

}  // namespace

std::shared_ptr<const FileBytes> ExternalData::open(const std::string& location) {
  if (const auto known = by_location_.find(location); known != by_location_.end()) return known->second;
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    fail<ModelError>(
        "its data is at ", quote(location),
        ", which is not a path inside the model's folder; save the model with its data beside it");
  }
  const fs::path path = find_data(model_, relative);
  const fs::path real = resolve_links(path);
  if (!is_in_model_folder(real, model_)) {
    fail<ModelError>("its data is at ", quote(location), ", which leads out of the model's folder to ",
                     quote(real.native()), "; put the file itself beside the model");
  }
  if (is_stream(real)) fail<ModelError>(quote(location), " is not an ordinary file");
  std::shared_ptr<const FileBytes>& file = files_[real];
  if (!file) file = std::make_shared<FileBytes>(path);
  by_location_[location] = file;
  return file;
}

fs::path data_path_for(const fs::path& model) {
  const fs::path beside_path = model.native() + ".data";
  const fs::path beside_file = resolve_links(model).native() + ".data";
  const bool is_read = is_name_taken(beside_path) && find_data(model, beside_path.filename()) == beside_path;
  return is_read && !is_name_taken(beside_file) ? beside_path : beside_file;
}

void save_with_data(const fs::path& path, const ModelEncoder& encode) {
  AtomicFile model(path);
  const fs::path real_model = resolve_links(path);
  const fs::path data_path = data_path_for(path);
  const fs::path location = data_path.filename();
  const fs::path beside_path = path.parent_path() / location;
  check_places_for_saving(path, data_path);

  AtomicFile data(data_path);
  std::error_code ignored;
  if (!fs::exists(data_path, ignored)) data.copy_access_from(path);
  model.write(encode(location, &data));
  data.flush();
  model.flush();

  const FolderLock lock(real_model.parent_path());
  if (fs::exists(path, ignored)) {
    replace_both(real_model, model, data, encode);
  } else {
    data.commit();
    model.commit();
  }
  // Other runtimes look only beside a link.
  if (!is_name_taken(beside_path)) {
    const fs::path folder = fs::absolute(path, ignored).parent_path();
    fs::create_symlink(fs::relative(data_path, folder, ignored), beside_path, ignored);
  }
}

}  // namespace hr::onnx
