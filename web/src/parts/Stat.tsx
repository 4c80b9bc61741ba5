import type { ReactNode } from "react";
import { t } from "../text/language";
import { percent } from "../text/numbers";

interface Props {
  label: string;
  value: ReactNode;
  note?: ReactNode;
  link?: string;
  lead?: boolean;
}

export function Stat({ label, value, note, link, lead }: Props) {
  const Tag = link ? "a" : "div";
  return (
    <Tag className={lead ? "stat lead" : "stat"} href={link}>
      <span className="stat-label">{label}</span>
      <strong className="stat-value">{value}</strong>
      <span className="muted">{note}</span>
    </Tag>
  );
}

interface ChangeProps {
  now: number | bigint | undefined;
  before: number | bigint | undefined;
  shown: string;
}

export function Change({ now, before, shown }: ChangeProps) {
  if (now === undefined || before === undefined) return null;
  if (!before) return t("None the period before");
  const share = Number(now) / Number(before) - 1;
  return (
    <>
      <span className="change">
        {share < 0 ? "↓" : "↑"} {percent(Math.abs(share))}
      </span>{" "}
      {t("from {before}", { before: shown })}
    </>
  );
}
