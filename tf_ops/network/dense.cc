// A per-point dense layer, fused with its scale, bias, addend and activation.
#include "kernels.h"
#include "reduction.h"

namespace randla {
namespace {

// Returns `width` rounded up to complete vectors. Other widths, such as a class count, are computed in padded rows.
constexpr int64_t get_padded_width(int64_t width) { return round_up(width, std::min(kLaneCount, 8)); }

// Returns the minimum row count of a chunk, which amortizes the scheduling and the per-chunk kernel gradient.
int64_t get_grain_size(const DenseArgs& args) {
  return std::max<int64_t>(48, 400000 / (args.input_width * args.output_width));
}

// Writes `row_count` rows of `width` floats to `destination`. fill(rows, stride) stores complete vectors, so it writes
// to `padded_rows` if `width` needs padding.
template <class Fill>
void write_rows(float* destination, int64_t row_count, int64_t width, const ScratchMatrix& padded_rows,
                const Fill& fill) {
  if (get_padded_width(width) == width) {
    return fill(destination, width);
  }
  fill(padded_rows[0], padded_rows.stride);
  for (int64_t row = 0; row < row_count; ++row) {
    std::copy_n(padded_rows[row], width, destination + row * width);
  }
}

ScratchMatrix allocate_padded_rows(int64_t width) {
  return ScratchMatrix(get_padded_width(width) == width ? 0 : kBlockRows, get_padded_width(width), 8);
}

// Calls body(thread_pool, channels), either once for all `width` channels or in parallel for blocks of channels. With
// few rows, loading the weights dominates the time, so each task keeps the weights of one block in its cache.
template <class Body>
void for_each_channel_block(const ThreadPool& thread_pool, const DenseArgs& args, int64_t width, const Body& body) {
  constexpr int64_t kChannelBlockSize = 64;
  if (args.batch_size * args.point_count > 3 * kBlockRows || width % kChannelBlockSize) {
    return body(thread_pool, Range{0, width});
  }
  thread_pool.parallel_for(width / kChannelBlockSize, [&](int64_t block_index) {
    body(SerialThreadPool(), Range{block_index * kChannelBlockSize, (block_index + 1) * kChannelBlockSize});
  });
}

template <int LaneCount>
void run_forward_pass(const ThreadPool& thread_pool, const DenseArgs& args, Range columns, const float* scale,
                      const float* bias, const float* addend, float* y) {
  using Vector = Floats<LaneCount>;
  const int64_t width = get_padded_width(columns.size());
  const PackedMatrix<LaneCount> kernel(thread_pool, {args.kernel + columns.begin, args.output_width, 1},
                                       args.input_width, columns.size());
  std::vector<float> padded_scale(width, 1.0f);
  std::vector<float> padded_bias(width);
  if (scale) {
    std::copy_n(scale + columns.begin, columns.size(), padded_scale.data());
  }
  std::copy_n(bias + columns.begin, columns.size(), padded_bias.data());

  thread_pool.parallel_for_ranges(args.batch_size * args.point_count, get_grain_size(args), [&](Range range) {
    const ScratchMatrix padded_rows = allocate_padded_rows(args.output_width);
    const float* addend_rows[kBlockRows];
    for (int64_t first_row = range.begin; first_row < range.end; first_row += kBlockRows) {
      const int64_t row_count = std::min(kBlockRows, range.end - first_row);
      for (int64_t row_index = 0; addend && row_index < row_count; ++row_index) {
        const int64_t row = first_row + row_index;
        const int64_t addend_row =
            args.addend_indices ? row / args.point_count * args.addend_point_count + args.addend_indices[row] : row;
        addend_rows[row_index] = addend + addend_row * args.output_width + columns.begin;
        if (width != columns.size()) {
          std::copy_n(addend_rows[row_index], args.output_width, padded_rows[row_index]);
          addend_rows[row_index] = padded_rows[row_index];
        }
      }
      write_rows(y + first_row * args.output_width + columns.begin, row_count, args.output_width, padded_rows,
                 [&](float* destination, int64_t stride) {
                   multiply_matrices<LaneCount>(
                       {args.x + first_row * args.input_width, args.input_width, 1}, kernel, row_count,
                       args.input_width, width,
                       [=, addend_row_pointers = addend ? +addend_rows : nullptr, scale = padded_scale.data(),
                        bias = padded_bias.data(), slope = args.slope](int64_t row, int64_t channel, Vector sum) {
                         sum = sum * load<Vector>(scale + channel) + load<Vector>(bias + channel);
                         if (addend_row_pointers) {
                           sum += load<Vector>(addend_row_pointers[row] + channel);
                         }
                         store(destination + row * stride + channel, leaky_relu(sum, slope));
                       });
                 });
    }
  });
}

// Writes the gradient `dz` at the input of the activation, for one row.
RANDLA_INLINE void compute_preactivation_gradient(const DenseArgs& args, const float* y, const float* dy,
                                                  float* __restrict dz) {
  if (args.slope == 1.0f) {
    std::copy_n(dy, args.output_width, dz);
    return;
  }
  int64_t channel = 0;
  for (; channel + kLaneCount <= args.output_width; channel += kLaneCount) {
    store(dz + channel,
          compute_leaky_relu_gradient(load<Floats<>>(dy + channel), load<Floats<>>(y + channel), args.slope));
  }
  for (; channel < args.output_width; ++channel) {
    dz[channel] = compute_leaky_relu_gradient(dy[channel], y[channel], args.slope);
  }
}

// Computes the gradients for the input `channels`. LaneCount divides the padded output width, and InputLaneCount
// divides the padded input width.
template <int LaneCount, int InputLaneCount>
void run_backward_pass(const ThreadPool& thread_pool, const DenseArgs& args, Range channels, const float* y,
                       const float* dy, float* dx, float* dkernel, float* dbias, float* daddend) {
  const int64_t total_row_count = args.batch_size * args.point_count;
  const int64_t width = get_padded_width(args.output_width);
  const int64_t depth = channels.size();
  const int64_t chunk_count =
      thread_pool.get_chunk_count(total_row_count, std::max<int64_t>(get_grain_size(args), 240));
  const PackedMatrix<InputLaneCount> transposed_kernel(
      thread_pool, {args.kernel + channels.begin * args.output_width, 1, args.output_width}, args.output_width,
      dx ? depth : 0);
  const PartialSums kernel_sums(chunk_count, depth * width);
  const PartialSums bias_sums(chunk_count, width);
  ScatterAccumulator addend_sums(daddend, args.batch_size * args.addend_point_count, args.output_width, chunk_count);
  const bool has_addend_indices = daddend && args.addend_indices;
  // Rows with a large power-of-two stride map to one cache set, so wide inputs are copied before the column-wise reads.
  const bool should_copy_inputs = args.input_width >= 256;
  // With no activation, dz equals `dy`, which is read without a copy if its rows are narrow and need no padding.
  const bool is_dy_used_directly = args.slope == 1.0f && width == args.output_width && width < 256;

  thread_pool.parallel_for(chunk_count, [&](int64_t chunk_index) {
    const Range range = get_chunk_range(total_row_count, chunk_count, chunk_index);
    float* const kernel_sum = kernel_sums.init_chunk(chunk_index);
    float* const bias_sum = bias_sums.init_chunk(chunk_index);
    ScatterAccumulator::ChunkAccumulator* const addend_sum =
        has_addend_indices ? &addend_sums.init_chunk(chunk_index) : nullptr;
    const int64_t block = std::min(kBlockRows, range.size());
    const ScratchMatrix dz_buffer(is_dy_used_directly ? 0 : block, width, LaneCount);
    const ScratchMatrix input_copy(should_copy_inputs ? block : 0, depth, 1);
    const ScratchMatrix padded_rows = allocate_padded_rows(args.input_width);
    for (int64_t first_row = range.begin; first_row < range.end; first_row += kBlockRows) {
      const int64_t row_count = std::min(kBlockRows, range.end - first_row);
      const RightOperand dz =
          is_dy_used_directly ? RightOperand{dy + first_row * width, width, 1} : dz_buffer.as_right_operand();
      for (int64_t row_index = 0, row = first_row; row_index < row_count; ++row_index, ++row) {
        const float* const dz_row = dz.data + row_index * dz.depth_stride;
        if (!is_dy_used_directly) {
          compute_preactivation_gradient(args, y + row * args.output_width, dy + row * args.output_width,
                                         dz_buffer[row_index]);
        }
        if (should_copy_inputs) {
          std::copy_n(args.x + row * args.input_width + channels.begin, depth, input_copy[row_index]);
        }
        if (has_addend_indices) {
          float* destination;
          addend_sum->resolve_rows(args.addend_indices + row, 1, row / args.point_count * args.addend_point_count,
                                   &destination);
          for (int64_t channel = 0; channel < args.output_width; ++channel) {
            destination[channel] += dz_row[channel];
          }
        } else if (daddend) {
          std::copy_n(dz_row, args.output_width, daddend + row * args.output_width);
        }
      }
      const float one = 1.0f;
      const LeftOperand x =
          should_copy_inputs ? input_copy.as_left_operand()
                             : LeftOperand{args.x + first_row * args.input_width + channels.begin, args.input_width, 1};
      if (dbias) {
        multiply_matrices<LaneCount>({&one, 0, 0}, dz, 1, row_count, width, AccumulateEpilogue{bias_sum, width});
      }
      multiply_matrices<LaneCount>(x.get_transpose(), dz, depth, row_count, width,
                                   AccumulateEpilogue{kernel_sum, width});
      if (!dx) {
        continue;
      }
      write_rows(dx + first_row * args.input_width + channels.begin, row_count, args.input_width, padded_rows,
                 [&](float* destination, int64_t stride) {
                   multiply_matrices<InputLaneCount>({dz.data, dz.depth_stride, 1}, transposed_kernel, row_count,
                                                     args.output_width, get_padded_width(depth),
                                                     StoreEpilogue{destination, stride});
                 });
    }
  });
  kernel_sums.reduce_chunks(thread_pool, dkernel + channels.begin * args.output_width, depth, args.output_width, width);
  if (dbias) {
    bias_sums.reduce_chunks(thread_pool, dbias, 1, args.output_width, width);
  }
  if (has_addend_indices) {
    addend_sums.reduce_chunks(thread_pool);
  }
}

template <class Body>
void dispatch_padded_lane_count(int64_t width, const Body& body) {
  if (get_padded_width(width) % kLaneCount) {
    return body(std::integral_constant<int, get_padded_width(1)>{});
  }
  body(std::integral_constant<int, kLaneCount>{});
}

}  // namespace

void dense(const ThreadPool& thread_pool, const DenseArgs& args, const float* scale, const float* bias,
           const float* addend, float* y) {
  for_each_channel_block(thread_pool, args, args.output_width, [&](const ThreadPool& block_thread_pool, Range columns) {
    dispatch_padded_lane_count(args.output_width, [&](auto lanes) {
      run_forward_pass<lanes.value>(block_thread_pool, args, columns, scale, bias, addend, y);
    });
  });
}

void compute_dense_gradient(const ThreadPool& thread_pool, const DenseArgs& args, const float* y, const float* dy,
                            float* dx, float* dkernel, float* dbias, float* daddend) {
  for_each_channel_block(thread_pool, args, args.input_width, [&](const ThreadPool& block_thread_pool, Range channels) {
    const bool is_first_block = channels.begin == 0;
    dispatch_padded_lane_count(args.output_width, [&](auto output_lanes) {
      dispatch_padded_lane_count(args.input_width, [&](auto input_lanes) {
        run_backward_pass<decltype(output_lanes)::value, input_lanes.value>(
            block_thread_pool, args, channels, y, dy, dx, dkernel, is_first_block ? dbias : nullptr,
            is_first_block ? daddend : nullptr);
      });
    });
  });
}

}  // namespace randla
