stages:
  environment-setup:
    cmd: python -m qsweep environment-setup
    params:
      - env
      - agent.use_action_mask
      - evaluate.max_episode_steps
    deps:
      - constraints.txt
      - envs
      - models/exploration.py
      - pipeline/config
      - pipeline/runs/fingerprint.py
      - pipeline/training
      - pipeline/stages/environment_setup.py
    outs:
      - outputs/environment/environment.json

  train:
    cmd: python -m qsweep train
    params:
      - env
      - model
      - agent
      - train
      - evaluate.max_episode_steps
    deps:
      - outputs/environment/environment.json
      - constraints.txt
      - envs
      - models
      - pipeline/artifacts.py
      - pipeline/config
      - pipeline/runs
      - pipeline/training
      - pipeline/stages/train.py
      - qsweep/portable.py
    outs:
      - outputs/train

  evaluate:
    cmd: python -m qsweep evaluate
    params:
      - env
      - evaluate
    deps:
      - outputs/train
      - envs
      - models
      - pipeline/training
      - pipeline/analysis/plots.py
      - pipeline/analysis/routes.py
      - pipeline/analysis/statistics.py
      - pipeline/stages/evaluate.py
    outs:
      - outputs/evaluate

  render-rollouts:
    cmd: python -m qsweep render-rollouts
    params:
      - env
      - evaluate.max_episode_steps
      - render
    deps:
      - outputs/train
      - envs
      - models
      - pipeline/training
      - pipeline/rendering
      - pipeline/stages/render.py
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
