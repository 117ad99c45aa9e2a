// Kernels over the stored entries of some sparse columns, with a thread for each entry.
//
// The columns' entries are numbered in turn. `bounds`, (2, columns), holds the number at which each column ends,
// and then what to add to an entry's number to get its place in `values` and `rows`.
#include "coders.cuh"

struct Entry {
  i64 number, column, place;
  bool exists;

  DEVICE Entry(const i64* bounds, i64 n_columns) {
    number = thread_number();
    exists = number < bounds[n_columns - 1];
    column = 0;
#pragma unroll 1
    for (i64 last = n_columns - 1; column < last;) {
      const i64 middle = (column + last) >> 1;
      if (bounds[middle] <= number) column = middle + 1;
      else last = middle;
    }
    place = number + bounds[n_columns + column];
  }

  template <class F, class Word>
  DEVICE u32 code(Coding<F> coding, const typename F::Stored* values, const Word* limits, i64 n_columns) const {
    return code_of<Edges>(coding, F::unpack(values[place]), limits[column], limits + column, n_columns);
  }
};

// Raises `found`, which is at first zero, for each column that holds a fraction.
template <class F>
__global__ void __launch_bounds__(128)
find_fractions(const typename F::Stored* values, const i64* bounds, i64 n_columns, u32* found) {
  const Entry entry(bounds, n_columns);
  const typename F::Word value = entry.exists ? F::unpack(values[entry.place]) : 0;
  const bool is_fraction = !F::is_nan(value) && !F::is_whole(value);
  // A fraction leaves the mark to the lane before it, if that has one in the same column.
  const i64 marked = is_fraction ? entry.column : -1;
  const u32 lane = threadIdx.x % WARP;
  const i64 before = __shfl_sync(ALL_LANES, marked, (lane + WARP - 1) % WARP);
  if (is_fraction && (lane == 0 || before != marked)) atomicOr(&found[entry.column], 1u);
}

template <class F>
__global__ void __launch_bounds__(128)
encode_entries(const typename F::Stored* values, const i64* bounds, i64 n_columns,
               const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign, i64* codes) {
  const Entry entry(bounds, n_columns);
  if (entry.exists) codes[entry.number] = entry.code<F>({n_limits, depth, sign}, values, limits, n_columns);
}

// Adds to `tables`, (codes, classes, columns), and to `totals` too if there are `weights`.
// `classes` may be null, for one class.
template <class F>
__global__ void __launch_bounds__(128)
count_entries(const typename F::Stored* values, const i64* bounds, i64 n_columns,
              const typename F::Word* limits, i64 n_limits, i64 depth, i64 sign,
              const int* rows, const int* classes, i64 n_classes, const double* weights, u64* tables, double* totals) {
  const Entry entry(bounds, n_columns);
  if (!entry.exists) return;
  const i64 code = entry.code<F>({n_limits, depth, sign}, values, limits, n_columns);
  const int row = rows[entry.place];
  const i64 at = (code * n_classes + (classes ? classes[row] : 0)) * n_columns + entry.column;
  atomicAdd(&tables[at], 1ull);
  if (weights) atomicAdd(&totals[at], weights[row]);
}
