/** The browser's own dialog, which holds the focus, closes on Escape and gives the focus back. */
import { type ReactNode, useId, useLayoutEffect, useRef, useState } from "react";
import { createPortal } from "react-dom";
import { messageOf } from "../api/client.ts";
import { Button, type ButtonProps } from "./button.tsx";
import { Notice } from "./states.tsx";
import { Text } from "./text.tsx";

interface DialogProps {
  title: string;
  isWide?: boolean;
  onClose: () => void;
  children: ReactNode;
}

export function Dialog({ title, isWide, onClose, children }: DialogProps): ReactNode {
  const ref = useRef<HTMLDialogElement>(null);
  const id = useId();
  useLayoutEffect(() => {
    const dialog = ref.current!;
    dialog.showModal();
    return () => dialog.close();
  }, []);
  // `close` comes a frame after Escape, and would shut a dialog that was opened again meanwhile. `cancel` comes at once.
  return createPortal(
    <dialog
      ref={ref}
      className={isWide ? "wide" : undefined}
      aria-labelledby={id}
      onCancel={({ target }) => target === ref.current && onClose()}
      onClose={onClose}
    >
      <h2 id={id}>
        <Text>{title}</Text>
      </h2>
      {children}
      <span className="corner">
        <Button label="Close" icon="close" look="icon" onPress={onClose} />
      </span>
    </dialog>,
    document.body,
  );
}

export type Values = Record<string, string>;

interface FormProps {
  /** The words on the button that sends it. */
  verb: string;
  isDestructive?: boolean;
  onSubmit: (values: Values) => Promise<unknown>;
  onCancel?: () => void;
  children: ReactNode;
}

/** What was typed stays when the server refuses it. */
export function Form({ verb, isDestructive, onSubmit, onCancel, children }: FormProps): ReactNode {
  const [{ isBusy, failure }, setState] = useState<{ isBusy?: boolean; failure?: string }>({});
  function submit(form: HTMLFormElement): void {
    setState({ isBusy: true });
    onSubmit(Object.fromEntries(new FormData(form)) as Values).then(
      () => setState({}),
      (error: unknown) => setState({ failure: messageOf(error) }),
    );
  }
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        if (!isBusy) submit(event.currentTarget);
      }}
    >
      {children}
      {failure && <Notice tone="bad">{failure}</Notice>}
      <div className="actions">
        {onCancel && <Button label="Cancel" onPress={onCancel} />}
        <button className={`button ${isDestructive ? "destructive" : "primary"}-look`} aria-disabled={isBusy}>
          {verb}
        </button>
      </div>
    </form>
  );
}

interface AskProps extends ButtonProps, Omit<FormProps, "verb" | "onSubmit" | "onCancel"> {
  title: string;
  verb?: string;
  /** What it resolves to, if anything, is shown in place of the form. */
  onSubmit: (values: Values) => Promise<ReactNode | void>;
}

/** A button that asks for details, or for confirmation, before it acts. */
export function Ask({ title, verb, isDestructive, onSubmit, children, ...button }: AskProps): ReactNode {
  const [open, setOpen] = useState<{ outcome?: ReactNode }>();
  const close = (): void => setOpen(undefined);
  async function submit(values: Values): Promise<void> {
    const outcome = await onSubmit(values);
    setOpen(outcome ? { outcome } : undefined);
  }
  return (
    <>
      <Button {...button} onPress={() => setOpen({})} />
      {open && (
        <Dialog key={open.outcome ? "outcome" : "form"} title={title} onClose={close}>
          {open.outcome ?? (
            <Form
              verb={verb ?? button.label}
              isDestructive={isDestructive}
              onSubmit={submit}
              onCancel={close}
            >
              {children}
            </Form>
          )}
        </Dialog>
      )}
    </>
  );
}
