/** Measure a sample of the loaded points, to frame the cloud and to scale its colors. */

import { Box3, Vector3 } from "three";
import type { CloudProperties } from "../store";
import type { OctreeNode } from "./octree";

const SAMPLE_SIZE = 20_000;
/** This fraction of the points at each end of an axis may be outliers. */
const OUTLIER_FRACTION = 0.004;
/** A room is this high in meters, and has at least `MIN_UPPER_FRACTION` of its points in its top fifth. */
const ROOM_HEIGHT_RANGE = [1.8, 8] as const;
const MIN_UPPER_FRACTION = 0.06;
/** Its longer side is between these multiples of its height, unlike that of a plant or of a flat landscape. */
const ROOM_ASPECT_RANGE = [1.1, 8] as const;

export interface CloudSample extends CloudProperties {
  /** The bounds without outliers. */
  box: Box3;
  isRoom: boolean;
}

export function sampleCloud(nodes: OctreeNode[]): CloudSample | null {
  const stride = Math.ceil(nodes.reduce((total, node) => total + node.info.count, 0) / SAMPLE_SIZE);
  const points: Vector3[] = [];
  const colors = new Set<number>();
  const intensities = new Set<number>();
  for (const { data, info, box } of nodes) {
    if (!data) continue;
    const sensorValues = new DataView(data.sensorValues.buffer, data.sensorValues.byteOffset);
    for (let offset = 0; offset < info.count; offset += stride) {
      points.push(new Vector3().fromArray(data.positions, 3 * offset).add(box.min));
      colors.add(sensorValues.getUint32(4 * offset) >>> 8);
      intensities.add(sensorValues.getUint8(4 * offset + 3));
    }
  }
  if (!points.length) return null;
  const box = new Box3();
  const outlierCount = Math.floor(OUTLIER_FRACTION * points.length);
  for (const axis of ["x", "y", "z"] as const) {
    const values = Float64Array.from(points, (point) => point[axis]).sort();
    box.min[axis] = values.at(outlierCount) ?? 0;
    box.max[axis] = values.at(-1 - outlierCount) ?? 0;
  }
  const height = box.max.z - box.min.z;
  const aspect = Math.max(box.max.x - box.min.x, box.max.y - box.min.y) / height;
  const upperFraction = points.filter(({ z }) => z > box.max.z - height / 5).length / points.length;
  return {
    box,
    hasColor: colors.size > 1,
    hasIntensity: intensities.size > 1,
    heightRange: [box.min.z, box.min.z + (height || 1)],
    isRoom:
      isWithin(height, ROOM_HEIGHT_RANGE) && isWithin(aspect, ROOM_ASPECT_RANGE) && upperFraction > MIN_UPPER_FRACTION,
  };
}

function isWithin(value: number, [low, high]: readonly [number, number]): boolean {
  return low < value && value < high;
}
