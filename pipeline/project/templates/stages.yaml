stages:
  # This stage writes all that each later one depends on into outputs/stage-inputs: its params, the
  # packages' versions, and digests of its code and of the data that it read. Each stage brings its
  # own file up to date as it ends, so that folder is no stage's output.
  environment-setup:
    cmd: python -m qsweep environment-setup
    # DVC cannot see an upgrade of qsweep, or which of your files a run uses.
    always_changed: true
    params:
      - params.yaml:
    outs:
      - outputs/environment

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
