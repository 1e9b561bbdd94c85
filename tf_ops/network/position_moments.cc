// The mean and the covariance of the position features over all edges. They determine the batch statistics of a dense
// layer on these features, so the output of that layer is never materialized.
#include "position_encoding.h"

namespace randla {
namespace {

template <int LaneCount>
void run_forward_pass(const ThreadPool& thread_pool, const PositionEncodingArgs& args, float* mean, float* covariance) {
  // With no layer, the width is 7, and the trailing constant 1 of each row fills the padding column.
  const int64_t width = args.width;
  const int64_t padded_width = round_up(width, LaneCount);
  const int64_t element_count = (width + 1) * padded_width;
  const int64_t chunk_count = get_edge_chunk_count(thread_pool, args);
  const EncodingWeights<LaneCount> weights(thread_pool, args, PassDirection::kForward);
  std::vector<std::vector<double>> totals(chunk_count);
  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    EncodingBlock<LaneCount> block(args, weights);
    std::vector<double> total(element_count);
    std::vector<float> float_sums(element_count);
    int block_count = 0;
    const auto flush_float_sums = [&] {
      for (int64_t i = 0; i < element_count; ++i) {
        total[i] += float_sums[i];
        float_sums[i] = 0.0f;
      }
    };
    for_each_block(args, chunk_count, chunk_index, [&](Range points) {
      block.compute_features(points);
      const ScratchMatrix& features = block.get_features();
      // The Gram matrix is symmetric, so each panel starts at the diagonal. Its last row is the product with the
      // constant 1, which is the sum of the features.
      for (int64_t first_column = 0; first_column < padded_width; first_column += LaneCount * kTileVectors) {
        multiply_matrices<LaneCount>(
            {features[0] + first_column, 1, features.stride}, features.as_right_operand(first_column),
            width + 1 - first_column, block.get_edge_count(),
            std::min<int64_t>(LaneCount * kTileVectors, padded_width - first_column),
            AccumulateEpilogue{float_sums.data() + first_column * padded_width + first_column, padded_width});
      }
      ++block_count;
      if (block_count % 32 == 0) {
        flush_float_sums();
      }
    });
    flush_float_sums();
    totals[chunk_index] = std::move(total);
  });

  std::vector<double>& total = totals[0];
  for (int64_t chunk_index = 1; chunk_index < chunk_count; ++chunk_index) {
    for (int64_t i = 0; i < element_count; ++i) {
      total[i] += totals[chunk_index][i];
    }
  }
  const double inverse_edge_count = 1.0 / (args.graph.get_row_count() * args.graph.k);
  const double* sum = total.data() + width * padded_width;
  for (int64_t i = 0; i < width; ++i) {
    mean[i] = sum[i] * inverse_edge_count;
    for (int64_t j = 0; j <= i; ++j) {
      covariance[j * width + i] =
          (total[i * padded_width + j] - sum[i] * sum[j] * inverse_edge_count) * inverse_edge_count;
      covariance[i * width + j] = covariance[j * width + i];
    }
  }
}

template <int LaneCount>
void run_backward_pass(const ThreadPool& thread_pool, const PositionEncodingArgs& args, const float* affine,
                       float* const* dlayers) {
  using Vector = Floats<LaneCount>;
  const int64_t chunk_count = get_edge_chunk_count(thread_pool, args);
  const EncodingWeights<LaneCount> weights(thread_pool, args, PassDirection::kBackward);
  const PackedMatrix<LaneCount> packed_affine(thread_pool, {affine, args.width, 1}, args.width + 1, args.width);
  const EncodingGradientSums layer_sums(args, chunk_count);
  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    float* const sums[2] = {layer_sums.init_chunk(0, chunk_index), layer_sums.init_chunk(1, chunk_index)};
    EncodingBlock<LaneCount> block(args, weights);
    const ScratchMatrix dz(get_block_edge_count(args), args.width, LaneCount);
    for_each_block(args, chunk_count, chunk_index, [&](Range points) {
      block.compute_features(points);
      multiply_matrices<LaneCount>(
          block.get_features().as_left_operand(), packed_affine, block.get_edge_count(), args.width + 1, args.width,
          [destination = dz[0], activation = block.get_features()[0], stride = dz.stride, slope = args.slope](
              int64_t edge, int64_t channel, Vector sum) {
            store(destination + edge * stride + channel,
                  compute_leaky_relu_gradient(sum, load<Vector>(activation + edge * stride + channel), slope));
          });
      block.accumulate_gradients(dz, sums);
    });
  });
  layer_sums.reduce_chunks(thread_pool, dlayers);
}

}  // namespace

void compute_position_moments(const ThreadPool& thread_pool, const PositionEncodingArgs& args, float* mean,
                              float* covariance) {
  dispatch_lane_count(args.layer_count ? args.width : kEncodingWidth + 1,
                      [&](auto lanes) { run_forward_pass<lanes.value>(thread_pool, args, mean, covariance); });
}

void compute_position_moments_gradient(const ThreadPool& thread_pool, const PositionEncodingArgs& args,
                                       const float* affine, float* const* dlayers) {
  dispatch_lane_count(args.width,
                      [&](auto lanes) { run_backward_pass<lanes.value>(thread_pool, args, affine, dlayers); });
}

}  // namespace randla
