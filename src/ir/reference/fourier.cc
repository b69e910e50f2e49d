// Fourier transforms of any length, in double precision and O(n log n) time.
#include <bit>
#include <complex>
#include <cstddef>
#include <memory>
#include <numbers>
#include <vector>

#include "base/element.h"
#include "base/memory.h"
#include "ir/reference/forms.h"

namespace hr::ir::reference {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

// Without the checks for infinities that make the standard's product slow.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// e^(-2 pi i k / n), exact on the axes so that a real signal's first bin has no imaginary part.
Complex root(int64_t k, int64_t n) {
  constexpr Complex kQuarters[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
  poll_after(16);
  if (4 * k % n == 0) return kQuarters[4 * k / n];
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

// Cooley and Tukey's method by prime factors, or Bluestein's if one of them is large.
class Transform {
 public:
  explicit Transform(int64_t size) : size_(size) {
    int64_t rest = size;
    for (int64_t prime = 2; prime <= kLargestRadix; ++prime) {
      for (; rest % prime == 0; rest /= prime) radices_.push_back(prime);
    }
    if (rest == 1) {
      for (int64_t k = 0; k < size; ++k) roots_.push_back(root(k, size));
      return;
    }
    prepare_bluestein();
  }

  void apply(Signal& x) {
    if (padded_) {
      apply_bluestein(x);
    } else {
      work_ = x;
      cooley_tukey(work_.data(), 1, 0, x.data());
    }
  }

 private:
  static constexpr int64_t kLargestRadix = 31;

  // The transform becomes a convolution with a chirp, which is done by transforms of a power of two.
  void prepare_bluestein() {
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * size_));
    padded_ = std::make_unique<Transform>(padded);
    chirp_spectrum_.resize(padded);
    int64_t square = 0;  // k * k % (2 * size), without overflow
    for (int64_t k = 0; k < size_; ++k) {
      roots_.push_back(root(square, 2 * size_));
      chirp_spectrum_[k] = std::conj(roots_[k]) / static_cast<double>(padded);
      chirp_spectrum_[(padded - k) % padded] = chirp_spectrum_[k];
      square = (square + 2 * k + 1) % (2 * size_);
    }
    padded_->apply(chirp_spectrum_);
  }

  void apply_bluestein(Signal& x) {
    work_.assign(chirp_spectrum_.size(), 0);
    for (int64_t k = 0; k < size_; ++k) work_[k] = times(x[k], roots_[k]);
    padded_->apply(work_);
    for (size_t k = 0; k < work_.size(); ++k) work_[k] = std::conj(times(work_[k], chirp_spectrum_[k]));
    padded_->apply(work_);
    for (int64_t k = 0; k < size_; ++k) x[k] = times(std::conj(work_[k]), roots_[k]);
  }

  // Transforms every `stride`th element of `x`, by the radices from `level` on.
  void cooley_tukey(const Complex* x, int64_t stride, size_t level, Complex* out) {
    if (level == radices_.size()) {
      *out = *x;
      return;
    }
    const int64_t radix = radices_[level];
    const int64_t part = size_ / stride / radix;
    const int64_t root_stride = stride * part;
    for (int64_t j = 0; j < radix; ++j)
      cooley_tukey(x + j * stride, stride * radix, level + 1, out + j * part);
    for (int64_t k = 0; k < part; ++k) {
      poll_at(butterflies_);
      ++butterflies_;
      for (int64_t j = 0; j < radix; ++j) terms_[j] = times(out[j * part + k], roots_[j * k * stride]);
      for (int64_t i = 0; i < radix; ++i) {
        Complex sum = terms_[0];
        int64_t power = 0;  // i * j % radix, without a division
        for (int64_t j = 1; j < radix; ++j) {
          power += i;
          if (power >= radix) power -= radix;
          sum += times(terms_[j], roots_[power * root_stride]);
        }
        out[i * part + k] = sum;
      }
    }
  }

  int64_t size_;
  int64_t butterflies_ = 0;
  std::vector<int64_t> radices_;
  Signal roots_, work_, chirp_spectrum_;
  std::unique_ptr<Transform> padded_;
  Complex terms_[kLargestRadix];
};

void fourier(const Node& node, Operands in, void* out) {
  const DType dtype = node.type.dtype;
  const int64_t size = node.type.shape[node.type.rank() - 2];
  const int64_t row_bytes = 2 * size * static_cast<int64_t>(size_of(dtype));
  const int64_t all_bytes = node.type.bytes();
  const bool inverse = node.get<Fourier>().inverse;
  expect_room(16 * size * sizeof(Complex));
  Transform transform(size);
  Signal row(size);
  for (int64_t at = 0; at < all_bytes; at += row_bytes) {
    poll_after(size);
    convert(dtype, elements<std::byte>(in[0]) + at, DType::kFloat64, row.data(), 2 * size);
    if (inverse) {
      for (Complex& point : row) point = std::conj(point);
    }
    transform.apply(row);
    if (inverse) {
      for (Complex& point : row) point = std::conj(point) / static_cast<double>(size);
    }
    convert(DType::kFloat64, row.data(), dtype, static_cast<std::byte*>(out) + at, 2 * size);
  }
}

}  // namespace

Form fourier_form(Op op) { return op == Op::kFourier ? fourier : nullptr; }

}  // namespace hr::ir::reference
