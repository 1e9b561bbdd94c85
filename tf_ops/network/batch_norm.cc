// Training-mode batch normalization, fused with the residual addition and the activation. The forward and the backward
// pass each read the data twice.
#include <cmath>
#include <utility>
#include <vector>

#include "kernels.h"
#include "simd.h"

namespace randla {
namespace {

// The prefetch distance in floats. The hardware prefetcher does not predict the column-wise accesses of the sums.
constexpr int64_t kPrefetchDistance = 2048;

int64_t get_grain_size(const BatchNormArgs& args) { return 32768 / args.width; }

// Returns the per-channel sums (2, width) of the two vectors that get_terms(offset, channel) returns.
template <int LaneCount, class GetTerms>
std::vector<double> compute_channel_sums(const ThreadPool& thread_pool, const BatchNormArgs& args,
                                         const GetTerms& get_terms) {
  using Vector = Floats<LaneCount>;
  const int64_t width = args.width;
  const int64_t chunk_count = thread_pool.get_chunk_count(args.row_count, get_grain_size(args));
  // A small block of rows fits in the L1 cache and limits the rounding error of the float32 sums.
  const int64_t block_rows = std::clamp<int64_t>(2048 / width, 8, 64);
  std::vector<std::vector<double>> sums(chunk_count);
  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    const Range range = get_chunk_range(args.row_count, chunk_count, chunk_index);
    std::vector<double> chunk_sums(2 * width);
    for (int64_t first_row = range.begin; first_row < range.end; first_row += block_rows) {
      for (int64_t channel = 0; channel < width; channel += LaneCount) {
        Vector first_sum = {};
        Vector second_sum = {};
        for (int64_t row = first_row; row < std::min(first_row + block_rows, range.end); ++row) {
          const std::pair<Vector, Vector> terms = get_terms(row * width + channel, channel);
          first_sum += terms.first;
          second_sum += terms.second;
        }
        for (int lane = 0; lane < LaneCount; ++lane) {
          chunk_sums[channel + lane] += first_sum[lane];
        }
        for (int lane = 0; lane < LaneCount; ++lane) {
          chunk_sums[width + channel + lane] += second_sum[lane];
        }
      }
    }
    sums[chunk_index] = std::move(chunk_sums);
  });
  for (int64_t chunk_index = 1; chunk_index < chunk_count; ++chunk_index) {
    for (int64_t channel = 0; channel < 2 * width; ++channel) {
      sums[0][channel] += sums[chunk_index][channel];
    }
  }
  return sums[0];
}

template <int LaneCount, class Body>
void for_each_vector(const ThreadPool& thread_pool, const BatchNormArgs& args, const Body& shared_body) {
  thread_pool.parallel_for_ranges(args.row_count, get_grain_size(args), [&](Range range) {
    const Body body = shared_body;
    const int64_t width = args.width;
    for (int64_t row = range.begin; row < range.end; ++row) {
      for (int64_t channel = 0; channel < width; channel += LaneCount) {
        body(row * width + channel, channel);
      }
    }
  });
}

std::vector<float> compute_scales(const BatchNormArgs& args, const float* variance) {
  std::vector<float> scale(args.width);
  for (int64_t channel = 0; channel < args.width; ++channel) {
    scale[channel] = args.gamma[channel] / std::sqrt(variance[channel] + args.epsilon);
  }
  return scale;
}

// Returns the input of the activation. `centered` is x minus its mean.
template <class Vector>
RANDLA_INLINE Vector compute_preactivation(const BatchNormArgs& args, Vector centered, const float* scale,
                                           int64_t offset, int64_t channel) {
  const Vector normalized = centered * load<Vector>(scale + channel) + load<Vector>(args.beta + channel);
  return args.residual ? normalized + load<Vector>(args.residual + offset) : normalized;
}

template <int LaneCount>
void run_forward_pass(const ThreadPool& thread_pool, const BatchNormArgs args, float* y, float* mean, float* variance) {
  using Vector = Floats<LaneCount>;
  // The sums are relative to the first row, which avoids catastrophic cancellation if the mean is large.
  const std::vector<double> sums =
      compute_channel_sums<LaneCount>(thread_pool, args, [args](int64_t offset, int64_t channel) {
        __builtin_prefetch(args.x + offset + kPrefetchDistance);
        const Vector x = load<Vector>(args.x + offset) - load<Vector>(args.x + channel);
        return std::pair<Vector, Vector>{x, x * x};
      });
  for (int64_t channel = 0; channel < args.width; ++channel) {
    const double mean_offset = sums[channel] / args.row_count;
    mean[channel] = args.x[channel] + mean_offset;
    variance[channel] = std::max(sums[args.width + channel] / args.row_count - mean_offset * mean_offset, 0.0);
  }
  const std::vector<float> scale = compute_scales(args, variance);
  for_each_vector<LaneCount>(thread_pool, args, [=, scale = scale.data()](int64_t offset, int64_t channel) {
    store(y + offset,
          leaky_relu(compute_preactivation(args, load<Vector>(args.x + offset) - load<Vector>(mean + channel), scale,
                                           offset, channel),
                     args.slope));
  });
}

template <int LaneCount>
void run_backward_pass(const ThreadPool& thread_pool, const BatchNormArgs args, const float* mean,
                       const float* variance, const float* dy, float* dx, float* dgamma, float* dbeta,
                       float* dresidual) {
  using Vector = Floats<LaneCount>;
  const std::vector<float> scale = compute_scales(args, variance);
  const auto load_dz_and_centered = [=, scale = scale.data()](int64_t offset, int64_t channel) {
    const Vector centered = load<Vector>(args.x + offset) - load<Vector>(mean + channel);
    return std::pair<Vector, Vector>{
        compute_leaky_relu_gradient(load<Vector>(dy + offset),
                                    compute_preactivation(args, centered, scale, offset, channel), args.slope),
        centered};
  };
  const std::vector<double> sums =
      compute_channel_sums<LaneCount>(thread_pool, args, [=](int64_t offset, int64_t channel) {
        __builtin_prefetch(args.x + offset + kPrefetchDistance);
        __builtin_prefetch(dy + offset + kPrefetchDistance);
        const auto [dz, centered] = load_dz_and_centered(offset, channel);
        return std::pair<Vector, Vector>{dz, dz * centered};
      });
  std::vector<float> mean_coefficients(args.width);
  std::vector<float> variance_coefficients(args.width);
  for (int64_t channel = 0; channel < args.width; ++channel) {
    const double regularized_variance = variance[channel] + args.epsilon;
    dbeta[channel] = sums[channel];
    dgamma[channel] = sums[args.width + channel] / std::sqrt(regularized_variance);
    mean_coefficients[channel] = sums[channel] / args.row_count;
    variance_coefficients[channel] = sums[args.width + channel] / (regularized_variance * args.row_count);
  }
  const float* const mean_coefficient_data = mean_coefficients.data();
  const float* const variance_coefficient_data = variance_coefficients.data();
  for_each_vector<LaneCount>(thread_pool, args, [=, scale = scale.data()](int64_t offset, int64_t channel) {
    const auto [dz, centered] = load_dz_and_centered(offset, channel);
    if (dresidual) {
      store(dresidual + offset, dz);
    }
    store(dx + offset, (dz - load<Vector>(mean_coefficient_data + channel) -
                        centered * load<Vector>(variance_coefficient_data + channel)) *
                           load<Vector>(scale + channel));
  });
}

}  // namespace

void batch_norm(const ThreadPool& thread_pool, const BatchNormArgs& args, float* y, float* mean, float* variance) {
  dispatch_lane_count(args.width,
                      [&](auto lanes) { run_forward_pass<lanes.value>(thread_pool, args, y, mean, variance); });
}

void compute_batch_norm_gradient(const ThreadPool& thread_pool, const BatchNormArgs& args, const float* mean,
                                 const float* variance, const float* dy, float* dx, float* dgamma, float* dbeta,
                                 float* dresidual) {
  dispatch_lane_count(args.width, [&](auto lanes) {
    run_backward_pass<lanes.value>(thread_pool, args, mean, variance, dy, dx, dgamma, dbeta, dresidual);
  });
}

}  // namespace randla
