// Random sampling with neighbor max-pooling. A thread has kSize adjacent outputs, so a warp reads whole rows of x.
#include "launch.cuh"

namespace randla::cuda {
namespace {

__host__ RANDLA_DEVICE int64_t count_outputs(const MaxPool& pool) {
  return int64_t(pool.graph.batch_size) * pool.sample_count * pool.width;
}

// The offsets in x of the candidates for one output.
struct CandidateOffsets {
  RANDLA_DEVICE CandidateOffsets(const MaxPool& pool, int64_t output_index)
      : point_count(pool.graph.point_count), width(pool.width) {
    const int row = output_index / width;
    const int64_t first_row = int64_t(row / pool.sample_count) * point_count;
    neighbors = pool.graph.neighbors + (first_row + clamp_index(pool.sampled_indices[row], point_count)) * pool.graph.k;
    start = first_row * width + (output_index - int64_t(row) * width);
  }
  RANDLA_DEVICE int64_t operator[](int j) const {
    return start + int64_t(clamp_index(neighbors[j], point_count)) * width;
  }

  int point_count, width;
  const int32_t* neighbors;
  int64_t start;
};

template <int kSize>
__global__ void max_pool_forward(const MaxPool pool, float* y) {
  const int64_t output_index = get_thread_index() * kSize;
  if (output_index >= count_outputs(pool)) return;
  const CandidateOffsets offsets(pool, output_index);
  Vector<kSize> maximum;
  RANDLA_UNROLL(c, kSize) maximum[c] = -INFINITY;
#pragma unroll 8
  for (int j = 0; j < pool.graph.k; ++j) {
    const Vector<kSize> x = load_vector<kSize>(pool.x + offsets[j]);
    RANDLA_UNROLL(c, kSize) maximum[c] = fmaxf(maximum[c], x[c]);
  }
  store_vector(y + output_index, maximum);
}

// Neighbors that tie for the maximum divide its gradient equally, as in tf.reduce_max.
template <int kSize>
__global__ void max_pool_backward(const MaxPool pool, const float* y, const float* dy, float* dx) {
  const int64_t output_index = get_thread_index() * kSize;
  if (output_index >= count_outputs(pool)) return;
  const CandidateOffsets offsets(pool, output_index);
  const Vector<kSize> maximum = load_vector<kSize>(y + output_index);
  const Vector<kSize> gradient = load_vector<kSize>(dy + output_index);
  uint64_t tie_masks[kSize] = {};
#pragma unroll 8
  for (int j = 0; j < pool.graph.k; ++j) {
    const Vector<kSize> x = load_vector<kSize>(pool.x + offsets[j]);
    RANDLA_UNROLL(c, kSize) tie_masks[c] |= uint64_t(x[c] == maximum[c]) << j;
  }
  RANDLA_UNROLL(c, kSize) {
    const float tie_gradient = gradient[c] / __popcll(tie_masks[c]);
    for (uint64_t mask = tie_masks[c]; mask; mask &= mask - 1) {
      atomicAdd(dx + offsets[__ffsll(mask) - 1] + c, tie_gradient);
    }
  }
}

}  // namespace

const char* randla_max_pool(const LaunchContext& context, const MaxPool& pool, float* y) {
  if (pool.width % 4 == 0) {
    launch_kernel(context, make_grid(count_outputs(pool) / 4), max_pool_forward<4>, pool, y);
  } else {
    launch_kernel(context, make_grid(count_outputs(pool)), max_pool_forward<1>, pool, y);
  }
  return get_last_error();
}

const char* randla_max_pool_grad(const LaunchContext& context, const MaxPool& pool, const float* y, const float* dy,
                                 float* dx) {
  fill_zeros(context, dx, int64_t(pool.graph.batch_size) * pool.graph.point_count * pool.width);
  if (pool.width % 4 == 0) {
    launch_kernel(context, make_grid(count_outputs(pool) / 4), max_pool_backward<4>, pool, y, dy, dx);
  } else {
    launch_kernel(context, make_grid(count_outputs(pool)), max_pool_backward<1>, pool, y, dy, dx);
  }
  return get_last_error();
}

}  // namespace randla::cuda
