# The paper's settings for libero_goal (arXiv 2603.18342, Table A1). It publishes no threshold; find one with:
#   vla-guard calibrate DATA --config libero_goal --out guard.yaml
format: 1
score:
  kind: entropy
  window: 72
  alpha: 0.05
  beta: [1.0, 1.0, 4.6, 1.0, 10.0, 1.0, 10.0]
