/** Format numbers for display. */

import type { Position } from "./protocol";
import { project } from "./store";

const compactFormat = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function formatCount(count: number): string {
  return count.toLocaleString("en");
}

export function formatCompactCount(count: number): string {
  return count < 10_000 ? formatCount(count) : compactFormat.format(count);
}

export function formatQuantity(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** Format a horizontal length that is given in meters, in the file's unit. */
export function formatLength(meters: number): string {
  const length = meters / (project.value?.meters_per_unit[0] ?? 1);
  return `${Number(length.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 6 })} ${project.value?.unit}`;
}

/** Format one coordinate that is given in meters, as the file stores it. */
export function formatCoordinate(meters: number, axis: 0 | 1 | 2, digits = 2): string {
  return (meters / (project.value?.meters_per_unit[axis] ?? 1)).toFixed(digits);
}

export function formatPosition(xyz: Position): string {
  return ([0, 1, 2] as const).map((axis) => `${"XYZ"[axis]} ${formatCoordinate(xyz[axis], axis)}`).join("   ");
}
