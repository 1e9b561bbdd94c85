/** The standard views, the cross-section, and the camera's visits to the points of a review. */

import { computed } from "@preact/signals";
import { Vector3 } from "three";
import type { Position } from "../protocol";
import * as store from "../store";
import type { Pixel } from "./overlay";
import type { Viewer } from "./viewer";

export const STANDARD_VIEWS = {
  top: { yaw: 0, tilt: 0 },
  front: { yaw: 0, tilt: Math.PI / 2 },
  side: { yaw: Math.PI / 2, tilt: Math.PI / 2 },
  oblique: { yaw: -0.45, tilt: 0.95 },
};
/** A new slab is this fraction as thick as it is long. */
const SLAB_THICKNESS_FRACTION = 1 / 25;
/** A review shows an area this many times as wide as the default radius of a correction. */
const REVIEW_WIDTH_RADII = 3.5;
const REVIEW_TILT = 0.9;

export class Navigation {
  readonly #viewer: Viewer;

  constructor(viewer: Viewer) {
    this.#viewer = viewer;
    const question = computed(() => JSON.stringify(store.review.value?.points[store.review.value.index] ?? null));
    const radius = computed(() => store.status.value?.model?.radius);
    // A restored review is visited once the model, which sets the scale, is loaded.
    computed(() => (radius.value ? question.value : "null")).subscribe((text) => {
      const xyz: Position | null = JSON.parse(text);
      if (!xyz) return;
      const distance = viewer.rig.computeDistanceForWidth(REVIEW_WIDTH_RADII * (radius.peek() ?? 1));
      const target = new Vector3(...xyz);
      // A wall of a room is seen from the inside.
      const outward = target.clone().sub(viewer.cloudBox.getCenter(new Vector3()));
      const yaw = store.status.peek()?.model?.is_airborne ? viewer.rig.pose.yaw : Math.atan2(-outward.x, outward.y);
      viewer.flyTo({ target, distance, yaw, tilt: REVIEW_TILT });
    });
  }

  /** Look along an axis, in an orthographic projection, or obliquely in a perspective one. */
  showStandardView(name: keyof typeof STANDARD_VIEWS): void {
    store.isOrthographic.value = name !== "oblique";
    this.#viewer.flyTo(STANDARD_VIEWS[name]);
  }

  fitCloud(): void {
    this.#viewer.flyTo(this.#viewer.rig.computeFittingPose(this.#viewer.cloudBox));
  }

  /** Center the view on the point under a pixel, and move closer. */
  focusPixel(pixel: Pixel): void {
    const picked = this.#viewer.pickPoint(...pixel);
    if (!picked) return;
    const { rig } = this.#viewer;
    const distance = rig.isOrthographic ? rig.pose.distance : rig.computeDepth(picked.position);
    this.#viewer.flyTo({ target: picked.position, distance: distance / 3 });
  }

  /** Cut a vertical slab along the line between two pixels, and look at it from the side. */
  createSection(startPixel: Pixel, endPixel: Pixel): void {
    const [start, end] = [startPixel, endPixel].map(
      (pixel) => this.#viewer.pickPoint(...pixel)?.position ?? this.#viewer.rig.unprojectPixel(...pixel),
    ) as [Vector3, Vector3];
    const direction = end.clone().sub(start).setZ(0);
    const length = direction.length();
    if (!length) return;
    const center = start.clone().lerp(end, 0.5);
    const thickness = Number((length * SLAB_THICKNESS_FRACTION).toPrecision(1));
    store.slab.value = {
      center: center.toArray(),
      normal: [-direction.y / length, direction.x / length, 0],
      thickness,
    };
    this.faceSection({ target: center, distance: this.#viewer.rig.computeDistanceForWidth(1.25 * length) });
  }

  faceSection(framing = {}): void {
    const slab = store.slab.value;
    if (!slab) return;
    store.isOrthographic.value = true;
    this.#viewer.flyTo({ ...framing, yaw: Math.atan2(-slab.normal[0], slab.normal[1]), tilt: Math.PI / 2 });
  }

  /** Move the slab by its own thickness, forward for 1 and back for -1, and the camera with it. */
  stepSection(direction: 1 | -1): void {
    const slab = store.slab.value;
    if (!slab) return;
    const step = new Vector3(...slab.normal).multiplyScalar(direction * slab.thickness);
    store.slab.value = { ...slab, center: new Vector3(...slab.center).add(step).toArray() };
    this.#viewer.rig.pose.target.add(step);
  }
}
