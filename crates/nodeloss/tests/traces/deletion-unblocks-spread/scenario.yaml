heartbeats: exact
steps:
- at: 0
  action: silence
  nodes: [a-1]
- at: 75
  action: delete-node
  nodes: [a-1]
until: 175
