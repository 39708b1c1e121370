heartbeats: exact
steps:
- at: 0
  action: not-ready
  nodes: [a-1]
- {at: 30, action: restart-controller}
until: 110
