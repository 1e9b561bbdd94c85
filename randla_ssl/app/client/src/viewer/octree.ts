/** The server's octrees, and the choice of the nodes to draw. */

import { Box3, type BufferAttribute, Frustum, Plane, type Points, Vector3 } from "three";
import type { NodeInfo, Slab, Visibility } from "../protocol";
import type { CameraRig } from "./cameraRig";

/** A node is refined until its points are this many CSS pixels apart. */
export const TARGET_SPACING_PIXELS = 1.6;

/** A node's points, once they are loaded. */
export interface NodeData {
  object: Points;
  /** Three offsets from `box.min` for each point. */
  positions: Float32Array;
  /** Red, green, blue and intensity for each point. */
  sensorValues: Uint8Array;
  /** The two bytes of the class code, the confidence and the flags for each point. */
  results: BufferAttribute;
}

export class OctreeNode {
  readonly box: Box3;
  readonly children: OctreeNode[] = [];
  data: NodeData | null = null;
  /** The server's key of the loaded classes. */
  classesKey: number | null = null;
  /** The server's revision that the loaded classes are at least as recent as. */
  revision = -1;
  isLoading = false;
  lastUsedFrame = 0;

  constructor(readonly info: NodeInfo) {
    this.box = new Box3(new Vector3(...info.bounds[0]), new Vector3(...info.bounds[1]));
  }
}

/** A node to draw, and how many CSS pixels apart the points would be without it. */
export interface SelectedNode {
  node: OctreeNode;
  gapPixels: number;
}

export class Octree {
  readonly nodes: OctreeNode[] = [];
  readonly roots: OctreeNode[] = [];
  readonly bounds = new Box3();

  addNodes(infos: NodeInfo[]): void {
    for (const info of infos) {
      const node = new OctreeNode(info);
      this.nodes.push(node);
      (info.parent_id === null ? this.roots : this.nodes[info.parent_id]?.children)?.push(node);
      this.bounds.union(node.box);
    }
  }

  /** Return the nodes that the view needs, each after its parent and the most needed first. */
  selectNodes(rig: CameraRig, visibility: Visibility, previewedFileId: number | null): SelectedNode[] {
    const frustum = new Frustum().setFromProjectionMatrix(rig.viewProjection);
    const slabPlanes = visibility.slab ? createSlabPlanes(visibility.slab) : null;
    const selection: SelectedNode[] = [];
    const visit = (node: OctreeNode, gapPixels: number) => {
      if (gapPixels < TARGET_SPACING_PIXELS || !frustum.intersectsBox(node.box)) return;
      if (node.box.min.z > (visibility.max_z ?? Infinity)) return;
      if (slabPlanes && !slabPlanes.every((plane) => reachesPlane(node.box, plane))) return;
      if (node.info.count) selection.push({ node, gapPixels });
      for (const child of node.children) {
        const depth = Math.max(child.box.distanceToPoint(rig.camera.position), rig.camera.near);
        visit(child, Math.min(node.info.spacing / rig.computeMetersPerPixel(depth), gapPixels));
      }
    };
    for (const root of this.roots) {
      if (!root.info.is_preview || root.info.file_id === previewedFileId) visit(root, Number.MAX_VALUE);
    }
    return selection.sort((first, second) => second.gapPixels - first.gapPixels);
  }
}

/** Return how many of the first nodes of `selection` fit into a budget of points. */
export function countAffordableNodes(selection: SelectedNode[], budget: number): number {
  let total = 0;
  const index = selection.findIndex(({ node }) => {
    total += node.info.count;
    return total > budget;
  });
  return index < 0 ? selection.length : Math.max(index, 1);
}

/** Return the plane through the middle of a slab. */
export function createSlabPlane({ normal, center }: Slab): Plane {
  return new Plane().setFromNormalAndCoplanarPoint(new Vector3(...normal), new Vector3(...center));
}

/** Return the two faces of a slab, with their normals pointing inward. */
function createSlabPlanes(slab: Slab): Plane[] {
  return [createSlabPlane(slab), createSlabPlane(slab).negate()].map(
    ({ normal, constant }) => new Plane(normal, constant + slab.thickness / 2),
  );
}

function reachesPlane({ min, max }: Box3, plane: Plane): boolean {
  const { x, y, z } = plane.normal;
  return plane.distanceToPoint(new Vector3(x > 0 ? max.x : min.x, y > 0 ? max.y : min.y, z > 0 ? max.z : min.z)) >= 0;
}
