stages:
  # This stage writes all that each later one depends on into outputs/stage-inputs: its params with
  # their defaults filled in, the libraries' versions, and digests of the code that it runs.
  environment-setup:
    cmd: python -m qsweep environment-setup
    params:
      - params.yaml:
    deps:
      - constraints.txt
      - envs
      - models
      - pipeline
      - qsweep/compiler.py
      - qsweep/objectives.py
      - qsweep/observation.py
      - qsweep/portable.py
      - qsweep/version.py
    outs:
      - outputs/environment
      - outputs/stage-inputs

  train:
    cmd: python -m qsweep train
    deps:
      - outputs/stage-inputs/train.json
      - outputs/environment/environment.json
    outs:
      - outputs/train

  evaluate:
    cmd: python -m qsweep evaluate
    deps:
      - outputs/stage-inputs/evaluate.json
      - outputs/train
    outs:
      - outputs/evaluate

  render-rollouts:
    cmd: python -m qsweep render-rollouts
    deps:
      - outputs/stage-inputs/render-rollouts.json
      - outputs/train
    outs:
      - outputs/rollouts

metrics:
  - outputs/evaluate/metrics.json

plots:
  - outputs/evaluate/learning-curve.csv:
      x: step
      y: return
      title: Return while learning (IQM over seeds)
  - outputs/evaluate/learning-curve.png
