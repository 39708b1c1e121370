heartbeats: exact
steps:
- at: 0
  action: silence
  nodes: [a-1]
- at: 65
  action: not-ready
  nodes: [a-1]
until: 115
