format: 1
threshold: 1.2000000012000003
calibrated_on:
  dof: 3
  successes: 12
  failures: 4
  method: path + flips + timer
  false_alarms: 0.2
  suites: []
  model: null
  safe_entropy: false
  gripper_open: -1
  episodes: [003f04e41a71, 073861b2fcef, 34c5a42844f9, 3906e0943324, 444e6b8768e2, 64de4dbd52a5, 680d1e2a043b, 6f430e15310b,
    862aa2236e0e, 8eeecaf4ffb6, 97e1d65a8d9b, b0a257d2c1d6, c82fcdaf2870, e1c5ee6e0cd2, f5e1094f50be, f880c53041c4]
fallback:
  threshold: 1.2150000012150004
  known_tasks: [move thing 0, move thing 1]
  score:
    kind: highest
    scales: [0.16666666666666666, 13.5]
    parts:
    - kind: flips
      window: 30
      beta: [1.0, 1.0, 3.0]
    - {kind: timer}
score:
  kind: highest
  scales: [0.08915616125328445, 0.16666666666666666, 13.5]
  parts:
  - kind: path
    dof: 3
    weights: [0.8323911315812714, 0.8323911315812714, 2.401027230939734, 2.401027230939734, 0.357593349976348, 0.2007453414586648,
      0.05045104963976819]
    tasks:
      move thing 0:
        head_start: 3.5999999999999996
        paths:
        - !!binary |
          ri1gNBksUDIAAAAAdSpQNOw4tDFPNgAAAAB1Lpc26DyRM+Q5AAAAANgwYjksPtk1PzoAAAAAdTIm
          POQ/SzgqOwAAAAAJNLQ9UEB3OW46AAAAANg0JEDqQNI7jzoAAAAApzW3QPpAhTsaObkxbTJ1Nm1B
          3ECwO/s2AjVtMkQ3OkK5QAk8cTSeNm0yCTiSQjhADDukJtM3bTJxOMNC5T7WOSK0XThtMtg4m0Kw
          Pdw3lba0OG0yPzkaQkk89zF9uPU4bTKnOXpBnjlzrX+5JjltMg46
        - !!binary |
          0TFeNTEwvTMAAAAAdSpdN/I5yTSbNwAAAAB1Lvs5JT3nNvw5AAAAANgwmDzPPuc45DoAAAAAdTIJ
          Pns/wTkiOrkxbTIJNIw/cD9/Oos4AjVtMtg0UEA8Pm06sDKeNm0ypzV7QAc9Tzneq9M3bTJ1NkJA
          ZjuuNpG0XThtMkQ3
        - !!binary |
          oaF1Ng+gqDQAAAAAdSrmK6o68yk5OAAAAAB1Lto1wzwRNDs5AAAAANgwBzlgPhQ2PzoAAAAAdTLp
          O1w/XDgbOgAAAAAJNGw9LEBjOf85AAAAANg0az9/QOo6bjm5MW0ypzVbQKxADTuVOAI1bTJ1NgBB
          bUAlO3g1njZtMkQ3X0EeQHA6nzDTN20yCTiSQRc/ZjlHrl04bTJxOJtBzj0mOOG0tDhtMtg4WUF4
          PL40hLf1OG0yPzmwQJ06FqR+uCY5bTKnOQ==
        - !!binary |
          DqcCOBalyDUAAAAAdSqGLz46vy2ONwAAAAB1LiM1LDzZMlk4AAAAANgw3DnxPVA30TkAAAAAdTLd
          PGU+iDkDOQAAAAAJNGs+6j5kOoM4uTFtMtg0zz9SPs06DjUCNW0ypzVBQOM8GzqJpZ42bTJ1NidA
          mzlJOEa20zdtMkQ3cj/qMugzJrldOG0yCTg=
        - !!binary |
          OC4nNnwscDQAAAAAdSoKM4I6hDAkOAAAAAB1Lpo42DzLNWU5AAAAANgwsDt3PmY4YjoAAAAAdTK1
          PbQ+/TkjOQAAAAAJNE8/8D7MOjE4uTFtMtg0ekDQPnk77DUCNW0ypzXVQHs9oTrOKJ42bTJ1NgtB
          RzuVOd600zdtMkQ3mkCFONM1obddOG0yCTg=
        - !!binary |
          5KbONfikMDQAAAAAdSohME46RC4GOAAAAAB1LnA1Oj03MwM6AAAAANgwJzl2Pjc2SToAAAAAdTIh
          PBVAkjgtOwAAAAAJNAA+5kAgOrs7AAAAANg0wD9OQR87+Tq5MW0ypzWwQGxBrjuROQI1bTJ1Nj5B
          dkFdO0o4njZtMkQ36EExQXE74zTTN20yCTgeQslALzpBLV04bTJxOHVC5j+eOa6ztDhtMtg4bEKQ
          Ph44u7b1OG0yPzkmQgY9lTS/uCY5bTKnOQ==
      move thing 1:
        head_start: 4.05
        paths:
        - !!binary |
          aTjmNF02ETMAAAAAdSqrPEA48Dk+NQAAAAB1Ljk+gTmxOr41AAAAANgwfD8JO9c6hDYAAAAAdTJG
          QMU5qjofMgAAAAAJNK9A+TgvOpksAAAAANg0AEEzNos5Xa+5MW0ypzU+Qagu3TintAI1bTJ1NkFB
          KLRbN7C3njZtMkQ3z0CPuOwxq7jTN20yCTgtQJ68wq3gul04bTJxOKY+473+tf26tDhtMtg4yz0b
          v/a2/7r1OG0yPzlzO3jAmLnluyY5bTKnOQ==
        - !!binary |
          TjQ7NTUyizMAAAAAdSqPObw5PTdUNwAAAAB1Ll88VzsDOdA3AAAAANgwCj7WPCo6nDgAAAAAdTKs
          Pzg9+zoDOAAAAAAJNJVAjzxiOx00AAAAANg020BIPFQ6kjAAAAAApzVdQWg6NzqarbkxbTJ1Nn5B
          njgHOUGzAjVtMkQ36ECHMCw0wLeeNm0yCTiLQHCyFSziuNM3bTJxOAtA7rk+sMe6XThtMtg4Lz+p
          vC+0h7u0OG0yPzmUPXi+xrchvPU4bTKnOU889b++uCu8JjltMg46sjg+wGO6A7tLOW0ydTo=
        - !!binary |
          yzZEN+Y0PTUAAAAAdSpxOTU6oDalNwAAAAB1Lkc8Qjy7OIg4AAAAANgw6T06Pec5zDgAAAAAdTKM
          P6g9yjo3OAAAAAAJNGdAvz3mOpY2AAAAANg0vUAePSc6PDIAAAAApzXfQJ47/Ti5rbkxbTJ1NuVA
          +zegN062AjVtMkQ37ECVK+I15rieNm0yCTi8QPq0ojLQudM3bTJxOBVAPbkWrVe6XThtMtg4fT7J
          u8q1l7q0OG0yPzkhPU+8IriLufU4bTKnOW06zrzcueC4JjltMg46
        - !!binary |
          2TRDN/4yPDUAAAAAdSrlObk6oDcyOAAAAAB1Lp88ODtGOQI3AAAAANgw8j0+O905STUAAAAAdTIQ
          P2w6AzqQMQAAAAAJNJk/aDZIORyxuTFtMtg0ST9FKwU34bUCNW0ypzVcPhu4MjF+uZ42bTJ1Ns08
          Y7wcsXy70zdtMkQ3aDu6vRS1jbtdOG0yCTg=
        - !!binary |
          uTZRNdk0qzMAAAAAdSr2OQk5YzdONgAAAAB1LmY8rjvROEU4AAAAANgwTT61O1s6cjYAAAAAdTIg
          Pww79DnFMwAAAAAJNOU/EDmTOY0auTFtMtg0EkAvNog4nLECNW0ypzWnP5KhZzWwtp42bTJ1Nnc+
          MLjzKHe50zdtMkQ3nDyWu+K0jbpdOG0yCTgFOhC9JLi+urQ4bTJxOA==
        - !!binary |
          9jWINkw0tjQAAAAAdSowOm062TcMOAAAAAB1LiQ9hjrlOTU2AAAAANgw0T6HO9Y6GzYAAAAAdTIh
          QHE7NTt1NAAAAAAJNElAFTrbOYctAAAAANg0tUB4N5w5tLC5MW0ypzWOQJIsijdTtgI1bTJ1NgxA
          6LRvMY64njZtMkQ3uD5gu6+v97rTN20yCThIPWu9l7W5u104bTJxOE88vb7/trG7tDhtMtg4TDge
          v725Ubr1OG0yPzk=
  - kind: flips
    window: 30
    beta: [1.0, 1.0, 3.0]
  - {kind: timer}
