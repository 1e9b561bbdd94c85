/** The dialogs that add, change and remove a class. The server validates every field. */

import { type Signal, useSignal } from "@preact/signals";
import { tryCommand } from "../connection";
import { formatQuantity } from "../format";
import type { ClassInfo, Command } from "../protocol";
import * as store from "../store";
import { NEUTRAL_COLOR } from "../viewer/pointMaterial";
import { createAssignment, Dialog, Swatch } from "./widgets";

function Field({
  label,
  text,
  type = "text",
  hint,
}: {
  label: string;
  text: Signal<string>;
  type?: "text" | "color";
  hint?: string;
}) {
  return (
    <label class="field">
      {label}
      <input
        type={type as "text"}
        autocomplete="off"
        placeholder={hint}
        value={text.value}
        onInput={({ currentTarget }) => {
          text.value = currentTarget.value;
        }}
      />
    </label>
  );
}

/** Return the element that displays a refusal, and a function that sends a command and calls `onSuccess`. */
function useSubmission(onSuccess: () => void) {
  const refusal = useSignal<string | null>(null);
  const submit = async (command: Command, event?: Event) => {
    event?.preventDefault();
    refusal.value = await tryCommand(command);
    if (refusal.value === null) onSuccess();
  };
  const message = refusal.value && (
    <p class="refusal" role="alert">
      {refusal.value}
    </p>
  );
  return [message, submit] as const;
}

export function AddClassDialog({ onClose }: { onClose: () => void }) {
  const name = useSignal("");
  const code = useSignal("");
  const [refusal, submit] = useSubmission(() => {
    store.chosenCode.value = store.classes.value.at(-1)?.code ?? null;
    onClose();
  });
  const usedCodes = new Set(store.classes.value.map((info) => info.code));
  const standardClasses = (store.project.value?.standard_classes ?? []).filter(
    (info) => !usedCodes.has(info.code) && info.name.includes(name.value.trim().toLowerCase()),
  );
  return (
    <Dialog title="Add a class" onClose={onClose}>
      <form onSubmit={(event) => submit({ type: "add_class", name: name.value, code: code.value }, event)}>
        <div class="fields">
          <Field label="Name" text={name} />
          <Field label="Code" text={code} hint="automatic" />
        </div>
        {refusal}
        <h3>ASPRS classes</h3>
        <div class="standard-classes">
          {standardClasses.map((info) => (
            <button
              key={info.code}
              type="button"
              onClick={() => submit({ type: "add_class", name: info.name, code: String(info.code) })}
            >
              <Swatch color={info.color ?? NEUTRAL_COLOR} />
              <span class="note">{info.code}</span> {info.name}
            </button>
          ))}
        </div>
        <div class="buttons">
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          <button type="submit" class="primary">
            Add
          </button>
        </div>
      </form>
    </Dialog>
  );
}

export function EditClassDialog({ info, onClose }: { info: ClassInfo; onClose: () => void }) {
  const name = useSignal(info.name);
  const color = useSignal(info.color);
  const key = useSignal(info.key);
  const isRemoving = useSignal(false);
  const [refusal, submit] = useSubmission(onClose);
  const { code } = info;
  if (isRemoving.value) {
    return (
      <Dialog key="remove" title={`Remove ${info.name}?`} onClose={onClose}>
        <p>
          This deletes its {formatQuantity(info.stroke_count, "stroke")}, and its{" "}
          {formatQuantity(info.point_count, "point")} are predicted again. Undo brings them back.
        </p>
        {refusal}
        <div class="buttons">
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          <button type="button" class="danger" onClick={() => submit({ type: "remove_class", code })}>
            Remove the class
          </button>
        </div>
      </Dialog>
    );
  }
  return (
    <Dialog key="edit" title={`Class ${code}`} onClose={onClose}>
      <form
        onSubmit={(event) =>
          submit({ type: "update_class", code, name: name.value, color: color.value, key: key.value }, event)
        }
      >
        <div class="fields">
          <Field label="Name" text={name} />
          <Field label="Key" text={key} />
          <Field label="Color" text={color} type="color" />
        </div>
        {refusal}
        <div class="buttons">
          <button type="button" class="danger leading" onClick={createAssignment(isRemoving, true)}>
            Remove…
          </button>
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          <button type="submit" class="primary">
            Save
          </button>
        </div>
      </form>
    </Dialog>
  );
}
