# Apart from the main pipeline, so that plain `dvc repro` stays quick. Run one of these stages with
# `dvc repro sweeps/dvc.yaml:sweep` or `dvc repro sweeps/dvc.yaml:benchmark`.
stages:
  sweep:
    wdir: ..
    cmd: python -m qsweep sweep
    # The sweep checks its own params, code and data, and keeps its runs in
    # outputs/.qsweep. If nothing has changed, it trains nothing and writes the same files.
    always_changed: true
    params:
      - params.yaml:
    outs:
      # If it were cached, `dvc exp run` would delete what a plain `qsweep sweep` wrote here.
      - outputs/sweep:
          cache: false
          # DVC would otherwise delete a finished sweep before the next one has started.
          persist: true

  benchmark:
    wdir: ..
    cmd: python -m qsweep benchmark --allow-empty
    always_changed: true
    params:
      - params.yaml:
    outs:
      - outputs/benchmark:
          cache: false
          persist: true
