// Matrix multiplication on blocks that fit in cache. A caller-supplied epilogue processes each result vector while it
// is in a register.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>

#include "common/thread_pool.h"
#include "simd.h"

namespace randla {

// The number of rows in a block: a multiple of the tile heights 4, 6 and 8, and of the default neighbor count 16.
constexpr int64_t kBlockRows = 96;

#if defined(__AVX512F__) || defined(__aarch64__) || defined(RANDLA_LANES)
constexpr int kTileVectors = 4;  // 32 registers
#else
constexpr int kTileVectors = 2;  // 16 registers
#endif

// An uninitialized float array that is aligned to a cache line.
class AlignedBuffer {
 public:
  explicit AlignedBuffer(int64_t size)
      : data_(static_cast<float*>(std::aligned_alloc(64, round_up(size + 1, 16) * 4))) {
    if (!data_) {
      throw std::bad_alloc();
    }
  }
  float* get() const { return data_.get(); }

 private:
  struct FreeDeleter {
    void operator()(float* data) const { std::free(data); }
  };
  std::unique_ptr<float, FreeDeleter> data_;
};

// A strided view of a left operand: element (row, k) is data[row * row_stride + k * depth_stride].
struct LeftOperand {
  const float* data;
  int64_t row_stride;
  int64_t depth_stride;
  LeftOperand get_transpose() const { return {data, depth_stride, row_stride}; }
};

// A strided view of a right operand: row k of the panel that starts at `column` begins at data[column * column_stride +
// k * depth_stride].
struct RightOperand {
  const float* data;
  int64_t depth_stride;
  int64_t column_stride;
};

// A zero-initialized temporary matrix with at least one padding column. For widths that are a large power of two, the
// padding also prevents all elements of a column from mapping to one cache set.
class ScratchMatrix {
 public:
  ScratchMatrix(int64_t row_count, int64_t width, int lane_count)
      : stride(round_up(width + 1, width >= 64 ? 16 : lane_count)), buffer_(row_count * stride) {
    std::fill_n(buffer_.get(), row_count * stride, 0.0f);
  }
  float* operator[](int64_t row) const { return buffer_.get() + row * stride; }
  LeftOperand as_left_operand() const { return {buffer_.get(), stride, 1}; }
  RightOperand as_right_operand(int64_t column = 0) const { return {buffer_.get() + column, stride, 1}; }

  const int64_t stride;

 private:
  AlignedBuffer buffer_;
};

// A matrix multiplied by `scale` and packed into the column panels that multiply_matrices reads. The last panel is
// padded with zeros.
//
// Precondition: one of the two strides of the source is 1.
// Complexity: O(depth column_count) to construct.
template <int LaneCount>
class PackedMatrix {
 public:
  PackedMatrix(const ThreadPool& thread_pool, LeftOperand source, int64_t depth, int64_t column_count,
               float scale = 1.0f)
      : depth_(depth), buffer_(depth * round_up(column_count, kPanelWidth)) {
    thread_pool.parallel_for_ranges(
        round_up(column_count, kPanelWidth) / kPanelWidth, 32768 / (depth * kPanelWidth), [&](Range panels) {
          for (int64_t first_column = panels.begin * kPanelWidth; first_column < panels.end * kPanelWidth;
               first_column += kPanelWidth) {
            float* __restrict destination = buffer_.get() + first_column * depth;
            const float* panel_source = source.data + first_column * source.depth_stride;
            const int64_t panel_column_count = std::min<int64_t>(kPanelWidth, column_count - first_column);
            if (panel_column_count < kPanelWidth) {
              std::fill_n(destination, depth * kPanelWidth, 0.0f);
            }
            if (source.depth_stride == 1) {
              for (int64_t k = 0; k < depth; ++k, destination += kPanelWidth, panel_source += source.row_stride) {
                // The hardware prefetcher does not predict short rows with a large stride.
                for (int column = 0; column < kPanelWidth; column += 16) {
                  __builtin_prefetch(panel_source + 16 * source.row_stride + column);
                }
                for (int64_t column = 0; column < panel_column_count; ++column) {
                  destination[column] = panel_source[column] * scale;
                }
              }
              continue;
            }
            // The source is transposed. Complete tiles are transposed in registers, and the remainder element by
            // element.
            const int64_t tiled_column_count = panel_column_count / LaneCount * LaneCount;
            const int64_t tiled_depth = depth / LaneCount * LaneCount;
            for (int64_t column = 0; column < tiled_column_count; column += LaneCount) {
              for (int64_t k = 0; k < tiled_depth; k += LaneCount) {
                transpose_tile<LaneCount>(panel_source + column * source.depth_stride + k, source.depth_stride, scale,
                                          destination + k * kPanelWidth + column, kPanelWidth);
              }
            }
            for (int64_t column = 0; column < panel_column_count; ++column) {
              for (int64_t k = column < tiled_column_count ? tiled_depth : 0; k < depth; ++k) {
                destination[k * kPanelWidth + column] = panel_source[column * source.depth_stride + k] * scale;
              }
            }
          }
        });
  }
  operator RightOperand() const { return {buffer_.get(), kPanelWidth, depth_}; }

 private:
  static constexpr int kPanelWidth = LaneCount * kTileVectors;
  int64_t depth_;
  AlignedBuffer buffer_;
};

// The microkernel: computes a tile of RowCount rows and VectorCount vectors in registers.
template <int LaneCount, int RowCount, int VectorCount, class Epilogue>
RANDLA_INLINE void multiply_tile(LeftOperand left, const float* right_data, int64_t right_stride, int64_t depth,
                                 int64_t row, int64_t column, const Epilogue& epilogue) {
  using Vector = Floats<LaneCount>;
  Vector sums[RowCount][VectorCount] = {};
  const float* left_data = left.data + row * left.row_stride;
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k, left_data += left.depth_stride, right_data += right_stride) {
#pragma GCC unroll 9
    for (int tile_row = 0; tile_row < RowCount; ++tile_row) {
#pragma GCC unroll 4
      for (int vector_index = 0; vector_index < VectorCount; ++vector_index) {
        sums[tile_row][vector_index] +=
            left_data[tile_row * left.row_stride] * load<Vector>(right_data + vector_index * LaneCount);
      }
    }
  }
#pragma GCC unroll 9
  for (int tile_row = 0; tile_row < RowCount; ++tile_row) {
#pragma GCC unroll 4
    for (int vector_index = 0; vector_index < VectorCount; ++vector_index) {
      epilogue(row + tile_row, column + vector_index * LaneCount, sums[tile_row][vector_index]);
    }
  }
}

// Computes one column panel. `epilogue` is passed by value, so that its captured values can stay in registers.
template <int LaneCount, int VectorCount, class Epilogue>
__attribute__((noinline)) void multiply_panel(LeftOperand left, const float* right_data, int64_t right_stride,
                                              int64_t row_count, int64_t depth, int64_t column,
                                              const Epilogue epilogue) {
  constexpr int kTileRows = VectorCount == kTileVectors ? 6 : 8;
  int64_t row = 0;
  // A remainder of 8 rows is faster as 4 + 4 than as 6 + 2.
  for (; row_count - row >= kTileRows && row_count - row != kTileRows + 2; row += kTileRows) {
    // A single remaining row of a narrow panel, such as a bias row, costs as much as a tile, so it joins the last tile.
    if constexpr (VectorCount < kTileVectors) {
      if (row_count - row == kTileRows + 1) {
        return multiply_tile<LaneCount, kTileRows + 1, VectorCount>(left, right_data, right_stride, depth, row, column,
                                                                    epilogue);
      }
    }
    multiply_tile<LaneCount, kTileRows, VectorCount>(left, right_data, right_stride, depth, row, column, epilogue);
  }
  for (; row_count - row >= 4; row += 4) {
    multiply_tile<LaneCount, 4, VectorCount>(left, right_data, right_stride, depth, row, column, epilogue);
  }
  for (; row < row_count; ++row) {
    multiply_tile<LaneCount, 1, VectorCount>(left, right_data, right_stride, depth, row, column, epilogue);
  }
}

// Calls epilogue(row, column, vector) for each vector of the product of `left` (row_count, depth) and `right` (depth,
// column_count).
//
// Precondition: column_count is a multiple of LaneCount.
// Complexity: O(row_count depth column_count).
template <int LaneCount, class Epilogue>
void multiply_matrices(LeftOperand left, RightOperand right, int64_t row_count, int64_t depth, int64_t column_count,
                       const Epilogue& epilogue) {
  constexpr int kPanelWidth = LaneCount * kTileVectors;
  for (int64_t column = 0; column < column_count;) {
    const float* right_data =
        right.data + column / kPanelWidth * kPanelWidth * right.column_stride + column % kPanelWidth;
    if (column_count - column >= kPanelWidth) {
      multiply_panel<LaneCount, kTileVectors>(left, right_data, right.depth_stride, row_count, depth, column, epilogue);
      column += kPanelWidth;
    } else if (kTileVectors > 2 && column_count - column >= 2 * LaneCount) {
      multiply_panel<LaneCount, 2>(left, right_data, right.depth_stride, row_count, depth, column, epilogue);
      column += 2 * LaneCount;
    } else {
      multiply_panel<LaneCount, 1>(left, right_data, right.depth_stride, row_count, depth, column, epilogue);
      column += LaneCount;
    }
  }
}

// An epilogue that overwrites `destination` with the product.
struct StoreEpilogue {
  float* destination;
  int64_t stride;
  template <class Vector>
  RANDLA_INLINE void operator()(int64_t row, int64_t column, Vector sum) const {
    store(destination + row * stride + column, sum);
  }
};

// An epilogue that adds the product to `destination`.
struct AccumulateEpilogue {
  float* destination;
  int64_t stride;
  template <class Vector>
  RANDLA_INLINE void operator()(int64_t row, int64_t column, Vector sum) const {
    accumulate(destination + row * stride + column, sum);
  }
};

}  // namespace randla
