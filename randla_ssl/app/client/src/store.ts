/** The page's state. The server owns `status`; the rest is this tab's view of it. */

import { computed, signal } from "@preact/signals";
import type { Action, Position, Project, Slab, Status, Visibility } from "./protocol";

export type Tool = "navigate" | "click" | "brush" | "lasso" | "superpoint" | "section";
export const COLOR_MODES = ["prediction", "rgb", "height", "intensity", "file", "confidence", "changes"] as const;
export type ColorMode = (typeof COLOR_MODES)[number];

/** What a sample of the loaded points says about the cloud. */
export interface CloudProperties {
  hasColor: boolean;
  hasIntensity: boolean;
  heightRange: [number, number];
}

export const project = signal<Project | null>(null);
export const status = signal<Status | null>(null);
/** Why the server is unreachable, or null while it answers. */
export const disconnection = signal<string | null>(null);
export const pendingCommandCount = signal(0);
export const notice = signal<{ text: string; isError: boolean } | null>(null);

export const tool = signal<Tool>("click");
export const chosenAction = signal<Action | null>(null);
export const chosenCode = signal<number | null>(null);
/** In CSS pixels. */
export const brushRadius = signal(18);
/** In meters, or null for the server's default. */
export const spreadRadius = signal<number | null>(null);

export const chosenColorMode = signal<ColorMode>("prediction");
export const hiddenCodes = signal<ReadonlySet<number>>(new Set());
export const hidesUnlisted = signal(false);
export const slab = signal<Slab | null>(null);
export const maxHeight = signal<number | null>(null);
export const isOrthographic = signal(false);
export const pointScale = signal(1);
export const pointBudget = signal(2_000_000);
export const shadingStrength = signal(1);
export const showsMarkers = signal(true);

export const cloud = signal<CloudProperties>({ hasColor: false, hasIntensity: false, heightRange: [0, 1] });
export const metersPerPixel = signal(1);
export const drawnPointCount = signal(0);
export const hoveredPoint = signal<{ xyz: Position; code: number; confidence: number; flags: number } | null>(null);

export const classes = computed(() => status.value?.classes ?? []);
export const review = computed(() => status.value?.review ?? null);
export const selectedClass = computed(() => classes.value.find(({ code }) => code === chosenCode.value) ?? null);

/** A correction stays local where the model already predicts. Elsewhere, the model has everything to learn. */
export const action = computed<Action>(
  () => chosenAction.value ?? (status.value?.model?.shows_classes === false ? "teach_everywhere" : "teach_nearby"),
);

export const inputColorMode = computed<ColorMode>(() => (cloud.value.hasColor ? "rgb" : "height"));

/** A check hides the classes, so that they cannot bias the answers. */
export const colorMode = computed<ColorMode>(() =>
  review.value?.kind === "check" && !["rgb", "height", "intensity"].includes(chosenColorMode.value)
    ? inputColorMode.value
    : chosenColorMode.value,
);

/** A review shows every point, because its questions may lie anywhere. */
export const visibility = computed<Visibility>(() =>
  review.value
    ? { hidden_codes: [], hides_unlisted: false, slab: null, max_z: null }
    : {
        hidden_codes: classes.value.map(({ code }) => code).filter((code) => hiddenCodes.value.has(code)),
        hides_unlisted: hidesUnlisted.value,
        slab: slab.value,
        max_z: maxHeight.value,
      },
);

export function showNotice(text: string, isError = false): void {
  notice.value = { text, isError };
}
