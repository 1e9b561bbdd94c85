/** The 2D drawing over the points: markers, the shape in progress, the review's point and the axes. */

import { effect } from "@preact/signals";
import { Vector3 } from "three";
import type { Marker } from "../protocol";
import * as store from "../store";
import { computeOrientation } from "./cameraRig";
import { isPositionVisible } from "./picking";
import type { Viewer } from "./viewer";

export type Pixel = [number, number];

/** A stroke that the user is drawing, or that the server has not confirmed yet. */
export interface Sketch {
  tool: "brush" | "lasso" | "section";
  pixels: Pixel[];
}

const MARKER_RADIUS = 5.5;
const MARKER_HIT_RADIUS = 9;
const ACCENT_COLOR = "#5aa9ff";
const AXES = [
  { name: "X", direction: new Vector3(1, 0, 0), color: "#ff6b6b" },
  { name: "Y", direction: new Vector3(0, 1, 0), color: "#6fdc7c" },
  { name: "Z", direction: new Vector3(0, 0, 1), color: "#5aa9ff" },
];
const AXIS_LENGTH = 26;

export class Overlay {
  readonly sketches = new Set<Sketch>();
  cursor: Pixel | null = null;
  readonly #context: CanvasRenderingContext2D;
  readonly #viewer: Viewer;

  constructor(canvas: HTMLCanvasElement, viewer: Viewer) {
    this.#context = canvas.getContext("2d") as CanvasRenderingContext2D;
    this.#viewer = viewer;
    viewer.onFrame = () => this.draw();
    // The effect subscribes to every signal that drawing reads.
    effect(() => this.draw());
  }

  /** Return the marker nearest to a pixel, if one is close enough to be clicked. */
  findMarker([x, y]: Pixel): Marker | null {
    const distances = this.#listMarkers().map(([marker, pixel]) => ({
      marker,
      distance: Math.hypot(pixel[0] - x, pixel[1] - y),
    }));
    const [nearest] = distances.sort((first, second) => first.distance - second.distance);
    return nearest && nearest.distance <= MARKER_HIT_RADIUS ? nearest.marker : null;
  }

  draw(): void {
    const context = this.#context;
    const { width, height } = this.#viewer.rig;
    // Assigning the size also clears the canvas.
    context.canvas.width = width * devicePixelRatio;
    context.canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.lineCap = "round";
    context.lineJoin = "round";
    const colors = new Map(store.classes.value.map(({ code, color }) => [code, color]));
    const hoveredMarker = this.cursor && store.tool.value === "click" ? this.findMarker(this.cursor) : null;
    for (const [marker, pixel] of this.#listMarkers()) {
      this.#drawMarker(marker, pixel, colors.get(marker.code) ?? "white", marker === hoveredMarker ? 1.35 : 1);
    }
    for (const sketch of this.sketches) this.#drawSketch(sketch);
    const brushRadius = store.brushRadius.value;
    if (store.tool.value === "brush" && this.cursor && !store.review.value)
      this.#drawRing(this.cursor, brushRadius, "white");
    this.#drawQuestion();
    this.#drawAxes(46, height - 46);
  }

  #listMarkers(): [Marker, Pixel][] {
    const visibility = store.visibility.value;
    const isShown = store.showsMarkers.value && store.review.value?.kind !== "check";
    return (isShown ? (store.status.value?.markers ?? []) : []).flatMap((marker): [Marker, Pixel][] => {
      const position = new Vector3(...marker.xyz);
      const pixel = this.#viewer.rig.projectPoint(position);
      const isVisible =
        isPositionVisible(position, visibility) &&
        !visibility.hidden_codes.includes(marker.code) &&
        !this.#viewer.occludedMarkerIds.has(marker.edit_id);
      return pixel && isVisible ? [[marker, pixel]] : [];
    });
  }

  /** A marker is round if its stroke teaches nearby, and a diamond if it teaches everywhere. */
  #drawMarker(marker: Marker, [x, y]: Pixel, color: string, scale: number): void {
    const context = this.#context;
    const radius = scale * MARKER_RADIUS * (marker.is_global ? 1.25 : 1);
    context.beginPath();
    if (marker.is_global) {
      for (const [right, down] of [
        [1, 0],
        [0, 1],
        [-1, 0],
        [0, -1],
      ] as const)
        context.lineTo(x + right * radius, y + down * radius);
      context.closePath();
    } else {
      context.arc(x, y, radius, 0, 2 * Math.PI);
    }
    this.#strokeOutlined("white", 3.5);
    context.fillStyle = color;
    context.fill();
  }

  #drawSketch({ tool, pixels }: Sketch): void {
    const context = this.#context;
    const usesClass = tool !== "section" && !["erase", "lock", "unlock"].includes(store.action.value);
    const color = (usesClass && store.selectedClass.value?.color) || ACCENT_COLOR;
    context.beginPath();
    for (const pixel of [...pixels.slice(0, 1), ...pixels]) context.lineTo(...pixel);
    if (tool === "brush") {
      context.strokeStyle = `${color}88`;
      context.lineWidth = 2 * store.brushRadius.value;
      context.stroke();
      return;
    }
    if (tool === "lasso") {
      context.closePath();
      context.fillStyle = `${color}44`;
      context.fill("evenodd");
    }
    this.#strokeOutlined("white", 1.5);
  }

  #drawQuestion(): void {
    const review = store.review.value;
    const question = review?.points[review.index];
    const pixel = question && this.#viewer.rig.projectPoint(new Vector3(...question));
    if (!pixel) return;
    this.#drawRing(pixel, 18, "#ffe63b", 2.5);
    this.#drawRing(pixel, 1.5, "#ffe63b", 3);
  }

  #drawRing([x, y]: Pixel, radius: number, color: string, width = 1.5): void {
    this.#context.beginPath();
    this.#context.arc(x, y, radius, 0, 2 * Math.PI);
    this.#strokeOutlined(color, width);
  }

  #drawAxes(centerX: number, centerY: number): void {
    const context = this.#context;
    const inverseOrientation = computeOrientation(this.#viewer.rig.pose).invert();
    const axes = AXES.map((axis) => ({ ...axis, tip: axis.direction.clone().applyQuaternion(inverseOrientation) }));
    context.beginPath();
    context.arc(centerX, centerY, AXIS_LENGTH + 10, 0, 2 * Math.PI);
    context.fillStyle = "#171b22d0";
    context.fill();
    context.font = "600 10px system-ui, sans-serif";
    context.textAlign = "center";
    context.textBaseline = "middle";
    for (const { name, color, tip } of axes.sort((first, second) => first.tip.z - second.tip.z)) {
      const x = centerX + AXIS_LENGTH * tip.x;
      const y = centerY - AXIS_LENGTH * tip.y;
      context.beginPath();
      context.moveTo(centerX, centerY);
      context.lineTo(x, y);
      this.#strokeOutlined(color, 2);
      context.beginPath();
      context.arc(x, y, 7.5, 0, 2 * Math.PI);
      context.fillStyle = color;
      context.fill();
      context.fillStyle = "#10141a";
      context.fillText(name, x, y + 0.5);
    }
  }

  /** Stroke the current path with a dark outline, which sets it off from any points. */
  #strokeOutlined(color: string, width: number): void {
    const context = this.#context;
    context.strokeStyle = "#000000aa";
    context.lineWidth = width + 2;
    context.stroke();
    context.strokeStyle = color;
    context.lineWidth = width;
    context.stroke();
  }
}
