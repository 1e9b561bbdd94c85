/** The small controls that the panels share. */

import type { Signal } from "@preact/signals";
import type { LucideIcon } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";

interface IconButtonProps {
  icon: LucideIcon;
  /** The accessible name, and the tooltip unless there is a `hint`. */
  label: string;
  hint?: string;
  isPressed?: boolean;
  isDisabled?: boolean;
  onClick: (event: MouseEvent) => unknown;
  children?: ComponentChildren;
}

export function IconButton({ icon: Icon, label, hint, isPressed, isDisabled, onClick, children }: IconButtonProps) {
  return (
    <button
      type="button"
      class="icon-button"
      aria-label={label}
      aria-pressed={isPressed}
      title={hint ?? label}
      disabled={isDisabled}
      onClick={onClick}
    >
      <Icon size={16} aria-hidden="true" />
      {children}
    </button>
  );
}

interface SliderProps {
  label: string;
  value: number;
  range: readonly [number, number];
  /** The value as text. */
  text: string;
  isLogarithmic?: boolean;
  onChange: (value: number) => void;
}

const SLIDER_STEP_COUNT = 200;

export function Slider({ label, value, range, text, isLogarithmic, onChange }: SliderProps) {
  const [encode, decode] = isLogarithmic ? [Math.log, Math.exp] : [Number, Number];
  const low = encode(range[0]);
  const step = (encode(range[1]) - low) / SLIDER_STEP_COUNT;
  return (
    <label class="slider">
      <span>{label}</span>
      <input
        type="range"
        aria-label={label}
        aria-valuetext={text}
        max={SLIDER_STEP_COUNT}
        value={Math.round((encode(value) - low) / step)}
        onInput={({ currentTarget: { valueAsNumber } }) =>
          onChange(valueAsNumber === SLIDER_STEP_COUNT ? range[1] : decode(low + valueAsNumber * step))
        }
      />
      <output>{text}</output>
    </label>
  );
}

/** Return a function that assigns its argument to `target`. */
export function createSetter<Value>(target: Signal<Value>): (value: Value) => void {
  return (value) => {
    target.value = value;
  };
}

/** Return a function that assigns `value` to `target`. */
export function createAssignment<Value>(target: Signal<Value>, value: NoInfer<Value>): () => void {
  return () => createSetter(target)(value);
}

interface CheckboxProps {
  isChecked: boolean;
  hint?: string;
  onChange: (isChecked: boolean) => unknown;
  children: ComponentChildren;
}

export function Checkbox({ isChecked, hint, onChange, children }: CheckboxProps) {
  return (
    <label class="checkbox" title={hint}>
      <input
        type="checkbox"
        checked={isChecked}
        onChange={({ currentTarget }) => {
          const value = currentTarget.checked;
          // The box follows the state, which may be the server's, and so changes only once that has.
          currentTarget.checked = isChecked;
          onChange(value);
        }}
      />
      {children}
    </label>
  );
}

export function Swatch({ color }: { color: string }) {
  return <span class="swatch" style={{ background: color }} />;
}

export function Dialog({
  title,
  onClose,
  children,
}: {
  title: string;
  onClose?: () => void;
  children: ComponentChildren;
}) {
  const reference = useRef<HTMLDialogElement>(null);
  useEffect(() => reference.current?.showModal(), []);
  return (
    <dialog
      ref={reference}
      aria-label={title}
      onClose={onClose}
      onCancel={(event) => onClose || event.preventDefault()}
    >
      <h2>{title}</h2>
      {children}
    </dialog>
  );
}
