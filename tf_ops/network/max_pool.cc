// Max pooling over the neighbors of the sampled points.
#include "kernels.h"
#include "reduction.h"

namespace randla {
namespace {

int64_t get_grain_size(const MaxPoolArgs& args) { return 8192 / args.width; }

// The neighbors of one sampled point: the first row of its cloud, the neighbor indices, and their rows of x.
struct Neighborhood {
  Neighborhood(const MaxPoolArgs& args, int64_t row)
      : offset(row / args.sampled_count * args.graph.point_count),
        indices(args.graph.neighbors + (offset + args.sampled_indices[row]) * args.graph.k) {
    for (int64_t neighbor_rank = 0; neighbor_rank < args.graph.k; ++neighbor_rank) {
      x[neighbor_rank] = args.x + (offset + indices[neighbor_rank]) * args.width;
    }
  }
  const int64_t offset;
  const int32_t* const indices;
  const float* x[kMaxNeighbors];
};

template <int LaneCount>
void run_forward_pass(const ThreadPool& thread_pool, const MaxPoolArgs& args, float* y) {
  using Vector = Floats<LaneCount>;
  thread_pool.parallel_for_ranges(args.graph.batch_size * args.sampled_count, get_grain_size(args), [&](Range range) {
    const int64_t k = args.graph.k;
    const int64_t width = args.width;
    for (int64_t row = range.begin; row < range.end; ++row) {
      const Neighborhood neighborhood(args, row);
      for (int64_t channel = 0; channel < width; channel += LaneCount) {
        Vector maximum = load<Vector>(neighborhood.x[0] + channel);
#pragma GCC unroll 4
        for (int64_t neighbor_rank = 1; neighbor_rank < k; ++neighbor_rank) {
          maximum = max(maximum, load<Vector>(neighborhood.x[neighbor_rank] + channel));
        }
        store(y + row * width + channel, maximum);
      }
    }
  });
}

// Neighbors that tie for the maximum receive equal fractions of its gradient, as in tf.reduce_max.
template <int LaneCount>
void run_backward_pass(const ThreadPool& thread_pool, const MaxPoolArgs& args, const float* y, const float* dy,
                       float* dx) {
  using Vector = Floats<LaneCount>;
  const int64_t row_count = args.graph.batch_size * args.sampled_count;
  const int64_t chunk_count = thread_pool.get_chunk_count(row_count, get_grain_size(args));
  ScatterAccumulator scatter(dx, args.graph.get_row_count(), args.width, chunk_count);
  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    const int64_t k = args.graph.k;
    const int64_t width = args.width;
    const Range range = get_chunk_range(row_count, chunk_count, chunk_index);
    ScatterAccumulator::ChunkAccumulator& sums = scatter.init_chunk(chunk_index);
    float* dx_rows[kMaxNeighbors];
    for (int64_t row = range.begin; row < range.end; ++row) {
      const Neighborhood neighborhood(args, row);
      sums.resolve_rows(neighborhood.indices, k, neighborhood.offset, dx_rows);
      for (int64_t channel = 0; channel < width; channel += LaneCount) {
        const Vector maximum = load<Vector>(y + row * width + channel);
        Vector tie_count = {};
#pragma GCC unroll 4
        for (int64_t neighbor_rank = 0; neighbor_rank < k; ++neighbor_rank) {
          tie_count +=
              load<Vector>(neighborhood.x[neighbor_rank] + channel) == maximum ? broadcast<Vector>(1.0f) : Vector{};
        }
        const Vector gradient_per_tie = load<Vector>(dy + row * width + channel) / tie_count;
#pragma GCC unroll 4
        for (int64_t neighbor_rank = 0; neighbor_rank < k; ++neighbor_rank) {
          accumulate(dx_rows[neighbor_rank] + channel,
                     load<Vector>(neighborhood.x[neighbor_rank] + channel) == maximum ? gradient_per_tie : Vector{});
        }
      }
    }
  });
  scatter.reduce_chunks(thread_pool);
}

}  // namespace

void max_pool(const ThreadPool& thread_pool, const MaxPoolArgs& args, float* y) {
  dispatch_lane_count(args.width, [&](auto lanes) { run_forward_pass<lanes.value>(thread_pool, args, y); });
}

void compute_max_pool_gradient(const ThreadPool& thread_pool, const MaxPoolArgs& args, const float* y, const float* dy,
                               float* dx) {
  dispatch_lane_count(args.width, [&](auto lanes) { run_backward_pass<lanes.value>(thread_pool, args, y, dy, dx); });
}

}  // namespace randla
