# Fitted to episodes of the official OpenVLA checkpoint for libero_10, recorded by the authors of
# github.com/devashrinaik/OpenVla_testcases. It holds weights and thresholds, and none of their routes.
format: 2
threshold: 30.653651493452415
space:
  names: [x, y, z, roll, pitch, yaw, gripper]
  absolute: false
  grippers:
    gripper: [-1.0, 1.0]
  assumed: true
calibrated_on:
  dof: 7
  successes: 37
  failures: 32
  method: evidence, any task
  false_alarms: 0.05
  suites: [libero_10]
  model: null
  entropy_from_safe: false
  date: '2027-01-04'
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
success_peaks: [14.084786614165695, 10.843708344792208, 14.92435386086213, 24.45669125226681, 15.648886258423332,
  17.582411772322402, 21.93807798274614, 28.979297473997818, 10.7055693378022, 26.2121410834447, 15.655889769039245,
  15.528773966757278, 12.322479633079308, 23.531534430022944, 17.03424467437507, 8.205709908777914, 16.970321457914697,
  19.68929950044234, 14.461003925552815, 14.033134040584635, 30.653651462798763, 13.92481010582335, 16.504504804185213,
  19.60895140177626, 22.683594779186162, 26.7157905670177, 17.78564621789458, 15.293539839507774, 15.432304357538356,
  10.85438015135563, 10.807644635161905, 16.434815142818188, 7.796780901235115, 11.540645276809032, 10.710597009372814,
  16.94629417107469, 15.713745627821762]
score:
  kind: deadline
  steps: 501
  level: 30.653651493452415
  parts:
  - kind: evidence
    weights: {remaining: 6.16, lost_time: 11.95, stall: 11.73, idle: 12.74, jitter: 11.0, regrasp: 1.39, empty_grasp: 27.84}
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
    routes: {}
alternatives:
- threshold: 34.36516488476747
  tasks: null
  success_peaks: [17.32584975651031, 12.5623277955536, 18.154242834385947, 29.272666863583996, 19.054063289847207,
    21.20205200661258, 23.78882797236499, 31.720424847768335, 12.390827927086024, 27.858022960200472, 18.446504100402947,
    19.04191235167478, 15.400643134153352, 22.338650722569653, 20.48155118521658, 8.793654230910201, 17.38206938459662,
    20.379726167764847, 15.729610560204588, 16.058902359725195, 34.36516485040231, 15.5375233487127, 19.164833597542152,
    22.898420851735068, 26.19718562732454, 30.336455438738852, 20.329941103349288, 17.975534721618292, 17.49208890484408,
    11.127176070581408, 11.07569141626162, 16.97848445428582, 8.193102754883963, 13.991173884624532, 12.192930751799747,
    20.41830173687016, 19.203379979661076]
  score:
    kind: deadline
    steps: 501
    level: 34.36516488476747
    parts:
    - kind: evidence
      weights: {remaining: 5.4, lost_time: 12.17, stall: 12.18, idle: 14.62, jitter: 11.99, regrasp: 2.77}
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
      routes: {}
complete: true
