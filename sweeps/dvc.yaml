# Apart from the main pipeline, so that plain `dvc repro` stays quick. Run one of these stages with
# `dvc repro sweeps/dvc.yaml:sweep` or `dvc repro sweeps/dvc.yaml:benchmark`.
stages:
  sweep:
    wdir: ..
    cmd:
      - python -m qsweep sweep
      # This records outputs/sweep in sweeps/sweep.dvc. If the folder were in `outs`,
      # `dvc exp run` would undo what a plain `qsweep sweep` wrote there.
      - python -m qsweep share
    # The sweep checks its own params, code and data, and keeps its runs in
    # outputs/.qsweep. If nothing has changed, it trains nothing and writes the same files.
    always_changed: true
    params:
      - params.yaml:

  benchmark:
    wdir: ..
    cmd: python -m qsweep benchmark --allow-empty
    always_changed: true
    params:
      - params.yaml:
    outs:
      # If it were cached, `dvc exp run` would delete what a plain `qsweep benchmark` wrote here.
      - outputs/benchmark:
          cache: false
          # DVC would otherwise delete a finished benchmark before the next one has started.
          persist: true
