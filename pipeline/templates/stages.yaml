stages:
  environment-setup:
    cmd: python -m qsweep environment-setup
    # It fingerprints qsweep, its libraries and your own environment or torso. The stages after it
    # run again only when that fingerprint, or their params, change.
    always_changed: true
    params:
      - env
      - agent.use_action_mask
      - evaluate.max_episode_steps
    outs:
      - outputs/environment

  train:
    cmd: python -m qsweep train
    params:
      - env
      - model
      - agent
      - train
      - evaluate.max_episode_steps
    deps:
      - outputs/environment
    outs:
      - outputs/train

  evaluate:
    cmd: python -m qsweep evaluate
    params:
      - env
      - evaluate
    deps:
      - outputs/environment
      - outputs/train
    outs:
      - outputs/evaluate

  render-rollouts:
    cmd: python -m qsweep render-rollouts
    params:
      - env
      - evaluate.max_episode_steps
      - render
    deps:
      - outputs/environment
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
