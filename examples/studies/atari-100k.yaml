# Atari-100k (Kaiser et al. 2020): 26 games of 100,000 steps each, without sticky actions.
# The agent is sized for a CPU. The random and human scores are those that DQN Zoo lists (Quan and
# Ostrovski 2020).
#   qsweep benchmark --params examples/studies/atari-100k.yaml --task Boxing --task Freeway
env:
  num_envs: 4
  baseline_episodes: 4
  atari: {screen_size: 52, sticky_actions: 0.0, life_loss_ends_return: true}
model:
  torso: small
  torso_norm: true
  hidden: [128]
  layer_norm: true
  dueling: true
  pixel_mean: 87
  pixel_scale: 64
agent:
  gamma: 0.98
  learning_rate: 7.0e-4
  learning_rate_decay: linear
  epsilon: {start: 1.0, end: 0.02, steps: 10000, max_hold: 1}
  batch_size: 32
  updates_per_step: 0.25
  warmup_steps: 2000
  replay_steps: 100000
  target_every_updates: 100
  n_step: 8
  clip_rewards: true
  loss: huber
  max_grad_norm: 10
train: {total_steps: 100000, eval_every_steps: 0, log_every_steps: 10000}
evaluate: {episodes: 10}
benchmark:
  agents: {n-step DQN: {}}
  seeds: [0, 1, 2, 3, 4]
  tasks:
    Alien: {env.id: ALE/Alien-v5, reference: {random: 227.8, human: 7127.7}}
    Amidar: {env.id: ALE/Amidar-v5, reference: {random: 5.8, human: 1719.5}}
    Assault: {env.id: ALE/Assault-v5, reference: {random: 222.4, human: 742.0}}
    Asterix: {env.id: ALE/Asterix-v5, reference: {random: 210.0, human: 8503.3}}
    BankHeist: {env.id: ALE/BankHeist-v5, reference: {random: 14.2, human: 753.1}}
    BattleZone: {env.id: ALE/BattleZone-v5, reference: {random: 2360.0, human: 37187.5}}
    Boxing: {env.id: ALE/Boxing-v5, reference: {random: 0.1, human: 12.1}}
    Breakout: {env.id: ALE/Breakout-v5, reference: {random: 1.7, human: 30.5}}
    ChopperCommand: {env.id: ALE/ChopperCommand-v5, reference: {random: 811.0, human: 7387.8}}
    CrazyClimber: {env.id: ALE/CrazyClimber-v5, reference: {random: 10780.5, human: 35829.4}}
    DemonAttack: {env.id: ALE/DemonAttack-v5, reference: {random: 152.1, human: 1971.0}}
    Freeway: {env.id: ALE/Freeway-v5, reference: {random: 0.0, human: 29.6}}
    Frostbite: {env.id: ALE/Frostbite-v5, reference: {random: 65.2, human: 4334.7}}
    Gopher: {env.id: ALE/Gopher-v5, reference: {random: 257.6, human: 2412.5}}
    Hero: {env.id: ALE/Hero-v5, reference: {random: 1027.0, human: 30826.4}}
    Jamesbond: {env.id: ALE/Jamesbond-v5, reference: {random: 29.0, human: 302.8}}
    Kangaroo: {env.id: ALE/Kangaroo-v5, reference: {random: 52.0, human: 3035.0}}
    Krull: {env.id: ALE/Krull-v5, reference: {random: 1598.0, human: 2665.5}}
    KungFuMaster: {env.id: ALE/KungFuMaster-v5, reference: {random: 258.5, human: 22736.3}}
    MsPacman: {env.id: ALE/MsPacman-v5, reference: {random: 307.3, human: 6951.6}}
    Pong: {env.id: ALE/Pong-v5, reference: {random: -20.7, human: 14.6}}
    PrivateEye: {env.id: ALE/PrivateEye-v5, reference: {random: 24.9, human: 69571.3}}
    Qbert: {env.id: ALE/Qbert-v5, reference: {random: 163.9, human: 13455.0}}
    RoadRunner: {env.id: ALE/RoadRunner-v5, reference: {random: 11.5, human: 7845.0}}
    Seaquest: {env.id: ALE/Seaquest-v5, reference: {random: 68.4, human: 42054.7}}
    UpNDown: {env.id: ALE/UpNDown-v5, reference: {random: 533.4, human: 11693.2}}
