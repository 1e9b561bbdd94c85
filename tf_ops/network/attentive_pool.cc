// Attentive pooling. The gather, the position features, the scores, the softmax and the weighted sum are fused, and run
// on one block of points at a time.
#include "position_encoding.h"

namespace randla {
namespace {

// Scores are scaled by log2(e), so that the softmax uses exp2 with no further multiplication.
constexpr float kLog2E = 1.44269504f;

// The edges of one point. NeighborCount is k if it is known at compile time, and 0 otherwise.
template <int LaneCount, int NeighborCount>
struct PointEdges {
  using Vector = Floats<LaneCount>;
  static constexpr int kCapacity = NeighborCount ? NeighborCount : kMaxNeighbors;

  RANDLA_INLINE PointEdges(const AttentivePoolArgs& args, int64_t point, const ScratchMatrix& block_scores,
                           int64_t first_edge)
      : runtime_neighbor_count(args.encoding.graph.k),
        offset(point / args.encoding.graph.point_count * args.encoding.graph.point_count),
        indices(args.encoding.graph.neighbors + point * get_neighbor_count()),
        scores(block_scores[first_edge]),
        score_stride(block_scores.stride) {
    for (int neighbor_rank = 0; neighbor_rank < get_neighbor_count(); ++neighbor_rank) {
      feature_offsets[neighbor_rank] = (offset + indices[neighbor_rank]) * args.encoding.width;
    }
  }

  RANDLA_INLINE int get_neighbor_count() const { return NeighborCount ? NeighborCount : runtime_neighbor_count; }

  // Writes the unnormalized softmax weights of the score channels [channel, channel + LaneCount), and returns their
  // sum.
  RANDLA_INLINE Vector compute_softmax_weights(const float* feature_scores, int64_t channel, Vector* weights) const {
    const int neighbor_count = get_neighbor_count();
    Vector maximum[2] = {broadcast<Vector>(-INFINITY), broadcast<Vector>(-INFINITY)};
    Vector total[2] = {};
#pragma GCC unroll 16
    for (int neighbor_rank = 0; neighbor_rank < neighbor_count; ++neighbor_rank) {
      weights[neighbor_rank] = load<Vector>(feature_scores + 2 * feature_offsets[neighbor_rank] + channel) * kLog2E +
                               load<Vector>(scores + neighbor_rank * score_stride + channel);
      maximum[neighbor_rank % 2] = max(maximum[neighbor_rank % 2], weights[neighbor_rank]);
    }
    const Vector shift = max(maximum[0], maximum[1]);
#pragma GCC unroll 16
    for (int neighbor_rank = 0; neighbor_rank < neighbor_count; ++neighbor_rank) {
      weights[neighbor_rank] = compute_exp2_nonpositive(weights[neighbor_rank] - shift);
      total[neighbor_rank % 2] += weights[neighbor_rank];
    }
    return total[0] + total[1];
  }

  const int runtime_neighbor_count;
  const int64_t offset;  // The first row of the cloud of this point.
  const int32_t* const indices;
  float* const scores;  // The position term of the scores, one row per edge.
  const int64_t score_stride;
  int64_t feature_offsets[kCapacity];  // The offset of the features of each neighbor.
};

// Prefetches the rows of `table` that the edges of `points` gather, to overlap the loads with the position encoding.
RANDLA_INLINE void prefetch_neighbor_rows(const BatchedNeighborGraph& graph, Range points, const float* table,
                                          int64_t width) {
  if (graph.get_row_count() * width < 1 << 19) {
    return;  // A small table is already in cache.
  }
  const float* cloud_rows = table + points.begin / graph.point_count * graph.point_count * width;
  for (int64_t edge = points.begin * graph.k; edge < points.end * graph.k; ++edge) {
    const float* row = cloud_rows + graph.neighbors[edge] * width;
    for (int64_t channel = 0; channel < std::min<int64_t>(width, 64); channel += 16) {
      __builtin_prefetch(row + channel);
    }
  }
}

template <int ScoreLaneCount, int LaneCount>
void compute_position_scores(const AttentivePoolArgs& args, const EncodingBlock<LaneCount>& block, RightOperand kernel,
                             const ScratchMatrix& scores) {
  const int64_t width = args.encoding.width;
  multiply_matrices<ScoreLaneCount>(block.get_features().as_left_operand(), kernel, block.get_edge_count(), width,
                                    2 * width, StoreEpilogue{scores[0], scores.stride});
}

// Feature vectors have LaneCount lanes, and score vectors have ScoreLaneCount lanes. ScoreLaneCount equals LaneCount,
// or 2 * LaneCount if one vector holds the concatenated neighbor and position features.
template <int LaneCount, int ScoreLaneCount, int NeighborCount>
void run_forward_pass(const ThreadPool& thread_pool, const AttentivePoolArgs& shared_args, float* y) {
  using Vector = Floats<LaneCount>;
  using ScoreVector = Floats<ScoreLaneCount>;
  const PositionEncodingArgs& encoding = shared_args.encoding;
  const int64_t chunk_count = get_edge_chunk_count(thread_pool, encoding);
  const EncodingWeights<LaneCount> weights(thread_pool, encoding, PassDirection::kForward);
  const PackedMatrix<ScoreLaneCount> kernel(thread_pool, {shared_args.score_kernel, 2 * encoding.width, 1},
                                            encoding.width, 2 * encoding.width, kLog2E);
  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    EncodingBlock<LaneCount> block(encoding, weights);
    const ScratchMatrix scores(get_block_edge_count(encoding), 2 * encoding.width, ScoreLaneCount);
    for_each_block(encoding, chunk_count, chunk_index, [&](Range points) {
      const AttentivePoolArgs args = shared_args;
      const int64_t width = args.encoding.width;
      const int64_t stride = block.get_features().stride;
      prefetch_neighbor_rows(args.encoding.graph, points, args.feature_scores, 2 * width);
      prefetch_neighbor_rows(args.encoding.graph, points, args.features, width);
      block.compute_features(points);
      compute_position_scores<ScoreLaneCount>(args, block, kernel, scores);
      for (int64_t point = points.begin, edge = 0; point < points.end; ++point, edge += args.encoding.graph.k) {
        const PointEdges<ScoreLaneCount, NeighborCount> edges(args, point, scores, edge);
        const float* const position_features = block.get_features()[edge];
        const auto pool_channels = [&](int64_t channel, const auto& load_value) __attribute__((always_inline)) {
          const int neighbor_count = edges.get_neighbor_count();
          ScoreVector weight[edges.kCapacity];
          ScoreVector sum[2] = {};
          const ScoreVector total = edges.compute_softmax_weights(args.feature_scores, channel, weight);
#pragma GCC unroll 16
          for (int neighbor_rank = 0; neighbor_rank < neighbor_count; ++neighbor_rank) {
            sum[neighbor_rank % 2] += weight[neighbor_rank] * load_value(neighbor_rank);
          }
          store(y + point * 2 * width + channel, (sum[0] + sum[1]) / total);
        };
        const auto load_neighbor_feature = [&](int neighbor_rank, int64_t channel) {
          return load<Vector>(args.features + edges.feature_offsets[neighbor_rank] + channel);
        };
        const auto load_position_feature = [&](int neighbor_rank, int64_t channel) {
          return load<Vector>(position_features + neighbor_rank * stride + channel);
        };
        if constexpr (ScoreLaneCount > LaneCount) {
          pool_channels(0, [&](int neighbor_rank) {
            return concatenate_halves(load_neighbor_feature(neighbor_rank, 0), load_position_feature(neighbor_rank, 0));
          });
        } else {
          for (int64_t channel = 0; channel < width; channel += LaneCount) {
            pool_channels(channel, [&](int neighbor_rank) { return load_neighbor_feature(neighbor_rank, channel); });
          }
          for (int64_t channel = 0; channel < width; channel += LaneCount) {
            pool_channels(width + channel,
                          [&](int neighbor_rank) { return load_position_feature(neighbor_rank, channel); });
          }
        }
      }
    });
  });
}

// With softmax weights a, values v and y = sum(a * v), the gradients are dv = a * dy and dscore = dv * (v - y).
template <int LaneCount, int ScoreLaneCount, int NeighborCount>
void run_backward_pass(const ThreadPool& thread_pool, const AttentivePoolArgs& shared_args, const float* y,
                       const float* dy, float* dfeatures, float* dfeature_scores, float* dscore_kernel,
                       float* const* dlayers) {
  using Vector = Floats<LaneCount>;
  using ScoreVector = Floats<ScoreLaneCount>;
  const PositionEncodingArgs& encoding = shared_args.encoding;
  const int64_t width = encoding.width;
  const int64_t chunk_count = get_edge_chunk_count(thread_pool, encoding);
  const EncodingWeights<LaneCount> weights(thread_pool, encoding, PassDirection::kBackward);
  const PackedMatrix<ScoreLaneCount> kernel(thread_pool, {shared_args.score_kernel, 2 * width, 1}, width, 2 * width,
                                            kLog2E);
  const PackedMatrix<LaneCount> transposed_kernel(thread_pool, {shared_args.score_kernel, 1, 2 * width}, 2 * width,
                                                  width);
  const EncodingGradientSums layer_reduction(encoding, chunk_count);
  const PartialSums kernel_reduction(chunk_count, 2 * width * width);
  ScatterAccumulator feature_reduction(dfeatures, encoding.graph.get_row_count(), width, chunk_count);
  ScatterAccumulator score_reduction(dfeature_scores, encoding.graph.get_row_count(), 2 * width, chunk_count);

  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    float* const layer_sums[2] = {layer_reduction.init_chunk(0, chunk_index),
                                  layer_reduction.init_chunk(1, chunk_index)};
    float* const kernel_sum = kernel_reduction.init_chunk(chunk_index);
    ScatterAccumulator::ChunkAccumulator& feature_sums = feature_reduction.init_chunk(chunk_index);
    ScatterAccumulator::ChunkAccumulator& score_sums = score_reduction.init_chunk(chunk_index);
    EncodingBlock<LaneCount> block(encoding, weights);
    // Each score is overwritten by its gradient.
    const ScratchMatrix scores(get_block_edge_count(encoding), 2 * width, ScoreLaneCount);
    const ScratchMatrix dpositions(get_block_edge_count(encoding), width, LaneCount);
    for_each_block(encoding, chunk_count, chunk_index, [&](Range points) {
      const AttentivePoolArgs args = shared_args;
      const int64_t width = args.encoding.width;
      const int64_t stride = dpositions.stride;
      prefetch_neighbor_rows(args.encoding.graph, points, args.feature_scores, 2 * width);
      prefetch_neighbor_rows(args.encoding.graph, points, args.features, width);
      prefetch_neighbor_rows(args.encoding.graph, points, dfeature_scores, 2 * width);
      prefetch_neighbor_rows(args.encoding.graph, points, dfeatures, width);
      block.compute_features(points);
      compute_position_scores<ScoreLaneCount>(args, block, kernel, scores);
      for (int64_t point = points.begin, edge = 0; point < points.end; ++point, edge += args.encoding.graph.k) {
        const PointEdges<ScoreLaneCount, NeighborCount> edges(args, point, scores, edge);
        const float* const position_features = block.get_features()[edge];
        float* const dposition_rows = dpositions[edge];
        float* dfeature_rows[edges.kCapacity];
        float* dscore_rows[edges.kCapacity];
        feature_sums.resolve_rows(edges.indices, edges.get_neighbor_count(), edges.offset, dfeature_rows);
        score_sums.resolve_rows(edges.indices, edges.get_neighbor_count(), edges.offset, dscore_rows);
        const auto backpropagate_channels = [&](int64_t channel, const auto& load_value,
                                                const auto& store_value_gradient) __attribute__((always_inline)) {
          const int neighbor_count = edges.get_neighbor_count();
          ScoreVector weight[edges.kCapacity];
          const ScoreVector scale = load<ScoreVector>(dy + point * 2 * width + channel) /
                                    edges.compute_softmax_weights(args.feature_scores, channel, weight);
          const ScoreVector pooled = load<ScoreVector>(y + point * 2 * width + channel);
#pragma GCC unroll 16
          for (int neighbor_rank = 0; neighbor_rank < neighbor_count; ++neighbor_rank) {
            const ScoreVector dvalue = weight[neighbor_rank] * scale;
            const ScoreVector score_gradient = dvalue * (load_value(neighbor_rank) - pooled);
            store_value_gradient(neighbor_rank, dvalue);
            accumulate(dscore_rows[neighbor_rank] + channel, score_gradient);
            store(edges.scores + neighbor_rank * edges.score_stride + channel, score_gradient);
          }
        };
        const auto load_neighbor_feature = [&](int neighbor_rank, int64_t channel) {
          return load<Vector>(args.features + edges.feature_offsets[neighbor_rank] + channel);
        };
        const auto load_position_feature = [&](int neighbor_rank, int64_t channel) {
          return load<Vector>(position_features + neighbor_rank * stride + channel);
        };
        if constexpr (ScoreLaneCount > LaneCount) {
          backpropagate_channels(
              0,
              [&](int neighbor_rank) {
                return concatenate_halves(load_neighbor_feature(neighbor_rank, 0),
                                          load_position_feature(neighbor_rank, 0));
              },
              [&](int neighbor_rank, ScoreVector dvalue) {
                accumulate(dfeature_rows[neighbor_rank], get_low_half(dvalue));
                store(dposition_rows + neighbor_rank * stride, get_high_half(dvalue));
              });
        } else {
          for (int64_t channel = 0; channel < width; channel += LaneCount) {
            backpropagate_channels(
                channel, [&](int neighbor_rank) { return load_neighbor_feature(neighbor_rank, channel); },
                [&](int neighbor_rank, Vector dvalue) { accumulate(dfeature_rows[neighbor_rank] + channel, dvalue); });
          }
          for (int64_t channel = 0; channel < width; channel += LaneCount) {
            backpropagate_channels(
                width + channel, [&](int neighbor_rank) { return load_position_feature(neighbor_rank, channel); },
                [&](int neighbor_rank, Vector dvalue) {
                  store(dposition_rows + neighbor_rank * stride + channel, dvalue);
                });
          }
        }
      }
      multiply_matrices<ScoreLaneCount>(block.get_features().as_left_operand().get_transpose(),
                                        scores.as_right_operand(), width, block.get_edge_count(), 2 * width,
                                        AccumulateEpilogue{kernel_sum, 2 * width});
      multiply_matrices<LaneCount>(
          scores.as_left_operand(), transposed_kernel, block.get_edge_count(), 2 * width, width,
          [destination = dpositions[0], activation = block.get_features()[0], stride, slope = args.encoding.slope](
              int64_t edge, int64_t channel, Vector sum) {
            const int64_t offset = edge * stride + channel;
            store(destination + offset, compute_leaky_relu_gradient(sum + load<Vector>(destination + offset),
                                                                    load<Vector>(activation + offset), slope));
          });
      block.accumulate_gradients(dpositions, layer_sums);
    });
  });
  feature_reduction.reduce_chunks(thread_pool);
  score_reduction.reduce_chunks(thread_pool);
  kernel_reduction.reduce_chunks(thread_pool, dscore_kernel, width, 2 * width, 2 * width);
  layer_reduction.reduce_chunks(thread_pool, dlayers);
}

template <int N>
using IntConstant = std::integral_constant<int, N>;

// Calls body(LaneCount, ScoreLaneCount, NeighborCount) with compile-time constants.
template <class Body>
void dispatch_template_arguments(const PositionEncodingArgs& args, const Body& body) {
  dispatch_lane_count(args.width, [&](auto lanes) {
    if constexpr (lanes.value == kHalfLaneCount) {
      if (args.width == lanes.value && args.graph.k == 16) {
        return body(lanes, IntConstant<2 * lanes.value>{}, IntConstant<16>{});
      }
    }
    if constexpr (lanes.value > 1) {
      if (args.graph.k == 16) {
        return body(lanes, lanes, IntConstant<16>{});
      }
    }
    body(lanes, lanes, IntConstant<0>{});
  });
}

}  // namespace

void attentive_pool(const ThreadPool& thread_pool, const AttentivePoolArgs& args, float* y) {
  dispatch_template_arguments(args.encoding, [&](auto lanes, auto score_lanes, auto neighbor_count) {
    run_forward_pass<lanes.value, score_lanes.value, neighbor_count.value>(thread_pool, args, y);
  });
}

void compute_attentive_pool_gradient(const ThreadPool& thread_pool, const AttentivePoolArgs& args, const float* y,
                                     const float* dy, float* dfeatures, float* dfeature_scores, float* dscore_kernel,
                                     float* const* dlayers) {
  dispatch_template_arguments(args.encoding, [&](auto lanes, auto score_lanes, auto neighbor_count) {
    run_backward_pass<lanes.value, score_lanes.value, neighbor_count.value>(thread_pool, args, y, dy, dfeatures,
                                                                            dfeature_scores, dscore_kernel, dlayers);
  });
}

}  // namespace randla
