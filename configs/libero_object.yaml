# The paper's settings for libero_object (arXiv 2603.18342, Table A1). It publishes no threshold; find one with:
#   vla-guard calibrate DATA --config libero_object --out guard.yaml
format: 1
score:
  kind: entropy
  window: 62
  alpha: 0.05
  beta: [2.6, 1.0, 1.2, 1.0, 10.0, 7.5, 10.0]
