# The paper's settings for libero_spatial (arXiv 2603.18342, Table A1). It publishes no threshold; find one with:
#   vla-guard calibrate DATA --config libero_spatial --out guard.yaml
format: 1
score:
  kind: entropy
  window: 93
  alpha: 0.95
  beta: [1.0, 2.6, 10.0, 1.0, 1.0, 1.0, 10.0]
