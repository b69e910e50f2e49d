// The start of every kernel's source. Sizes are arguments, so that a new shape needs no new code, and all
// positions fit in an int.

using Int64 = long long;
using UInt64 = unsigned long long;

constexpr int kThreads = 256;

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;

inline int thread_index() { return blockIdx.x * kThreads + threadIdx.x; }

/// Divides by multiplying (Granlund and Montgomery).
struct Divisor {
  int value;
  int magic;
  int shift;
  int quotient(int n) const { return (__umulhi(n, magic) + n) >> shift; }
};

template <class T, int kCount>
struct List {
  T item[kCount];
  T operator[](int i) const { return item[i]; }
};
template <int kRank>
using Ints = List<int, kRank>;
template <int kRank>
using Sizes = List<Divisor, kRank>;

/// From a row-major position to its coordinates.
template <int kRank>
Ints<kRank> locate(int position, const Sizes<kRank>& sizes) {
  Ints<kRank> at;
#pragma unroll
  for (int axis = kRank - 1; axis > 0; --axis) {
    const int outer = sizes[axis].quotient(position);
    at.item[axis] = position - outer * sizes[axis].value;
    position = outer;
  }
  at.item[0] = position;
  return at;
}

template <int kRank>
int offset_of(const Ints<kRank>& at, const Ints<kRank>& strides) {
  int offset = 0;
#pragma unroll
  for (int axis = 0; axis < kRank; ++axis) offset += at[axis] * strides[axis];
  return offset;
}

/// Neighbours that move in one access.
template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes) Pack {
  T lane[kLanes];
};

template <int kLanes, class T>
Pack<T, kLanes> read(const T* from) {
  return *reinterpret_cast<const Pack<T, kLanes>*>(from);
}

template <int kLanes, class T>
void write(T* to, const Pack<T, kLanes>& values) {
  *reinterpret_cast<Pack<T, kLanes>*>(to) = values;
}

template <int kLanes, class Make>
auto make_pack(const Make& make) {
  Pack<decltype(make(0)), kLanes> values;
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) values.lane[lane] = make(lane);
  return values;
}

/// Tells the host of the first bad data in a run. The words are those of its struct KernelError.
struct ErrorReporter {
  int* words;
  int marker;

  void report(Int64 index, Int64 size) const {
    if (atomicCAS(words, 0, marker) != 0) return;
    reinterpret_cast<Int64*>(words)[1] = index;
    reinterpret_cast<Int64*>(words)[2] = size;
  }

  // After an error, these two return a harmless value, so that the kernel can go on.

  int checked_index(Int64 index, int size) const {
    if (index >= -size && index < size) return index < 0 ? index + size : index;
    report(index, size);
    return 0;
  }

  template <class T>
  T checked_divisor(T divisor) const {
    if (divisor != 0) return divisor;
    report(0, -1);
    return 1;
  }
};
