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
      - pipeline/config
      - pipeline/training
      - pipeline/stages/train.py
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
      - pipeline/analysis/statistics.py
      - pipeline/stages/evaluate.py
      - pipeline/stages/routes.py
      - pipeline/stages/trained.py
    outs:
      - outputs/evaluate

  render-rollouts:
    cmd: python -m qsweep render-rollouts
    params:
      - env
      - render
      - evaluate.max_episode_steps
    deps:
      - outputs/train
      - envs
      - models
      - pipeline/training
      - pipeline/stages/q_panel.py
      - pipeline/stages/render.py
      - pipeline/stages/rollouts.py
      - pipeline/stages/trained.py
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
