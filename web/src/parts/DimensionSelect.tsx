import type { Dimension } from "../state/dimensions";
import { dimensionName } from "../state/dimensions";
import { useDimensions } from "../state/tags";
import { t } from "../text/language";

interface Props<Value> {
  label: string;
  state: readonly [Value, (value: Value) => void];
  /** Set if "none" can be chosen. */
  optional?: boolean;
  among?: Dimension[];
}

export function DimensionSelect<Value extends Dimension | "none">({
  label,
  state: [value, set],
  optional,
  among,
}: Props<Value>) {
  const offered = new Set<Dimension | "none">([
    ...(optional ? ["none" as const] : []),
    ...useDimensions(among),
    value,
  ]);
  return (
    <label className="inline">
      <span className="muted">{label}</span>
      <select
        aria-label={label}
        value={value}
        onChange={(event) => set(event.target.value as Value)}
      >
        {[...offered].map((name) => (
          <option key={name} value={name}>
            {name === "none" ? t("Nothing") : dimensionName(name)}
          </option>
        ))}
      </select>
    </label>
  );
}
