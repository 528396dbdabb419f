# Fitted to episodes of the official OpenVLA checkpoint for libero_10, recorded by the authors of
# github.com/devashrinaik/OpenVla_testcases. It holds weights and thresholds, and none of their routes.
format: 3
threshold: 32.19651210435803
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
success_peaks: [15.044530136612575, 11.61799308839077, 15.915696214117375, 26.07832167837511, 16.708251529663684,
  18.638250223313584, 23.140634869874855, 30.22868528862892, 11.440540706748632, 27.355446997277134, 16.574231402581134,
  16.579708773279535, 13.267250661709612, 24.616569658955157, 18.099125936548898, 8.938339809828292, 18.03340855538644,
  20.832072635452086, 15.246981743226774, 15.071375894683346, 32.19651207216152, 14.897299926607472, 17.647587045893882,
  20.65983896351695, 23.8260899955483, 28.16007488076121, 18.9633303657124, 16.44553903507007, 16.44542040705211,
  11.657173779892782, 11.692549781384562, 17.408941550895985, 8.575542850062758, 12.460602266785521, 11.539368242437034,
  17.923210729263975, 16.64708649957892]
score:
  kind: deadline
  steps: 501
  level: 32.19651210435803
  endings: {}
  parts:
  - kind: evidence
    weights: {remaining: 6.9, lost_time: 12.31, stall: 12.17, idle: 13.14, jitter: 11.53, regrasp: 1.57, empty_grasp: 28.29}
    limits: {}
    level: 32.19651210435803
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
- threshold: 35.09878877466864
  tasks: null
  success_peaks: [17.743150527902863, 12.831582205620379, 18.54486994914916, 29.920948803168727, 19.496716206408948,
    21.556873700715443, 24.31082494724561, 32.326868147178686, 12.680548607077922, 28.326136583904194, 18.77871404108206,
    19.46628992453983, 15.806264231707544, 22.847744122225908, 21.045890839431255, 9.128765553553565, 17.715721903353675,
    20.726787629828568, 16.121933487689347, 16.45726335932592, 35.098788739569855, 15.93302670595591, 19.64577417211784,
    23.226242239839067, 26.567031289302047, 30.87861148192263, 20.815700160691815, 18.389171124640534, 17.966245341632835,
    11.422971390001141, 11.427148841121358, 17.274215348259904, 8.55526171289641, 14.367102360079308, 12.527720333054608,
    20.90171249523607, 19.663747493138143]
  score:
    kind: deadline
    steps: 501
    level: 35.09878877466864
    endings: {}
    parts:
    - kind: evidence
      weights: {remaining: 5.7, lost_time: 12.39, stall: 12.64, idle: 14.44, jitter: 12.05, regrasp: 2.84}
      limits: {}
      level: 35.09878877466864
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
