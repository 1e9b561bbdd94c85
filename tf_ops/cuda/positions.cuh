// The position features of a tile's edges, and their gradient. They are recomputed wherever they are needed.
#pragma once

#include "tensor_core_tile.cuh"
#include "tile.cuh"

namespace randla::cuda {

// A sum over all blocks. Atomic additions to one address are serialized, so a small sum has several replicas.
template <class T>
struct ReplicatedSum {
  T* replicas;  // [replica_count, size]
  int size, replica_count;

  RANDLA_DEVICE T* get_replica() const { return replicas + blockIdx.x % replica_count * size; }

  RANDLA_DEVICE T compute_total(int index) const {
    T total = 0;
#pragma unroll 8
    for (int replica = 0; replica < replica_count; ++replica) total += replicas[replica * size + index];
    return total;
  }
};

template <class T>
ReplicatedSum<T> allocate_sum(const LaunchContext& context, int size) {
  const int replica_count = std::clamp((1 << 17) / size, 1, 32);
  return {allocate_zeros<T>(context, replica_count * size), size, replica_count};
}

// The gradients of the first layer, the second layer and the score kernel, concatenated in one sum.
struct WeightGradients {
  ReplicatedSum<float> sum;
  int second_layer_offset, score_kernel_offset;
  const float* second_layer_transposed;  // [width, width]
  const float* score_kernel_transposed;  // [2 width, width]
};

// Returns the position code of the edge from row `source` to row `center`.
RANDLA_DEVICE Vector<kCodeWidth + 1> compute_position_code(const float* xyz, int64_t center, int64_t source) {
  const float* const origin = xyz + 3 * center;
  const float x = origin[0] - xyz[3 * source];
  const float y = origin[1] - xyz[3 * source + 1];
  const float z = origin[2] - xyz[3 * source + 2];
  return {{sqrtf(x * x + y * y + z * z), x, y, z, origin[0], origin[1], origin[2], 1}};
}

// Returns the row that edge `edge` of row `center` comes from. Edges beyond k repeat the last one.
RANDLA_DEVICE int find_source_row(const Graph& graph, int center, int edge) {
  const int32_t index = graph.neighbors[int64_t(center) * graph.k + min(edge, graph.k - 1)];
  return center - center % graph.point_count + clamp_index(index, graph.point_count);
}

// Shared memory holds `buffer_count` buffers, then the source row of each edge.
template <class Tile>
struct PositionTile : Tile {
  using Tile::point, Tile::point_count, Tile::point_stride, Tile::width;
  static constexpr int kSourceStride = kEdgeCount + 4;  // The padding spreads the points over the banks.

  const Positions& positions;
  int* const source_rows;  // [point_count, kSourceStride]
  const int row;
  const bool owns_row;  // Otherwise this thread duplicates another, and must contribute nothing.

  RANDLA_DEVICE PositionTile(const Positions& positions, int buffer_count)
      : Tile(positions.width),
        positions(positions),
        source_rows(reinterpret_cast<int*>(this->get_buffer(buffer_count))),
        row(get_row(point)),
        owns_row(this->is_active && int(blockIdx.x) * point_count + point == row) {
#pragma unroll 4
    for (int i = threadIdx.x; i < point_count * kEdgeCount; i += blockDim.x) {
      const int p = i / kEdgeCount;
      source_rows[p * kSourceStride + i % kEdgeCount] = find_source_row(positions.graph, get_row(p), i % kEdgeCount);
    }
  }

  RANDLA_DEVICE int get_row(int tile_point) const {
    const Graph& graph = positions.graph;
    return min(int(blockIdx.x) * point_count + tile_point, graph.batch_size * graph.point_count - 1);
  }
  RANDLA_DEVICE int64_t get_source_row(int edge) const { return source_rows[point * kSourceStride + edge]; }

  RANDLA_DEVICE void zero_padding_edges(Fragment& fragment) const {
    const int edge_count = owns_row ? positions.graph.k : 0;
    if (edge_count == kEdgeCount) return;
    RANDLA_UNROLL(c, 4) RANDLA_UNROLL(j, kEdgeCount) fragment[c][j] = j < edge_count ? fragment[c][j] : 0;
  }

  // Stores every thread's fragment as an operand of the next product. All threads must call it.
  RANDLA_DEVICE void store_fragment(const Fragment& fragment, Vector4* buffer) const {
    __syncthreads();
    if (this->is_active) {
      RANDLA_UNROLL(c, 4) RANDLA_UNROLL(q, kChannelStride) {
        Vector4 edges;
        RANDLA_UNROLL(j, 4) edges[j] = Tile::round_operand(fragment[c][4 * q + j]);
        buffer[this->get_offset() + c * kChannelStride + q] = edges;
      }
    }
    __syncthreads();
  }

  // result = [buffer, 1] matrix, for a matrix [width + 1, width].
  RANDLA_DEVICE void apply_affine(const Vector4* buffer, const float* matrix, Fragment& result) const {
    fill_fragment(result, load_vector(matrix + width * width + this->get_channel()));
    this->multiply_add(buffer, width, matrix, width, result);
  }

  // Fills the first 8 channels of `buffer` with the position code.
  RANDLA_DEVICE void store_code(Vector4* buffer) const {
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < point_count * kEdgeCount; i += blockDim.x) {
      const int p = i / kEdgeCount;
      const int edge = i % kEdgeCount;
      const auto code = compute_position_code(positions.xyz, get_row(p), source_rows[p * kSourceStride + edge]);
      RANDLA_UNROLL(c, kCodeWidth + 1) {
        Vector4& edges = buffer[p * point_stride + c / 4 * kGroupStride + c % 4 * kChannelStride + edge / 4];
        edges[edge % 4] = Tile::round_operand(code[c]);
      }
    }
    __syncthreads();
  }

  // Fills `buffer` with the position code passed through `depth` layers, 1 or 2. With `mask_padding`, the padding
  // edges get 0.
  RANDLA_DEVICE void compute_features(int depth, Vector4* buffer, bool mask_padding = false) const {
    store_code(buffer);
    Fragment features;
    fill_fragment(features, {});
    this->multiply_add(buffer, kCodeWidth + 1, positions.first_layer, width, features);
    if (depth == 2) {
      apply_leaky_relu(features);
      store_fragment(features, buffer);
      apply_affine(buffer, positions.second_layer, features);
    }
    apply_leaky_relu(features);
    if (mask_padding) zero_padding_edges(features);
    store_fragment(features, buffer);
  }

  // Adds the layers' gradients to `gradients`. `features` holds the result of `compute_features`, and `dfeatures` its
  // gradient. Both buffers are overwritten.
  RANDLA_DEVICE void backpropagate(Fragment& dfeatures, Vector4* features, Vector4* workspace,
                                   const WeightGradients& gradients) const {
    float* const sums = gradients.sum.get_replica();
    if (positions.depth == 2) {
      backpropagate_leaky_relu(features, dfeatures);
      store_fragment(dfeatures, workspace);
      compute_features(1, features);
      this->template add_outer_product<false, true>(features, workspace, sums + gradients.second_layer_offset, width);
      fill_fragment(dfeatures, {});
      this->multiply_add(workspace, width, gradients.second_layer_transposed, width, dfeatures);
    }
    backpropagate_leaky_relu(features, dfeatures);
    store_fragment(dfeatures, workspace);
    store_code(features);
    this->template add_outer_product<true, false>(features, workspace, sums, width);
  }

 private:
  RANDLA_DEVICE void apply_leaky_relu(Fragment& x) const {
    RANDLA_UNROLL(c, 4) RANDLA_UNROLL(j, kEdgeCount) x[c][j] = fmaxf(x[c][j], positions.slope * x[c][j]);
  }

  RANDLA_DEVICE void backpropagate_leaky_relu(const Vector4* outputs, Fragment& gradient) const {
    Fragment y;
    this->load_fragment(outputs, y);
    RANDLA_UNROLL(c, 4) RANDLA_UNROLL(j, kEdgeCount) {
      if (!(y[c][j] > 0)) gradient[c][j] *= positions.slope;
    }
  }
};

// Returns the grid of a kernel that constructs a PositionTile<Tile>.
template <class Tile>
Grid make_tile_grid(const Positions& positions, int buffer_count, int block_size) {
  const int group_count = positions.width / 4;
  const int point_count = block_size / group_count;
  const size_t buffer_bytes = (group_count * kGroupStride + Tile::kPointPadding) * sizeof(Vector4);
  const size_t point_bytes = buffer_count * buffer_bytes + PositionTile<Tile>::kSourceStride * sizeof(int);
  const int64_t row_count = int64_t(positions.graph.batch_size) * positions.graph.point_count;
  return {divide_up(row_count, point_count), block_size, point_count * point_bytes};
}

struct TilePlan {
  bool uses_tensor_cores;
  Grid grid;
};

// Chooses tensor cores if TF32 is allowed and the device, its shared memory and the width support them.
inline TilePlan plan_tiles(const LaunchContext& context, const Positions& positions, int buffer_count) {
  const size_t max_bytes = get_device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const bool has_tf32 = context.allow_tf32 && get_device_attribute(cudaDevAttrComputeCapabilityMajor) >= 8;
  if (has_tf32 && positions.width % TensorCoreTile::kWarpChannels == 0) {
    // Each 4 points take `width` threads.
    const int block_size = std::max(1, 128 / positions.width) * positions.width;
    const Grid grid = make_tile_grid<TensorCoreTile>(positions, buffer_count, block_size);
    if (grid.shared_bytes <= max_bytes) return {true, grid};
  }
  const Grid grid = make_tile_grid<ScalarTile>(positions, buffer_count, ScalarTile::kMaxBlockSize);
  if (grid.shared_bytes <= max_bytes) return {false, grid};
  return {false, make_tile_grid<ScalarTile>(positions, buffer_count, ScalarTile::kMaxBlockSize / 2)};
}

template <class Kernel, class... Arguments>
void launch_tiles(const LaunchContext& context, const TilePlan& plan, Kernel kernel, const Arguments&... arguments) {
  const int max_bytes = get_device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_bytes);
  launch_kernel(context, plan.grid, kernel, arguments...);
}

// result [3 width, width] = the transposes of `second_layer` without its bias, and of `score_kernel`. A null input is
// skipped.
static __global__ void transpose_weights(const float* second_layer, const float* score_kernel, int width,
                                         float* result) {
  const int row = get_thread_index() / width;
  const int column = get_thread_index() % width;
  if (row < width) {
    if (second_layer) result[row * width + column] = second_layer[column * width + row];
  } else if (row < 3 * width && score_kernel) {
    result[row * width + column] = score_kernel[column * 2 * width + row - width];
  }
}

static __global__ void reduce_weight_gradients(WeightGradients gradients, float* dfirst_layer, float* dsecond_layer,
                                               float* dscore_kernel) {
  const int index = get_thread_index();
  if (index >= gradients.sum.size) return;
  const float total = gradients.sum.compute_total(index);
  if (index < gradients.second_layer_offset) {
    dfirst_layer[index] = total;
  } else if (index < gradients.score_kernel_offset) {
    dsecond_layer[index - gradients.second_layer_offset] = total;
  } else {
    dscore_kernel[index - gradients.score_kernel_offset] = total;
  }
}

// Allocates the sums, and transposes the weights, since a product reads its matrix by rows. `score_kernel` may be null.
inline WeightGradients prepare_weight_gradients(const LaunchContext& context, const Positions& positions,
                                                const float* score_kernel) {
  const int width = positions.width;
  const float* const second_layer = positions.depth == 2 ? positions.second_layer : nullptr;
  float* transposed = allocate_temporary<float>(context, 3 * width * width);
  if (second_layer || score_kernel) {
    launch_kernel(context, make_grid(3 * width * width), transpose_weights, second_layer, score_kernel, width,
                  transposed);
  }
  const int second_layer_offset = (kCodeWidth + 1) * width;
  const int score_kernel_offset = second_layer_offset + (second_layer ? (width + 1) * width : 0);
  const int size = score_kernel_offset + (score_kernel ? 2 * width * width : 0);
  return {allocate_sum<float>(context, size), second_layer_offset, score_kernel_offset, transposed,
          transposed + width * width};
}

}  // namespace randla::cuda
