# The defaults: one recipe for any task with discrete actions. Choose the task with env.id.
