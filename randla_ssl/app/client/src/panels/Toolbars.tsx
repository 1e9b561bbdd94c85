/** The toolbars that float over the view. */

import { Box, ChevronDown, ChevronUp, Maximize, ScanEye, X } from "lucide-preact";
import { ACTIONS, listEntries, TOOLS } from "../controls";
import { formatCoordinate, formatLength } from "../format";
import { BRUSH_RADIUS_RANGE } from "../keyboard";
import * as store from "../store";
import type { Navigation } from "../viewer/navigation";
import { createAssignment, createSetter, IconButton, Slider } from "./widgets";

const VIEW_NAMES = { top: "Top", front: "Front", side: "Side", oblique: "3D" };

function formatHint({ name, key, description }: (typeof TOOLS)["click"]): string {
  return `${name}${key ? ` (${key.toUpperCase()})` : ""}\n${description}`;
}

export function ToolRail() {
  return (
    <div class="floating tool-rail" role="toolbar" aria-label="Tools" aria-orientation="vertical">
      {listEntries(TOOLS).map(([tool, control]) => (
        <IconButton
          key={tool}
          icon={control.icon}
          label={control.name}
          hint={formatHint(control)}
          isPressed={store.tool.value === tool}
          onClick={createAssignment(store.tool, tool)}
        />
      ))}
    </div>
  );
}

export function ActionBar() {
  const defaultRadius = store.status.value?.model?.radius;
  const radius = store.spreadRadius.value ?? defaultRadius;
  return (
    <>
      <div class="floating action-bar" role="toolbar" aria-label="What a stroke does">
        {listEntries(ACTIONS).map(([action, control]) => (
          <IconButton
            key={action}
            icon={control.icon}
            label={control.name}
            hint={formatHint(control)}
            isPressed={store.action.value === action}
            onClick={createAssignment(store.chosenAction, action)}
          >
            <span>{control.name}</span>
          </IconButton>
        ))}
      </div>
      {store.action.value === "teach_nearby" && defaultRadius && radius && (
        <div class="floating" title="How far a correction may spread from the stroke">
          <Slider
            label="Within"
            value={radius}
            range={[defaultRadius / 10, defaultRadius * 5]}
            text={formatLength(radius)}
            isLogarithmic
            onChange={(value) => createSetter(store.spreadRadius)(Number(value.toPrecision(2)))}
          />
        </div>
      )}
      {store.tool.value === "brush" && (
        <div class="floating">
          <Slider
            label="Brush"
            value={store.brushRadius.value}
            range={BRUSH_RADIUS_RANGE}
            text={`${Math.round(2 * store.brushRadius.value)} px`}
            isLogarithmic
            onChange={createSetter(store.brushRadius)}
          />
        </div>
      )}
    </>
  );
}

export function ViewBar({ navigation }: { navigation: Navigation }) {
  return (
    <div class="floating view-bar" role="toolbar" aria-label="Views" aria-orientation="vertical">
      {listEntries(VIEW_NAMES).map(([view, name]) => (
        <button
          key={view}
          type="button"
          class="icon-button"
          title={`${name} view`}
          onClick={() => navigation.showStandardView(view)}
        >
          {name}
        </button>
      ))}
      <IconButton
        icon={Box}
        label="Orthographic"
        isPressed={store.isOrthographic.value}
        onClick={createAssignment(store.isOrthographic, !store.isOrthographic.value)}
      />
      <IconButton
        icon={Maximize}
        label="Show all"
        hint="Show the whole cloud (Home)"
        onClick={() => navigation.fitCloud()}
      />
    </div>
  );
}

export function SectionBar({ navigation }: { navigation: Navigation }) {
  const slab = store.visibility.value.slab;
  if (!slab) return null;
  const scale = store.status.value?.model?.radius ?? 10;
  return (
    <div class="floating" role="toolbar" aria-label="Cross-section">
      <IconButton
        icon={ChevronDown}
        label="Step back"
        hint="Step back (↓)"
        onClick={() => navigation.stepSection(-1)}
      />
      <IconButton
        icon={ChevronUp}
        label="Step forward"
        hint="Step forward (↑)"
        onClick={() => navigation.stepSection(1)}
      />
      <Slider
        label="Slab"
        value={slab.thickness}
        range={[scale / 100, scale * 5]}
        text={formatLength(slab.thickness)}
        isLogarithmic
        onChange={(value) => createSetter(store.slab)({ ...slab, thickness: Number(value.toPrecision(2)) })}
      />
      <IconButton icon={ScanEye} label="Face the cross-section" onClick={() => navigation.faceSection()} />
      <IconButton
        icon={X}
        label="Close the cross-section"
        onClick={() => {
          store.slab.value = null;
          navigation.showStandardView("oblique");
        }}
      />
    </div>
  );
}

export function HeightCutSlider() {
  const [low, high] = store.cloud.value.heightRange;
  const maxHeight = store.maxHeight.value;
  return (
    <Slider
      label="Cut above"
      value={maxHeight ?? high}
      range={[low, high]}
      text={maxHeight === null ? "off" : formatCoordinate(maxHeight, 2)}
      onChange={(value) => createSetter(store.maxHeight)(value === high ? null : value)}
    />
  );
}

/** While the top of the cloud is hidden, this says so. */
export function HeightCutBar() {
  if (store.visibility.value.max_z === null) return null;
  return (
    <div class="floating">
      <HeightCutSlider />
      <IconButton icon={X} label="Show every height" onClick={createAssignment(store.maxHeight, null)} />
    </div>
  );
}
