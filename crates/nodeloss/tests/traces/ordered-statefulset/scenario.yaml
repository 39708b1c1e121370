heartbeats: exact
steps:
- at: 0
  action: silence
  nodes: [a-1, a-2]
- at: 90
  action: out-of-service
  nodes: [a-2]
until: 130
