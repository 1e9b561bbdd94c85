/** The 3D view. It draws only when something has changed. */

import { computed, effect } from "@preact/signals";
import { Box3, MathUtils, Scene, Vector3, WebGLRenderer } from "three";
import * as store from "../store";
import { CameraRig, interpolatePoses, type Pose } from "./cameraRig";
import { EyeDomeLighting } from "./eyeDomeLighting";
import { NodeLoader } from "./nodeLoader";
import { countAffordableNodes, createSlabPlane, Octree, type OctreeNode, TARGET_SPACING_PIXELS } from "./octree";
import { findOcclusions, type PickedPoint, type PickingContext, pickPoint } from "./picking";
import { MAX_POINT_SIZE, PointMaterials } from "./pointMaterial";
import { type CloudSample, sampleCloud } from "./sampling";

const FLIGHT_DURATION_MS = 350;
/** The camera counts as moving for this long after its last change. */
const SETTLE_DELAY_MS = 160;
/** While nodes are arriving, the view is drawn at most this often. */
const LOADING_FRAME_INTERVAL_MS = 250;
/** While the camera moves, the number of points adapts to keep the time between frames in this range. */
const MOVING_FRAME_RANGE_MS = [22, 45] as const;
const MIN_MOVING_BUDGET = 50_000;
const MAX_PIXEL_RATIO = 2;
/** A room opens with the points above this fraction of its height hidden, and is seen over its walls. */
const ROOM_CUT_FRACTION = 0.8;
const ROOM_TILT = 0.5;
/** The radius of the opening through which a review's point is seen, in CSS pixels. */
const CUTAWAY_RADIUS_PIXELS = 36;

export class Viewer {
  readonly rig = new CameraRig();
  readonly octree = new Octree();
  /** The markers that points hid when the camera last rested. */
  occludedMarkerIds: ReadonlySet<number> = new Set();
  /** Called after each frame. */
  onFrame = () => {};
  readonly #renderer: WebGLRenderer;
  readonly #scene = new Scene();
  readonly #materials = new PointMaterials();
  readonly #lighting = new EyeDomeLighting();
  readonly #loader = new NodeLoader(this.octree, this.#materials, (hasChanged) => this.#handleLoad(hasChanged));
  #neededNodes: OctreeNode[] = [];
  #drawnNodes: OctreeNode[] = [];
  #sample: CloudSample | null = null;
  #sizeRange: [number, number] = [1, MAX_POINT_SIZE];
  #flight: { start: Pose; end: Pose; startTime: number } | null = null;
  /** Until the user moves the camera, it frames the points that have arrived. */
  #isFramingCloud = true;
  #hasMeasuredCloud = false;
  #movingBudget = 1_000_000;
  #frameIndex = 0;
  #lastMovingFrameTime: number | null = null;
  #isFrameRequested = false;
  #settleTimer: number | null = null;
  #loadingTimer: number | null = null;

  constructor(canvas: HTMLCanvasElement) {
    this.#renderer = new WebGLRenderer({ canvas, depth: false, powerPreference: "high-performance" });
    this.#renderer.sortObjects = false;
    canvas.addEventListener("webglcontextrestored", () => this.requestFrame());
    new ResizeObserver(() => {
      this.rig.width = Math.max(canvas.clientWidth, 1);
      this.rig.height = Math.max(canvas.clientHeight, 1);
      this.#renderer.setDrawingBufferSize(this.rig.width, this.rig.height, Math.min(devicePixelRatio, MAX_PIXEL_RATIO));
      if (this.#isFramingCloud && this.#sample) this.rig.pose = this.rig.computeFittingPose(this.#sample.box);
      this.requestFrame();
    }).observe(canvas);

    // The status changes with every report of progress. As a string, its relevant part notifies only if it differs.
    const appearance = computed(() =>
      JSON.stringify([
        store.classes.value.map(({ code, color }) => [code, color]),
        store.visibility.value,
        store.colorMode.value,
        store.cloud.value,
        store.review.value?.index,
        store.status.value?.previewed_file_id,
        [store.isOrthographic, store.pointScale, store.pointBudget, store.shadingStrength].map(({ value }) => value),
      ]),
    );
    appearance.subscribe(() => {
      this.#materials.updatePalette(store.classes.peek(), store.visibility.peek());
      this.requestFrame();
    });
    effect(() => {
      if (store.status.value && store.disconnection.value === null) this.#loadNodes();
    });
  }

  /** Whether the picture is complete and up to date. */
  get isIdle(): boolean {
    return !this.#isFrameRequested && !this.#loader.isBusy && this.#settleTimer === null && this.#loadingTimer === null;
  }

  /** The bounds of the cloud without its outliers. */
  get cloudBox(): Box3 {
    return this.#sample?.box ?? new Box3(new Vector3(), new Vector3(1, 1, 1));
  }

  requestFrame(): void {
    if (this.#isFrameRequested) return;
    this.#isFrameRequested = true;
    requestAnimationFrame((time) => this.#drawFrame(time));
  }

  /** Call this after the user has changed `rig.pose`. */
  handleCameraMove(): void {
    this.#flight = null;
    this.#markMoving();
  }

  flyTo(change: Partial<Pose>): void {
    const end = { ...(this.#flight?.end ?? this.rig.pose), ...change };
    this.#isFramingCloud = false;
    if (matchMedia("(prefers-reduced-motion: reduce)").matches) {
      this.rig.pose = end;
      this.requestFrame();
      return;
    }
    this.#flight = { start: this.rig.pose, end, startTime: performance.now() };
    this.#markMoving();
  }

  pickPoint(pixelX: number, pixelY: number): PickedPoint | null {
    return pickPoint(this.#pickingContext, pixelX, pixelY);
  }

  get #pickingContext(): PickingContext {
    return {
      rig: this.rig,
      nodes: this.#drawnNodes,
      materials: this.#materials,
      visibility: store.visibility.peek(),
      sizeRange: this.#sizeRange,
      sizeScale: store.pointScale.peek(),
    };
  }

  #updateOccludedMarkers(): void {
    const markers = store.status.peek()?.markers ?? [];
    const occlusions = findOcclusions(
      this.#pickingContext,
      markers.map(({ xyz }) => new Vector3(...xyz)),
    );
    this.occludedMarkerIds = new Set(markers.filter((_, index) => occlusions[index]).map(({ edit_id }) => edit_id));
  }

  #markMoving(): void {
    this.#isFramingCloud = false;
    clearTimeout(this.#settleTimer ?? undefined);
    this.#settleTimer = setTimeout(() => {
      this.#settleTimer = null;
      this.requestFrame();
    }, SETTLE_DELAY_MS);
    this.requestFrame();
  }

  #loadNodes(): void {
    const status = store.status.peek();
    if (status && store.disconnection.peek() === null) {
      this.#loader.loadNodes(this.#neededNodes, status, this.rig.pose.target);
    }
  }

  #handleLoad(hasChanged: boolean): void {
    this.#loadNodes();
    if (hasChanged && this.#loadingTimer === null) {
      this.#loadingTimer = setTimeout(() => this.#showLoadedNodes(), LOADING_FRAME_INTERVAL_MS);
    }
    if (this.#loadingTimer !== null && !this.#loader.isBusy) this.#showLoadedNodes();
  }

  #showLoadedNodes(): void {
    clearTimeout(this.#loadingTimer ?? undefined);
    this.#loadingTimer = null;
    if (!this.#hasMeasuredCloud) this.#measureCloud();
    this.requestFrame();
  }

  #measureCloud(): void {
    const sample = sampleCloud([...this.#loader.loadedNodes]);
    const isComplete = store.status.peek()?.is_indexed && !this.#loader.isBusy;
    // The roots of a new file may lie outside the view, so the view first widens to the bounds of all nodes.
    const hasAllRoots = this.octree.roots.every((root) => root.data || root.info.is_preview);
    if (this.#isFramingCloud && !this.octree.bounds.isEmpty()) {
      this.rig.pose = this.rig.computeFittingPose(sample && hasAllRoots ? sample.box : this.octree.bounds);
    }
    if (!sample) return;
    const hasSettled = this.#sample?.box.equals(sample.box) || this.#neededNodes.every((node) => node.data);
    this.#sample = sample;
    store.cloud.value = {
      hasColor: sample.hasColor,
      hasIntensity: sample.hasIntensity,
      heightRange: sample.heightRange,
    };
    if (isComplete && hasAllRoots && hasSettled && this.#neededNodes.length) {
      this.#hasMeasuredCloud = true;
      if (!sample.isRoom || !this.#isFramingCloud) return;
      store.maxHeight.value = MathUtils.lerp(...sample.heightRange, ROOM_CUT_FRACTION);
      this.rig.pose.tilt = ROOM_TILT;
      this.rig.pose = this.rig.computeFittingPose(sample.box);
    }
  }

  #drawFrame(time: number): void {
    this.#isFrameRequested = false;
    this.#advanceFlight();
    const { rig } = this;
    rig.isOrthographic = store.isOrthographic.peek();
    rig.updateCamera(this.octree.bounds);
    const selection = this.octree.selectNodes(
      rig,
      store.visibility.peek(),
      store.status.peek()?.previewed_file_id ?? null,
    );
    const budget = store.pointBudget.peek();
    const drawnCount = countAffordableNodes(selection, Math.min(budget, this.#adaptMovingBudget(time)));
    const nodes = selection.map(({ node }) => node);
    this.#neededNodes = nodes.slice(0, countAffordableNodes(selection, budget));
    this.#drawnNodes = nodes.slice(0, drawnCount).filter((node) => node.data);
    this.#frameIndex += 1;
    for (const node of this.#neededNodes) node.lastUsedFrame = this.#frameIndex;
    this.#loader.evictNodes(this.#frameIndex);
    this.#loadNodes();

    // The points grow to fill the gaps that the first missing node would have filled.
    const firstMissing = selection.find(({ node }, index) => index >= drawnCount || !node.data);
    const minSize = MathUtils.clamp(0.8 * (firstMissing?.gapPixels ?? 0), TARGET_SPACING_PIXELS + 0.4, 6);
    this.#sizeRange = [minSize, MAX_POINT_SIZE];
    this.#updateUniforms();
    this.#scene.clear();
    for (const { data } of this.#drawnNodes) if (data) this.#scene.add(data.object);
    this.#lighting.renderScene(this.#renderer, this.#scene, rig, store.shadingStrength.peek());
    store.drawnPointCount.value = this.#drawnNodes.reduce((total, node) => total + node.info.count, 0);
    store.metersPerPixel.value = rig.computeMetersPerPixel();
    if (this.#settleTimer === null) this.#updateOccludedMarkers();
    this.onFrame();
  }

  #advanceFlight(): void {
    if (!this.#flight) return;
    const { start, end, startTime } = this.#flight;
    const fraction = MathUtils.smoothstep(performance.now(), startTime, startTime + FLIGHT_DURATION_MS);
    this.rig.pose = interpolatePoses(start, end, fraction);
    if (fraction === 1) this.#flight = null;
    else this.#markMoving();
  }

  /** Return the number of points that this frame can afford, which is unlimited while the camera rests. */
  #adaptMovingBudget(time: number): number {
    const previousTime = this.#lastMovingFrameTime;
    this.#lastMovingFrameTime = this.#settleTimer === null ? null : time;
    if (this.#settleTimer === null) return Infinity;
    if (previousTime !== null) {
      const [minInterval, maxInterval] = MOVING_FRAME_RANGE_MS;
      const factor = time - previousTime > maxInterval ? 0.75 : time - previousTime < minInterval ? 1.2 : 1;
      this.#movingBudget = MathUtils.clamp(factor * this.#movingBudget, MIN_MOVING_BUDGET, store.pointBudget.peek());
    }
    return this.#movingBudget;
  }

  #updateUniforms(): void {
    const { rig } = this;
    const { uniforms } = this.#materials;
    const { slab, max_z } = store.visibility.peek();
    const cloud = store.cloud.peek();
    uniforms.colorMode.value = store.COLOR_MODES.indexOf(store.colorMode.peek());
    uniforms.hasColor.value = cloud.hasColor;
    uniforms.hasIntensity.value = cloud.hasIntensity;
    uniforms.heightRange.value.set(...cloud.heightRange);
    uniforms.maxHeight.value = max_z ?? 1e30;
    uniforms.pixelsPerMeter.value = 1 / rig.computeMetersPerPixel(1);
    uniforms.sizeRange.value.set(...this.#sizeRange);
    uniforms.sizeScale.value = store.pointScale.peek() * this.#renderer.getPixelRatio();
    uniforms.slabPlane.value.setScalar(0);
    if (slab) {
      const { normal, constant } = createSlabPlane(slab).applyMatrix4(rig.camera.matrixWorldInverse);
      uniforms.slabPlane.value.set(normal.x, normal.y, normal.z, constant).divideScalar(slab.thickness / 2);
    }
    uniforms.cutaway.value.setScalar(0);
    const review = store.review.peek();
    const question = review?.points[review.index];
    if (question) {
      const { x, y, z } = new Vector3(...question).applyMatrix4(rig.camera.matrixWorldInverse);
      uniforms.cutaway.value.set(x, y, z, CUTAWAY_RADIUS_PIXELS * rig.computeMetersPerPixel(-z));
    }
  }
}
