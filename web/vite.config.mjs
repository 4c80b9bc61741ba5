import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";

const server = "http://127.0.0.1:27300";

const zipAssets = {
  name: "zip-assets",
  writeBundle({ dir }, bundle) {
    for (const name of Object.keys(bundle).filter((each) => /\.(js|css)$/.test(each))) {
      writeFileSync(join(dir, `${name}.gz`), gzipSync(readFileSync(join(dir, name))));
    }
  },
};

export default {
  // Relative, so that it also works under a path of a reverse proxy.
  base: "./",
  plugins: [zipAssets],
  server: { proxy: { "/v1": server, "/ui": server } },
  build: {
    outDir: "../src/meterbook/server/api/static",
    emptyOutDir: true,
    // The content security policy allows no data: address.
    assetsInlineLimit: 0,
    chunkSizeWarningLimit: 1200,
    license: { fileName: "assets/licences.txt" },
    rolldownOptions: { checks: { moduleLevelDirective: false } },
  },
};
