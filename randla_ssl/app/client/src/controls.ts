/** The tools, the actions and the colorings, with their names and keys. */

import {
  Brush,
  Eraser,
  Globe,
  Hand,
  Lasso,
  Lock,
  LockOpen,
  type LucideIcon,
  MousePointerClick,
  PenLine,
  Radar,
  Slice,
  WandSparkles,
} from "lucide-preact";
import { answerQuestion } from "./connection";
import type { Action } from "./protocol";
import { type ColorMode, chosenCode, review, type Tool } from "./store";

interface Control {
  name: string;
  icon: LucideIcon;
  /** A letter that is none of the server's `CLASS_KEYS`. */
  key?: string;
  description: string;
}

export const TOOLS: Record<Tool, Control> = {
  navigate: { name: "Navigate", icon: Hand, key: "n", description: "Look around without editing." },
  click: { name: "Click", icon: MousePointerClick, key: "c", description: "Click a point, or a marker to change it." },
  brush: { name: "Brush", icon: Brush, key: "b", description: "Paint over a surface. Alt-drag orbits." },
  lasso: { name: "Lasso", icon: Lasso, key: "l", description: "Draw around points, at any depth. Alt-drag orbits." },
  superpoint: { name: "Superpoint", icon: WandSparkles, key: "s", description: "Click a surface to select all of it." },
  section: { name: "Cross-section", icon: Slice, key: "x", description: "Drag a line to cut a slab along it." },
};

export const ACTIONS: Record<Action, Control> = {
  teach_nearby: {
    name: "Teach nearby",
    icon: Radar,
    key: "t",
    description: "Corrects the points, and the same mistake around them.",
  },
  teach_everywhere: {
    name: "Teach everywhere",
    icon: Globe,
    key: "v",
    description: "Adds the points to what the model learns for the whole project.",
  },
  fix: { name: "Fix", icon: PenLine, key: "f", description: "Sets the class of exactly these points." },
  erase: { name: "Erase", icon: Eraser, key: "e", description: "Removes your edits from the points." },
  lock: { name: "Lock", icon: Lock, description: "Holds the points at their present classes." },
  unlock: { name: "Unlock", icon: LockOpen, description: "Lets locked points change again." },
};

export const COLOR_MODE_NAMES: Record<ColorMode, string> = {
  prediction: "Prediction",
  rgb: "RGB",
  height: "Height",
  intensity: "Intensity",
  file: "File's classes",
  confidence: "Confidence",
  changes: "Last change",
};

export function listEntries<Key extends string, Value>(record: Record<Key, Value>): [Key, Value][] {
  return Object.entries(record) as [Key, Value][];
}

/** Select a class for the tools or, during a review, answer with it. */
export function chooseClass(code: number): void {
  if (review.value) answerQuestion(code);
  else chosenCode.value = code;
}
