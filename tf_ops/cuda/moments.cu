// The mean and covariance of position features over all edges.
//
// Both come from `sums` [width + 1, width]: the sums of the products of two channels, then the sums of each channel.
#include "positions.cuh"

namespace randla::cuda {
namespace {

constexpr int kCodeSumCount = (kCodeWidth + 1) * kCodeWidth;
constexpr int kEdgesPerThread = 16;

// Depth 0. Each thread sums several edges in registers. Only the lower triangle is computed.
__global__ void __launch_bounds__(256) sum_code_products(const Positions positions, const ReplicatedSum<double> sums) {
  const Graph& graph = positions.graph;
  const int row_count = graph.batch_size * graph.point_count;
  const int edge = threadIdx.x % kEdgeCount;
  const int row_step = blockDim.x / kEdgeCount;
  const int first_row = blockIdx.x * row_step * kEdgesPerThread + threadIdx.x / kEdgeCount;
  float products[kCodeWidth + 1][kCodeWidth] = {};
#pragma unroll 8
  for (int step = 0; step < kEdgesPerThread; ++step) {
    const int row = min(first_row + step * row_step, row_count - 1);
    const auto code = compute_position_code(positions.xyz, row, find_source_row(graph, row, edge));
    if (first_row + step * row_step < row_count && edge < graph.k) {
      RANDLA_UNROLL(i, kCodeWidth + 1) RANDLA_UNROLL(j, kCodeWidth) {
        if (j <= i) products[i][j] += code[i] * code[j];
      }
    }
  }
  float* const warp_sums = reinterpret_cast<float*>(shared_memory);  // [warp count, kCodeSumCount]
  RANDLA_UNROLL(i, kCodeWidth + 1) RANDLA_UNROLL(j, kCodeWidth) {
    if (j > i) continue;
    RANDLA_UNROLL(step, 5) products[i][j] += __shfl_xor_sync(kFullMask, products[i][j], 1 << step);
    if (threadIdx.x % kWarpSize == 0) {
      float* const destination = warp_sums + threadIdx.x / kWarpSize * kCodeSumCount;
      destination[i * kCodeWidth + j] = products[i][j];
      if (i < kCodeWidth) destination[j * kCodeWidth + i] = products[i][j];
    }
  }
  __syncthreads();
  if (threadIdx.x < kCodeSumCount) {
    double total = 0;
    for (unsigned warp = 0; warp < blockDim.x / kWarpSize; ++warp) {
      total += warp_sums[warp * kCodeSumCount + threadIdx.x];
    }
    atomicAdd(sums.get_replica() + threadIdx.x, total);
  }
}

// The bound of 512 threads limits the registers so that 4 blocks of 128 are resident.
template <class Tile>
__global__ void __launch_bounds__(512, 1) sum_feature_products(const Positions positions,
                                                               const ReplicatedSum<typename Tile::MomentSum> sums) {
  const PositionTile<Tile> tile(positions, 1);
  Vector4* const features = tile.get_buffer(0);
  tile.compute_features(positions.depth, features, /*mask_padding=*/true);
  tile.template add_outer_product<false, true>(features, features, sums.get_replica(), tile.width);
}

template <class T>
__global__ void compute_moments(const ReplicatedSum<T> sums, int width, double edge_weight, float* mean,
                                float* covariance) {
  const int i = get_thread_index() / width;
  const int j = get_thread_index() % width;
  if (i >= width) return;
  const double row_mean = sums.compute_total(width * width + i) * edge_weight;
  const double column_mean = sums.compute_total(width * width + j) * edge_weight;
  if (i == 0) mean[j] = column_mean;
  covariance[i * width + j] = sums.compute_total(i * width + j) * edge_weight - row_mean * column_mean;
}

template <class Tile>
__global__ void __launch_bounds__(384, 1) moments_backward(const Positions positions, const float* affine,
                                                           const WeightGradients gradients) {
  const PositionTile<Tile> tile(positions, 2);
  tile.compute_features(positions.depth, tile.get_buffer(0));
  Fragment dfeatures;
  tile.apply_affine(tile.get_buffer(0), affine, dfeatures);
  tile.zero_padding_edges(dfeatures);
  tile.backpropagate(dfeatures, tile.get_buffer(0), tile.get_buffer(1), gradients);
}

template <class T>
void launch_compute_moments(const LaunchContext& context, const Positions& positions, const ReplicatedSum<T>& sums,
                            float* mean, float* covariance) {
  const double edge_weight = 1.0 / positions.graph.batch_size / positions.graph.point_count / positions.graph.k;
  launch_kernel(context, make_grid(positions.width * positions.width), compute_moments<T>, sums, positions.width,
                edge_weight, mean, covariance);
}

template <class Tile>
void launch_feature_moments(const LaunchContext& context, const Positions& positions, const TilePlan& plan, float* mean,
                            float* covariance) {
  const auto sums = allocate_sum<typename Tile::MomentSum>(context, (positions.width + 1) * positions.width);
  launch_tiles(context, plan, sum_feature_products<Tile>, positions, sums);
  launch_compute_moments(context, positions, sums, mean, covariance);
}

}  // namespace

const char* randla_position_moments(const LaunchContext& context, const Positions& positions, float* mean,
                                    float* covariance) {
  if (positions.depth == 0) {
    const auto sums = allocate_sum<double>(context, kCodeSumCount);
    const int64_t edge_count = int64_t(positions.graph.batch_size) * positions.graph.point_count * kEdgeCount;
    Grid grid = make_grid(edge_count / kEdgesPerThread);
    grid.shared_bytes = grid.block_size / kWarpSize * kCodeSumCount * sizeof(float);
    launch_kernel(context, grid, sum_code_products, positions, sums);
    launch_compute_moments(context, positions, sums, mean, covariance);
  } else if (const TilePlan plan = plan_tiles(context, positions, 1); plan.uses_tensor_cores) {
    launch_feature_moments<TensorCoreTile>(context, positions, plan, mean, covariance);
  } else {
    launch_feature_moments<ScalarTile>(context, positions, plan, mean, covariance);
  }
  return get_last_error();
}

const char* randla_position_moments_grad(const LaunchContext& context, const Positions& positions, const float* affine,
                                         float* dfirst_layer, float* dsecond_layer) {
  const WeightGradients gradients = prepare_weight_gradients(context, positions, nullptr);
  const TilePlan plan = plan_tiles(context, positions, 2);
  const auto kernel = plan.uses_tensor_cores ? moments_backward<TensorCoreTile> : moments_backward<ScalarTile>;
  launch_tiles(context, plan, kernel, positions, affine, gradients);
  launch_kernel(context, make_grid(gradients.sum.size), reduce_weight_gradients, gradients, dfirst_layer,
                dsecond_layer, nullptr);
  return get_last_error();
}

}  // namespace randla::cuda
