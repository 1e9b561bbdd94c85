// Closed-form eigendecomposition of symmetric 3 x 3 matrices, one matrix per SIMD lane. The characteristic cubic gives
// only the most isolated eigenvalue, which is well conditioned. The other two come from the 2 x 2 problem in the plane
// orthogonal to its eigenvector, so planar and linear neighborhoods lose no additional precision.
#pragma once

#include "geometry/simd.h"

namespace randla {

struct Vector3 {
  Doubles x;
  Doubles y;
  Doubles z;
  Vector3 operator*(Doubles scale) const { return {x * scale, y * scale, z * scale}; }
  Vector3 operator+(const Vector3& other) const { return {x + other.x, y + other.y, z + other.z}; }
  Vector3 operator-(const Vector3& other) const { return {x - other.x, y - other.y, z - other.z}; }
};

RANDLA_INLINE Doubles dot(const Vector3& a, const Vector3& b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

RANDLA_INLINE Vector3 cross(const Vector3& a, const Vector3& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

template <class Mask>
RANDLA_INLINE Vector3 select_vector(Mask condition, const Vector3& a, const Vector3& b) {
  return {condition ? a.x : b.x, condition ? a.y : b.y, condition ? a.z : b.z};
}

RANDLA_INLINE Vector3 select_longer(const Vector3& a, const Vector3& b) {
  return select_vector(dot(a, a) >= dot(b, b), a, b);
}

RANDLA_INLINE Doubles compute_sqrt(Doubles value) {
  Doubles result;
  for (int lane = 0; lane < kDoubleLaneCount; ++lane) {
    result[lane] = __builtin_sqrt(value[lane]);
  }
  return result;
}

// Returns `vector` scaled to unit length, or `fallback` in the lanes where its length is nearly zero.
RANDLA_INLINE Vector3 normalize_vector(const Vector3& vector, const Vector3& fallback) {
  const Doubles squared_norm = dot(vector, vector);
  return select_vector(squared_norm > 1e-200, vector * (1 / compute_sqrt(squared_norm)), fallback);
}

struct SymmetricMatrix3 {
  Doubles xx;
  Doubles yy;
  Doubles zz;
  Doubles xy;
  Doubles yz;
  Doubles zx;
  Vector3 operator*(const Vector3& v) const {
    return {xx * v.x + xy * v.y + zx * v.z, xy * v.x + yy * v.y + yz * v.z, zx * v.x + yz * v.y + zz * v.z};
  }
};

struct Eigendecomposition {
  Vector3 eigenvalues;
  Vector3 smallest_eigenvector;  // The eigenvalues are in ascending order.
};

// Returns the eigenvalues of `matrix` and a unit eigenvector of the smallest one.
//
// Precondition: the elements are finite.
// Complexity: O(1).
RANDLA_INLINE Eigendecomposition compute_eigendecomposition(const SymmetricMatrix3& matrix) {
  const Doubles zero{};
  const Doubles one = zero + 1;
  const Vector3 x_axis{one, zero, zero};
  const Vector3 z_axis{zero, zero, one};

  // Shift and scale the matrix so that its eigenvalues are the roots of t^3 - 3t = determinant, which lies in [-2, 2].
  const Doubles mean = (matrix.xx + matrix.yy + matrix.zz) * (1.0 / 3);
  const Vector3 diagonal{matrix.xx - mean, matrix.yy - mean, matrix.zz - mean};
  const Vector3 off_diagonal{matrix.xy, matrix.yz, matrix.zx};
  const Doubles deviation = compute_sqrt((dot(diagonal, diagonal) + 2 * dot(off_diagonal, off_diagonal)) * (1.0 / 6));
  const Doubles scale = deviation > 0 ? 1 / deviation : zero;
  Vector3 row_x = Vector3{diagonal.x, matrix.xy, matrix.zx} * scale;
  Vector3 row_y = Vector3{matrix.xy, diagonal.y, matrix.yz} * scale;
  Vector3 row_z = Vector3{matrix.zx, matrix.yz, diagonal.z} * scale;
  const Doubles determinant = dot(row_x, cross(row_y, row_z));
  const Doubles abs_determinant = max(determinant, -determinant);

  // The root of largest magnitude has a magnitude in [sqrt 3, 2]. Three Newton iterations from a linear interpolation
  // reach double precision.
  Doubles t = 1.7320508 + 0.1339746 * abs_determinant;
  for (int iteration = 0; iteration < 3; ++iteration) {
    t -= (t * (t * t - 3) - abs_determinant) / (3 * t * t - 3);
  }
  const auto is_isolated_smallest = determinant <= 0;
  t = is_isolated_smallest ? -t : t;
  row_x.x -= t;
  row_y.y -= t;
  row_z.z -= t;
  const Vector3 isolated_eigenvector = normalize_vector(
      select_longer(cross(row_x, row_y), select_longer(cross(row_y, row_z), cross(row_z, row_x))), z_axis);

  const Vector3 u = normalize_vector(select_longer({isolated_eigenvector.z, zero, -isolated_eigenvector.x},
                                                   {zero, isolated_eigenvector.z, -isolated_eigenvector.y}),
                                     x_axis);
  const Vector3 v = cross(isolated_eigenvector, u);
  const Doubles uu = dot(u, matrix * u);
  const Doubles vv = dot(v, matrix * v);
  const Doubles uv = dot(u, matrix * v);
  const Doubles isolated_eigenvalue = dot(isolated_eigenvector, matrix * isolated_eigenvector);
  const Doubles midpoint = (uu + vv) / 2;
  const Doubles half_difference = (uu - vv) / 2;
  const Doubles radius = compute_sqrt(half_difference * half_difference + uv * uv);
  const Doubles lower_eigenvalue = midpoint - radius;
  const Doubles upper_eigenvalue = midpoint + radius;
  const Vector3 lower_eigenvector =
      select_longer(u * uv + v * (-half_difference - radius), u * (half_difference - radius) + v * uv);
  return {
      {min(isolated_eigenvalue, lower_eigenvalue), min(max(isolated_eigenvalue, lower_eigenvalue), upper_eigenvalue),
       max(isolated_eigenvalue, upper_eigenvalue)},
      select_vector(is_isolated_smallest, isolated_eigenvector, normalize_vector(lower_eigenvector, u))};
}

}  // namespace randla
