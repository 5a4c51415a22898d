// make lint runs ESLint with this from the repository's root, to which the paths are relative.
import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["internal/admin/page/uplot/"] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { files: ["test/**"], languageOptions: { globals: globals.nodeBuiltin } },
  { files: ["internal/admin/page/**"], languageOptions: { globals: { ...globals.browser, uPlot: "readonly" } } },
];
