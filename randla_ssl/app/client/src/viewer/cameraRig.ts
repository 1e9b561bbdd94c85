/** A turntable camera with z up. It works in the project's own coordinates, which JavaScript holds as doubles. */

import {
  type Box3,
  Euler,
  MathUtils,
  Matrix4,
  OrthographicCamera,
  PerspectiveCamera,
  Quaternion,
  Vector3,
} from "three";

const FIELD_OF_VIEW_DEGREES = 40;
const HALF_HEIGHT_PER_DISTANCE = Math.tan(MathUtils.degToRad(FIELD_OF_VIEW_DEGREES / 2));
const NEAR_PLANE_FRACTION = 0.01;
const MIN_DISTANCE = 0.01;
const MAX_DISTANCE = 1e8;
/** A fitted box fills this fraction of the view. */
const FIT_FRACTION = 0.9;

export interface Pose {
  target: Vector3;
  distance: number;
  /** The rotation about z. At 0, the camera faces +y. */
  yaw: number;
  /** The angle from looking straight down. */
  tilt: number;
}

export class CameraRig {
  pose: Pose = { target: new Vector3(), distance: 100, yaw: -0.45, tilt: 0.95 };
  isOrthographic = false;
  /** The size of the view in CSS pixels. */
  width = 1;
  height = 1;
  /** From meters to clip coordinates. */
  readonly viewProjection = new Matrix4();
  readonly #perspectiveCamera = new PerspectiveCamera(FIELD_OF_VIEW_DEGREES);
  readonly #orthographicCamera = new OrthographicCamera();

  get camera(): PerspectiveCamera | OrthographicCamera {
    return this.isOrthographic ? this.#orthographicCamera : this.#perspectiveCamera;
  }

  /** Derive the camera from `pose`, with clipping planes that enclose `sceneBounds`. */
  updateCamera(sceneBounds: Box3): void {
    const { target, distance } = this.pose;
    const camera = this.camera;
    camera.quaternion.copy(computeOrientation(this.pose));
    camera.position.set(0, 0, distance).applyQuaternion(camera.quaternion).add(target);
    const sceneSize = sceneBounds.getSize(new Vector3()).length();
    const reach = camera.position.distanceTo(sceneBounds.getCenter(new Vector3())) + sceneSize + distance;
    camera.far = reach;
    if (camera instanceof PerspectiveCamera) {
      camera.near = distance * NEAR_PLANE_FRACTION;
      camera.aspect = this.width / this.height;
    } else {
      camera.near = -reach;
      camera.top = distance * HALF_HEIGHT_PER_DISTANCE;
      camera.bottom = -camera.top;
      camera.right = (camera.top * this.width) / this.height;
      camera.left = -camera.right;
    }
    camera.updateProjectionMatrix();
    camera.updateMatrixWorld();
    this.viewProjection.multiplyMatrices(camera.projectionMatrix, camera.matrixWorldInverse);
  }

  /** The length that a CSS pixel covers at `depth` in front of the camera. */
  computeMetersPerPixel(depth = this.pose.distance): number {
    return (2 * HALF_HEIGHT_PER_DISTANCE * (this.isOrthographic ? this.pose.distance : depth)) / this.height;
  }

  computeDepth(point: Vector3): number {
    return -point.clone().applyMatrix4(this.camera.matrixWorldInverse).z;
  }

  /** Return the pixel of a point, or null if it is behind the camera. */
  projectPoint(point: Vector3): [number, number] | null {
    if (this.computeDepth(point) < this.camera.near) return null;
    const { x, y } = point.clone().applyMatrix4(this.viewProjection);
    return [((1 + x) * this.width) / 2, ((1 - y) * this.height) / 2];
  }

  /** Return the point under a pixel, at the depth of the target. */
  unprojectPixel(x: number, y: number): Vector3 {
    const offset = new Vector3(x - this.width / 2, this.height / 2 - y, 0).multiplyScalar(this.computeMetersPerPixel());
    return offset.applyQuaternion(computeOrientation(this.pose)).add(this.pose.target);
  }

  /** Move the target along the line of sight to the depth of `point`, which does not change the picture. */
  focusDepth(point: Vector3): void {
    const backward = new Vector3(0, 0, 1).applyQuaternion(computeOrientation(this.pose));
    const offset = point.clone().sub(this.pose.target).dot(backward);
    this.pose.target.addScaledVector(backward, offset);
    if (!this.isOrthographic) this.pose.distance = Math.max(this.pose.distance - offset, MIN_DISTANCE);
  }

  orbit(pivot: Vector3, yawChange: number, tiltChange: number): void {
    const inverseOrientation = computeOrientation(this.pose).invert();
    this.pose.yaw += yawChange;
    this.pose.tilt = MathUtils.clamp(this.pose.tilt + tiltChange, 0, Math.PI);
    this.pose.target.sub(pivot).applyQuaternion(computeOrientation(this.pose).multiply(inverseOrientation)).add(pivot);
  }

  pan(xPixels: number, yPixels: number): void {
    this.pose.target = this.unprojectPixel(this.width / 2 - xPixels, this.height / 2 - yPixels);
  }

  /** Multiply the distance by `factor`, while `pivot` stays at its pixel. */
  zoom(pivot: Vector3, factor: number): void {
    const distance = MathUtils.clamp(this.pose.distance * factor, MIN_DISTANCE, MAX_DISTANCE);
    this.pose.target
      .sub(pivot)
      .multiplyScalar(distance / this.pose.distance)
      .add(pivot);
    this.pose.distance = distance;
  }

  /** Return the pose with the present angles that shows all of `box`. */
  computeFittingPose(box: Box3): Pose {
    const { yaw, tilt } = this.pose;
    const pose = { target: box.getCenter(new Vector3()), distance: MIN_DISTANCE, yaw, tilt };
    const orientation = computeOrientation(pose);
    const corners = listCorners(box).map((corner) =>
      corner.sub(pose.target).applyQuaternion(orientation.clone().invert()),
    );
    // On each axis of the screen, the two sides of the frustum are moved inward until they touch a corner.
    const offset = new Vector3();
    for (const [axis, aspect] of [
      ["x", this.width / this.height],
      ["y", 1],
    ] as const) {
      const slope = FIT_FRACTION * HALF_HEIGHT_PER_DISTANCE * aspect;
      const depthSlope = this.isOrthographic ? 0 : slope;
      const high = Math.max(...corners.map((corner) => corner[axis] + depthSlope * corner.z));
      const low = Math.min(...corners.map((corner) => corner[axis] - depthSlope * corner.z));
      offset[axis] = (high + low) / 2;
      pose.distance = Math.max(pose.distance, (high - low) / (2 * slope));
    }
    pose.target.add(offset.applyQuaternion(orientation));
    return pose;
  }

  /** Return the distance at which the view is `width` meters wide. */
  computeDistanceForWidth(width: number): number {
    return (width * this.height) / this.width / (2 * HALF_HEIGHT_PER_DISTANCE);
  }
}

export function computeOrientation({ yaw, tilt }: Pose): Quaternion {
  return new Quaternion().setFromEuler(new Euler(tilt, 0, yaw, "ZXY"));
}

export function interpolatePoses(start: Pose, end: Pose, fraction: number): Pose {
  const yawChange = MathUtils.euclideanModulo(end.yaw - start.yaw + Math.PI, 2 * Math.PI) - Math.PI;
  return {
    target: start.target.clone().lerp(end.target, fraction),
    distance: start.distance * (end.distance / start.distance) ** fraction,
    yaw: start.yaw + fraction * yawChange,
    tilt: MathUtils.lerp(start.tilt, end.tilt, fraction),
  };
}

export function listCorners({ min, max }: Box3): Vector3[] {
  return [min.x, max.x].flatMap((x) => [min.y, max.y].flatMap((y) => [min.z, max.z].map((z) => new Vector3(x, y, z))));
}
