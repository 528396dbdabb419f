# Fitted to episodes of the official OpenVLA checkpoint for libero_10, recorded by the authors of
# github.com/devashrinaik/OpenVla_testcases. It holds weights and thresholds, and none of their routes.
format: 3
threshold: 30.115677771493267
space:
  names: [x, y, z, roll, pitch, yaw, gripper]
  absolute: false
  grippers:
    gripper: [-1.0, 1.0]
  speeds: [0.4, 0.4, 0.4, 0.15, 0.15, 0.15]
calibrated_on:
  dof: 7
  successes: 37
  failures: 32
  method: evidence, any task
  false_alarms: 0.05
  suites: [libero_10]
  model: null
  entropy_from_safe: false
  date: '2027-01-05'
  chunk_steps: null
  control_rate: null
  signal_sizes: {position: 3, gripper_width: 1}
  profile:
    largest_motion: 0.9341649159496905
    least_opening: 0.23075106003705192
    first_grips:
    - [-1.0, -1.0]
    grips:
    - [-1.0, 1.0]
    largest_state: {gripper_width: 0.0807, position: 1.2034}
  gripper_open: null
  from_demonstrations: false
  episodes: [02783b5be947, 05c9c833eee4, 07b8a6c0bdb7, 08f8f562b416, 0aa656ffae77, 0aecf93e6bfe, 1088c0ccabda, 11035df9ad85,
    12a6b9f50209, 1a39afe60881, 255fd93fb9ac, 2b5f6740c426, 2d7465b25e24, 32071e1b3aad, 32c4bbb299e0, 371fab594419,
    382c0c45c1f7, 3b12f8f923a8, 3f71c1cf3951, 443a711dffa3, 4898cc3cdb6b, 4c4b7a5f8ad3, 5259e163683e, 55ed0d517b2e,
    59b43a76b1c0, 676ae76e5694, 6968d37cebfa, 6d4d6e9f6fec, 70794d6ffbbf, 72273d4d7b94, 729f230f2e8a, 7aeb842cbd8f,
    7bf207acf3dd, 7c5792622260, 7dd292f87681, 89dc09ece9d2, 9414c128bc05, 94aa1ecbde91, 95723ed76fe6, 9bd081730791,
    9e17f241305c, 9e93b17dd50b, a0d76b776c21, a37ca30c335c, a520aaef2660, a6390f67dd0a, a91e4a4ed8fe, aa8927c1ccf8,
    ade6f69eceea, ae0d912f1424, b1adcd62f732, b34271c3a117, b9ea9b3ec61c, ba2cb5bf30d4, beafb6a8c4a5, c502796050d6,
    c90af1e4b4f4, ca6d4f4dac52, cb20160bc34b, cfdd7ec65d26, d5b6a8f3c0c4, df98c3ec2747, e2ab6c1d8954, e40a071b3b97,
    eb31458af1d7, ed43591b23db, eec041c5aca7, f2018f165183, fed0904559ca]
tasks: null
success_peaks: [13.340769660049759, 10.278273831441352, 14.022629450328507, 22.13205694144188, 14.394723806532934,
  17.08675595684973, 20.335582008489055, 28.62608926602059, 9.650054685829698, 25.096302288638633, 15.102626055738245,
  14.653884383108014, 11.557128027483808, 23.282334572334143, 16.56996954628226, 6.995512405069152, 15.309551207102972,
  18.101246485892222, 13.462122001957528, 12.771832134256067, 30.11567774137759, 12.709283679444034, 15.48108723242357,
  19.42442923831626, 22.42396573725425, 25.989912616111344, 16.484730550118993, 14.059661286798152, 14.00334069626094,
  9.294301335250234, 8.941254870764748, 15.010203782711288, 6.344278616049813, 10.966574880654449, 9.686087086605216,
  16.951730472116438, 15.822700576070643]
score:
  kind: deadline
  steps: 501
  level: 30.115677771493267
  endings: {}
  parts:
  - kind: evidence
    weights: {remaining: 4.26, lost_time: 11.78, stall: 9.79, idle: 13.46, jitter: 9.03, regrasp: 1.73, empty_grasp: 29.64}
    limits: {}
    level: 30.115677771493267
    norms:
      dof: 7
      travel_axes: [0, 1, 2]
      gripper_axes: [6]
      grip_ranges:
      - [-1.0, 1.0]
      state: null
      steps: 283.0
      command: 0.44829845333643276
      change: 0.11325205046605205
      speed: 0.44829845333643276
      empty_widths: [0.002814]
      entropy: null
      state_axes: null
      jaws: null
      servos: null
    routes: {}
alternatives:
- threshold: 36.214849640661576
  tasks: null
  success_peaks: [16.857252749961113, 10.512992064708346, 16.884924636305314, 27.651697917778456, 18.47587178794926,
    19.68413950104208, 22.98099239132597, 33.965177501126554, 10.716282621634258, 26.318818125846093, 17.152808558678544,
    17.964146402887557, 14.508862593697222, 23.062003843668542, 21.912469268917135, 7.294379227275279, 16.404135807012967,
    17.247363912723017, 15.904805824448847, 13.417551141545985, 36.21484960444673, 13.34455467028527, 17.6829066435438,
    21.725072057556332, 25.385737012383657, 29.699034102839253, 18.63053673793513, 15.007551226446129, 15.72173396589108,
    8.603455683435818, 9.740375093734475, 12.704213617445072, 6.186627674554595, 12.516733689519501, 10.196194039218655,
    20.911353220021777, 20.091330902665135]
  score:
    kind: deadline
    steps: 501
    level: 36.214849640661576
    endings: {}
    parts:
    - kind: evidence
      weights: {lost_time: 11.71, stall: 18.27, idle: 11.4, jitter: 8.43, regrasp: 3.24}
      limits: {}
      level: 36.214849640661576
      norms:
        dof: 7
        travel_axes: [0, 1, 2]
        gripper_axes: [6]
        grip_ranges:
        - [-1.0, 1.0]
        state: null
        steps: 283.0
        command: 0.44829845333643276
        change: 0.11325205046605205
        speed: 0.44829845333643276
        empty_widths: []
        entropy: null
        state_axes: null
        jaws: null
        servos: null
      routes: {}
complete: true
