/** Find which drawn points are in front. It repeats the vertex shader's tests, so a hidden point never counts. */

import { MathUtils, Matrix4, Plane, Vector3 } from "three";
import type { Visibility } from "../protocol";
import { type CameraRig, listCorners } from "./cameraRig";
import { createSlabPlane, type OctreeNode } from "./octree";
import { type PointMaterials, SPACINGS_PER_POINT } from "./pointMaterial";

/** If no point covers the pixel, the nearest one within this many CSS pixels is picked. */
const PICK_TOLERANCE_PIXELS = 8;

/** A position is occluded if a point in its square of this side is nearer by this many pixels' length. */
const OCCLUSION_CELL_PIXELS = 5;
const OCCLUSION_DEPTH_PIXELS = 30;

export interface PickedPoint {
  node: OctreeNode;
  offset: number;
  position: Vector3;
  code: number;
  confidence: number;
  flags: number;
}

export interface PickingContext {
  rig: CameraRig;
  nodes: OctreeNode[];
  materials: PointMaterials;
  visibility: Visibility;
  /** The least and the greatest diameter of a point in CSS pixels, before `sizeScale`. */
  sizeRange: [number, number];
  sizeScale: number;
}

/** Call `visit` for each visible point of a node whose pixel passes `isRelevant`. */
function visitPoints(
  { rig, materials, visibility }: PickingContext,
  node: OctreeNode,
  isRelevant: (x: number, y: number) => boolean,
  visit: (offset: number, x: number, y: number, depth: number) => void,
): void {
  if (!node.data) return;
  const { positions, results } = node.data;
  const { slab, max_z } = visibility;
  const metersPerPixel = rig.computeMetersPerPixel(1);
  const toView = rig.camera.matrixWorldInverse.clone().multiply(new Matrix4().setPosition(node.box.min));
  const plane = slab ? createSlabPlane(slab).translate(node.box.min.clone().negate()) : new Plane();
  const halfThickness = slab ? slab.thickness / 2 : Infinity;
  const maxZ = (max_z ?? Infinity) - node.box.min.z;
  const { near } = rig.camera;
  const point = new Vector3();
  for (let offset = 0; offset < node.info.count; offset++) {
    point.fromArray(positions, 3 * offset).applyMatrix4(toView);
    const depth = -point.z;
    const scale = 1 / (rig.isOrthographic ? metersPerPixel : metersPerPixel * depth);
    const x = rig.width / 2 + point.x * scale;
    const y = rig.height / 2 - point.y * scale;
    if (depth < near || !isRelevant(x, y)) continue;
    point.fromArray(positions, 3 * offset);
    if (point.z > maxZ || Math.abs(plane.distanceToPoint(point)) > halfThickness) continue;
    if (materials.isCodeVisible(results.getX(offset) + 256 * results.getY(offset))) visit(offset, x, y, depth);
  }
}

export function pickPoint(context: PickingContext, pixelX: number, pixelY: number): PickedPoint | null {
  const { rig, sizeRange, sizeScale } = context;
  const reach = Math.max(PICK_TOLERANCE_PIXELS, (sizeScale * sizeRange[1]) / 2);
  const isRelevant = (x: number, y: number) => Math.abs(x - pixelX) <= reach && Math.abs(y - pixelY) <= reach;
  const best = { node: null as OctreeNode | null, offset: 0, miss: Infinity, depth: Infinity };
  for (const node of context.nodes.filter((other) => isNearPixel(rig, other, pixelX, pixelY, reach))) {
    visitPoints(context, node, isRelevant, (offset, x, y, depth) => {
      const size = (SPACINGS_PER_POINT * node.info.point_spacing) / rig.computeMetersPerPixel(depth);
      const radius = (sizeScale * MathUtils.clamp(size, ...sizeRange)) / 2;
      // Of the points that cover the pixel, the front one wins. Of the others, the nearest on the screen does.
      const miss = Math.max(Math.hypot(x - pixelX, y - pixelY) - radius, 0);
      if (miss < best.miss || (miss === best.miss && depth < best.depth))
        Object.assign(best, { node, offset, miss, depth });
    });
  }
  const { node, offset } = best;
  if (!node?.data) return null;
  const { positions, results } = node.data;
  return {
    node,
    offset,
    position: new Vector3().fromArray(positions, 3 * offset).add(node.box.min),
    code: results.getX(offset) + 256 * results.getY(offset),
    confidence: results.getZ(offset) / 255,
    flags: results.getW(offset),
  };
}

/** Return for each position whether drawn points hide it. It reads every drawn point once. */
export function findOcclusions(context: PickingContext, positions: Vector3[]): boolean[] {
  const { rig } = context;
  const columnCount = Math.ceil(rig.width / OCCLUSION_CELL_PIXELS);
  const findCell = (x: number, y: number) =>
    x < 0 || x >= rig.width || y < 0 || y >= rig.height
      ? 0
      : 1 + Math.floor(y / OCCLUSION_CELL_PIXELS) * columnCount + Math.floor(x / OCCLUSION_CELL_PIXELS);
  // Cell 0 stands for everything outside the view. A cell without a position keeps NaN.
  const depths = new Float64Array(1 + columnCount * Math.ceil(rig.height / OCCLUSION_CELL_PIXELS)).fill(NaN);
  const cells = positions.map((position) => findCell(...(rig.projectPoint(position) ?? [-1, -1])));
  for (const cell of cells) if (cell) depths[cell] = Infinity;
  const isRelevant = (x: number, y: number) => !Number.isNaN(depths[findCell(x, y)]);
  for (const node of cells.some(Boolean) ? context.nodes : []) {
    visitPoints(context, node, isRelevant, (_, x, y, depth) => {
      const cell = findCell(x, y);
      depths[cell] = Math.min(depths[cell] ?? depth, depth);
    });
  }
  return positions.map((position, index) => {
    const depth = rig.computeDepth(position);
    return depth - (depths[cells[index] ?? 0] ?? NaN) > OCCLUSION_DEPTH_PIXELS * rig.computeMetersPerPixel(depth);
  });
}

/** Whether a position passes the slab and the height limit. */
export function isPositionVisible(position: Vector3, { slab, max_z }: Visibility): boolean {
  const isInSlab = !slab || Math.abs(createSlabPlane(slab).distanceToPoint(position)) <= slab.thickness / 2;
  return isInSlab && position.z <= (max_z ?? Infinity);
}

function isNearPixel(rig: CameraRig, node: OctreeNode, pixelX: number, pixelY: number, reach: number): boolean {
  const pixels = listCorners(node.box).map((corner) => rig.projectPoint(corner));
  if (!pixels.every((pixel) => pixel !== null)) return true;
  const spans = (values: number[], center: number) =>
    Math.min(...values) - reach <= center && center <= Math.max(...values) + reach;
  return (
    spans(
      pixels.map(([x]) => x),
      pixelX,
    ) &&
    spans(
      pixels.map(([, y]) => y),
      pixelY,
    )
  );
}
