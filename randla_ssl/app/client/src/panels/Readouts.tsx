/** The scale bar, the legend and the status bar. */

import { ACTIONS, COLOR_MODE_NAMES, listEntries, TOOLS } from "../controls";
import { formatCompactCount, formatCoordinate, formatLength, formatPosition, formatQuantity } from "../format";
import * as store from "../store";
import {
  CHANGE_COLOR,
  CONFIDENCE_COLORS,
  Flag,
  HEIGHT_COLORS,
  MIN_DISPLAYED_CONFIDENCE,
  NEUTRAL_COLOR,
} from "../viewer/pointMaterial";
import { createAssignment, Swatch } from "./widgets";

const MAX_SCALE_BAR_PIXELS = 120;
const MAX_LEGEND_CLASS_COUNT = 12;

export function ScaleBar() {
  const metersPerUnit = store.project.value?.meters_per_unit[0] ?? 1;
  const maxLength = (MAX_SCALE_BAR_PIXELS * store.metersPerPixel.value) / metersPerUnit;
  const magnitude = 10 ** Math.floor(Math.log10(maxLength));
  const meters = metersPerUnit * magnitude * ([5, 2].find((factor) => factor * magnitude <= maxLength) ?? 1);
  if (!store.drawnPointCount.value) return null;
  return (
    <div
      class="scale-bar"
      title={store.isOrthographic.value ? "Scale" : "Scale at the center of rotation"}
      style={{ width: `${meters / store.metersPerPixel.value}px` }}
    >
      {formatLength(meters)}
    </div>
  );
}

export function Legend() {
  const { hasColor, hasIntensity } = store.cloud.value;
  const hasFileClasses = store.classes.value.some(({ file_count }) => file_count);
  const availability: Partial<Record<store.ColorMode, boolean>> = {
    rgb: hasColor,
    intensity: hasIntensity,
    file: hasFileClasses,
  };
  return (
    <div class="floating legend">
      <LegendEntries />
      <select
        aria-label="Color by"
        value={store.colorMode.value}
        onChange={({ currentTarget }) => {
          store.chosenColorMode.value = currentTarget.value as store.ColorMode;
          // While it has the focus, the list would take the shortcuts for a search.
          currentTarget.blur();
        }}
      >
        {listEntries(COLOR_MODE_NAMES).map(([mode, name]) => (
          <option key={mode} value={mode} disabled={availability[mode] === false}>
            {name}
          </option>
        ))}
      </select>
    </div>
  );
}

function LegendEntries() {
  const mode = store.colorMode.value;
  if (mode === "height") {
    const [low, high] = store.cloud.value.heightRange.map((z) => formatCoordinate(z, 2, 1));
    return <Ramp colors={HEIGHT_COLORS} low={`${low}`} high={`${high}`} />;
  }
  if (mode === "intensity") return <Ramp colors={["#2e2e2e", "#ffffff"]} low="low" high="high" />;
  if (mode === "confidence") {
    return <Ramp colors={CONFIDENCE_COLORS} low={`≤ ${100 * MIN_DISPLAYED_CONFIDENCE}%`} high="100%" />;
  }
  const changeEntries = [
    { name: "changed", color: CHANGE_COLOR },
    { name: "unchanged", color: NEUTRAL_COLOR },
  ];
  const classEntries = store.classes.value.filter((info) => (mode === "file" ? info.file_count : info.point_count));
  const entries = mode === "changes" ? changeEntries : mode === "rgb" ? [] : classEntries;
  return (
    <ul aria-label="Legend" class={mode === "changes" ? "" : "class-legend"}>
      {entries.slice(0, MAX_LEGEND_CLASS_COUNT).map(({ name, color }) => (
        <li key={name}>
          <Swatch color={color} />
          <span>{name}</span>
        </li>
      ))}
    </ul>
  );
}

function Ramp({ colors, low, high }: { colors: string[]; low: string; high: string }) {
  return (
    <div class="ramp">
      <div style={{ background: `linear-gradient(to right, ${colors})` }} />
      <span>{low}</span>
      <span>{high}</span>
    </div>
  );
}

export function StatusBar() {
  const status = store.status.value;
  const showsChanges = store.chosenColorMode.value === "changes";
  const isChecking = store.review.value?.kind === "check";
  return (
    <footer>
      <PointDescription isChecking={isChecking} />
      {status?.model && !isChecking && (status.undo || status.redo) && (
        <button
          type="button"
          class="link"
          title="Color the points that the last edit changed"
          aria-pressed={showsChanges}
          onClick={createAssignment(store.chosenColorMode, showsChanges ? "prediction" : "changes")}
        >
          {status.is_counting ? "Counting…" : `${formatQuantity(status.changed_count, "point")} changed`}
        </button>
      )}
      <span>{formatCompactCount(store.drawnPointCount.value)} drawn</span>
    </footer>
  );
}

function PointDescription({ isChecking }: { isChecking: boolean }) {
  const point = store.hoveredPoint.value;
  const tool = store.tool.value;
  if (!point) {
    const effect = tool === "navigate" || tool === "section" ? "" : ACTIONS[store.action.value].description;
    return <span class="point-description">{!store.review.value && `${TOOLS[tool].description} ${effect}`}</span>;
  }
  const info = isChecking ? undefined : store.classes.value.find(({ code }) => code === point.code);
  const origins: [number, string][] = [
    [Flag.locked, "locked"],
    [Flag.assigned, "edited"],
    [Flag.spread, "corrected from nearby"],
    [Flag.predicted, `${Math.round(100 * point.confidence)}% confident`],
  ];
  const origin = origins.find(([flag]) => point.flags & flag)?.[1] ?? "from the file";
  return (
    <span class="point-description">
      <span class="coordinates">{formatPosition(point.xyz)}</span>
      {info && <Swatch color={info.color} />}
      {info && `${info.name}, ${origin}`}
    </span>
  );
}
