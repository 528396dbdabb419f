format: 1
threshold: 0.6947790612881357
calibrated_on:
  dof: 3
  successes: 12
  failures: 4
  method: paper
  false_alarms: null
  suites: []
  model: null
  safe_entropy: false
  gripper_open: -1
  episodes: [003f04e41a71, 073861b2fcef, 34c5a42844f9, 3906e0943324, 444e6b8768e2, 64de4dbd52a5, 680d1e2a043b, 6f430e15310b,
    862aa2236e0e, 8eeecaf4ffb6, 97e1d65a8d9b, b0a257d2c1d6, c82fcdaf2870, e1c5ee6e0cd2, f5e1094f50be, f880c53041c4]
score:
  kind: entropy
  window: 59
  alpha: 0.694
  beta: [6.425, 5.904, 4.813]
