// Parallel reductions without locks or atomics. The summation order does not depend on timing.
#pragma once

#include <vector>

#include "matrix.h"

namespace randla {

// A sum reduction with one private copy of the array for each chunk.
class PartialSums {
 public:
  PartialSums(int64_t chunk_count, int64_t size)
      : chunk_count_(chunk_count), size_(round_up(size, 16)), buffer_(chunk_count * size_) {}

  // Sets the copy of chunk `chunk_index` to zero and returns it.
  float* init_chunk(int64_t chunk_index) const {
    float* const chunk_sums = buffer_.get() + chunk_index * size_;
    std::fill_n(chunk_sums, size_, 0.0f);
    return chunk_sums;
  }

  // Sets total[row, column] to the sum of element `row * stride + column` over all copies.
  //
  // Precondition: init_chunk was called for every chunk.
  // Complexity: O(chunk_count row_count column_count).
  void reduce_chunks(const ThreadPool& thread_pool, float* total, int64_t row_count, int64_t column_count,
                     int64_t stride) const {
    thread_pool.parallel_for_ranges(row_count, 65536 / (chunk_count_ * column_count), [&](Range range) {
      for (int64_t row = range.begin; row < range.end; ++row) {
        float* __restrict destination = total + row * column_count;
        const float* source = buffer_.get() + row * stride;
        std::copy_n(source, column_count, destination);
        for (int64_t chunk_index = 1; chunk_index < chunk_count_; ++chunk_index) {
          for (int64_t column = 0; column < column_count; ++column) {
            destination[column] += source[chunk_index * size_ + column];
          }
        }
      }
    });
  }

 private:
  int64_t chunk_count_;
  int64_t size_;
  AlignedBuffer buffer_;
};

// A parallel scatter-add into the rows of `target`. Each chunk owns a contiguous range of rows and updates them in
// place. It buffers its updates of other rows, and reduce_chunks adds the buffers to `target`. If the points are in
// spatial order, few updates are buffered.
class ScatterAccumulator {
 public:
  class alignas(64) ChunkAccumulator {
   public:
    // Sets destination[i] to the accumulator of row `offset + indices[i]`. The next call invalidates the pointers.
    RANDLA_INLINE void resolve_rows(const int32_t* indices, int64_t count, int64_t offset, float** destination) {
      const size_t required_size = (buffered_rows_.size() + count) * width_;
      if (buffered_sums_.size() < required_size) {
        buffered_sums_.resize(2 * required_size);
      }
      for (int64_t i = 0; i < count; ++i) {
        const int64_t row = offset + indices[i];
        destination[i] =
            row >= owned_rows_.begin && row < owned_rows_.end ? target_ + row * width_ : get_buffered_row(row);
      }
    }

   private:
    friend class ScatterAccumulator;

    float* get_buffered_row(int64_t row) {
      std::vector<int32_t>& page = slot_pages_[row / kPageSize];
      page.resize(kPageSize, -1);
      int32_t& slot = page[row % kPageSize];
      if (slot < 0) {
        slot = buffered_rows_.size();
        buffered_rows_.push_back(row);
      }
      return buffered_sums_.data() + slot * width_;
    }

    float* target_;
    int64_t width_;
    Range owned_rows_;
    std::vector<std::vector<int32_t>> slot_pages_;  // Maps a row to its index in buffered_rows_. Allocated lazily.
    std::vector<int64_t> buffered_rows_;
    std::vector<float> buffered_sums_;
  };

  ScatterAccumulator(float* target, int64_t row_count, int64_t width, int64_t chunk_count)
      : target_(target), row_count_(row_count), width_(width), chunks_(chunk_count) {}

  // Sets the rows that chunk `index` owns to zero and returns its accumulator.
  ChunkAccumulator& init_chunk(int64_t index) {
    ChunkAccumulator& chunk = chunks_[index];
    chunk.target_ = target_;
    chunk.width_ = width_;
    chunk.owned_rows_ = get_chunk_range(row_count_, chunks_.size(), index);
    chunk.slot_pages_.resize(row_count_ / kPageSize + 1);
    std::fill_n(target_ + chunk.owned_rows_.begin * width_, chunk.owned_rows_.size() * width_, 0.0f);
    return chunk;
  }

  // Adds the buffered updates to `target`.
  //
  // Precondition: init_chunk was called for every chunk.
  // Complexity: O(b (chunk_count + width)) for b buffered rows.
  void reduce_chunks(const ThreadPool& thread_pool) const {
    thread_pool.parallel_for(chunks_.size(), [&](int64_t owner_index) {
      const Range owned_rows = chunks_[owner_index].owned_rows_;
      for (const ChunkAccumulator& chunk : chunks_) {
        for (size_t slot = 0; slot < chunk.buffered_rows_.size(); ++slot) {
          const int64_t row = chunk.buffered_rows_[slot];
          if (row < owned_rows.begin || row >= owned_rows.end) {
            continue;
          }
          for (int64_t channel = 0; channel < width_; ++channel) {
            target_[row * width_ + channel] += chunk.buffered_sums_[slot * width_ + channel];
          }
        }
      }
    });
  }

 private:
  static constexpr int64_t kPageSize = 1024;
  float* target_;
  int64_t row_count_;
  int64_t width_;
  std::vector<ChunkAccumulator> chunks_;
};

}  // namespace randla
