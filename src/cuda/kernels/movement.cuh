// Kernels that only pick elements. T is any type of the right size, and may span several elements.

/// The last two axes of `tiles` count tiles of 32 by 32: x is dense along the first, and y along the second.
template <class T, int kRank>
void transpose(const T* x, T* y, Sizes<kRank> tiles, Ints<kRank> x_strides, Ints<kRank> y_strides, int rows,
               int columns) {
  // The extra column avoids bank conflicts.
  __shared__ T tile[32][33];
  Ints<kRank> at = locate(blockIdx.x, tiles);
  at.item[kRank - 2] *= 32;
  at.item[kRank - 1] *= 32;
  const int top = at[kRank - 2];
  const int left = at[kRank - 1];
  x += offset_of(at, x_strides);
  y += offset_of(at, y_strides);
  const int lane = threadIdx.x % 32;
  for (int line = threadIdx.x / 32; line < 32; line += kThreads / 32) {
    if (top + lane < rows && left + line < columns) tile[line][lane] = x[lane + line * x_strides[kRank - 1]];
  }
  __syncthreads();
  for (int line = threadIdx.x / 32; line < 32; line += kThreads / 32) {
    if (top + line < rows && left + lane < columns) y[lane + line * y_strides[kRank - 2]] = tile[lane][line];
  }
}

template <class T, int kRank>
void pad(int position, const T* x, const T* fill, T* y, Sizes<kRank> sizes, Ints<kRank> before,
         Ints<kRank> x_sizes) {
  const Ints<kRank> at = locate(position, sizes);
  unsigned offset = 0;
  bool is_inside = true;
#pragma unroll
  for (int axis = 0; axis < kRank; ++axis) {
    const unsigned from = at[axis] - before[axis];
    is_inside = is_inside && from < static_cast<unsigned>(x_sizes[axis]);
    offset = offset * x_sizes[axis] + from;
  }
  y[position] = is_inside ? x[offset] : *fill;
}

/// Fills `sizes[1]` columns of each row of y.
template <class T, int kParts>
void concat(int position, List<const T*, kParts> parts, Ints<kParts> widths, T* y, Sizes<2> sizes,
            int row_stride) {
  const Ints<2> at = locate(position, sizes);
  const T* from = nullptr;
  int column = at[1];
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    if (column >= 0 && column < widths[part]) from = parts[part] + at[0] * widths[part] + column;
    column -= widths[part];
  }
  y[at[0] * row_stride + at[1]] = *from;
}

/// `sizes` are y's: what comes before the axis, the indices, and what comes after.
template <class T, class Index>
void gather(int position, const T* x, const Index* indices, T* y, Sizes<3> sizes, int size,
            ErrorReporter reporter) {
  const Ints<3> at = locate(position, sizes);
  y[position] = x[(at[0] * size + reporter.checked_index(indices[at[1]], size)) * sizes[2].value + at[2]];
}

template <int kAxis, class T, class Index, int kRank>
void gather_elements(int position, const T* x, const Index* indices, T* y, Sizes<kRank> sizes,
                     Ints<kRank> strides, int size, ErrorReporter reporter) {
  Ints<kRank> at = locate(position, sizes);
  at.item[kAxis] = reporter.checked_index(indices[position], size);
  y[position] = x[offset_of(at, strides)];
}

/// `sizes` are y's: the batch, the tuples of each, and what a tuple picks.
template <class T, class Index, int kDepth>
void gather_nd(int position, const T* x, const Index* indices, T* y, Sizes<3> sizes, Ints<kDepth> limits,
               ErrorReporter reporter) {
  const Ints<3> at = locate(position, sizes);
  indices += (at[0] * sizes[1].value + at[1]) * kDepth;
  int offset = at[0];
#pragma unroll
  for (int i = 0; i < kDepth; ++i)
    offset = offset * limits[i] + reporter.checked_index(indices[i], limits[i]);
  y[position] = x[offset * sizes[2].value + at[2]];
}

template <class Byte>
void look_up(int position, const Byte* table, const Byte* x, Byte* y) {
  y[position] = table[static_cast<unsigned char>(x[position])];
}

// A scatter's updates must apply in order. So the targets are divided into partitions by their low bits. The
// thread of a partition reads all the indices, and applies the updates that fall into it.

/// `sizes` are the indices', but with the partitions along the axis.
template <int kAxis, class T, class Index, int kRank, class Combine>
void scatter_elements(int thread, const Index* indices, const T* updates, T* y, Sizes<kRank> sizes,
                      Ints<kRank> strides, Ints<kRank> y_strides, int count, int size, ErrorReporter reporter,
                      const Combine& combine) {
  Ints<kRank> at = locate(thread, sizes);
  const int partition = at[kAxis];
  at.item[kAxis] = 0;
  y += offset_of(at, y_strides);
  for (int i = 0; i < count; ++i) {
    const int from = offset_of(at, strides) + i * strides[kAxis];
    const int target = reporter.checked_index(indices[from], size);
    T& old = y[target * y_strides[kAxis]];
    if ((target & (sizes[kAxis].value - 1)) == partition) old = combine(old, updates[from]);
  }
}

/// `sizes` are the partitions, and what a tuple picks.
template <class T, class Index, int kDepth, class Combine>
void scatter_nd(int thread, const Index* indices, const T* updates, T* y, Sizes<2> sizes, Ints<kDepth> limits,
                int count, ErrorReporter reporter, const Combine& combine) {
  const Ints<2> at = locate(thread, sizes);
  for (int row = 0; row < count; ++row) {
    int target = 0;
#pragma unroll
    for (int i = 0; i < kDepth; ++i)
      target = target * limits[i] + reporter.checked_index(indices[row * kDepth + i], limits[i]);
    T& old = y[target * sizes[1].value + at[1]];
    if ((target & (sizes[0].value - 1)) == at[0]) old = combine(old, updates[row * sizes[1].value + at[1]]);
  }
}
