# Apart from the main pipeline, so that plain `dvc repro` stays quick: `dvc repro sweeps/dvc.yaml`.
stages:
  sweep:
    wdir: ..
    cmd: python -m qsweep sweep
    params:
      - env
      - model
      - agent
      - train
      - evaluate
      - sweep
    deps:
      - constraints.txt
      - envs
      - models
      - pipeline/analysis
      - pipeline/config
      - pipeline/runs
      - pipeline/sweep
      - pipeline/training
      - qsweep/portable.py
    outs:
      # If it were cached, `dvc exp run` would delete what a plain `qsweep sweep` wrote here.
      - outputs/sweep:
          cache: false
