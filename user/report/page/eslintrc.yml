# For the scripts as they are joined in the page.
env: {browser: true, es6: true}
parserOptions: {ecmaVersion: 2019}
extends: eslint:recommended
rules:
  eqeqeq: error
  max-len: [error, 120]
  max-lines-per-function: [error, 60]
  no-eval: error
  no-shadow: error
  no-var: error
  prefer-const: error
  semi: error
