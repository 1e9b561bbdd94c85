// Batch normalization in training, fused with a residual and a leaky ReLU. Each direction takes two passes: one sums
// two terms for each channel, and the other writes the result.
#include "launch.cuh"

namespace randla::cuda {
namespace {

constexpr int kBlockSize = 256;
constexpr int kMaxLaneCount = 16;

// A block covers a strip of `lane_count` vectors of kSize channels, and every `row_block_count`-th run of rows.
struct Partition {
  int lane_count, strip_count, row_block_count;
};

template <int kSize>
struct ThreadRange {
  int channel, first_row, row_step;
  bool is_active;

  RANDLA_DEVICE ThreadRange(const BatchNorm& norm, const Partition& partition) {
    const int block_rows = kBlockSize / partition.lane_count;
    channel = (blockIdx.x % partition.strip_count * partition.lane_count + threadIdx.x % partition.lane_count) * kSize;
    first_row = blockIdx.x / partition.strip_count * block_rows + threadIdx.x / partition.lane_count;
    row_step = partition.row_block_count * block_rows;
    is_active = channel < norm.width;
  }

  // Calls visit(offset) for each of this thread's vectors.
  template <class Visitor>
  RANDLA_DEVICE void visit_rows(const BatchNorm& norm, const Visitor& visit) const {
#pragma unroll 4
    for (int row = first_row; row < norm.row_count; row += row_step) visit(int64_t(row) * norm.width + channel);
  }
};

// sums [2, width] += each thread's `terms`. All threads must call it.
template <int kSize>
RANDLA_DEVICE void add_channel_sums(Vector<kSize> (&terms)[2], const BatchNorm& norm, const Partition& partition,
                                    double* sums) {
  for (int step = partition.lane_count; step < kWarpSize; step *= 2) {
    RANDLA_UNROLL(i, 2) RANDLA_UNROLL(c, kSize) terms[i][c] += __shfl_xor_sync(kFullMask, terms[i][c], step);
  }
  const int strip_width = partition.lane_count * kSize;
  const int lane = threadIdx.x % kWarpSize;
  float* const warp_sums = reinterpret_cast<float*>(shared_memory);  // [warp count, 2, strip_width]
  if (lane < partition.lane_count) {
    const int warp = threadIdx.x / kWarpSize;
    RANDLA_UNROLL(i, 2) store_vector(warp_sums + (warp * 2 + i) * strip_width + lane * kSize, terms[i]);
  }
  __syncthreads();
  const int term = threadIdx.x / strip_width;
  const int channel = blockIdx.x % partition.strip_count * strip_width + threadIdx.x % strip_width;
  if (term < 2 && channel < norm.width) {
    double total = 0;
    RANDLA_UNROLL(warp, kBlockSize / kWarpSize) total += warp_sums[warp * 2 * strip_width + threadIdx.x];
    atomicAdd(sums + term * norm.width + channel, total);
  }
}

// The normalization of one thread's channels.
template <int kSize>
struct Normalizer {
  Vector<kSize> mean, inverse_deviation, scale, beta;

  RANDLA_DEVICE Normalizer(const BatchNorm& norm, int channel, const Vector<kSize>& mean, const Vector<kSize>& variance)
      : mean(mean), scale(load_vector<kSize>(norm.gamma + channel)), beta(load_vector<kSize>(norm.beta + channel)) {
    RANDLA_UNROLL(c, kSize) {
      inverse_deviation[c] = 1 / sqrtf(variance[c] + norm.epsilon);
      scale[c] *= inverse_deviation[c];
    }
  }

  RANDLA_DEVICE Vector<kSize> load_centered(const BatchNorm& norm, int64_t offset) const {
    Vector<kSize> x = load_vector<kSize>(norm.x + offset);
    RANDLA_UNROLL(c, kSize) x[c] -= mean[c];
    return x;
  }

  // Returns the input of the activation.
  RANDLA_DEVICE Vector<kSize> normalize(const BatchNorm& norm, int64_t offset, const Vector<kSize>& centered) const {
    Vector<kSize> z = norm.residual ? load_vector<kSize>(norm.residual + offset) : Vector<kSize>{};
    RANDLA_UNROLL(c, kSize) z[c] += __fmaf_rn(centered[c], scale[c], beta[c]);
    return z;
  }

  // Returns the gradient of the activation's input.
  RANDLA_DEVICE Vector<kSize> load_gradient(const BatchNorm& norm, int64_t offset, const Vector<kSize>& centered,
                                            const float* dy) const {
    Vector<kSize> dz = load_vector<kSize>(dy + offset);
    const Vector<kSize> z = normalize(norm, offset, centered);
    RANDLA_UNROLL(c, kSize) dz[c] *= z[c] > 0 ? 1 : norm.slope;
    return dz;
  }
};

// The sums are of x minus its first row, so that a large mean does not cancel the variance's digits.
template <int kSize>
__global__ void __launch_bounds__(kBlockSize) sum_statistics(const BatchNorm norm, const Partition partition,
                                                             double* sums) {
  const ThreadRange<kSize> range(norm, partition);
  Vector<kSize> terms[2] = {};
  if (range.is_active) {
    const Vector<kSize> shift = load_vector<kSize>(norm.x + range.channel);
    range.visit_rows(norm, [&](int64_t offset) {
      const Vector<kSize> x = load_vector<kSize>(norm.x + offset);
      RANDLA_UNROLL(c, kSize) {
        terms[0][c] += x[c] - shift[c];
        terms[1][c] += (x[c] - shift[c]) * (x[c] - shift[c]);
      }
    });
  }
  add_channel_sums(terms, norm, partition, sums);
}

template <int kSize>
__global__ void __launch_bounds__(kBlockSize) normalize_forward(const BatchNorm norm, const Partition partition,
                                                                const double* sums, double row_weight,
                                                                float* __restrict__ y, float* mean, float* variance) {
  const ThreadRange<kSize> range(norm, partition);
  if (!range.is_active) return;
  Vector<kSize> channel_mean = load_vector<kSize>(norm.x + range.channel);
  Vector<kSize> channel_variance;
  RANDLA_UNROLL(c, kSize) {
    const double shifted_mean = sums[range.channel + c] * row_weight;
    const double raw_variance = sums[norm.width + range.channel + c] * row_weight - shifted_mean * shifted_mean;
    channel_mean[c] += shifted_mean;
    channel_variance[c] = raw_variance < 0 ? 0 : raw_variance;
  }
  if (range.first_row == 0) {
    store_vector(mean + range.channel, channel_mean);
    store_vector(variance + range.channel, channel_variance);
  }
  const Normalizer<kSize> normalizer(norm, range.channel, channel_mean, channel_variance);
  range.visit_rows(norm, [&](int64_t offset) {
    Vector<kSize> z = normalizer.normalize(norm, offset, normalizer.load_centered(norm, offset));
    RANDLA_UNROLL(c, kSize) z[c] *= z[c] > 0 ? 1 : norm.slope;
    store_vector(y + offset, z);
  });
}

struct BackwardInputs {
  const float *mean, *variance, *dy;

  template <int kSize>
  RANDLA_DEVICE Normalizer<kSize> load_normalizer(const BatchNorm& norm, int channel) const {
    return {norm, channel, load_vector<kSize>(mean + channel), load_vector<kSize>(variance + channel)};
  }
};

// The sums are of dz and of dz (x - mean).
template <int kSize>
__global__ void __launch_bounds__(kBlockSize) sum_gradients(const BatchNorm norm, const Partition partition,
                                                            const BackwardInputs inputs, double* sums) {
  const ThreadRange<kSize> range(norm, partition);
  Vector<kSize> terms[2] = {};
  if (range.is_active) {
    const auto normalizer = inputs.load_normalizer<kSize>(norm, range.channel);
    range.visit_rows(norm, [&](int64_t offset) {
      const Vector<kSize> centered = normalizer.load_centered(norm, offset);
      const Vector<kSize> dz = normalizer.load_gradient(norm, offset, centered, inputs.dy);
      RANDLA_UNROLL(c, kSize) {
        terms[0][c] += dz[c];
        terms[1][c] += dz[c] * centered[c];
      }
    });
  }
  add_channel_sums(terms, norm, partition, sums);
}

template <int kSize>
__global__ void __launch_bounds__(kBlockSize) normalize_backward(const BatchNorm norm, const Partition partition,
                                                                 const BackwardInputs inputs, const double* sums,
                                                                 float* __restrict__ dx, float* dgamma, float* dbeta,
                                                                 float* __restrict__ dresidual) {
  const ThreadRange<kSize> range(norm, partition);
  if (!range.is_active) return;
  const auto normalizer = inputs.load_normalizer<kSize>(norm, range.channel);
  Vector<kSize> channel_dbeta, channel_dgamma, mean_term, variance_term;
  RANDLA_UNROLL(c, kSize) {
    channel_dbeta[c] = sums[range.channel + c];
    channel_dgamma[c] = float(sums[norm.width + range.channel + c]) * normalizer.inverse_deviation[c];
    mean_term[c] = channel_dbeta[c] / norm.row_count;
    variance_term[c] = channel_dgamma[c] / norm.row_count * normalizer.inverse_deviation[c];
  }
  if (range.first_row == 0) {
    store_vector(dbeta + range.channel, channel_dbeta);
    store_vector(dgamma + range.channel, channel_dgamma);
  }
  range.visit_rows(norm, [&](int64_t offset) {
    const Vector<kSize> centered = normalizer.load_centered(norm, offset);
    Vector<kSize> dz = normalizer.load_gradient(norm, offset, centered, inputs.dy);
    if (dresidual) store_vector(dresidual + offset, dz);
    RANDLA_UNROLL(c, kSize) dz[c] = normalizer.scale[c] * (dz[c] - mean_term[c] - centered[c] * variance_term[c]);
    store_vector(dx + offset, dz);
  });
}

struct LaunchPlan {
  bool is_vectorized;
  Partition partition;
  Grid grid;
};

// Plans up to 4 blocks for each multiprocessor, and at least 4 rows for each thread.
LaunchPlan plan_launch(const BatchNorm& norm) {
  const bool is_vectorized = norm.width % 4 == 0;
  const int vector_count = is_vectorized ? norm.width / 4 : norm.width;
  int lane_count = 1;
  while (lane_count < std::min(vector_count, kMaxLaneCount)) lane_count *= 2;
  const int strip_count = divide_up(vector_count, lane_count);
  const int max_row_blocks = std::max(1, 4 * get_device_attribute(cudaDevAttrMultiProcessorCount) / strip_count);
  const int row_block_count = std::min<int64_t>(max_row_blocks, divide_up(norm.row_count, 4 * kBlockSize / lane_count));
  const size_t shared_bytes = kBlockSize / kWarpSize * 2 * kMaxLaneCount * sizeof(Vector4);
  const Grid grid{int64_t(strip_count) * row_block_count, kBlockSize, shared_bytes};
  return {is_vectorized, {lane_count, strip_count, row_block_count}, grid};
}

}  // namespace

const char* randla_batch_norm(const LaunchContext& context, const BatchNorm& norm, float* y, float* mean,
                              float* variance) {
  const auto [is_vectorized, partition, grid] = plan_launch(norm);
  double* const sums = allocate_zeros<double>(context, 2 * norm.width);
  launch_kernel(context, grid, is_vectorized ? sum_statistics<4> : sum_statistics<1>, norm, partition, sums);
  launch_kernel(context, grid, is_vectorized ? normalize_forward<4> : normalize_forward<1>, norm, partition, sums,
                1.0 / norm.row_count, y, mean, variance);
  return get_last_error();
}

const char* randla_batch_norm_grad(const LaunchContext& context, const BatchNorm& norm, const float* mean,
                                   const float* variance, const float* dy, float* dx, float* dgamma, float* dbeta,
                                   float* dresidual) {
  const auto [is_vectorized, partition, grid] = plan_launch(norm);
  const BackwardInputs inputs{mean, variance, dy};
  double* const sums = allocate_zeros<double>(context, 2 * norm.width);
  launch_kernel(context, grid, is_vectorized ? sum_gradients<4> : sum_gradients<1>, norm, partition, inputs, sums);
  launch_kernel(context, grid, is_vectorized ? normalize_backward<4> : normalize_backward<1>, norm, partition, inputs,
                sums, dx, dgamma, dbeta, dresidual);
  return get_last_error();
}

}  // namespace randla::cuda
