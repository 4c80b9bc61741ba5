import { percent } from "../text/numbers";

export function Gauge({ share }: { share: number | null }) {
  return (
    <span className="gauge">
      {share !== null && (
        <span className="minor">
          <i
            className={share >= 0.8 ? "high" : undefined}
            style={{ width: `${Math.min(100, 100 * share)}%` }}
          />
        </span>
      )}
      {percent(share)}
    </span>
  );
}
