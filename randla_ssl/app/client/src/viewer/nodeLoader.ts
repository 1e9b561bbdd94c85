/** Streams the points and the classes of the nodes in view, and frees the nodes that have left it. */

import { BufferAttribute, BufferGeometry, Points, Sphere, type Vector3 } from "three";
import { sendRequest } from "../connection";
import type { Status } from "../protocol";
import type { NodeData, Octree, OctreeNode } from "./octree";
import type { PointMaterials } from "./pointMaterial";

/** The server classifies each request on one core. A browser allows only six connections for all tabs together. */
const MAX_REQUEST_COUNT = 2;
const POINTS_PER_REQUEST = 120_000;
const RETRY_DELAY_MS = 1000;
/** The loaded points may exceed those in view by this many before any are freed. */
const SPARE_POINT_COUNT = 6_000_000;
const BYTES_PER_POINT = 20;

export class NodeLoader {
  readonly #octree: Octree;
  readonly #materials: PointMaterials;
  readonly #onLoad: (hasChanged: boolean) => void;
  readonly loadedNodes = new Set<OctreeNode>();
  #requestCount = 0;
  #isLoadingHierarchy = false;

  /** `onLoad` is called after each request, with whether it changed anything that is drawn. */
  constructor(octree: Octree, materials: PointMaterials, onLoad: (hasChanged: boolean) => void) {
    this.#octree = octree;
    this.#materials = materials;
    this.#onLoad = onLoad;
  }

  get isBusy(): boolean {
    return this.#requestCount > 0 || this.#isLoadingHierarchy;
  }

  /** Start the next requests for what `nodes` lack, in their order. The user looks at `focus`. */
  loadNodes(nodes: OctreeNode[], status: Status, focus: Vector3): void {
    if (status.node_count > this.#octree.nodes.length && !this.#isLoadingHierarchy) void this.#loadHierarchy();
    const queue = nodes.filter((node) => !node.isLoading && (!node.data || node.revision < status.revision));
    while (queue.length && this.#requestCount < MAX_REQUEST_COUNT) {
      let total = 0;
      const end = queue.findIndex((node) => {
        total += node.info.count;
        return total > POINTS_PER_REQUEST;
      });
      void this.#loadBatch(queue.splice(0, end < 0 ? queue.length : Math.max(end, 1)), status.revision, focus);
    }
  }

  /** Free the nodes that have been out of view the longest, if there are too many. */
  evictNodes(currentFrame: number): void {
    const unusedNodes = [...this.loadedNodes].filter((node) => node.lastUsedFrame < currentFrame && !node.isLoading);
    let total = 0;
    for (const node of unusedNodes.sort((first, second) => second.lastUsedFrame - first.lastUsedFrame)) {
      total += node.info.count;
      if (total <= SPARE_POINT_COUNT) continue;
      node.data?.object.geometry.dispose();
      node.data = null;
      node.classesKey = null;
      this.loadedNodes.delete(node);
    }
  }

  async #loadHierarchy(): Promise<void> {
    this.#isLoadingHierarchy = true;
    await waitAfterFailure(async () => {
      this.#octree.addNodes(await (await sendRequest("nodes", { start: this.#octree.nodes.length })).json());
    });
    this.#isLoadingHierarchy = false;
    this.#onLoad(true);
  }

  async #loadBatch(nodes: OctreeNode[], revision: number, focus: Vector3): Promise<void> {
    this.#requestCount += 1;
    for (const node of nodes) node.isLoading = true;
    let hasChanged = false;
    await waitAfterFailure(async () => {
      const newNodes = nodes.filter((node) => !node.data);
      const pointsRequest = { node_ids: newNodes.map((node) => node.info.id) };
      const points = newNodes.length ? await (await sendRequest("points", pointsRequest)).arrayBuffer() : null;
      const classesRequest = { nodes: nodes.map((node) => [node.info.id, node.classesKey]), focus: focus.toArray() };
      const classes = await (await sendRequest("classes", classesRequest)).arrayBuffer();
      let offset = 0;
      for (const node of points ? newNodes : []) {
        const end = offset + BYTES_PER_POINT * node.info.count;
        node.data = this.#createData(node, (points as ArrayBuffer).slice(offset, end));
        this.loadedNodes.add(node);
        offset = end;
      }
      this.#readClasses(classes);
      for (const node of nodes) node.revision = revision;
      hasChanged = classes.byteLength > 0;
    });
    for (const node of nodes) node.isLoading = false;
    this.#requestCount -= 1;
    this.#onLoad(hasChanged);
  }

  /** Decode the result of the server's `encode_points`. */
  #createData(node: OctreeNode, buffer: ArrayBuffer): NodeData {
    const { count } = node.info;
    const positions = new Float32Array(buffer, 0, 3 * count);
    const sensorValues = new Uint8Array(buffer, 12 * count, 4 * count);
    const results = new BufferAttribute(new Uint8Array(4 * count), 4);
    const geometry = new BufferGeometry()
      .setAttribute("position", new BufferAttribute(positions, 3))
      .setAttribute("sensorValues", new BufferAttribute(sensorValues, 4, true))
      .setAttribute("fileCode", new BufferAttribute(new Uint16Array(buffer, 16 * count, 2 * count), 2))
      .setAttribute("result", results);
    // The octree does the culling, so three.js need not compute a bounding sphere.
    geometry.boundingSphere = new Sphere();
    const object = new Points(geometry, this.#materials.getMaterial(node.info.point_spacing));
    object.frustumCulled = false;
    object.position.copy(node.box.min);
    return { object, positions, sensorValues, results };
  }

  /** Decode the concatenated results of the server's `encode_classes`. */
  #readClasses(buffer: ArrayBuffer): void {
    const view = new DataView(buffer);
    for (let offset = 0; offset < buffer.byteLength;) {
      const node = this.#octree.nodes[view.getUint32(offset, true)];
      if (!node?.data) throw new Error("The server sent the classes of a node that is not loaded.");
      node.classesKey = view.getUint32(offset + 4, true);
      node.data.results.set(new Uint8Array(buffer, offset + 8, 4 * node.info.count));
      node.data.results.needsUpdate = true;
      offset += 8 + 4 * node.info.count;
    }
  }
}

/** Run a request. If it fails, wait before the caller tries again. */
async function waitAfterFailure(request: () => Promise<void>): Promise<void> {
  try {
    await request();
  } catch (error) {
    console.warn(error);
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
  }
}
