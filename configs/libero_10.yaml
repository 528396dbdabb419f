# The paper's settings for libero_10 (arXiv 2603.18342, Table A1). It publishes no threshold; find one with:
#   vla-guard calibrate DATA --config libero_10 --out guard.yaml
format: 1
score:
  kind: entropy
  window: 100
  alpha: 0.95
  beta: [1.6, 6.9, 10.0, 1.0, 1.0, 1.0, 10.0]
