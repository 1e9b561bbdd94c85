/** The list of classes, and the use of the classes that the file already has. */

import { useSignal } from "@preact/signals";
import { Eye, EyeOff, Lock, LockOpen, Pencil, Plus } from "lucide-preact";
import { runCommand } from "../connection";
import { chooseClass } from "../controls";
import { formatCompactCount, formatQuantity } from "../format";
import type { ClassInfo } from "../protocol";
import * as store from "../store";
import { NEUTRAL_COLOR } from "../viewer/pointMaterial";
import { AddClassDialog, EditClassDialog } from "./ClassDialogs";
import { Checkbox, createAssignment, IconButton, Swatch } from "./widgets";

export function ClassList() {
  const isAdding = useSignal(false);
  const editedCode = useSignal<number | null>(null);
  const status = store.status.value;
  const editedClass = store.classes.value.find(({ code }) => code === editedCode.value);
  return (
    <>
      <section>
        <ul class={`class-list ${status?.is_counting ? "counting" : ""}`} aria-label="Classes">
          {store.classes.value.map((info) => (
            <ClassRow key={info.code} info={info} onEdit={createAssignment(editedCode, info.code)} />
          ))}
          {status && (status.unlisted_count > 0 || store.hidesUnlisted.value) && (
            <UnlistedRow count={status.unlisted_count} />
          )}
        </ul>
        <button type="button" disabled={!status?.model} onClick={createAssignment(isAdding, true)}>
          <Plus size={15} aria-hidden="true" /> Add a class
        </button>
      </section>
      <FileClasses />
      {isAdding.value && <AddClassDialog onClose={createAssignment(isAdding, false)} />}
      {editedClass && <EditClassDialog info={editedClass} onClose={createAssignment(editedCode, null)} />}
    </>
  );
}

function ClassRow({ info, onEdit }: { info: ClassInfo; onEdit: () => void }) {
  const { code, name, is_locked } = info;
  const isHidden = store.hiddenCodes.value.has(code);
  const isSelected = !store.review.value && code === store.chosenCode.value;
  return (
    <li class={`${isSelected ? "selected" : ""} ${isHidden ? "hidden" : ""}`}>
      <button
        type="button"
        class="class-button"
        aria-label={name}
        aria-pressed={isSelected}
        title={name}
        onClick={() => chooseClass(code)}
      >
        <kbd style={{ background: info.color }}>{info.key.toUpperCase()}</kbd>
        <span class="name">{name}</span>
        <span class="details" title={formatQuantity(info.point_count, "point")}>
          code {code} · {formatCompactCount(info.point_count)}
        </span>
      </button>
      <IconButton icon={Pencil} label={`Edit ${name}`} hint="Rename, recolor or remove" onClick={onEdit} />
      <IconButton
        icon={is_locked ? Lock : LockOpen}
        label={`Lock ${name}`}
        hint="A locked class neither loses nor gains points"
        isPressed={is_locked}
        onClick={() => runCommand({ type: "lock_class", code, is_locked: !is_locked })}
      />
      <IconButton
        icon={isHidden ? EyeOff : Eye}
        label={`Hide ${name}`}
        hint="Hidden points cannot be edited. Shift-click shows only this class."
        isPressed={isHidden}
        onClick={({ shiftKey }) => (shiftKey ? toggleIsolation(code) : toggleVisibility(code))}
      />
    </li>
  );
}

function UnlistedRow({ count }: { count: number }) {
  const isHidden = store.hidesUnlisted.value;
  return (
    <li class={isHidden ? "hidden" : ""}>
      <div class="class-button">
        <kbd style={{ background: NEUTRAL_COLOR }} />
        <span class="name">no class</span>
        <span class="details">{formatCompactCount(count)}</span>
      </div>
      <IconButton
        icon={isHidden ? EyeOff : Eye}
        label="Hide the points without a class"
        isPressed={isHidden}
        onClick={createAssignment(store.hidesUnlisted, !isHidden)}
      />
    </li>
  );
}

function toggleVisibility(code: number): void {
  store.hiddenCodes.value = store.hiddenCodes.value.symmetricDifference(new Set([code]));
}

/** Show only the class `code`, or every class if that is already so. */
function toggleIsolation(code: number): void {
  const otherCodes = new Set(store.classes.value.map((info) => info.code)).difference(new Set([code]));
  const isIsolated = otherCodes.symmetricDifference(store.hiddenCodes.value).size === 0 && store.hidesUnlisted.value;
  store.hiddenCodes.value = isIsolated ? new Set() : otherCodes;
  store.hidesUnlisted.value = !isIsolated;
}

function FileClasses() {
  const fileClasses = store.classes.value.filter((info) => info.is_kept || info.can_keep);
  if (!fileClasses.length || !store.status.value?.model) return null;
  const updateUse = (changedCodes: number[], isKept: boolean, isLearning?: boolean) =>
    runCommand(() => ({
      type: "use_file_classes",
      kept_codes: store.classes.value
        .filter((info) => (changedCodes.includes(info.code) ? isKept : info.is_kept))
        .map(({ code }) => code),
      is_learning: isLearning ?? store.status.value?.is_learning_from_files ?? false,
    }));
  const keepsAny = fileClasses.some((info) => info.is_kept);
  return (
    <section class="file-classes" aria-label="Classes in the file">
      <h2>
        Keep from the file
        <button
          type="button"
          class="link"
          onClick={() =>
            updateUse(
              fileClasses.map(({ code }) => code),
              !keepsAny,
            )
          }
        >
          {keepsAny ? "Keep none" : "Keep all"}
        </button>
      </h2>
      {fileClasses.map(({ code, name, color, is_kept, file_count }) => (
        <Checkbox
          key={code}
          isChecked={is_kept}
          hint="The prediction does not replace a kept class"
          onChange={(isKept) => updateUse([code], isKept)}
        >
          <Swatch color={color} />
          <span class="name">{name}</span>
          <span class="note">{formatCompactCount(file_count)}</span>
        </Checkbox>
      ))}
      <Checkbox
        isChecked={store.status.value.is_learning_from_files}
        onChange={(isLearning) => updateUse([], true, isLearning)}
      >
        Learn from the kept classes
      </Checkbox>
    </section>
  );
}
