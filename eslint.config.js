// For the HTML report's scripts as they are joined in the page.
import js from "@eslint/js";
import stylistic from "@stylistic/eslint-plugin";
import {defineConfig} from "eslint/config";
import globals from "globals";

export default defineConfig([
    js.configs.recommended,
    {ignores: ["user/", "build/*", "!build/page.js"]},
    {
        files: ["build/page.js"],
        // The year of the browsers that docs/views.md asks for.
        languageOptions: {ecmaVersion: 2023, sourceType: "script", globals: globals.browser},
    },
    {
        plugins: {stylistic},
        rules: {
            "eqeqeq": "error",
            "max-lines-per-function": ["error", 60],
            "no-eval": "error",
            "no-shadow": "error",
            "no-var": "error",
            "prefer-const": "error",
            "stylistic/max-len": ["error", 120],
            "stylistic/semi": "error",
        },
    },
]);
