// Arrays, tables, images and checkpoints, through to a run or a step of training.
#include "base/bytes.h"
#include "base/hash.h"
#include "cli/describing.h"
#include "cli/training_data.h"
#include "formats/image.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/tensor_json.h"
#include "fuzz/targets.h"

namespace hr::fuzz {

// It has 4 inputs and 3 classes.
static Trainer new_trainer() { return Trainer(scratch() / "dense.onnx", {.batch_size = 4}); }

static std::string npy_file_of(const Tensor& tensor) {
  const EncodedNpy encoded = encode_npy(tensor);
  return encoded.header + std::string(bytes_in(encoded.elements));
}

void arrays(std::string_view bytes) {
  static const Model kModel(scratch() / "any_shape.onnx");
  for (const auto& [name, tensor] : read_arrays(write_file(scratch() / "arrays.npy", bytes))) {
    cli::summarise(tensor);
    to_json(tensor);
    if (npy_file_of(decode_npy(npy_file_of(tensor))) != npy_file_of(tensor))
      report("an array changed on its way through a file");
    kModel.run({tensor});
  }
}

void checkpoint(std::string_view bytes) {
  const std::filesystem::path path = write_file(scratch() / "checkpoint.safetensors", bytes);
  // Anyone can compute the checksum.
  Safetensors file = read_safetensors(path);
  Hasher hasher;
  hasher.add(file.metadata["position"]);
  for (const auto& [name, tensor] : file.tensors) hasher.add(digest_of(bytes_in(tensor)));
  file.metadata["checksum"] = to_hex(hasher.finish());
  write_safetensors(path, file);
  const Trainer trainer = new_trainer();
  trainer.restore(path);
  trainer.fit(Tensor::zeros(DType::kFloat32, {6, 4}), Tensor::of<int64_t>({0, 1, 2, 0, 1, 2}),
              {.patience = 1});
}

void table(std::string_view bytes) {
  static const Trainer kTrainer = new_trainer();
  const cli::TrainingData data =
      cli::read_training_data({.inputs = {write_file(scratch() / "table.csv", bytes)}},
                              {kTrainer.inputs(), kTrainer.outputs(), cli::DataUse::kTraining});
  kTrainer.gradients(data.x, data.y);
}

void image(std::string_view bytes) {
  const int64_t channels = bytes.size() % 2 == 0 ? 1 : 3;
  read_image(write_file(scratch() / "image", bytes), /*height=*/6, /*width=*/5, channels);
}

}  // namespace hr::fuzz
