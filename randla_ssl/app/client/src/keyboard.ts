/** The keyboard shortcuts. */

import { MathUtils } from "three";
import { answerQuestion, runCommand } from "./connection";
import { ACTIONS, chooseClass, listEntries, TOOLS } from "./controls";
import * as store from "./store";
import type { Navigation } from "./viewer/navigation";
import type { PointerControls } from "./viewer/pointerControls";

export const BRUSH_RADIUS_RANGE = [3, 120] as const;
const BRUSH_RADIUS_FACTOR = 1.25;

export function handleKey(event: KeyboardEvent, navigation: Navigation, controls: PointerControls): void {
  const target = event.target as HTMLElement;
  const isTyping = target.matches("input:not([type=checkbox], [type=range])") || target.closest("dialog");
  // On many layouts, a bracket is typed with AltGr or Option.
  const isBracket = event.key === "[" || event.key === "]";
  if (isTyping || (event.altKey && !isBracket)) return;
  const isCommand = event.metaKey || (event.ctrlKey && !event.altKey);
  const handler = isCommand ? findHistoryHandler(event) : findHandler(event, navigation, controls);
  if (!handler) return;
  event.preventDefault();
  handler();
}

function findHistoryHandler({ key, shiftKey }: KeyboardEvent): (() => unknown) | undefined {
  if (key.toLowerCase() === "z") return () => runCommand({ type: shiftKey ? "redo" : "undo" });
  return key.toLowerCase() === "y" ? () => runCommand({ type: "redo" }) : undefined;
}

function findHandler(
  event: KeyboardEvent,
  navigation: Navigation,
  controls: PointerControls,
): (() => unknown) | undefined {
  // The digit row gives other characters on some layouts, such as AZERTY.
  const key = (!event.shiftKey && event.code.match(/^Digit(\d)$/)?.[1]) || event.key.toLowerCase();
  const chosenClass = store.classes.value.find((info) => info.key === key);
  // A key that is held down must not answer a whole review.
  if (chosenClass) return () => event.repeat || chooseClass(chosenClass.code);
  const handlers: Record<string, () => unknown> = {
    home: () => navigation.fitCloud(),
    "[": () => scaleBrush(1 / BRUSH_RADIUS_FACTOR),
    "]": () => scaleBrush(BRUSH_RADIUS_FACTOR),
    escape: () => controls.cancelDrag() || store.showNotice(""),
  };
  for (const [tool, control] of listEntries(TOOLS)) {
    handlers[control.key ?? ""] = () => {
      store.tool.value = tool;
    };
  }
  for (const [action, control] of listEntries(ACTIONS)) {
    handlers[control.key ?? ""] = () => {
      store.chosenAction.value = action;
    };
  }
  const usesArrows = (event.target as HTMLElement).matches("input[type=range], select");
  if (store.slab.value && !usesArrows) {
    handlers.arrowup = () => navigation.stepSection(1);
    handlers.arrowdown = () => navigation.stepSection(-1);
  }
  if (store.review.value && !usesArrows && !event.repeat) {
    handlers.arrowright = () => answerQuestion(null);
    handlers.arrowleft = () => runCommand({ type: "withdraw_answer" });
  }
  return key && Object.hasOwn(handlers, key) ? handlers[key] : undefined;
}

function scaleBrush(factor: number): void {
  store.brushRadius.value = MathUtils.clamp(factor * store.brushRadius.value, ...BRUSH_RADIUS_RANGE);
}
