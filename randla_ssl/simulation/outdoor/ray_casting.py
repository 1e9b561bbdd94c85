"""Ray queries on a site's mesh, through Embree."""

import numpy as np
from embreex import mesh_construction, rtcore_scene

from randla_ssl.simulation.outdoor.mesh import Mesh


class RayCaster:
    """Finds the first triangle along rays.

    Attributes:
        materials: (T, 4) the fields of each triangle's `Material`.
        top: The greatest elevation of the mesh.
    """

    def __init__(self, mesh: Mesh) -> None:
        triangles, self.materials = mesh.triangulate()
        self.top = float(triangles[..., 2].max())
        self._scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self._scene, triangles)

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Intersect rays with the mesh.

        Args:
            origins: (N, 3) in meters.
            directions: (N, 3) unit vectors.

        Returns:
            The distances (N,) and the triangle indices (N,). A ray that hits nothing has the index -1.
        """
        hits = self._scene.run(origins.astype(np.float32), directions.astype(np.float32), output=1)
        return hits["tfar"].astype(np.float64), hits["primID"]
