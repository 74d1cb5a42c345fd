model:
  torso: attention:Attention
  torso_kwargs: {width: 16}
train: {total_steps: 30000}
sweep:
  space:
    model.torso_kwargs.width: {choices: [8, 16, 32]}
