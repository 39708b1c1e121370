# Format 1 of .nodeloss.yaml, frozen: every later release must read it the same way.
version: 1
fail-on: error
max-recovery: 10m
ignore:
- no-budget
- rule: single-replica
  objects: [dev/*, prod/cache]
