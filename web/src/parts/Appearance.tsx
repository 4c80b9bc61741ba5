import { choose, usePreferences } from "../state/preferences";
import { t } from "../text/language";

const MOON = "M16.5 11.5a6.5 6.5 0 0 1-8-8 6.75 6.75 0 1 0 8 8Z";
const SUN =
  "M10 7a3 3 0 1 0 0 6 3 3 0 0 0 0-6ZM10 2v1.5M10 16.5V18M2 10h1.5M16.5 10H18" +
  "M4.3 4.3l1.1 1.1M14.6 14.6l1.1 1.1M4.3 15.7l1.1-1.1M14.6 5.4l1.1-1.1";

export function Appearance() {
  const { language, theme } = usePreferences();
  const [other, isDark] = [language === "en" ? "zh-CN" : "en", theme === "dark"] as const;
  return (
    <>
      <button
        type="button"
        className="quiet"
        lang={other}
        onClick={() => choose({ language: other })}
      >
        {other === "en" ? "English" : "中文"}
      </button>
      <button
        type="button"
        className="quiet icon"
        aria-label={isDark ? t("Light theme") : t("Dark theme")}
        onClick={() => choose({ theme: isDark ? "light" : "dark" })}
      >
        <svg viewBox="0 0 20 20" aria-hidden>
          <path d={isDark ? SUN : MOON} />
        </svg>
      </button>
    </>
  );
}
