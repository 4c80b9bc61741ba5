import { type ReactNode, useState } from "react";
import { t } from "../text/language";

/** A chart's figures, for the keyboard, a screen reader or a spreadsheet. */
export function AsTable({ children }: { children: ReactNode }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{t("Table and export")}</summary>
      {isOpen && children}
    </details>
  );
}
