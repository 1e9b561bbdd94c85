// Principal component analysis of the neighborhood of each point.
#include "geometry/eigen.h"
#include "geometry/kernels.h"

namespace randla {
namespace {

// Processes the points [first_point, first_point + group_size), one per SIMD lane. Precondition: 1 <= group_size <=
// kDoubleLaneCount.
void compute_group_pca(const float* xyz, const NeighborGraph& neighbors, int64_t first_point, int group_size,
                       float* centroid, float* eigenvalues, float* normal) {
  const int32_t* neighbor_rows[kDoubleLaneCount];
  for (int lane = 0; lane < kDoubleLaneCount; ++lane) {
    neighbor_rows[lane] = neighbors.get_neighbors(first_point + std::min(lane, group_size - 1));
  }
  const auto gather_neighbors = [&](int64_t rank) {
    Floats<kDoubleLaneCount> axes[3] = {};
    for (int lane = 0; lane < kDoubleLaneCount; ++lane) {
      for (int axis = 0; axis < 3; ++axis) {
        axes[axis][lane] = xyz[3 * int64_t(neighbor_rows[lane][rank]) + axis];
      }
    }
    const auto convert_to_double = [&](int axis) { return __builtin_convertvector(axes[axis], Doubles); };
    return Vector3{convert_to_double(0), convert_to_double(1), convert_to_double(2)};
  };
  const auto store_rows = [&](const Vector3& values, float* rows) {
    for (int lane = 0; lane < group_size; ++lane) {
      float* row = rows + 3 * (first_point + lane);
      row[0] = values.x[lane];
      row[1] = values.y[lane];
      row[2] = values.z[lane];
    }
  };

  // Accumulate the moments relative to the first neighbor. It is near the centroid, so a single pass is accurate.
  const Vector3 reference_point = gather_neighbors(0);
  Vector3 sum{};
  Vector3 squares{};
  Vector3 products{};
  for (int64_t rank = 1; rank < neighbors.k; ++rank) {
    const Vector3 offset = gather_neighbors(rank) - reference_point;
    sum = sum + offset;
    squares = squares + Vector3{offset.x * offset.x, offset.y * offset.y, offset.z * offset.z};
    products = products + Vector3{offset.x * offset.y, offset.y * offset.z, offset.z * offset.x};
  }
  const Doubles zero{};
  const Doubles inverse_count = zero + 1.0 / neighbors.k;
  const Vector3 mean = sum * inverse_count;
  squares = squares * inverse_count - Vector3{mean.x * mean.x, mean.y * mean.y, mean.z * mean.z};
  products = products * inverse_count - Vector3{mean.x * mean.y, mean.y * mean.z, mean.z * mean.x};

  const auto [values, smallest_eigenvector] =
      compute_eigendecomposition({squares.x, squares.y, squares.z, products.x, products.y, products.z});
  store_rows(reference_point + mean, centroid);
  store_rows({max(values.x, zero), max(values.y, zero), max(values.z, zero)}, eigenvalues);
  store_rows(select_vector(smallest_eigenvector.z < 0, Vector3{} - smallest_eigenvector, smallest_eigenvector), normal);
}

}  // namespace

void compute_local_pca(const ThreadPool& thread_pool, const float* xyz, const NeighborGraph& neighbors, float* centroid,
                       float* eigenvalues, float* normal) {
  thread_pool.parallel_for_ranges(neighbors.point_count, 2048, [&](Range range) {
    for (int64_t first_point = range.begin; first_point < range.end; first_point += kDoubleLaneCount) {
      compute_group_pca(xyz, neighbors, first_point, std::min<int64_t>(kDoubleLaneCount, range.end - first_point),
                        centroid, eigenvalues, normal);
    }
  });
}

}  // namespace randla
