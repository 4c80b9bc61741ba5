import { go, linkTo, useLocation } from "../../state/location";
import { t } from "../../text/language";
import { addDays, dateAt, isDate } from "../../text/time";

/** The month in the address. Until one is chosen, it is so many months before this one. */
export function useMonth(monthsAgo: 0 | 1) {
  const [asked, today] = [useLocation().params.get("month"), dateAt(Date.now())];
  const usual = addDays(`${today.slice(0, 7)}-01`, -monthsAgo).slice(0, 7);
  return asked && isDate(`${asked}-01`) ? asked : usual;
}

export function MonthSteps({ month }: { month: string }) {
  const step = (days: number) => go(linkTo({ month: addDays(`${month}-01`, days).slice(0, 7) }));
  return (
    <>
      <button
        type="button"
        className="icon"
        aria-label={t("The month before")}
        onClick={() => step(-1)}
      >
        ‹
      </button>
      <button
        type="button"
        className="icon"
        aria-label={t("The month after")}
        disabled={month >= dateAt(Date.now()).slice(0, 7)}
        onClick={() => step(31)}
      >
        ›
      </button>
    </>
  );
}
