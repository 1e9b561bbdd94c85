/** Turns pointer events into camera moves and strokes. */

import type { Vector3 } from "three";
import { runCommand } from "../connection";
import type { Position, Shape } from "../protocol";
import * as store from "../store";
import type { Navigation } from "./navigation";
import type { Overlay, Pixel, Sketch } from "./overlay";
import type { Viewer } from "./viewer";

/** A pointer that moves less than this many pixels while it is down has clicked. */
const CLICK_TOLERANCE_PIXELS = 4;
const RADIANS_PER_PIXEL = 0.006;
const ZOOM_PER_WHEEL_PIXEL = 0.0015;
const PIXELS_PER_WHEEL_LINE = 33;
/** The brush places a sphere each time that it has moved this fraction of its radius. */
const BRUSH_STEP_FRACTION = 0.4;
const HOVER_DELAY_MS = 60;

interface Drag {
  start: Pixel;
  last: Pixel;
  hasMoved: boolean;
  mode: { type: "orbit"; pivot: Vector3 } | { type: "pan" } | { type: "sketch"; sketch: Sketch };
  spheres: [...Position, number][];
}

export class PointerControls {
  readonly #viewer: Viewer;
  readonly #overlay: Overlay;
  readonly #navigation: Navigation;
  #drag: Drag | null = null;
  #hoverTimer: number | undefined;

  constructor(element: HTMLElement, viewer: Viewer, overlay: Overlay, navigation: Navigation) {
    this.#viewer = viewer;
    this.#overlay = overlay;
    this.#navigation = navigation;
    element.addEventListener("pointerdown", (event) => {
      element.setPointerCapture(event.pointerId);
      this.#startDrag(event);
    });
    element.addEventListener("pointermove", (event) => this.#movePointer([event.offsetX, event.offsetY]));
    element.addEventListener("pointerup", (event) => this.#finishDrag(event));
    element.addEventListener("pointercancel", () => this.cancelDrag());
    element.addEventListener("pointerleave", () => this.#hoverPixel(null));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
    element.addEventListener("wheel", (event) => this.#zoomView(event), { passive: false });
  }

  /** Discard the stroke in progress, and return whether there was one. */
  cancelDrag(): boolean {
    const mode = this.#drag?.mode;
    this.#drag = null;
    if (mode?.type !== "sketch") return false;
    this.#removeSketch(mode.sketch);
    return true;
  }

  #startDrag(event: PointerEvent): void {
    this.cancelDrag();
    const pixel: Pixel = [event.offsetX, event.offsetY];
    const tool = store.review.value ? "navigate" : store.tool.value;
    const isPlain = event.button === 0 && !event.altKey && !event.shiftKey;
    const drag: Drag = { start: pixel, last: pixel, hasMoved: false, mode: { type: "pan" }, spheres: [] };
    this.#drag = drag;
    if (isPlain && (tool === "brush" || tool === "lasso" || tool === "section")) {
      drag.mode = { type: "sketch", sketch: { tool, pixels: [pixel] } };
      this.#overlay.sketches.add(drag.mode.sketch);
      if (tool === "brush") this.#addSphere(drag, pixel);
      this.#overlay.draw();
      return;
    }
    const pivot = this.#findPivot(pixel);
    if (event.button !== 2 && !event.shiftKey) drag.mode = { type: "orbit", pivot };
  }

  #movePointer(pixel: Pixel): void {
    const drag = this.#drag;
    if (drag) {
      drag.hasMoved ||= measureDistance(pixel, drag.start) > CLICK_TOLERANCE_PIXELS;
      if (drag.hasMoved) this.#continueDrag(drag, pixel);
    }
    this.#hoverPixel(pixel);
  }

  #continueDrag(drag: Drag, pixel: Pixel): void {
    const { mode, last } = drag;
    const [xChange, yChange] = [pixel[0] - last[0], pixel[1] - last[1]];
    if (mode.type !== "sketch") {
      if (mode.type === "pan") this.#viewer.rig.pan(xChange, yChange);
      else this.#viewer.rig.orbit(mode.pivot, -RADIANS_PER_PIXEL * xChange, -RADIANS_PER_PIXEL * yChange);
      this.#viewer.handleCameraMove();
    } else if (mode.sketch.tool === "section") {
      mode.sketch.pixels = [drag.start, pixel];
    } else {
      const isBrush = mode.sketch.tool === "brush";
      const stepCount = Math.floor(
        measureDistance(pixel, last) / (isBrush ? BRUSH_STEP_FRACTION * store.brushRadius.value : 2),
      );
      if (!stepCount) return;
      for (let step = 1; isBrush && step <= stepCount; step++) {
        this.#addSphere(drag, [last[0] + (xChange * step) / stepCount, last[1] + (yChange * step) / stepCount]);
      }
      mode.sketch.pixels.push(pixel);
    }
    drag.last = pixel;
  }

  #finishDrag(event: PointerEvent): void {
    const drag = this.#drag;
    this.#drag = null;
    if (drag?.mode.type === "sketch") void this.#finishSketch(drag, drag.mode.sketch);
    else if (drag && !drag.hasMoved && event.button === 0 && !event.altKey)
      this.#clickPixel(drag.start, event.shiftKey);
  }

  async #finishSketch(drag: Drag, sketch: Sketch): Promise<void> {
    const { rig } = this.#viewer;
    if (sketch.tool === "section" && drag.hasMoved) {
      this.#navigation.createSection(drag.start, drag.last);
      store.tool.value = "lasso";
    } else if (sketch.tool === "brush" && drag.spheres.length) {
      await submitStroke({ type: "brush", spheres: drag.spheres });
    } else if (sketch.tool === "lasso" && sketch.pixels.length > 2) {
      const polygon = sketch.pixels.map(([x, y]): Pixel => [(2 * x) / rig.width - 1, 1 - (2 * y) / rig.height]);
      await submitStroke({ type: "lasso", matrix: rig.viewProjection.toArray(), polygon });
    }
    this.#removeSketch(sketch);
  }

  #clickPixel(pixel: Pixel, isFocusing: boolean): void {
    const tool = store.tool.value;
    if (isFocusing) {
      this.#navigation.focusPixel(pixel);
    } else if (store.review.value) {
      store.showNotice("Choose the class of the highlighted point in the list, or press its key.");
    } else if (tool === "click" || tool === "superpoint") {
      const marker = ["lock", "unlock"].includes(store.action.value) ? null : this.#overlay.findMarker(pixel);
      const picked = this.#viewer.pickPoint(...pixel);
      const type = tool === "click" ? "point" : "superpoint";
      if (marker) void submitStroke({ type: "marker", edit_id: marker.edit_id });
      else if (picked) void submitStroke({ type, node_id: picked.node.info.id, offset: picked.offset });
    }
  }

  /** The brush is a sphere around the surface under it, so it does not reach what lies far behind. */
  #addSphere(drag: Drag, pixel: Pixel): void {
    const { rig } = this.#viewer;
    const center = this.#viewer.pickPoint(...pixel)?.position;
    if (center)
      drag.spheres.push([
        ...center.toArray(),
        store.brushRadius.value * rig.computeMetersPerPixel(rig.computeDepth(center)),
      ]);
  }

  #zoomView(event: WheelEvent): void {
    event.preventDefault();
    // A stroke is resolved in one view.
    if (this.#drag?.mode.type === "sketch") return;
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : PIXELS_PER_WHEEL_LINE);
    const pixel: Pixel = [event.offsetX, event.offsetY];
    this.#findPivot(pixel);
    this.#viewer.rig.zoom(this.#viewer.rig.unprojectPixel(...pixel), Math.exp(ZOOM_PER_WHEEL_PIXEL * pixels));
    this.#viewer.handleCameraMove();
  }

  /** Return the point under a pixel, or else the target, and make its depth that of the target. */
  #findPivot(pixel: Pixel): Vector3 {
    const pivot = this.#viewer.pickPoint(...pixel)?.position ?? this.#viewer.rig.pose.target.clone();
    this.#viewer.rig.focusDepth(pivot);
    return pivot;
  }

  #hoverPixel(pixel: Pixel | null): void {
    this.#overlay.cursor = pixel;
    this.#overlay.draw();
    clearTimeout(this.#hoverTimer);
    if (this.#drag) return;
    this.#hoverTimer = setTimeout(() => {
      const picked = pixel && this.#viewer.pickPoint(...pixel);
      store.hoveredPoint.value = picked && {
        xyz: picked.position.toArray(),
        code: picked.code,
        confidence: picked.confidence,
        flags: picked.flags,
      };
    }, HOVER_DELAY_MS);
  }

  #removeSketch(sketch: Sketch): void {
    this.#overlay.sketches.delete(sketch);
    this.#overlay.draw();
  }
}

function submitStroke(shape: Shape): Promise<void> {
  return runCommand({
    type: "stroke",
    shape,
    action: store.action.value,
    code: store.selectedClass.value?.code ?? null,
    visibility: store.visibility.value,
    radius: store.spreadRadius.value,
  });
}

function measureDistance(first: Pixel, second: Pixel): number {
  return Math.hypot(first[0] - second[0], first[1] - second[1]);
}
