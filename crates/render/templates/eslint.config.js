import js from "@eslint/js";

// tsc knows the browser's names, and so finds the undefined ones.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
