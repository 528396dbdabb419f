format: 1
threshold: 2.4937565051115884
calibrated_on:
  dof: 3
  successes: 3
  failures: 1
  method: path + entropy + flips + timer
  false_alarms: 0.25
  suites: []
  model: null
  safe_entropy: false
  gripper_open: -1
  episodes: [01d1ac57972b, 75dbfdd4852d, efccb9833079, fe4b00045d4d]
fallback:
  threshold: 2.4937565051115884
  known_tasks: [move thing 0]
  score:
    kind: highest
    scales: [0.007867744444444442, 0.2, 5.0]
    parts:
    - {kind: entropy, window: 60, alpha: 0.9, beta: null}
    - kind: flips
      window: 30
      beta: [1.0, 1.0, 3.0]
    - {kind: timer}
score:
  kind: highest
  scales: [0.13997551457353888, 0.007867744444444442, 0.2, 5.0]
  parts:
  - kind: path
    dof: 3
    weights: [2.450045868550545, 2.450045868550545, 5.553091975160235, 5.553091975160235, 0.6153917274787762, 0.20158105227158785,
      0.1290364541672819]
    tasks:
      move thing 0:
        head_start: 1.5
        paths:
        - !!binary |
          l7CeOTStXjYAAAAAITDmOVRAAjeCPAAAAAAhNKk+h0LVOt89AAAAADI2NUEtQ7E8JD3sNHMyITiE
          QqpBAT1IOE84czIpOQNC+j5cOuSysTlzMjI6
        - !!binary |
          JajAPLKkYjkAAAAAITC5OfBAjzbsPAAAAAAhNFhA20GIPLw8AAAAADI2sUFAQe08ujnsNHMyIThx
          QQM90zq3s084czIpOQ==
        - !!binary |
          EDdqPQA0IjoAAAAAITAZPBdBJDgAPQAAAAAhNLs/jEI6O2c9AAAAADI23UFXQfk8XjnsNHMyITiB
          QUM9pjo6tE84czIpOQ==
  - {kind: entropy, window: 60, alpha: 0.9, beta: null}
  - kind: flips
    window: 30
    beta: [1.0, 1.0, 3.0]
  - {kind: timer}
