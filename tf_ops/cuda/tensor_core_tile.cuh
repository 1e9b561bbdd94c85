// The products of tile.cuh on tensor cores, with TF32 operands and float32 sums.
// They need compute capability 8.0, and a width that is a multiple of 32.
//
// A warp owns 32 channels of 4 points. Channels are the rows of the instruction's result and edges its columns,
// permuted so that each lane's accumulators are exactly its fragment.
#pragma once

#include "tile.cuh"

namespace randla::cuda {

// D (16 x 8) += A (16 x 8) B (8 x 8) in one warp. Lane 4 g + t holds
//   a = A[g][t], A[g + 8][t], A[g][t + 4], A[g + 8][t + 4]
//   b = B[t][g], B[t + 4][g]
//   d = D[g][2 t], D[g][2 t + 1], D[g + 8][2 t], D[g + 8][2 t + 1]
RANDLA_DEVICE void multiply_add_tf32(float a0, float a1, float a2, float a3, float b0, float b1, float& d0, float& d1,
                                     float& d2, float& d3) {
#if !defined(__CUDACC__)
  emulator::multiply_add_tf32({a0, a1, a2, a3, b0, b1}, {&d0, &d1, &d2, &d3});
#elif __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)
      : "r"(__float_as_uint(a0)), "r"(__float_as_uint(a1)), "r"(__float_as_uint(a2)), "r"(__float_as_uint(a3)),
        "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
#else
  __trap();
#endif
}

struct TensorCoreTile : TileLayout {
  static constexpr int kMaxBlockSize = 256;
  static constexpr int kPointPadding = 2;  // It puts the 4 points of a warp in different banks.
  static constexpr int kWarpChannels = 32;
  static constexpr int kWarpPoints = 4;
  using MomentSum = float;  // Its rounding error is far below that of the TF32 operands.

  RANDLA_DEVICE explicit TensorCoreTile(int tile_width) {
    width = tile_width;
    group_count = width / 4;
    point_count = blockDim.x / group_count;
    point_stride = group_count * kGroupStride + kPointPadding;
    const int warp = threadIdx.x / kWarpSize;
    const int warps_per_point = width / kWarpChannels;
    point = warp / warps_per_point * kWarpPoints + get_lane_column();
    group = warp % warps_per_point * (kWarpChannels / 4) + get_lane_row();
    is_active = true;
  }

  static RANDLA_DEVICE int get_lane_row() { return threadIdx.x % kWarpSize / 4; }  // g
  static RANDLA_DEVICE int get_lane_column() { return threadIdx.x % 4; }           // t

  // Rounds to TF32's 11 significant bits (Veltkamp's splitting). The instruction alone would truncate, which is biased.
  static RANDLA_DEVICE float round_operand(float value) {
    const float scaled = __fmul_rn(value, 8193.0f);
    return __fmaf_rn(value, -8192.0f, scaled);
  }

  // See ScalarTile::multiply_add. `input_count` is 8 or a multiple of 32.
  RANDLA_DEVICE void multiply_add(const Vector4* buffer, int input_count, const float* matrix, int stride,
                                  Fragment& sum) const {
    const int g = get_lane_row();
    const int t = get_lane_column();
    // Within a step of 8 inputs, this lane supplies input 4 (t / 2) + t % 2 and the one 2 later, which avoids bank
    // conflicts. Column g of result i is edge 8 (g % 2) + i of the warp's point g / 2.
    buffer += (point - t + g / 2) * point_stride + t / 2 * kGroupStride + t % 2 * kChannelStride + g % 2 * 2;
    matrix += (t / 2 * 4 + t % 2) * stride + get_channel();
    if (input_count == 8) {
      multiply_add_step(buffer, load_vector(matrix), load_vector(matrix + 2 * stride), sum);
      return;
    }
    // The weights are loaded kPrefetchSteps ahead, since few warps are resident to hide their latency.
    constexpr int kPrefetchSteps = 4;
    Vector4 weights[kPrefetchSteps][2];
    RANDLA_UNROLL(s, kPrefetchSteps) RANDLA_UNROLL(i, 2) weights[s][i] = load_vector(matrix + (8 * s + 2 * i) * stride);
#pragma unroll 1
    for (int remaining = input_count / (8 * kPrefetchSteps) - 1; remaining >= 0; --remaining) {
      matrix += 8 * kPrefetchSteps * stride;
      RANDLA_UNROLL(s, kPrefetchSteps) {
        multiply_add_step(buffer, weights[s][0], weights[s][1], sum);
        buffer += 2 * kGroupStride;
        if (remaining) RANDLA_UNROLL(i, 2) weights[s][i] = load_vector(matrix + (8 * s + 2 * i) * stride);
      }
    }
  }

  // See ScalarTile::add_outer_product. A warp sums a submatrix of 32 columns and 32 rows (8 if `kIsCode`). If there
  // are few, several warps split the points of one between them.
  template <bool kIsCode, bool kWithBias>
  RANDLA_DEVICE void add_outer_product(const Vector4* left, const Vector4* right, float* total, int stride) const {
    constexpr int kRowSteps = kIsCode ? 1 : 4;
    const int g = get_lane_row();
    const int t = get_lane_column();
    const int warp_count = blockDim.x / kWarpSize;
    const int column_block_count = width / kWarpChannels;
    const int submatrix_count = (kIsCode ? 1 : column_block_count) * column_block_count;
    const int split_count = max(1, warp_count / submatrix_count);
#pragma unroll 1
    for (int task = threadIdx.x / kWarpSize; task < submatrix_count * split_count; task += warp_count) {
      const int submatrix = task / split_count;
      const int first_row = submatrix / column_block_count * 8 * kRowSteps;
      // Adjacent values of g take groups that are 4 apart, which avoids bank conflicts.
      const int column_group = submatrix % column_block_count * (kWarpChannels / 4) + g / 2 + g % 2 * 4;
      const Vector4* const rows = left + (first_row / 4 + g / 4) * kGroupStride + g % 4 * kChannelStride + t;
      const Vector4* const columns = right + column_group * kGroupStride + t;
      Vector4 sums[kRowSteps][2] = {};
      Vector4 column_sums = {};
#pragma unroll 2
      for (int p = task % split_count; p < point_count; p += split_count) {
        Vector4 y[4];
        RANDLA_UNROLL(c, 4) {
          y[c] = columns[p * point_stride + c * kChannelStride];
          if constexpr (kWithBias) column_sums[c] += (y[c][0] + y[c][1]) + (y[c][2] + y[c][3]);
        }
        RANDLA_UNROLL(s, kRowSteps) {
          const Vector4 x = rows[p * point_stride + 2 * s * kGroupStride];
          RANDLA_UNROLL(half, 2) RANDLA_UNROLL(m, 2) {
            const int c = 2 * m;
            const int j = 2 * half;
            multiply_add_tf32(y[c][j], y[c + 1][j], y[c][j + 1], y[c + 1][j + 1], x[j], x[j + 1], sums[s][0][c],
                              sums[s][1][c], sums[s][0][c + 1], sums[s][1][c + 1]);
          }
        }
      }
      RANDLA_UNROLL(s, kRowSteps) RANDLA_UNROLL(i, 2) {
        add_atomically(total + (first_row + 8 * s + 2 * t + i) * stride + 4 * column_group, sums[s][i]);
      }
      if (kWithBias && first_row == 0) {
        RANDLA_UNROLL(c, 4) RANDLA_UNROLL(i, 2) column_sums[c] += __shfl_xor_sync(kFullMask, column_sums[c], 1 << i);
        if (t == 0) add_atomically(total + width * stride + 4 * column_group, column_sums);
      }
    }
  }

 private:
  // Adds the product of 8 inputs. `low` and `high` are this lane's two rows of weights.
  static RANDLA_DEVICE void multiply_add_step(const Vector4* buffer, Vector4 low, Vector4 high, Fragment& sum) {
    RANDLA_UNROLL(c, 4) {
      low[c] = round_operand(low[c]);
      high[c] = round_operand(high[c]);
    }
    RANDLA_UNROLL(q, 2) {
      const Vector4 x_low = buffer[q];
      const Vector4 x_high = buffer[2 * kChannelStride + q];
      RANDLA_UNROLL(i, 4) RANDLA_UNROLL(m, 2) {
        const int c = 2 * m;
        const int j = 4 * q + i;
        multiply_add_tf32(low[c], low[c + 1], high[c], high[c + 1], x_low[i], x_high[i], sum[c][j], sum[c][8 + j],
                          sum[c + 1][j], sum[c + 1][8 + j]);
      }
    }
  }
};

}  // namespace randla::cuda
