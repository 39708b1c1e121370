heartbeats: exact
steps:
- at: 0
  action: not-ready
  nodes: [a-1]
- at: 10
  action: silence
  nodes: [a-1]
until: 165
