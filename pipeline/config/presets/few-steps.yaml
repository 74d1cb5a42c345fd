# For any task with vector observations whose steps are dear: more compute for each step.
format_version: 4
env: {num_envs: 8, baseline_episodes: 2}
model: {hidden: [128, 128], distribution: auto}
agent:
  epsilon: {max_hold: 32}
  batch_size: 64
  updates_per_step: 0.25
  optimizer: adamw
  weight_decay: 0.1
train: {total_steps: 30000, log_every_steps: 1000, eval_every_steps: 0}
evaluate: {episodes: 10}
sweep:
  space:  # The default space would also try more steps.
    agent.gamma: {low: 0.5, high: 0.999}
    agent.learning_rate: {low: 1.0e-4, high: 1.0e-2, log: true}
    agent.epsilon.fraction: {low: 0.05, high: 0.6}
    agent.epsilon.max_hold: {choices: [1, 8, 32]}
    agent.n_step: {choices: [null, 1, 3, 10]}
    agent.updates_per_step: auto
    agent.novelty: auto
    model.history: auto
