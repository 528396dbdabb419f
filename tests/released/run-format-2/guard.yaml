format: 2
threshold: 3.5
space:
  names: [pan, lift, jaw]
  absolute: true
  grippers:
    jaw: [100.0, 0.0]
tasks: null
score: {kind: timer}
alternatives: []
complete: true
