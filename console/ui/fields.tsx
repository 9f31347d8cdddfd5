import { type InputHTMLAttributes, type ReactNode, useId } from "react";
import { printable } from "./text.tsx";

interface FieldProps extends InputHTMLAttributes<HTMLInputElement> {
  label: string;
  hint?: string;
  /** Makes it a menu of these values, each with its words. */
  choices?: [string, string][];
}

export function Field({ label, hint, choices, ...input }: FieldProps): ReactNode {
  const id = useId();
  const shared = { id, "aria-describedby": hint && `${id}hint` };
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {choices ? (
        <select {...shared} name={input.name} defaultValue={input.defaultValue}>
          <Options choices={choices} />
        </select>
      ) : (
        <input {...shared} autoComplete="off" autoCapitalize="off" spellCheck={false} {...input} />
      )}
      {hint && <small id={`${id}hint`}>{hint}</small>}
    </div>
  );
}

interface MenuProps {
  label: string;
  value: string;
  choices: [string, string][];
  onChange: (value: string) => void;
}

/** For a toolbar, where the choice speaks for itself. */
export function Menu({ label, value, choices, onChange }: MenuProps): ReactNode {
  return (
    <select aria-label={label} value={value} onChange={({ target }) => onChange(target.value)}>
      <Options choices={choices} />
    </select>
  );
}

function Options({ choices }: { choices: [string, string][] }): ReactNode {
  return choices.map(([value, words]) => (
    <option key={value} value={value}>
      {printable(words)}
    </option>
  ));
}
