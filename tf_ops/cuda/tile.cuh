// The values on the edges of a block's points, and matrix products on them.
//
// A thread owns a *fragment*: 4 channels (a *group*) of all 16 edges of one point, in registers. A softmax over the
// edges then needs no other thread. Threads exchange fragments through a *buffer* in shared memory.
//
// `ScalarTile` multiplies in float32, at any width. `TensorCoreTile`, in tensor_core_tile.cuh, has the same interface.
#pragma once

#include "launch.cuh"

namespace randla::cuda {

constexpr int kEdgeCount = 16;
constexpr int kCodeWidth = 7;  // The position code. Its eighth channel is 1, for the first layer's bias.

using Fragment = float[4][kEdgeCount];

// A buffer is an array of Vector4, each of 4 edges. One vector of padding spreads the groups over the banks.
constexpr int kChannelStride = kEdgeCount / 4;
constexpr int kGroupStride = 4 * kChannelStride + 1;

RANDLA_DEVICE void fill_fragment(Fragment& fragment, const Vector4& value) {
  RANDLA_UNROLL(c, 4) RANDLA_UNROLL(j, kEdgeCount) fragment[c][j] = value[c];
}

struct TileLayout {
  int width, group_count;
  int point_count;   // in this block
  int point_stride;  // in a buffer
  int point, group;  // of this thread
  bool is_active;    // An inactive thread duplicates another thread's work, so that it reaches every barrier.

  RANDLA_DEVICE int get_channel() const { return 4 * group; }
  RANDLA_DEVICE int get_offset() const { return point * point_stride + group * kGroupStride; }
  RANDLA_DEVICE Vector4* get_buffer(int index) const {
    return reinterpret_cast<Vector4*>(shared_memory) + index * point_count * point_stride;
  }

  RANDLA_DEVICE void load_fragment(const Vector4* buffer, Fragment& fragment) const {
    RANDLA_UNROLL(c, 4) RANDLA_UNROLL(q, kChannelStride) {
      const Vector4 edges = buffer[get_offset() + c * kChannelStride + q];
      RANDLA_UNROLL(j, 4) fragment[c][4 * q + j] = edges[j];
    }
  }
};

struct ScalarTile : TileLayout {
  static constexpr int kMaxBlockSize = 128;
  static constexpr int kPointPadding = 0;
  using MomentSum = double;  // The covariance is a difference of sums.

  RANDLA_DEVICE explicit ScalarTile(int tile_width) {
    width = tile_width;
    group_count = width / 4;
    point_count = blockDim.x / group_count;
    point_stride = group_count * kGroupStride;
    point = min(int(threadIdx.x) / group_count, point_count - 1);
    group = threadIdx.x % group_count;
    is_active = int(threadIdx.x) < point_count * group_count;
  }

  // Returns `value` in the precision of a product's operands.
  static RANDLA_DEVICE float round_operand(float value) { return value; }

  // sum += buffer[:, :input_count] matrix. `input_count` is a multiple of 4, and `stride` separates the matrix's rows.
  RANDLA_DEVICE void multiply_add(const Vector4* buffer, int input_count, const float* matrix, int stride,
                                  Fragment& sum) const {
    buffer += point * point_stride;
    matrix += get_channel();
#pragma unroll 1
    for (int input = 0; input < input_count; input += 4, buffer += kGroupStride, matrix += 4 * stride) {
      RANDLA_UNROLL(i, 4) {
        const Vector4 weights = load_vector(matrix + i * stride);
        RANDLA_UNROLL(q, kChannelStride) {
          const Vector4 x = buffer[i * kChannelStride + q];
          RANDLA_UNROLL(c, 4) RANDLA_UNROLL(j, 4) sum[c][4 * q + j] += x[j] * weights[c];
        }
      }
    }
  }

  // total[:row_count] += left[:, :row_count]^T right, over all edges of the block. If `kWithBias`, also
  // total[row_count] += the column sums of `right`. `row_count` is 8 if `kIsCode`, and otherwise `width`.
  //
  // A thread sums a 4 x 4 submatrix. If there are few, adjacent lanes split the points of one between them.
  template <bool kIsCode, bool kWithBias, class T>
  RANDLA_DEVICE void add_outer_product(const Vector4* left, const Vector4* right, T* total, int stride) const {
    const int row_count = kIsCode ? kCodeWidth + 1 : width;
    const int submatrix_count = row_count / 4 * group_count;
    int split_count = 1;
    while (split_count < kWarpSize && 2 * split_count * submatrix_count <= int(blockDim.x)) split_count *= 2;
    for (int start = 0; start < submatrix_count * split_count; start += blockDim.x) {
      const int submatrix = (start + threadIdx.x) / split_count;
      const int split = threadIdx.x % split_count;
      const int row_group = submatrix / group_count;
      const int column_group = submatrix % group_count;
      Vector4 sums[4 + kWithBias] = {};
      for (int p = split; p < point_count && submatrix < submatrix_count; p += split_count) {
        const Vector4* const rows = left + p * point_stride + row_group * kGroupStride;
        const Vector4* const columns = right + p * point_stride + column_group * kGroupStride;
        RANDLA_UNROLL(q, kChannelStride) RANDLA_UNROLL(c, 4) {
          const Vector4 y = columns[c * kChannelStride + q];
          RANDLA_UNROLL(i, 4) {
            const Vector4 x = rows[i * kChannelStride + q];
            RANDLA_UNROLL(j, 4) sums[i][c] += x[j] * y[j];
          }
          if constexpr (kWithBias) sums[4][c] += (y[0] + y[1]) + (y[2] + y[3]);
        }
      }
      for (int step = 1; step < split_count; step *= 2) {
        RANDLA_UNROLL(i, 4 + kWithBias) RANDLA_UNROLL(c, 4) sums[i][c] += __shfl_xor_sync(kFullMask, sums[i][c], step);
      }
      if (split == 0 && submatrix < submatrix_count) {
        RANDLA_UNROLL(i, 4) add_atomically(total + (4 * row_group + i) * stride + 4 * column_group, sums[i]);
        if constexpr (kWithBias) {
          if (row_group == 0) add_atomically(total + row_count * stride + 4 * column_group, sums[4]);
        }
      }
    }
  }
};

}  // namespace randla::cuda
