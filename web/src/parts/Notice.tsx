import { useEffect, useRef } from "react";
import { notify, useNotice } from "../state/notice";
import { t } from "../text/language";

export function Notice() {
  const [notice, box] = [useNotice(), useRef<HTMLParagraphElement>(null)];
  useEffect(() => {
    box.current?.togglePopover(false);
    box.current?.togglePopover(!!notice.text);
  }, [notice, box]);
  return (
    <p
      ref={box}
      className={notice.isProblem ? "notice problem" : "notice"}
      popover="manual"
      role="status"
    >
      {notice.text}
      {notice.isProblem && (
        <button type="button" className="quiet" onClick={() => notify("")}>
          {t("OK")}
        </button>
      )}
    </p>
  );
}
