// Fourier transforms of any length, in double precision and O(n log n) time.
#include <bit>
#include <complex>
#include <memory>
#include <numbers>
#include <vector>

#include "base/element.h"
#include "base/memory.h"
#include "ir/reference_parts.h"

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
  return 4 * k % n == 0
             ? kQuarters[4 * k / n]
             : std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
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
    const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * size));
    padded_ = std::make_unique<Transform>(padded);
    chirp_spectrum_.resize(padded);
    for (int64_t k = 0, square = 0; k < size; square = (square + 2 * k++ + 1) % (2 * size)) {
      roots_.push_back(root(square, 2 * size));
      chirp_spectrum_[k] = chirp_spectrum_[(padded - k) % padded] =
          std::conj(roots_[k]) / static_cast<double>(padded);
    }
    padded_->apply(chirp_spectrum_);
  }

  void apply(Signal& x) {
    if (!padded_) {
      work_ = x;
      return split(work_.data(), 1, 0, x.data());
    }
    work_.assign(chirp_spectrum_.size(), 0);
    for (int64_t k = 0; k < size_; ++k) work_[k] = times(x[k], roots_[k]);
    padded_->apply(work_);
    for (size_t k = 0; k < work_.size(); ++k) work_[k] = std::conj(times(work_[k], chirp_spectrum_[k]));
    padded_->apply(work_);
    for (int64_t k = 0; k < size_; ++k) x[k] = times(std::conj(work_[k]), roots_[k]);
  }

 private:
  static constexpr int64_t kLargestRadix = 31;

  void split(const Complex* x, int64_t stride, size_t level, Complex* out) {
    if (level == radices_.size()) return void(*out = *x);
    const int64_t radix = radices_[level], part = size_ / stride / radix, turn = stride * part;
    for (int64_t j = 0; j < radix; ++j) split(x + j * stride, stride * radix, level + 1, out + j * part);
    for (int64_t k = 0; k < part; ++k) {
      poll_at(butterflies_++);
      for (int64_t j = 0; j < radix; ++j) terms_[j] = times(out[j * part + k], roots_[j * k * stride]);
      for (int64_t i = 0; i < radix; ++i) {
        Complex sum = terms_[0];
        for (int64_t j = 1, at = i; j < radix; ++j, at += at + i >= radix ? i - radix : i)
          sum += times(terms_[j], roots_[at * turn]);
        out[i * part + k] = sum;
      }
    }
  }

  int64_t size_, butterflies_ = 0;
  std::vector<int64_t> radices_;
  Signal roots_, work_, chirp_spectrum_;
  std::unique_ptr<Transform> padded_;
  Complex terms_[kLargestRadix];
};

}  // namespace

void fourier(const Node& node, Operands in, void* out) {
  const DType dtype = node.type.dtype;
  const int64_t size = node.type.shape[node.type.rank() - 2],
                row_bytes = 2 * size * static_cast<int64_t>(size_of(dtype));
  const bool inverse = node.get<Fourier>().inverse;
  expect_room(16 * size * sizeof(Complex));
  Transform transform(size);
  Signal row(size);
  for (int64_t at = 0, end = node.type.bytes(); at < end; at += row_bytes) {
    convert(dtype, static_cast<const std::byte*>(in[0].data) + at, DType::kFloat64, row.data(), 2 * size);
    for (int64_t k = 0; inverse && k < size; ++k) row[k] = std::conj(row[k]);
    poll_after(size);
    transform.apply(row);
    for (int64_t k = 0; inverse && k < size; ++k) row[k] = std::conj(row[k]) / static_cast<double>(size);
    convert(DType::kFloat64, row.data(), dtype, static_cast<std::byte*>(out) + at, 2 * size);
  }
}

}  // namespace hr::ir::reference
