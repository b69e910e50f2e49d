// How much precision each layer has.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/quantize.h"
#include "quantise/graph/layers.h"

namespace hr::quantise {

enum class Mode : uint8_t { kStatic, kDynamic, kWeights };

enum class Form : uint8_t {
  kFloat,
  /// These two only store integers.
  kInt8Weights,
  kInt4Weights,
  /// Its input is quantised too.
  kInt8,
};

std::string_view name_of(Mode mode);
std::string_view name_of(Form form);

/// Throws InputError if the options are wrong or contradict each other.
void check_options(const QuantizeOptions& options);
/// The one that the options name, or else the one that suits the model.
Mode choose_mode(const QuantizeOptions& options, const std::vector<Layer>& layers, const ValueShapes& shapes);

/// The form of each layer, and the reason why it is not the one that was asked for.
class Forms {
 public:
  Forms(const std::vector<Layer>& layers, const ValueShapes& shapes, Mode mode, int bits);

  size_t size() const { return entries_.size(); }
  Form operator[](size_t layer) const { return entries_[layer].form; }
  const std::string& reason(size_t layer) const { return entries_[layer].reason; }
  bool are_all_floats() const;

  /// Gives the layer the next more precise form.
  void raise(size_t layer, const std::string& reason);
  /// Roughly the share of the gain in time or size that `raise` would give up.
  double cost_of_raising(size_t layer) const;
  /// The same forms with all other layers in float.
  Forms with_only(std::span<const size_t> layers) const;

 private:
  struct Entry {
    Form form;
    std::string reason;
    double share_of_weights;
    double share_of_work;
  };

  Form raised_form(size_t layer) const;

  std::vector<Entry> entries_;
  double share_in_floats_ = 0;
};

}  // namespace hr::quantise
