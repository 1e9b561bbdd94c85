/** The project's name, the history, the running tasks and the export. */

import { useSignal } from "@preact/signals";
import { Check, CircleQuestionMark, Download, Redo2, Undo2 } from "lucide-preact";
import { runCommand } from "../connection";
import { ACTIONS, TOOLS } from "../controls";
import { formatCompactCount } from "../format";
import { pendingCommandCount, project, status } from "../store";
import { createAssignment, Dialog, IconButton } from "./widgets";

const SHORTCUTS = [
  ["Drag", "Orbit. With the brush or the lasso, use Alt-drag or the middle button."],
  ["Right-drag, Shift-drag", "Pan."],
  ["Scroll, Shift-click", "Zoom in on a point."],
  ["Home", "Show the whole cloud."],
  ["1 to 0", "Select a class, or answer with it. The list shows each class's key."],
  ...[...Object.values(TOOLS), ...Object.values(ACTIONS)].flatMap(({ key, name, description }) =>
    key ? [[key.toUpperCase(), `${name}: ${description}`]] : [],
  ),
  ["[ and ]", "Resize the brush."],
  ["↑ and ↓", "Step the cross-section."],
  ["← and →", "Go back in a review, or skip."],
  ["Ctrl-Z, Ctrl-Y", "Undo and redo."],
];

export function TopBar() {
  const isHelpOpen = useSignal(false);
  const { undo, redo } = status.value ?? {};
  const { title, point_count = 0, file_count = 0, crs } = project.value ?? {};
  const facts = [`${formatCompactCount(point_count)} points`, file_count > 1 && `${file_count} files`, crs];
  return (
    <header>
      <h1 title={title}>{title}</h1>
      <span class="facts">{project.value && facts.filter(Boolean).join(" · ")}</span>
      <Activity />
      <IconButton
        icon={Undo2}
        label="Undo"
        hint={`Undo${undo ? `: ${undo}` : ""} (Ctrl-Z)`}
        isDisabled={!undo}
        onClick={() => runCommand({ type: "undo" })}
      />
      <IconButton
        icon={Redo2}
        label="Redo"
        hint={`Redo${redo ? `: ${redo}` : ""} (Ctrl-Y)`}
        isDisabled={!redo}
        onClick={() => runCommand({ type: "redo" })}
      />
      <IconButton icon={CircleQuestionMark} label="Shortcuts" onClick={createAssignment(isHelpOpen, true)} />
      <ExportButton />
      {isHelpOpen.value && (
        <Dialog title="Shortcuts" onClose={createAssignment(isHelpOpen, false)}>
          <dl>
            {SHORTCUTS.flatMap(([keys, description]) => [
              <dt key={keys}>{keys}</dt>,
              <dd key={description}>{description}</dd>,
            ])}
          </dl>
          <form method="dialog" class="buttons">
            <button type="submit">Close</button>
          </form>
        </Dialog>
      )}
    </header>
  );
}

function Activity() {
  const activity = status.value?.activities.at(-1);
  if (pendingCommandCount.value && !activity) return <span class="activity">Saving…</span>;
  if (!activity) return <span class="activity">{status.value?.undo && "All edits saved"}</span>;
  return (
    <span class="activity" role="status">
      {activity.name}
      {pendingCommandCount.value > 0 && " (your edit is waiting)"}
      {activity.progress ? <progress key="known" value={activity.progress} /> : <progress key="unknown" />}
    </span>
  );
}

function ExportButton() {
  const { state, summary } = status.value?.export ?? {};
  const isExporting = status.value?.activities.some(({ name }) => name === "Exporting");
  const isCurrent = state === "current" && !isExporting;
  const destination = project.value?.destination;
  return (
    <button
      type="button"
      class={isCurrent ? "exported" : "primary"}
      title={isCurrent ? `${destination} is up to date. ${summary}` : `Write ${destination}`}
      disabled={!status.value?.model || isExporting}
      onClick={() => runCommand({ type: "export" })}
    >
      {isCurrent ? <Check size={15} aria-hidden="true" /> : <Download size={15} aria-hidden="true" />}
      {isCurrent ? "Exported" : state === "stale" ? "Export changes" : "Export"}
    </button>
  );
}
