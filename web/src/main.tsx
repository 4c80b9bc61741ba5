import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import { queries } from "./api/queries";
import "./styles/theme.css";
import "./styles/controls.css";
import "./styles/layout.css";
import "./styles/figures.css";
import "./styles/print.css";

createRoot(document.getElementById("root") as HTMLElement).render(
  <QueryClientProvider client={queries}>
    <App />
  </QueryClientProvider>,
);
