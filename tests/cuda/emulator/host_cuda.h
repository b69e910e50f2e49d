// What the kernels use of CUDA's language, for a host compiler. It includes nothing, so that each kernel
// compiles quickly.
#pragma once

#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
#define __shared__ static

static struct { unsigned x; } threadIdx, blockIdx;
/// Lets the other threads of the block, or only of the warp, catch up.
static void (*barrier)(bool whole_block);

static void pause_thread(bool whole_block) {
  const unsigned thread = threadIdx.x;
  barrier(whole_block);
  threadIdx.x = thread;
}

static void __syncthreads() { pause_thread(true); }

template <class T>
static T __shfl_xor_sync(unsigned, T value, int mask) {
  static T values[32];
  values[threadIdx.x % 32] = value;
  pause_thread(false);
  value = values[threadIdx.x % 32 ^ mask];
  pause_thread(false);
  return value;
}

static unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long long>(a) * b >> 32; }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static int __float_as_int(float value) { return __builtin_bit_cast(int, value); }

static int atomicCAS(int* word, int expected, int desired) {
  return __sync_val_compare_and_swap(word, expected, desired);
}

#define MATH(name)                            \
  template <class T, class... More>           \
  static T name(T x, More... more) {          \
    if constexpr (sizeof(T) == 4) {           \
      return __builtin_##name##f(x, more...); \
    } else {                                  \
      return __builtin_##name(x, more...);    \
    }                                         \
  }
// clang-format off
MATH(fabs) MATH(fmax) MATH(fmod) MATH(fma) MATH(pow) MATH(floor) MATH(ceil) MATH(rint) MATH(sqrt) MATH(exp)
MATH(log) MATH(expm1) MATH(log1p) MATH(erf) MATH(erfc) MATH(sin) MATH(cos) MATH(tan) MATH(asin) MATH(acos)
MATH(atan) MATH(sinh) MATH(cosh) MATH(tanh) MATH(asinh) MATH(acosh) MATH(atanh)
    // clang-format on
