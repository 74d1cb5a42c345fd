# The defaults: one recipe for any task. Choose the task with env.id.
# Copied from the preset general. A key left out takes its default.
format_version: 5                  # of this file

env:                               # The task.
  id: CartPole-v1                  # a Gymnasium id, module:Id or module:callable
  kwargs: {}                       # passed to the environment
  reset_options: {}                # passed to every reset, as its options
  wrappers: []                     # each module:Class or {id, kwargs, train_only}, applied in order
  files: []                        # data files or folders that count as read, such as those outside the project
  info_metrics: []                 # keys of info that become metrics, read at an episode's end
  num_envs: 32                     # environments that each seed steps together
  scale_observations: auto         # auto: by running statistics; true: from finite bounds to [-1, 1]; false: not at all
  action_bins: auto                # evenly spaced values for each part of a Box action; auto: 33, or 5 with over two parts
  max_joint_actions: null          # with more combinations, up to 1000000, each part has Q-values of its own; null: 64, or 1 with a Box; multidiscrete: as null, but a MultiDiscrete is always joint
  baseline_episodes: 20            # random episodes that environment-setup scores
  teams: {}                        # team: learned, random, scripted or a policy file; by default the first learns
  stand_in: random                 # plays the other learned teams while one is scored: random, scripted
  atari:                           # For ALE games, whichever form their id has.
    frame_skip: 4                  # emulator frames in a step, the last two max-pooled
    screen_size: 84                # pixels on a side after resizing
    crop_top: 0                    # rows cut from the screen before resizing
    crop_bottom: 0                 # likewise; the screen has 210
    frame_stack: 4                 # frames in an observation
    noop_max: 30                   # most random no-op frames that start a game
    sticky_actions: 0.25           # chance that a frame repeats the last action
    press_fire: true               # press FIRE before each life, where the game has it
    life_loss_ends_return: false   # learning treats a lost life as a termination

model:                             # The Q-network.
  hidden: [64, 64]                 # widths of the dense layers
  layer_norm: true                 # LayerNorm, without a learned scale, before each dense ReLU
  dueling: true                    # split the output into a value and advantages
  dueling_hidden: null             # width of the value stream and of the advantage stream; null: they share one layer
  noisy: false                     # explore with learned noise on the dense layers
  noisy_sigma: 0.5                 # starting noise, times 1/sqrt(inputs)
  distribution: none               # learn the distribution of returns; auto is c51 unless the action is factored: none, c51, quantile, iqn, auto
  atoms: 51                        # atoms for c51, or quantiles for quantile and iqn
  value_min: null                  # lowest c51 atom; null: from the returns seen, or -10 with a fixed reward scale
  value_max: null                  # highest c51 atom; null: likewise, or 10
  history: auto                    # earlier steps that the network sees, with fading sums of the rest; 0: none
  ordered_actions: auto            # neighbouring values of the action learn from each other; auto: if they act alike
  recurrent: none                  # learn what to remember of the episode: none, gru
  recurrent_width: 64              # size of the memory
  heads: 1                         # more than one gives Bootstrapped DQN
  prior_scale: null                # of each head's random prior; null: 3 in scaled reward
  torso: auto                      # auto, pixels, none, rows, small, nature, der, impala, minatar or module:Class
  torso_kwargs: {}                 # passed to your own torso
  torso_norm: false                # LayerNorm after each convolution of a built-in torso but impala
  pixel_mean: 0                    # a built-in torso sees (pixel - mean) / scale
  pixel_scale: 255.0               # see pixel_mean
  precision: fp32                  # of the torso and the layer after it; auto is bf16 on a CPU that has it: fp32, bf16, auto
  init_std: null                   # dense weights N(0, this); null: as torch.nn
  init_bias: null                  # every dense bias starts at this; null: as torch.nn

agent:                             # How it learns.
  algorithm: q_learning            # what is bootstrapped from: q_learning, expected_sarsa
  sarsa_epsilon: 0.03              # chance of a random action in the policy that expected_sarsa values
  learner: replay                  # learn from replay, or without it: replay, online
  gamma: 0.993                     # discount for each step, or a schedule {start, end, fraction}
  learning_rate: 0.002             # step size at the start
  learning_rate_decay: linear      # falls to 0 over the budget: none, linear, cosine
  epsilon:                         # Exploration.
    schedule: linear               # how it moves from start to end: linear, exponential, cosine, constant
    start: 1.0                     # chance of a random action at first; constant stays here
    end: 0.03                      # chance of a random action after the decay
    fraction: 0.3                  # length of the decay, as a share of the budget
    steps: null                    # length of the decay in steps; replaces fraction
    delay_steps: 0                 # steps before the decay begins
    max_hold: null                 # most steps that a random action is held; null: 64, or 1 if turn-based or noisy
    actor_ends: []                 # each environment draws its end from these, and counts `steps` on its own
    actor_odds: []                 # probability of each of actor_ends
  novelty: auto                    # weight of a bonus for rare states, in scaled reward; 0: none. It is never scored
  batch_size: 128                  # replayed steps in an update
  updates_per_step: 0.125          # gradient updates per environment step
  warmup_steps: 1000               # steps before the first update
  replay_steps: 200000             # capacity of one seed's replay
  target: hard                     # kind of target network: hard, soft, none
  target_every_updates: 50         # period of hard copies
  target_every_steps: null         # replaces target_every_updates
  target_tau: 0.005                # share that a soft target moves in an update
  n_step: null                     # rewards in a return, or a schedule; null: up to 10, while greedy
  sequence_length: 16              # a recurrent network's batch is made of runs of this many steps
  burn_in: 8                       # steps before each sequence that only refresh the memory
  bootstrap_probability: 0.5       # chance that a head learns from a step
  random_shift: 0                  # move each image that is learned from by up to this many pixels (DrQ)
  double: false                    # the online network picks the bootstrap action
  loss: mse                        # mse learns means: huber, mse
  conservative_weight: 0.003       # of the penalty on actions that a log lacks, in offline updates
  optimizer: adam                  # as in torch.optim, or the centred RMSprop of the Nature paper: adam, adamw, sgd, rmsprop
  adam_epsilon: 1e-08              # added to Adam's denominator
  weight_decay: 0.01               # AdamW shrinks weights by this times the learning rate
  rmsprop_decay: 0.95              # of RMSprop's two running means
  rmsprop_epsilon: 0.01            # added under RMSprop's square root
  max_grad_norm: null              # clip the gradient to this norm; null: never
  clip_rewards: false              # learn from rewards clipped to [-1, 1]; scores stay raw
  reward_scale: auto               # learn from rewards times this; auto follows the size of the returns
  use_action_mask: true            # obey the environment's action_mask
  mixer: independent               # how a team's Q-values combine: independent, vdn, qmix
  objective: null                  # module:function, your own loss
  objective_kwargs: {}             # passed to it
  exploration: null                # module:function, your own choice of actions
  exploration_kwargs: {}           # passed to it
  plugins: []                      # each module:Class or {id, kwargs}
  prioritized:                     # Prioritised replay.
    enabled: false                 # replay large errors more often
    alpha: 0.5                     # exponent of the priorities; 0 is uniform
    beta: 0.4                      # exponent of the importance weights, rising to 1
  munchausen:                      # Munchausen targets.
    enabled: false                 # add the scaled log-policy to the reward, and bootstrap softly
    alpha: 0.9                     # scale of the log-policy term
    temperature: null              # of the softmax policy; null: 0.03 in scaled reward
    floor: null                    # lowest temperature * log-policy; null: -1 in scaled reward
  online:                          # Learning without replay.
    apply: together                # pool all environments' steps (PQN), or update from each in turn: together, per_actor
    rollout_steps: 32              # steps of one environment between updates
    trace_lambda: 0.0              # lambda of Q(lambda); 0 is one-step
    epochs: 1                      # passes over a pooled rollout
    minibatches: 1                 # updates in each pass

train:                             # The training run.
  seeds: [0, 1, 2, 3, 4]           # one policy is trained for each
  total_steps: 200000              # per seed, summed over its environments; 0: learn from logs alone
  total_episodes: null             # per seed; the first budget used up ends it
  logs: []                         # CSV or Parquet files, or Minari datasets, that fill replay before the first step
  log_columns: {}                  # a log's own headings, as in {observation: [price, charge], action: decision}
  log_actions: []                  # a log's words for the actions, in their order
  offline_updates: 0               # made on the logs alone, before the first step
  eval_every_steps: auto           # evaluate and log a checkpoint; auto: 20000, or more for long episodes; 0: never
  eval_episodes: auto              # in each such evaluation; auto: up to 10, within a third of training's steps
  log_every_steps: 5000            # add a row to the learning curves
  log_episodes: false              # also write a row for every training episode
  checkpoint_every_seconds: 60.0   # save resume state
  keep_state: false                # keep the last resume state when training ends
  continue_from: null              # go on from the kept or interrupted state in this output folder
  warm_start: null                 # start from this policy file; {seed} stands for the seed
  backend: auto                    # kernels give the same bits on any CPU; auto takes them unless torch is faster: auto, kernels, torch
  device: auto                     # auto: CUDA for networks with a torso: auto, cpu, cuda
  tf32: false                      # on CUDA, multiply in TF32, which is faster and less exact
  threads: 1                       # that torch may use in one run; kernels use one

evaluate:                          # Scoring the final policies.
  episodes: 20                     # episodes for each seed, without reset_options_each
  reset_options_each: []           # cases such as [{day: 0}, {day: 1}]; every seed and baseline plays each once
  epsilon: 0.0                     # chance of a random action when a final policy is scored or filmed
  max_episode_steps: null          # caps every scored or rendered episode; null: episodes play to their end, if they have one
  baselines: {}                    # name: module:function, from an observation to an action
  conditions: {}                   # name: {env keys}; each is scored too, into evaluate/NAME

render:                            # Videos.
  episodes: 1                      # videos of the first seed; 0 renders nothing
  format: mp4                      # of the videos: mp4, gif

tracking:                          # MLflow.
  enabled: true                    # mirror runs into MLflow
  experiment: null                 # null: MLFLOW_EXPERIMENT_ID or _NAME, or else the environment's id
  run_name: null                   # null: made from the params

sweep:                             # Read by `qsweep sweep`.
  strategy: race                   # only promising trials get all seeds, or every trial does: race, fixed
  max_cost: null                   # a race's compute, in runs of the starting params; null: 60, if no other limit is set
  budget: null                     # most trainings of one seed in a race; null: trials x seeds, if trials is set
  max_minutes: null                # for the whole command, with the winner's test; the next call goes on
  trials: null                     # the starting params are one; null: 32 in a fixed sweep
  generation_size: 8               # proposals that are trained at once
  sampler: null                    # tpe, random, grid or an Optuna sampler's module:Class, in place of the race
  sampler_kwargs: {}               # passed to that class
  sampler_seed: 0                  # another gives other proposals
  prune: null                      # stop hopeless trials early; null: in any sweep but a race
  metric: return                   # an evaluation metric such as length, or auc: the curve's area
  condition: null                  # tune on the score under this one of evaluate.conditions
  test_condition: null             # test the winner under this one; null: under the one that it was tuned on
  direction: maximize              # of the metric: maximize, minimize
  constraints: {}                  # metric: {min, max}; the winner must meet them
  guesses: []                      # each {params keys}; they are tried first
  learn_from: []                   # earlier sweeps, by id or folder, whose runs count as evidence
  seeds: [100, 101, 102]           # to tune on
  test_seeds: [200, 201, 202, 203, 204, 205, 206, 207, 208, 209]  # to judge the winner on
  space:                           # params key: {low, high, log, step}, {choices} or auto
    agent.gamma: {low: 0.5, high: 0.999}
    agent.learning_rate: {low: 0.0001, high: 0.01, log: true}
    agent.epsilon.schedule: {choices: [linear, exponential, cosine, constant]}
    agent.epsilon.start: {low: 0.1, high: 1.0}
    agent.epsilon.end: {low: 0.005, high: 0.1, log: true}
    agent.epsilon.fraction: {low: 0.05, high: 0.6}
    agent.epsilon.max_hold: {choices: [1, 8, 64]}
    agent.n_step: {choices: [null, 1, 3, 10]}
    train.total_steps: auto
    model.hidden: auto
    agent.updates_per_step: auto
    model.history: auto
    agent.novelty: auto
    env.action_bins: auto
  tasks: {}                        # name: {preset, params keys}; one setting is tuned for all of them

benchmark:                         # Read by `qsweep benchmark`.
  agents: {}                       # name: {params keys}; the first is the baseline for the others
  tasks: {}                        # name: {preset, params keys, reference}
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]  # every agent trains on each task with each
  tune: false                      # first give every agent the same sweep on each task
