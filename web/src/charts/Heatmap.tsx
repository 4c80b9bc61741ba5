import { AsTable } from "../parts/AsTable";
import { Table } from "../parts/Table";
import { t } from "../text/language";
import { addDays, when } from "../text/time";
import { type Figure, figureText, type Unit } from "../text/units";

export interface Square {
  weekday: number;
  column: number;
  name: string;
  figure: Figure;
  link?: string;
}

interface Props {
  label: string;
  squares: Square[];
  /** One for each column; most are empty. */
  headings: string[];
  unit: Unit;
}

const SHADES = [0, 1, 2, 3, 4];

export function weekdayName(weekday: number) {
  return when(addDays("2024-01-01", weekday), "weekday");
}

/** Where a year does not fit, its latest days are the ones in view. */
function showTheEnd(scroller: HTMLElement | null) {
  scroller?.scrollTo({ left: scroller.scrollWidth });
}

/** Seven rows, Monday first. */
export function Heatmap({ label, squares, headings, unit }: Props) {
  const most = Math.max(1, ...squares.map((square) => Number(square.figure)));
  const shadeOf = ({ figure }: Square) =>
    Math.ceil(4 * Math.sqrt(Math.max(0, Number(figure)) / most));
  const gridTemplateColumns = `auto repeat(${headings.length}, minmax(9px, 1fr))`;
  return (
    <>
      {/* biome-ignore lint/a11y: what scrolls must be reachable by keyboard */}
      <div ref={showTheEnd} className="scroller" tabIndex={0} role="group" aria-label={label}>
        <div className="heatmap" style={{ gridTemplateColumns }} aria-hidden>
          {headings.map((heading, column) => (
            <small key={column} className="heading" style={{ gridArea: `1 / ${column + 2}` }}>
              {heading}
            </small>
          ))}
          {[0, 1, 2, 3, 4, 5, 6].map((weekday) => (
            <small key={weekday} style={{ gridArea: `${weekday + 2} / 1` }}>
              {weekdayName(weekday)}
            </small>
          ))}
          {squares.map((square) => (
            // biome-ignore lint/a11y/useAnchorContent: the table below has the same links
            <a
              key={square.name}
              tabIndex={-1}
              href={square.link}
              className={`shade-${shadeOf(square)}`}
              title={`${square.name}: ${figureText(square.figure, unit)}`}
              style={{ gridArea: `${square.weekday + 2} / ${square.column + 2}` }}
            />
          ))}
        </div>
      </div>
      <p className="shades muted">
        {t("None")}
        {SHADES.map((shade) => (
          <i key={shade} className={`shade-${shade}`} />
        ))}
        {figureText(unit === "money" ? BigInt(most) : most, unit)}
      </p>
      <AsTable>
        <Table
          label={label}
          rows={squares}
          link={(square) => square.link}
          csv="activity"
          sortable
          columns={[
            { title: t("Time"), value: (square) => square.name },
            { title: t("Total"), value: (square) => square.figure, numeric: true },
          ]}
        />
      </AsTable>
    </>
  );
}
