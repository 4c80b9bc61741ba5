import { useEffect, useRef } from "react";
import { useNotice } from "../state/notice";
export function Notice() {
  const [text, box] = [useNotice(), useRef<HTMLParagraphElement>(null)];
  useEffect(() => {
    box.current?.togglePopover(false);
    box.current?.togglePopover(!!text);
  }, [text, box]);
  return (
    <p ref={box} className="notice" popover="manual" role="status">
      {text}
    </p>
  );
}
