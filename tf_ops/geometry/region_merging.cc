// Agglomerative merging of adjacent regions by lowest energy increase. randla_ssl/ops/merging.py defines the energy.
#include <cmath>
#include <numeric>

#include "geometry/kernels.h"
#include "geometry/radix_sort.h"

namespace randla {
namespace {

// The sufficient statistics of a region. The scatter is relative to the mean, which keeps it accurate far from the
// origin.
struct alignas(64) Region {
  double size;
  double mean[kMergeFeatureCount];
  double xx;
  double yy;
  double zz;
  double xy;
  double yz;
  double zx;
  double color_scatter;
  double energy;
};

// Returns the statistics and the energy of the union of the disjoint regions `a` and `b`.
Region compute_union(const Region& a, const Region& b, const MergeOptions& options) {
  Region merged;
  merged.size = a.size + b.size;
  const double inverse_size = 1 / merged.size;
  const double b_fraction = b.size * inverse_size;
  const double weight = a.size * b_fraction;
  double mean_difference[kMergeFeatureCount];
  for (int i = 0; i < kMergeFeatureCount; ++i) {
    mean_difference[i] = b.mean[i] - a.mean[i];
    merged.mean[i] = a.mean[i] + b_fraction * mean_difference[i];
  }
  merged.xx = a.xx + b.xx + weight * mean_difference[0] * mean_difference[0];
  merged.yy = a.yy + b.yy + weight * mean_difference[1] * mean_difference[1];
  merged.zz = a.zz + b.zz + weight * mean_difference[2] * mean_difference[2];
  merged.xy = a.xy + b.xy + weight * mean_difference[0] * mean_difference[1];
  merged.yz = a.yz + b.yz + weight * mean_difference[1] * mean_difference[2];
  merged.zx = a.zx + b.zx + weight * mean_difference[2] * mean_difference[0];
  merged.color_scatter = a.color_scatter + b.color_scatter +
                         weight * (mean_difference[3] * mean_difference[3] + mean_difference[4] * mean_difference[4] +
                                   mean_difference[5] * mean_difference[5] + mean_difference[6] * mean_difference[6]);

  const double xx = 1 + merged.xx * inverse_size;
  const double yy = 1 + merged.yy * inverse_size;
  const double zz = 1 + merged.zz * inverse_size;
  const double xy = merged.xy * inverse_size;
  const double yz = merged.yz * inverse_size;
  const double zx = merged.zx * inverse_size;
  const double minor_xx = yy * zz - yz * yz;
  const double principal_minor_sum = minor_xx + (zz * xx - zx * zx) + (xx * yy - xy * xy);
  const double determinant = xx * minor_xx - xy * (xy * zz - yz * zx) + zx * (xy * yz - yy * zx);
  merged.energy =
      merged.size * (options.thickness_weight * std::log(3 * determinant / principal_minor_sum) +
                     options.extent_weight * std::log((xx + yy + zz) / 3) + options.height_weight * std::log(zz) +
                     options.color_weight * std::log(1 + merged.color_scatter * inverse_size));
  return merged;
}

// The edges of the region adjacency graph, each packed into a 64-bit key.
class EdgeList {
 public:
  explicit EdgeList(const NeighborGraph& neighbors)
      : index_bits_(get_bit_width(neighbors.point_count)),
        size_(neighbors.point_count * neighbors.k),
        keys_(new uint64_t[size_]) {
    for (int64_t point_index = 0, edge_index = 0; point_index < neighbors.point_count; ++point_index) {
      for (int64_t rank = 0; rank < neighbors.k; ++rank, ++edge_index) {
        keys_[edge_index] = point_index << index_bits_ | neighbors.indices[edge_index];
      }
    }
  }

  int64_t size() const { return size_; }
  std::pair<int32_t, int32_t> operator[](int64_t edge_index) const {
    return {keys_[edge_index] >> index_bits_, keys_[edge_index] & ((uint64_t(1) << index_bits_) - 1)};
  }

  // Replaces each endpoint by its parent, puts the lower index first, and removes self-loops and duplicates.
  void contract_edges(const ThreadPool& thread_pool, const std::vector<int32_t>& parent) {
    int64_t count = 0;
    for (int64_t edge_index = 0; edge_index < size_; ++edge_index) {
      const uint64_t a = parent[(*this)[edge_index].first];
      const uint64_t b = parent[(*this)[edge_index].second];
      keys_[count] = std::min(a, b) << index_bits_ | std::max(a, b);
      count += a != b;
    }
    radix_sort(thread_pool, keys_, count, 0, 2 * index_bits_);
    size_ = std::min<int64_t>(count, 1);
    for (int64_t edge_index = 1; edge_index < count; ++edge_index) {
      const bool is_unique = keys_[edge_index] != keys_[size_ - 1];
      keys_[size_] = keys_[edge_index];
      size_ += is_unique;
    }
  }

 private:
  int index_bits_;
  int64_t size_;
  std::shared_ptr<uint64_t[]> keys_;
};

// Returns a small pseudorandom cost offset. Equal costs, as on a lattice, would otherwise form long chains with only
// one mutual edge per round.
double compute_tie_breaker(uint64_t a, uint64_t b) { return ((a << 32 | b) * 0x9E3779B97F4A7C15 >> 40) * 0x1p-34; }

}  // namespace

void merge_regions(const ThreadPool& thread_pool, const float* features, const NeighborGraph& neighbors,
                   const MergeOptions& options, int32_t* point_to_region) {
  const int64_t point_count = neighbors.point_count;
  std::unique_ptr<Region[]> regions(new Region[point_count]);
  thread_pool.parallel_for_ranges(point_count, 1 << 13, [&](Range range) {
    for (int64_t point_index = range.begin; point_index < range.end; ++point_index) {
      regions[point_index] = {};
      regions[point_index].size = 1;
      std::copy_n(features + kMergeFeatureCount * point_index, kMergeFeatureCount, regions[point_index].mean);
    }
  });
  std::vector<int32_t> parent(point_count);  // The index of a region is the index of its first point.
  std::iota(parent.begin(), parent.end(), 0);
  EdgeList edges(neighbors);
  std::vector<double> costs;
  std::vector<double> min_costs(point_count, options.max_cost);
  std::vector<std::pair<int32_t, int32_t>> mutual_edges;

  for (int round = 0; round < options.max_rounds; ++round) {
    edges.contract_edges(thread_pool, parent);
    costs.resize(edges.size());
    thread_pool.parallel_for_ranges(edges.size(), 1 << 12, [&](Range range) {
      for (int64_t edge_index = range.begin; edge_index < range.end; ++edge_index) {
        const auto [a, b] = edges[edge_index];
        costs[edge_index] = compute_union(regions[a], regions[b], options).energy - regions[a].energy -
                            regions[b].energy + compute_tie_breaker(a, b);
      }
    });
    for (int64_t edge_index = 0; edge_index < edges.size(); ++edge_index) {
      for (int32_t endpoint : {edges[edge_index].first, edges[edge_index].second}) {
        min_costs[endpoint] = std::min(min_costs[endpoint], costs[edge_index]);
      }
    }
    mutual_edges.clear();
    for (int64_t edge_index = 0; edge_index < edges.size(); ++edge_index) {
      const auto [a, b] = edges[edge_index];
      if ((costs[edge_index] == min_costs[a]) & (costs[edge_index] == min_costs[b]) &
          (costs[edge_index] < options.max_cost)) {
        mutual_edges.emplace_back(a, b);
        min_costs[a] = min_costs[b] = NAN;  // A region merges at most once per round, even on a tie.
      }
    }
    if (mutual_edges.empty()) {
      break;
    }
    thread_pool.parallel_for_ranges(mutual_edges.size(), 1 << 12, [&](Range range) {
      for (int64_t edge_index = range.begin; edge_index < range.end; ++edge_index) {
        const auto [a, b] = mutual_edges[edge_index];
        regions[a] = compute_union(regions[a], regions[b], options);
        parent[b] = a;
      }
    });
    std::fill(min_costs.begin(), min_costs.end(), options.max_cost);
  }
  for (int32_t point_index = 0, region_count = 0; point_index < point_count; ++point_index) {
    point_to_region[point_index] =
        parent[point_index] == point_index ? region_count++ : point_to_region[parent[point_index]];
  }
}

}  // namespace randla
