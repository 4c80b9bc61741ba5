import { type ReactNode, useEffect, useId, useRef, useState } from "react";
import { createPortal } from "react-dom";
import { useViewer } from "../state/viewer";
import { t } from "../text/language";
import { Form } from "./Form";

interface Props {
  title: string;
  close: () => void;
  children: ReactNode;
  wide?: boolean;
  /** What a message about its form is about. */
  subject?: string;
}

export function Dialog({ title, close, children, wide, subject }: Props) {
  const [id, dialog] = [useId(), useRef<HTMLDialogElement>(null)];
  useEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    dialog.current?.querySelector<HTMLElement>("input:not([readonly]), select")?.focus();
    return () => {
      // The opener can go with the next answer, as its row does once it is resolved.
      const around = opener?.closest<HTMLElement>("dialog, main");
      setTimeout(() => opener?.focus());
      setTimeout(() => document.activeElement === document.body && around?.focus(), 500);
    };
  }, [dialog]);
  function closeByHand() {
    if (dialog.current) dialog.current.dataset.closedByHand = "true";
    close();
  }
  return createPortal(
    // biome-ignore lint/a11y/useKeyWithClickEvents: it only keeps a click from the row beneath
    <dialog
      ref={dialog}
      className={wide ? "drawer" : undefined}
      aria-labelledby={id}
      data-subject={subject}
      onClose={(event) => event.target === dialog.current && closeByHand()}
      onClick={(event) => event.stopPropagation()}
    >
      <div className="card-head">
        <h2 id={id}>{title}</h2>
        <button type="button" className="quiet icon" aria-label={t("Close")} onClick={closeByHand}>
          ✕
        </button>
      </div>
      {children}
    </dialog>,
    document.body,
  );
}

interface OpenerProps {
  label: string;
  title?: string;
  kind?: "primary" | "quiet";
  /** Set if it changes nothing. A viewer is offered no other. */
  readOnly?: boolean;
  children: (close: () => void) => ReactNode;
}

/** A dialog keeps the content that it opened with, even if a refresh moves the rows beneath. */
export function Opener({ label, title, kind, readOnly, children }: OpenerProps) {
  const [open, setOpen] = useState<{ subject?: string; content: ReactNode }>();
  const close = () => setOpen(undefined);
  if (useViewer().role === "viewer" && !readOnly) return null;
  return (
    <>
      <button
        type="button"
        className={kind}
        onClick={() => setOpen({ subject: title, content: children(close) })}
      >
        {label}
      </button>
      {open && (
        <Dialog title={open.subject ?? label} subject={open.subject} close={close}>
          {open.content}
        </Dialog>
      )}
    </>
  );
}

interface ConfirmProps {
  label: string;
  title: string;
  submit: string;
  action: () => Promise<unknown>;
  children: string;
}

export function Confirm({ label, title, children, ...form }: ConfirmProps) {
  return (
    <Opener label={label} title={title} kind="quiet">
      {(close) => (
        <Form {...form} done={close}>
          <p>{children}</p>
        </Form>
      )}
    </Opener>
  );
}
