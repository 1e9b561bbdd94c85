/** The shader that colors, sizes and hides points, and the lookup table of the classes. */

import { Color, DataTexture, ShaderMaterial, Vector2, Vector4 } from "three";
import type { ClassInfo, Visibility } from "../protocol";
import { COLOR_MODES } from "../store";

/** The bits of a point's flags, as in the server's `classification.py`. */
export const Flag = { predicted: 1, assigned: 2, spread: 4, locked: 8, changed: 16 } as const;
export const HEIGHT_COLORS = ["#3b4cc0", "#2c9fd9", "#3fd0a4", "#b5e04a", "#ffc93c", "#f4622e"];
/** From a confidence of `MIN_DISPLAYED_CONFIDENCE` to one of 1. */
export const CONFIDENCE_COLORS = ["#ff3b47", "#ff8a3c", "#ffd84d", "#cfe3b0", "#8fb8d0", "#5f86b3"];
export const MIN_DISPLAYED_CONFIDENCE = 0.4;
export const NEUTRAL_COLOR = "#78808a";
export const CHANGE_COLOR = "#ffe63b";
/** In CSS pixels, before the user's factor. */
export const MAX_POINT_SIZE = 9;
/** A point's diameter in point spacings, at which a surface has few holes. */
export const SPACINGS_PER_POINT = 1.45;

const PALETTE_SIDE = 256;
/** The alpha of a code in the palette. */
const HIDDEN = 0;
const UNLISTED = 128;
const LISTED = 255;

function formatColor(color: string): string {
  return `vec3(${new Color()
    .setStyle(color, "srgb-linear")
    .toArray()
    .map((value) => value.toFixed(4))})`;
}

function defineRamp(name: string, colors: string[]): string {
  return `vec3 ${name}(float fraction) {
    vec3 colors[${colors.length}] = vec3[](${colors.map(formatColor)});
    float scaled = clamp(fraction, 0.0, 0.9999) * ${colors.length - 1}.0;
    return mix(colors[int(scaled)], colors[int(scaled) + 1], fract(scaled));
  }`;
}

const VERTEX_SHADER = /* glsl */ `
  ${COLOR_MODES.map((mode, index) => `#define MODE_${mode.toUpperCase()} ${index}`).join("\n")}
  in vec4 sensorValues; // red, green, blue and intensity, from 0 to 1
  in vec2 fileCode;     // the class code in the file, and padding
  in vec4 result;       // the two bytes of the class code, the confidence and the flags
  uniform sampler2D palette;
  uniform int colorMode;
  uniform bool hasColor;
  uniform bool hasIntensity;
  uniform vec2 heightRange;
  uniform float maxHeight;
  uniform vec4 slabPlane; // in view space, scaled so that the slab is from -1 to 1
  uniform vec4 cutaway;   // the view-space point that nothing may hide, and the radius of the opening
  uniform float pixelsPerMeter; // at a clip-space w of 1
  uniform vec2 sizeRange;
  uniform float sizeScale;
  uniform float pointSpacing;
  flat out vec3 pointColor;

  ${defineRamp("mapHeight", HEIGHT_COLORS)}
  ${defineRamp("mapConfidence", CONFIDENCE_COLORS)}

  vec3 computeColor(vec4 classEntry, float height) {
    vec3 heightColor = mapHeight((height - heightRange.x) / (heightRange.y - heightRange.x));
    // Shadows are lifted, and highlights are kept from clipping under the eye-dome lighting.
    vec3 photoColor = 0.94 * pow(sensorValues.rgb, vec3(0.8));
    if (colorMode == MODE_RGB) return photoColor;
    if (colorMode == MODE_HEIGHT) return heightColor;
    if (colorMode == MODE_INTENSITY) return vec3(0.18 + 0.82 * sensorValues.a);

    // The sensor's brightness shows through the other colorings, which keeps roads and edges recognizable.
    float brightness = hasColor ? dot(sensorValues.rgb, vec3(0.3, 0.55, 0.15)) : hasIntensity ? sensorValues.a : 0.6;
    float shade = 0.66 + 0.56 * brightness;
    vec3 neutralColor = shade * ${formatColor(NEUTRAL_COLOR)};
    int flags = int(result.w);
    if (colorMode == MODE_CHANGES) return (flags & ${Flag.changed}) != 0 ? ${formatColor(CHANGE_COLOR)} : neutralColor;
    if (colorMode == MODE_CONFIDENCE) {
      float fraction = (result.z / 255.0 - ${MIN_DISPLAYED_CONFIDENCE}) / ${1 - MIN_DISPLAYED_CONFIDENCE};
      return (flags & ${Flag.predicted}) != 0 ? mapConfidence(fraction) : neutralColor;
    }
    if (colorMode == MODE_FILE) {
      int code = int(fileCode.x);
      return shade * texelFetch(palette, ivec2(code % ${PALETTE_SIDE}, code / ${PALETTE_SIDE}), 0).rgb;
    }
    // Dark colors are lifted, which leaves room for the eye-dome lighting.
    vec3 color = shade * pow(classEntry.rgb, vec3(0.9));
    if (classEntry.a < 1.0) color = hasColor ? photoColor : mix(heightColor, neutralColor, 0.6);
    return (flags & ${Flag.locked}) != 0 ? mix(color, vec3(0.85, 0.9, 1.0), 0.35) : color;
  }

  void main() {
    vec4 viewPosition = modelViewMatrix * vec4(position, 1.0);
    vec4 classEntry = texelFetch(palette, ivec2(result.xy), 0);
    float height = position.z + modelMatrix[3].z;
    vec3 offset = viewPosition.xyz - cutaway.xyz;
    bool isCutAway = offset.z > 1.5 * cutaway.w && length(offset.xy) < cutaway.w;
    if (classEntry.a == 0.0 || height > maxHeight || abs(dot(slabPlane, viewPosition)) > 1.0 || isCutAway) {
      gl_Position = vec4(2.0, 2.0, 2.0, 1.0);
      gl_PointSize = 1.0;
      return;
    }
    gl_Position = projectionMatrix * viewPosition;
    float size = ${SPACINGS_PER_POINT} * pointSpacing * pixelsPerMeter / gl_Position.w;
    gl_PointSize = sizeScale * clamp(size, sizeRange.x, sizeRange.y);
    pointColor = computeColor(classEntry, height);
  }
`;

const FRAGMENT_SHADER = /* glsl */ `
  flat in vec3 pointColor;

  void main() {
    if (length(gl_PointCoord - 0.5) > 0.54) discard;
    gl_FragColor = vec4(pointColor, 1.0);
  }
`;

/** The uniforms that all points share, and a material for each point spacing. */
export class PointMaterials {
  readonly #paletteBytes = new Uint8Array(4 * PALETTE_SIDE ** 2);
  readonly #materials = new Map<number, ShaderMaterial>();
  readonly uniforms = {
    palette: { value: new DataTexture(this.#paletteBytes, PALETTE_SIDE, PALETTE_SIDE) },
    colorMode: { value: 0 },
    hasColor: { value: false },
    hasIntensity: { value: false },
    heightRange: { value: new Vector2(0, 1) },
    maxHeight: { value: 0 },
    slabPlane: { value: new Vector4() },
    cutaway: { value: new Vector4() },
    pixelsPerMeter: { value: 1 },
    sizeRange: { value: new Vector2() },
    sizeScale: { value: 1 },
  };

  getMaterial(pointSpacing: number): ShaderMaterial {
    let material = this.#materials.get(pointSpacing);
    if (!material) {
      const uniforms = { ...this.uniforms, pointSpacing: { value: pointSpacing } };
      material = new ShaderMaterial({ uniforms, vertexShader: VERTEX_SHADER, fragmentShader: FRAGMENT_SHADER });
      this.#materials.set(pointSpacing, material);
    }
    return material;
  }

  isCodeVisible(code: number): boolean {
    return this.#paletteBytes[4 * code + 3] !== HIDDEN;
  }

  updatePalette(classes: Pick<ClassInfo, "code" | "color">[], visibility: Visibility): void {
    const pack = (color: string, alpha: number) => Number.parseInt(color.slice(1), 16) * 256 + alpha;
    const view = new DataView(this.#paletteBytes.buffer);
    const unlistedEntry = pack(NEUTRAL_COLOR, visibility.hides_unlisted ? HIDDEN : UNLISTED);
    for (let code = 0; code < PALETTE_SIDE ** 2; code++) view.setUint32(4 * code, unlistedEntry);
    for (const { code, color } of classes) {
      view.setUint32(4 * code, pack(color, visibility.hidden_codes.includes(code) ? HIDDEN : LISTED));
    }
    this.uniforms.palette.value.needsUpdate = true;
  }
}
