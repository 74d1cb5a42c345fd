# Atari-100k (Kaiser et al. 2020): 26 games of 100,000 steps each, without sticky actions.
# The agent is the preset. The random and human scores are those that DQN Zoo lists (Quan and
# Ostrovski 2020).
#   qsweep benchmark --params examples/studies/atari-100k.yaml --task Boxing --task Freeway
benchmark:
  agents: {DQN with shifts: {}}
  seeds: [0, 1, 2, 3, 4]
  tasks:
    Alien: {preset: atari-100k, env.id: ALE/Alien-v5, reference: {random: 227.8, human: 7127.7}}
    Amidar: {preset: atari-100k, env.id: ALE/Amidar-v5, reference: {random: 5.8, human: 1719.5}}
    Assault: {preset: atari-100k, env.id: ALE/Assault-v5, reference: {random: 222.4, human: 742.0}}
    Asterix: {preset: atari-100k, env.id: ALE/Asterix-v5, reference: {random: 210.0, human: 8503.3}}
    BankHeist: {preset: atari-100k, env.id: ALE/BankHeist-v5, reference: {random: 14.2, human: 753.1}}
    BattleZone: {preset: atari-100k, env.id: ALE/BattleZone-v5, reference: {random: 2360.0, human: 37187.5}}
    Boxing: {preset: atari-100k, env.id: ALE/Boxing-v5, reference: {random: 0.1, human: 12.1}}
    Breakout: {preset: atari-100k, env.id: ALE/Breakout-v5, reference: {random: 1.7, human: 30.5}}
    ChopperCommand: {preset: atari-100k, env.id: ALE/ChopperCommand-v5, reference: {random: 811.0, human: 7387.8}}
    CrazyClimber: {preset: atari-100k, env.id: ALE/CrazyClimber-v5, reference: {random: 10780.5, human: 35829.4}}
    DemonAttack: {preset: atari-100k, env.id: ALE/DemonAttack-v5, reference: {random: 152.1, human: 1971.0}}
    Freeway: {preset: atari-100k, env.id: ALE/Freeway-v5, reference: {random: 0.0, human: 29.6}}
    Frostbite: {preset: atari-100k, env.id: ALE/Frostbite-v5, reference: {random: 65.2, human: 4334.7}}
    Gopher: {preset: atari-100k, env.id: ALE/Gopher-v5, reference: {random: 257.6, human: 2412.5}}
    Hero: {preset: atari-100k, env.id: ALE/Hero-v5, reference: {random: 1027.0, human: 30826.4}}
    Jamesbond: {preset: atari-100k, env.id: ALE/Jamesbond-v5, reference: {random: 29.0, human: 302.8}}
    Kangaroo: {preset: atari-100k, env.id: ALE/Kangaroo-v5, reference: {random: 52.0, human: 3035.0}}
    Krull: {preset: atari-100k, env.id: ALE/Krull-v5, reference: {random: 1598.0, human: 2665.5}}
    KungFuMaster: {preset: atari-100k, env.id: ALE/KungFuMaster-v5, reference: {random: 258.5, human: 22736.3}}
    MsPacman: {preset: atari-100k, env.id: ALE/MsPacman-v5, reference: {random: 307.3, human: 6951.6}}
    Pong: {preset: atari-100k, env.id: ALE/Pong-v5, reference: {random: -20.7, human: 14.6}}
    PrivateEye: {preset: atari-100k, env.id: ALE/PrivateEye-v5, reference: {random: 24.9, human: 69571.3}}
    Qbert: {preset: atari-100k, env.id: ALE/Qbert-v5, reference: {random: 163.9, human: 13455.0}}
    RoadRunner: {preset: atari-100k, env.id: ALE/RoadRunner-v5, reference: {random: 11.5, human: 7845.0}}
    Seaquest: {preset: atari-100k, env.id: ALE/Seaquest-v5, reference: {random: 68.4, human: 42054.7}}
    UpNDown: {preset: atari-100k, env.id: ALE/UpNDown-v5, reference: {random: 533.4, human: 11693.2}}
