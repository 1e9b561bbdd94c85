// Computes the position features for one block of edges at a time. Only the current block is stored, and the backward
// pass recomputes it.
#pragma once

#include <cmath>

#include "kernels.h"
#include "reduction.h"

namespace randla {

inline int64_t get_block_point_count(const PositionEncodingArgs& args) {
  // Narrow layers use half-size blocks, so that all temporary matrices fit in the L1 cache.
  return std::max<int64_t>(1, (args.width <= 32 ? kBlockRows / 2 : kBlockRows) / args.graph.k);
}

inline int64_t get_block_edge_count(const PositionEncodingArgs& args) {
  return get_block_point_count(args) * args.graph.k;
}

inline int64_t get_edge_chunk_count(const ThreadPool& thread_pool, const PositionEncodingArgs& args) {
  return thread_pool.get_chunk_count(args.graph.get_row_count(),
                                     std::max<int64_t>(get_block_point_count(args), 2048 / args.width));
}

// Calls body(points) with the point range of each block of chunk `chunk_index`.
template <class Body>
void for_each_block(const PositionEncodingArgs& args, int64_t chunk_count, int64_t chunk_index, const Body& body) {
  const Range range = get_chunk_range(args.graph.get_row_count(), chunk_count, chunk_index);
  const int64_t block_size = get_block_point_count(args);
  for (int64_t first_point = range.begin; first_point < range.end; first_point += block_size) {
    body(Range{first_point, std::min(first_point + block_size, range.end)});
  }
}

enum class PassDirection { kForward, kBackward };

// The packed weights of the layers, which all threads share.
template <int LaneCount>
struct EncodingWeights {
  EncodingWeights(const ThreadPool& thread_pool, const PositionEncodingArgs& args, PassDirection direction)
      : first_layer(thread_pool, {args.layers[0], args.width, 1}, kEncodingWidth + 1,
                    args.layer_count > 0 ? args.width : 0),
        second_layer(thread_pool, {args.layers[1], args.width, 1}, args.width + 1,
                     args.layer_count > 1 ? args.width : 0),
        second_layer_transposed(thread_pool, {args.layers[1], 1, args.width}, args.width,
                                args.layer_count > 1 && direction == PassDirection::kBackward ? args.width : 0) {}
  const PackedMatrix<LaneCount> first_layer;
  const PackedMatrix<LaneCount> second_layer;
  const PackedMatrix<LaneCount> second_layer_transposed;
};

// The per-chunk partial sums of the layer gradients.
class EncodingGradientSums {
 public:
  EncodingGradientSums(const PositionEncodingArgs& args, int64_t chunk_count)
      : args_(args),
        sums_{{chunk_count, args.get_layer_size(0)}, {chunk_count, args.layer_count > 1 ? args.get_layer_size(1) : 0}} {
  }
  float* init_chunk(int layer, int64_t chunk_index) const { return sums_[layer].init_chunk(chunk_index); }
  void reduce_chunks(const ThreadPool& thread_pool, float* const* dlayers) const {
    for (int layer = 0; layer < args_.layer_count; ++layer) {
      sums_[layer].reduce_chunks(thread_pool, dlayers[layer], args_.get_layer_size(layer) / args_.width, args_.width,
                                 args_.width);
    }
  }

 private:
  const PositionEncodingArgs& args_;
  PartialSums sums_[2];
};

// The activations of one block of edges, private to one thread. Every row ends in a constant 1, which multiplies the
// bias row of the next layer.
template <int LaneCount>
class EncodingBlock {
  using Vector = Floats<LaneCount>;

 public:
  EncodingBlock(const PositionEncodingArgs& args, const EncodingWeights<LaneCount>& weights)
      : args_(args),
        weights_(weights),
        activations_{{get_block_edge_count(args), kEncodingWidth, 8},
                     {args.layer_count > 0 ? get_block_edge_count(args) : 0, args.width, LaneCount},
                     {args.layer_count > 1 ? get_block_edge_count(args) : 0, args.width, LaneCount}} {
    for (int stage = 0; stage <= args.layer_count; ++stage) {
      for (int64_t edge = 0; edge < get_block_edge_count(args); ++edge) {
        activations_[stage][edge][stage ? args.width : kEncodingWidth] = 1.0f;
      }
    }
  }

  // Returns the output of the last layer, with one row per edge of the block.
  const ScratchMatrix& get_features() const { return activations_[args_.layer_count]; }
  int64_t get_edge_count() const { return edge_count_; }

  // Computes the features of all edges of `points`.
  //
  // Precondition: points.size() <= get_block_point_count(args).
  // Complexity: O(points.size() k width^2).
  void compute_features(Range points) {
    edge_count_ = points.size() * args_.graph.k;
    encode_positions(points);
    if (args_.layer_count > 0) {
      apply_layer(weights_.first_layer, kEncodingWidth + 1, activations_[0], activations_[1]);
    }
    if (args_.layer_count > 1) {
      apply_layer(weights_.second_layer, args_.width + 1, activations_[1], activations_[2]);
    }
  }

  // Adds the layer gradients to `sums`, given the gradient `dz` at the input of the last activation. It overwrites the
  // hidden activations.
  //
  // Precondition: compute_features was called for this block; layer_count >= 1.
  void accumulate_gradients(const ScratchMatrix& dz, float* const* sums) const {
    const int64_t width = args_.width;
    const ScratchMatrix* first_layer_dz = &dz;
    if (args_.layer_count > 1) {
      const ScratchMatrix& hidden = activations_[1];
      multiply_matrices<LaneCount>(hidden.as_left_operand().get_transpose(), dz.as_right_operand(), width + 1,
                                   edge_count_, width, AccumulateEpilogue{sums[1], width});
      multiply_matrices<LaneCount>(dz.as_left_operand(), weights_.second_layer_transposed, edge_count_, width, width,
                                   [destination = hidden[0], stride = hidden.stride, slope = args_.slope](
                                       int64_t edge, int64_t channel, Vector sum) {
                                     float* element = destination + edge * stride + channel;
                                     store(element, compute_leaky_relu_gradient(sum, load<Vector>(element), slope));
                                   });
      first_layer_dz = &hidden;
    }
    multiply_matrices<LaneCount>(activations_[0].as_left_operand().get_transpose(), first_layer_dz->as_right_operand(),
                                 kEncodingWidth + 1, edge_count_, width, AccumulateEpilogue{sums[0], width});
  }

 private:
  void encode_positions(Range points) const {
    const BatchedNeighborGraph graph = args_.graph;
    float* __restrict encoding_row = activations_[0][0];
    for (int64_t point = points.begin; point < points.end; ++point) {
      const float* cloud_xyz = args_.xyz + point / graph.point_count * graph.point_count * 3;
      const float x = args_.xyz[3 * point];
      const float y = args_.xyz[3 * point + 1];
      const float z = args_.xyz[3 * point + 2];
      for (int64_t neighbor_rank = 0; neighbor_rank < graph.k; ++neighbor_rank, encoding_row += kEncodingWidth + 1) {
        const float* neighbor_xyz = cloud_xyz + 3 * int64_t{graph.neighbors[point * graph.k + neighbor_rank]};
        const float dx = x - neighbor_xyz[0];
        const float dy = y - neighbor_xyz[1];
        const float dz = z - neighbor_xyz[2];
        store(encoding_row, Floats<4>{std::sqrt(dx * dx + dy * dy + dz * dz), dx, dy, dz});
        store(encoding_row + 4, Floats<4>{x, y, z, 1.0f});
      }
    }
  }

  void apply_layer(RightOperand layer, int64_t input_width, const ScratchMatrix& input,
                   const ScratchMatrix& output) const {
    multiply_matrices<LaneCount>(input.as_left_operand(), layer, edge_count_, input_width, args_.width,
                                 [destination = output[0], stride = output.stride, slope = args_.slope](
                                     int64_t edge, int64_t channel, Vector sum) {
                                   store(destination + edge * stride + channel, leaky_relu(sum, slope));
                                 });
  }

  const PositionEncodingArgs& args_;
  const EncodingWeights<LaneCount>& weights_;
  const ScratchMatrix activations_[3];
  int64_t edge_count_ = 0;
};

}  // namespace randla
