heartbeats: exact
steps:
- at: 0
  action: not-ready
  nodes: [a-1]
- at: 30
  action: recover
  nodes: [a-1]
- at: 42
  action: not-ready
  nodes: [a-1]
- at: 72
  action: recover
  nodes: [a-1]
- at: 85
  action: silence
  nodes: [a-1]
until: 195
