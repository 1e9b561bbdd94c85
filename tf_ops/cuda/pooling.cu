// Attentive pooling. Half 0 of the channels pools the neighbors' features, and half 1 the position features.
#include "positions.cuh"

namespace randla::cuda {
namespace {

constexpr float kLog2E = 1.44269504f;

RANDLA_DEVICE float compute_exp2(float x) {
#ifdef __CUDACC__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return std::exp2(x);
#endif
}

template <class Tile>
RANDLA_DEVICE void gather_rows(const PositionTile<Tile>& tile, const float* rows, int stride, Fragment& fragment) {
  RANDLA_UNROLL(j, kEdgeCount) {
    const Vector4 channels = load_vector(rows + tile.get_source_row(j) * stride + tile.get_channel());
    RANDLA_UNROLL(c, 4) fragment[c][j] = channels[c];
  }
}

template <class Tile>
RANDLA_DEVICE void scatter_add_rows(const PositionTile<Tile>& tile, const Fragment& fragment, float* rows, int stride) {
  const int edge_count = tile.owns_row ? tile.positions.graph.k : 0;
  RANDLA_UNROLL(j, kEdgeCount) {
    const Vector4 channels{{fragment[0][j], fragment[1][j], fragment[2][j], fragment[3][j]}};
    if (j < edge_count) add_atomically(rows + tile.get_source_row(j) * stride + tile.get_channel(), channels);
  }
}

// weights = scale * softmax(scores), which is 0 on edges beyond k.
template <class Tile>
RANDLA_DEVICE void compute_attention(const PositionTile<Tile>& tile, const Pooling& pooling, int half,
                                     const Vector4& scale, Fragment& weights) {
  const int width = tile.width;
  const int k = tile.positions.graph.k;
  gather_rows(tile, pooling.feature_scores + half * width, 2 * width, weights);
  tile.multiply_add(tile.get_buffer(0), width, pooling.score_kernel + half * width, 2 * width, weights);
  if (k < kEdgeCount) {
    RANDLA_UNROLL(c, 4) RANDLA_UNROLL(j, kEdgeCount) weights[c][j] = j < k ? weights[c][j] : -INFINITY;
  }
  RANDLA_UNROLL(c, 4) {
    float maximum = weights[c][0];
    RANDLA_UNROLL(j, kEdgeCount) maximum = fmaxf(maximum, weights[c][j]);
    float sum = 0;
    RANDLA_UNROLL(j, kEdgeCount) {
      weights[c][j] = compute_exp2((weights[c][j] - maximum) * kLog2E);
      sum += weights[c][j];
    }
    const float factor = __fdividef(scale[c], sum);
    RANDLA_UNROLL(j, kEdgeCount) weights[c][j] *= factor;
  }
}

template <class Tile>
RANDLA_DEVICE void load_values(const PositionTile<Tile>& tile, const Pooling& pooling, int half, Fragment& values) {
  if (half) {
    tile.load_fragment(tile.get_buffer(0), values);
  } else {
    gather_rows(tile, pooling.features, tile.width, values);
  }
}

template <class Tile>
RANDLA_DEVICE int64_t get_output_offset(const PositionTile<Tile>& tile, int half) {
  return (2 * int64_t(tile.row) + half) * tile.width + tile.get_channel();
}

// The bound of 384 threads limits the registers so that 3 blocks of 128 are resident.
template <class Tile>
__global__ void __launch_bounds__(384, 1) pool_forward(const Pooling pooling, float* y) {
  const PositionTile<Tile> tile(pooling.positions, 1);
  tile.compute_features(tile.positions.depth, tile.get_buffer(0));
  RANDLA_UNROLL(half, 2) {
    Fragment weights, values;
    compute_attention(tile, pooling, half, {{1, 1, 1, 1}}, weights);
    load_values(tile, pooling, half, values);
    Vector4 sum = {};
    RANDLA_UNROLL(j, kEdgeCount) RANDLA_UNROLL(c, 4) sum[c] += weights[c][j] * values[c][j];
    if (tile.owns_row) store_vector(y + get_output_offset(tile, half), sum);
  }
}

// With attention a, the gradient of a value is a dy, and that of its score is a dy (value - y).
template <class Tile>
__global__ void __launch_bounds__(256, 1) pool_backward(const Pooling pooling, const float* y, const float* dy,
                                                        float* dfeatures, float* dfeature_scores,
                                                        const WeightGradients gradients) {
  const PositionTile<Tile> tile(pooling.positions, 2);
  const int width = tile.width;
  Vector4* const position_features = tile.get_buffer(0);
  Vector4* const workspace = tile.get_buffer(1);
  float* const dscore_kernel = gradients.sum.get_replica() + gradients.score_kernel_offset;
  tile.compute_features(tile.positions.depth, position_features);
  Fragment dposition_features;
#pragma unroll
  for (int half = 1; half >= 0; --half) {
    const int64_t offset = get_output_offset(tile, half);
    const Vector4 output = load_vector(y + offset);
    Fragment gradient, values;
    compute_attention(tile, pooling, half, tile.owns_row ? load_vector(dy + offset) : Vector4{}, gradient);
    if (half) {
      RANDLA_UNROLL(c, 4) RANDLA_UNROLL(j, kEdgeCount) dposition_features[c][j] = gradient[c][j];
    } else {
      scatter_add_rows(tile, gradient, dfeatures, width);
    }
    load_values(tile, pooling, half, values);
    RANDLA_UNROLL(j, kEdgeCount) RANDLA_UNROLL(c, 4) gradient[c][j] *= values[c][j] - output[c];
    scatter_add_rows(tile, gradient, dfeature_scores + half * width, 2 * width);
    tile.store_fragment(gradient, workspace);
    tile.template add_outer_product<false, false>(position_features, workspace, dscore_kernel + half * width,
                                                  2 * width);
    tile.multiply_add(workspace, width, gradients.score_kernel_transposed + half * width * width, width,
                      dposition_features);
  }
  tile.backpropagate(dposition_features, position_features, workspace, gradients);
}

}  // namespace

const char* randla_attentive_pool(const LaunchContext& context, const Pooling& pooling, float* y) {
  const TilePlan plan = plan_tiles(context, pooling.positions, 1);
  const auto kernel = plan.uses_tensor_cores ? pool_forward<TensorCoreTile> : pool_forward<ScalarTile>;
  launch_tiles(context, plan, kernel, pooling, y);
  return get_last_error();
}

const char* randla_attentive_pool_grad(const LaunchContext& context, const Pooling& pooling, const float* y,
                                       const float* dy, float* dfirst_layer, float* dsecond_layer, float* dfeatures,
                                       float* dfeature_scores, float* dscore_kernel) {
  const Positions& positions = pooling.positions;
  const int64_t feature_count = int64_t(positions.width) * positions.graph.batch_size * positions.graph.point_count;
  fill_zeros(context, dfeatures, feature_count);
  fill_zeros(context, dfeature_scores, 2 * feature_count);
  const WeightGradients gradients = prepare_weight_gradients(context, positions, pooling.score_kernel);
  const TilePlan plan = plan_tiles(context, positions, 2);
  const auto kernel = plan.uses_tensor_cores ? pool_backward<TensorCoreTile> : pool_backward<ScalarTile>;
  launch_tiles(context, plan, kernel, pooling, y, dy, dfeatures, dfeature_scores, gradients);
  launch_kernel(context, make_grid(gradients.sum.size), reduce_weight_gradients, gradients, dfirst_layer,
                dsecond_layer, dscore_kernel);
  return get_last_error();
}

}  // namespace randla::cuda
