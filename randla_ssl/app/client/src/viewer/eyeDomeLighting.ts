/** Eye-dome lighting (Boucheny, 2009): darken each pixel by how far it lies behind its neighbors on the screen. */

import {
  DepthTexture,
  FloatType,
  type Scene,
  ShaderMaterial,
  Vector2,
  type WebGLRenderer,
  WebGLRenderTarget,
} from "three";
import { FullScreenQuad } from "three/addons/postprocessing/Pass.js";
import type { CameraRig } from "./cameraRig";

/** The distance to the neighbors, in CSS pixels. */
const RADIUS = 1.4;

const FRAGMENT_SHADER = /* glsl */ `
  uniform sampler2D colorTexture;
  uniform sampler2D depthTexture;
  uniform vec2 clipRange;
  uniform vec2 radius;
  uniform float metersPerPixel; // at a depth of 1, if the camera is perspective
  uniform float strength;
  uniform bool isPerspective;
  in vec2 screenPosition;

  float linearizeDepth(float value) {
    float near = clipRange.x;
    float far = clipRange.y;
    return isPerspective ? near * far / (far - value * (far - near)) : mix(near, far, value);
  }

  // From 0 to 1, how far the neighbor at an offset is in front of this pixel. It is one half at the given distance.
  float measureRise(float depth, vec2 offset, float halfDistance) {
    float rise = max(depth - linearizeDepth(texture(depthTexture, screenPosition + offset).r), 0.0);
    return rise / (rise + halfDistance);
  }

  void main() {
    float value = texture(depthTexture, screenPosition).r;
    if (value == 1.0) {
      gl_FragColor = vec4(mix(vec3(0.055, 0.067, 0.086), vec3(0.125, 0.153, 0.196), screenPosition.y), 1.0);
      return;
    }
    // Depth is measured in pixels, so that the shading is the same at every scale and in both projections.
    float depth = linearizeDepth(value);
    float pixelSize = metersPerPixel * (isPerspective ? depth : 1.0);
    float edgeShadow = 0.0;
    float ambientShadow = 0.0;
    for (int index = 0; index < 6; index++) {
      vec2 direction = radius * vec2(cos(float(index) * 1.0472), sin(float(index) * 1.0472));
      edgeShadow += measureRise(depth, direction, 14.0 * pixelSize);
      // A wider ring gives tree crowns and eaves their volume.
      ambientShadow += measureRise(depth, direction.yx * radius.xy / radius.yx * float(2 + index), 45.0 * pixelSize);
    }
    float shade = exp(-strength * (0.34 * edgeShadow + 0.24 * ambientShadow)) * (1.0 + 0.14 * min(strength, 1.0));
    gl_FragColor = vec4(shade * texture(colorTexture, screenPosition).rgb, 1.0);
  }
`;

const VERTEX_SHADER = /* glsl */ `
  out vec2 screenPosition;

  void main() {
    screenPosition = uv;
    gl_Position = vec4(position.xy, 0.0, 1.0);
  }
`;

export class EyeDomeLighting {
  readonly #target = new WebGLRenderTarget(1, 1, { depthTexture: new DepthTexture(1, 1, FloatType) });
  readonly #uniforms = {
    colorTexture: { value: this.#target.texture },
    depthTexture: { value: this.#target.depthTexture },
    clipRange: { value: new Vector2() },
    radius: { value: new Vector2() },
    metersPerPixel: { value: 1 },
    strength: { value: 1 },
    isPerspective: { value: true },
  };
  readonly #quad = new FullScreenQuad(
    new ShaderMaterial({ uniforms: this.#uniforms, vertexShader: VERTEX_SHADER, fragmentShader: FRAGMENT_SHADER }),
  );

  renderScene(renderer: WebGLRenderer, scene: Scene, rig: CameraRig, strength: number): void {
    const size = renderer.getDrawingBufferSize(new Vector2());
    this.#target.setSize(size.x, size.y);
    renderer.setRenderTarget(this.#target);
    renderer.render(scene, rig.camera);
    renderer.setRenderTarget(null);
    this.#uniforms.clipRange.value.set(rig.camera.near, rig.camera.far);
    this.#uniforms.radius.value.set(RADIUS / rig.width, RADIUS / rig.height);
    this.#uniforms.metersPerPixel.value = rig.computeMetersPerPixel(1);
    this.#uniforms.strength.value = strength;
    this.#uniforms.isPerspective.value = !rig.isOrthographic;
    this.#quad.render(renderer);
  }
}
